"""The reader of HDF5 files. It finds the scan, and the convention that it follows."""

from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError, OptionError, flag
from .. import record
from ..frames import UNSTATED
from ..reader import Reader, Wanted, pooled
from ..scan import Scan, Series
from ..stacks import choose_stack, split_name, stacks_of
from . import als, dxchange, metadata, nxtomo, plain
from . import images as hdf5

MAX_LISTED = 20


class HdfReader(Reader):
    """NXtomo, Data Exchange, ALS's files and plain datasets.

    `dataset` names frames or a scan's group. Each time point of a dataset with four axes or more
    is a scan, named as in ``/exchange/data[2]``.
    """

    has_datasets = True
    formats = ("nxtomo", "dxchange", "hdf5")  # no copy is made of ALS's files or a time point
    copy_writer = "nabu_rings.io.hdf5.copy_writer:HdfCopyWriter"
    file_suffixes = (".h5", ".hdf5", ".hdf", ".he5", ".nx", ".nxs")

    def accepts(self, path: Path) -> bool:
        return path.is_file() and h5py.is_hdf5(path)

    def datasets(self, path: Path) -> list[str | None]:
        with hdf5.reading(path) as file:
            names = find_scans(file) or als.find_groups(file) or plain.find_datasets(file, "/")
            shapes = {name: getattr(hdf5.get(file, name), "shape", (1, 1)) for name in names}
        return [stack.name(name) for name in names for stack in stacks_of(shapes[name])]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        if record.is_model(path):
            raise InputError(f"{path} is a detector model, and no scan: see {flag('defects_from')}")
        with hdf5.reading(path) as file:
            scan = _read(file, wanted).also_from(path)
        for role in ("flats", "darks"):
            if getattr(wanted, role) and not getattr(scan, role):
                scan = _with_references_beside(scan, role)
        return scan

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        if dataset is None and (cached := nxtomo.read_cache(path, None, role)):
            return cached
        with hdf5.reading(path) as file:
            detectors, exchanges = nxtomo.find_detectors(file), dxchange.find_exchanges(file)
            has_projections = any(getattr(hdf5.get(file, p), "size", 1) for p in exchanges)
            if detectors and (chosen := _choose(file, dataset, [*detectors])) in detectors:
                if found := nxtomo.read_references(file, chosen, *detectors[chosen], role):
                    return pooled(found)
            elif dataset is None and not has_projections and "exchange" in file:
                if found := dxchange.read_references(file, role, scan):
                    return found
                if any(name.startswith("data_") for name in hdf5.members(file["exchange"])):
                    raise InputError(f"{path} has no {role}")
            elif dataset is None and not exchanges:
                dataset = plain.find_references(file, role)
        return super().read_references(path, dataset, role, scan)

    def read_angles(self, path: Path, dataset: str | None, notes: list[str]) -> np.ndarray | None:
        with hdf5.reading(path) as file:
            if dataset and getattr(hdf5.follow(file, dataset), "ndim", 3) < 3:
                return metadata.angles_at(file, dataset, notes)
        return super().read_angles(path, dataset, notes)

    def linked_files(self, path: Path) -> set[Path]:
        return hdf5.linked_files(path)


def find_scans(file: h5py.File) -> list[str]:
    """List the paths of the frames of all NXtomo and Data Exchange scans in the file."""
    return [*nxtomo.find_detectors(file), *dxchange.find_exchanges(file)]


def _read(file: h5py.File, wanted: Wanted) -> Scan:
    detectors = nxtomo.find_detectors(file)
    exchanges = dxchange.find_exchanges(file)
    # In an output that holds several stacks, the record says which one was corrected.
    recorded = metadata.text(hdf5.get(file, f"{record.GROUP}/dataset"))
    dataset, position = split_name(wanted.dataset)
    dataset = dataset or (recorded if recorded and hdf5.has_link(file, recorded) else "")
    path = _choose(file, dataset, [*detectors, *exchanges] or als.find_groups(file))
    node = hdf5.follow(file, path)
    if isinstance(node, h5py.Group):
        return als.read(node)
    if node.ndim > 3 or position:
        if "image_key" in node.parent:
            raise InputError(f"{path} in {file.filename} has {node.ndim} axes, but NXtomo's have 3")
        stack = choose_stack(Path(file.filename), path, node.shape, position)
        scan = dxchange.with_geometry(plain.read(file, path, wanted, stack), file)
        return replace(scan, format="hdf5 time series", dataset=stack.name(path))
    if path in detectors:
        if wanted.layout == "sinograms":
            raise OptionError(f"{file.filename} is NXtomo, whose layout is always projections")
        return nxtomo.read(file, path, *detectors[path], wanted)
    if path in exchanges:
        return dxchange.read(file, path, wanted)
    return plain.read(file, path, wanted)


