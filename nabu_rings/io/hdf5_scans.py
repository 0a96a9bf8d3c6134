"""Finding the scan in an HDF5 file, and reading one that has no convention to follow."""

from pathlib import Path

import h5py

from ..errors import InputError, OptionError
from . import dxchange, hdf5, metadata, nxtomo, record
from .frames import Frames
from .scan import Scan

NABU_SINOGRAMS = "/sinogram/results/data"
MAX_LISTED = 20


def read(path: Path, dataset: str | None, layout: str | None, needs_angles: bool = True) -> Scan:
    """`dataset` names frames, or a group that holds one scan."""
    with hdf5.open_file(path) as file:
        try:
            scan = _read(file, dataset, layout, needs_angles)
            record.restore(file, scan)
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {hdf5.one_line(error)}") from error
    scan.other_files.insert(0, path)
    return scan


def _read(file: h5py.File, dataset: str | None, layout: str | None, needs_angles: bool) -> Scan:
    detectors = nxtomo.find_detectors(file)
    exchanges = dxchange.find_exchanges(file)
    path = _choose(file, "/" + (dataset or "").strip("/"), [*detectors, *exchanges])
    if path in detectors:
        if layout == "sinograms":
            raise OptionError(f"{file.filename} is NXtomo, whose layout is always projections")
        return nxtomo.read(file, path, *detectors[path], needs_angles)
    if path in exchanges:
        return dxchange.read(file, path, layout, needs_angles)
    return _read_plain(file, path, layout)


def _choose(file: h5py.File, wanted: str, scans: list[str]) -> str:
    if wanted in scans:
        return wanted
    under = wanted.rstrip("/") + "/"
    if fitting := [path for path in scans if path.startswith(under)]:
        return _only(file, fitting)
    if wanted != "/" and not hdf5.has_link(file, wanted.lstrip("/")):
        present = _listed(file, scans or _datasets(file, "/")) or "no 2-D or 3-D dataset"
        raise InputError(f"{file.filename} has nothing at {wanted}; it has {present}")
    node = hdf5.follow(file, wanted)
    if isinstance(node, h5py.Group):
        fitting = _datasets(file, wanted)
        if not fitting:
            for path, child in hdf5.walk(node, under[:-1]):
                if child is None:
                    hdf5.follow(file, path)  # the frames may be what is missing
            raise InputError(f"{file.filename} has no 2-D or 3-D dataset of numbers in {wanted}")
        if len(fitting) > 1:
            return _only(file, fitting)
        wanted, node = fitting[0], file[fitting[0]]
    return next((path for path in scans if hdf5.get(file, path) == node), wanted)


def _datasets(file: h5py.File, group: str) -> list[str]:
    """The datasets that could be a scan, once each. Stacks outrank single images."""
    found: dict[h5py.Dataset, str] = {}
    for path, node in hdf5.walk(file[group], group.rstrip("/")):
        if hdf5.is_images(node) and not path.startswith(f"/{record.GROUP}/"):
            found.setdefault(node, path)
    dumps = [path for path in found.values() if path.endswith(NABU_SINOGRAMS)]
    stacks = [path for node, path in found.items() if node.ndim == 3]
    return dumps or stacks or list(found.values())


def _only(file: h5py.File, paths: list[str]) -> str:
    if len(paths) > 1:
        if all(hdf5.get(file, path) is None for path in paths):
            raise InputError("; ".join(_why_missing(file, path) for path in paths[:MAX_LISTED]))
        raise InputError(
            f"{file.filename} has several scans; choose with --dataset, or as FILE::/path:"
            f" {_listed(file, paths)}"
        )
    return paths[0]


def _why_missing(file: h5py.File, path: str) -> str:
    try:
        hdf5.follow(file, path)
    except InputError as error:
        return str(error)
    return f"{path} cannot be read"


def _listed(file: h5py.File, paths: list[str]) -> str:
    shapes = [getattr(hdf5.get(file, path), "shape", "(missing)") for path in paths[:MAX_LISTED]]
    more = f" and {len(paths) - MAX_LISTED} more" if len(paths) > MAX_LISTED else ""
    return ", ".join(f"{path} {shape}" for path, shape in zip(paths, shapes, strict=False)) + more


def _read_plain(file: h5py.File, path: str, layout: str | None) -> Scan:
    warnings: list[str] = []
    images = hdf5.images_at(file, path, warnings)
    is_2d = file[path].ndim == 2
    is_nabu_dump = path.endswith(NABU_SINOGRAMS)
    stated = metadata.layout_from_axes(file[path]) or ("projections" if is_nabu_dump else None)
    layout = "sinograms" if is_2d else layout or stated
    scan = Scan(Path(file.filename), "hdf5", Frames.whole(images, layout or "sinograms"), path)
    scan.warnings, scan.is_2d, scan.layout_is_known = warnings, is_2d, layout is not None
    if is_nabu_dump:
        scan.data_kind = "attenuation"
    return scan