def reference_paths(path: Path) -> list[Path]:
    """List the names that files of flats and darks can have beside the scan `path`."""
    return [
        other
        for role in ("flats", "darks")
        for other in nxtomo.cache_paths(path, role)
        + [_lnls_path(path, role, when) for when in ("before", "after")]
    ]


def _lnls_path(path: Path, role: str, when: str) -> Path:
    return path.with_stem(f"{path.stem}_{role[:-1]}_{when}")


def _with_references_beside(scan: Scan, role: str) -> Scan:
    """Find flats or darks in files named after the scan, as nabu and LNLS leave them."""
    found: list[Series] = []
    for path in filter(Path.is_file, nxtomo.cache_paths(scan.path, role)):
        found = found or nxtomo.read_cache(path, scan.storage.items.get("entry"), role)
    for when, place in [] if found else [("before", scan.before), ("after", scan.after)]:
        if (path := _lnls_path(scan.path, role, when)).is_file():
            scan = scan.stored_as("projections") if scan.layout == UNSTATED else scan
            for series in HdfReader("HDF5").read_references(path, None, role, scan):
                found.append(replace(series, position=place(len(series.frames))))
    note = f"the {role} are taken from {found[0].frames.images.files[0].name}" if found else ""
    return scan.changed(**{role: found}).noting(note)


def _choose(file: h5py.File, dataset: str | None, scans: list[str]) -> str:
    wanted = "/" + (dataset or "").strip("/")
    if wanted in scans:
        return wanted
    under = wanted.rstrip("/") + "/"
    if fitting := [path for path in scans if path.startswith(under)]:
        return _only(file, fitting)
    if wanted != "/" and not hdf5.has_link(file, wanted.lstrip("/")):
        present = _listed(file, scans or plain.find_datasets(file, "/")) or "no 2-D or 3-D dataset"
        raise InputError(f"{file.filename} has nothing at {wanted}; it has {present}")
    node = hdf5.follow(file, wanted)
    if isinstance(node, h5py.Group):
        fitting = plain.find_datasets(file, wanted)
        if not fitting:
            for path, child in hdf5.walk(node, under[:-1]):
                if child is None:
                    hdf5.follow(file, path)  # the frames may be what is missing
            raise InputError(f"{file.filename} has no 2-D or 3-D dataset of numbers in {wanted}")
        if len(fitting) > 1:
            return _only(file, fitting)
        wanted, node = fitting[0], file[fitting[0]]
    return next((path for path in scans if hdf5.get(file, path) == node), wanted)


def _only(file: h5py.File, paths: list[str]) -> str:
    if all(hdf5.get(file, path) is None for path in paths):
        causes = []
        for path in paths:
            try:
                hdf5.follow(file, path)
            except InputError as error:  # it names the missing file
                causes.append(str(error))
        raise InputError("; ".join(causes) or f"{paths[0]} of {file.filename} cannot be read")
    if len(paths) > 1:
        raise InputError(
            f"{file.filename} has several scans; choose with {flag('dataset')}, or as"
            f" FILE::/path: {_listed(file, paths)}"
        )
    return paths[0]


def _listed(file: h5py.File, paths: list[str]) -> str:
    shapes = [getattr(hdf5.get(file, path), "shape", "(no array)") for path in paths[:MAX_LISTED]]
    more = f" and {len(paths) - MAX_LISTED} more" if len(paths) > MAX_LISTED else ""
    return ", ".join(f"{path} {shape}" for path, shape in zip(paths, shapes, strict=False)) + more
