"""The reader of HDF5 files. It finds the scan, and the convention that it follows, if any."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError, IsVolumeError, OptionError, flag
from .. import arrays, guesses, record
from ..frames import UNSTATED
from ..messages import note
from ..paths import reference_paths
from ..reader import Reader, Wanted, pooled
from ..scan import Scan, Series
from ..stacks import Stack, choose_stack, split_name, stacks_of
from . import als, dxchange, metadata, nxtomo
from . import images as hdf5
from .writer import HdfCopyWriter

NABU_SINOGRAMS = "/sinogram/results/data"


class HdfReader(Reader):
    """NXtomo, Data Exchange, ALS's files and plain datasets.

    `dataset` names frames or a scan's group. Each time point of a dataset with four axes or more
    is a scan, named as in ``/exchange/data[2]``.
    """

    has_datasets = True
    formats = ("nxtomo", "dxchange", "hdf5")  # no copy is made of ALS's files or a time point
    copy_writer = HdfCopyWriter
    file_suffixes = HdfCopyWriter.suffixes

    def accepts(self, path: Path) -> bool:
        return path.is_file() and h5py.is_hdf5(path)

    def datasets(self, path: Path) -> list[str | None]:
        with hdf5.reading(path) as file:
            names = [*_find_scans(file)] or als.find_groups(file) or _plain_scans(file, "")
            shapes = {name: getattr(hdf5.get(file, name), "shape", (1, 1)) for name in names}
        return [stack.name(name) for name in names for stack in stacks_of(shapes[name])]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        if record.is_model(path):
            raise InputError(f"{path} is a detector model, and no scan: see {flag('defects_from')}")
        with hdf5.reading(path) as file:
            scan = _read(file, wanted).also_from(path)
        for role in wanted.roles:
            scan = scan if getattr(scan, role) else _with_references_beside(scan, role)
        return scan

    def references(self, path: Path, dataset: str | None, role: str, scan: Scan) -> list[Series]:
        if dataset is None and (cached := nxtomo.read_cache(path, None, role)):
            return cached
        found = None  # in a file that holds only flats or darks
        with hdf5.reading(path) as file:
            detectors, exchanges = nxtomo.find_detectors(file), dxchange.find_exchanges(file)
            has_projections = any(getattr(hdf5.get(file, p), "size", 1) for p in exchanges)
            if detectors and (chosen := _choose(file, dataset, [*detectors])) in detectors:
                if not (other := detectors[chosen].read_frames()).shape[0]:
                    found = pooled(getattr(other, role))
            elif dataset is None and not has_projections and "exchange" in file:
                stacks = dxchange.Exchange(file, "/exchange/data").stacks(scan, role[:-1])
                if any(name.startswith("data_") for name in hdf5.members(file["exchange"])):
                    found = [Series(frames) for frames in stacks if frames]
            elif dataset is None and not exchanges:
                images = [own for own, node in hdf5.walk(file) if arrays.is_images(node)]
                named = [own for own in images if guesses.role_of_array(own) == role]
                dataset = named[0] if len(named) == 1 else None
        if found == []:
            raise InputError(f"{path} has no {role}")
        return found or super().references(path, dataset, role, scan)

    def read_angles(self, path: Path, dataset: str | None) -> np.ndarray | None:
        with hdf5.reading(path) as file:
            if dataset and getattr(hdf5.follow(file, dataset), "ndim", 3) < 3:
                return metadata.angles_at(file, dataset)
        return super().read_angles(path, dataset)

    def linked_files(self, path: Path) -> set[Path]:
        return hdf5.linked_files(path)


def _find_scans(file: h5py.File) -> dict[str, nxtomo.Detector | dxchange.Exchange]:
    """Find the NXtomo and Data Exchange scans in the file, by the paths of their frames."""
    exchanges = {path: dxchange.Exchange(file, path) for path in dxchange.find_exchanges(file)}
    return {**nxtomo.find_detectors(file), **exchanges}


def _read(file: h5py.File, wanted: Wanted) -> Scan:
    scans = _find_scans(file)
    # In an output that holds several stacks, the record says which one was corrected.
    recorded = arrays.text(hdf5.get(file, f"{record.GROUP}/dataset"))
    dataset, position = split_name(wanted.dataset)
    dataset = dataset or (recorded if recorded and hdf5.has_link(file, recorded) else "")
    path = _choose(file, dataset, [*scans] or als.find_groups(file))
    node = hdf5.follow(file, path)
    if isinstance(node, h5py.Group):
        return als.read(node)
    if node.ndim > 3 or position:
        if "image_key" in node.parent:
            raise InputError(f"{path} in {file.filename} has {node.ndim} axes, but NXtomo's have 3")
        stack = choose_stack(Path(file.filename), path, node.shape, position)
        scan = _read_plain(file, path, stack, wanted)
        return scan.changed(format="hdf5 time series", **dxchange.geometry(file))
    if isinstance(own := scans.pop(path, None), nxtomo.Detector) and wanted.layout == "sinograms":
        raise OptionError(f"{file.filename} is NXtomo, whose layout is always projections")
    scan = own.read(wanted) if own else _read_plain(file, path, hdf5.stack_of(node), wanted)
    return scan.changed(other_scans=tuple(scans))


def _read_plain(file: h5py.File, path: str, stack: Stack, wanted: Wanted) -> Scan:
    """Read a dataset that follows no convention, or CIL's, with what is beside it."""
    dataset, folder, place = file[path], path.rpartition("/")[0], Path(file.filename)
    if arrays.text(dataset.attrs.get("data_type")) == "ImageData" and not wanted.layout:
        raise IsVolumeError(f"{place} holds slices that CIL has made: use `nabu-rings slices`")
    parent = file[folder or "/"]
    names, kind = arrays.axis_names(dataset, parent), arrays.text(parent.attrs.get("NX_class"))
    layout, stack = arrays.oriented(stack, names)
    # NeXus and Data Exchange put the frames along the first axis.
    if path.endswith((NABU_SINOGRAMS, "/detector/data", "/exchange/data")) or kind == "NXdetector":
        layout = layout or "projections"
    images = hdf5.HdfImages(file, path, stack)
    scan = Scan.of(place, "hdf5", images, wanted.layout or layout, dataset.ndim == 2)
    scan = arrays.with_stated_kind(replace(scan, dataset=stack.name(path)), dataset)
    if path.endswith(NABU_SINOGRAMS):
        scan = replace(scan, data_kind="attenuation")

    if wanted.angles and dataset.ndim <= 3:
        # They are the axis that is named so, or else in NeXus the motor that turns.
        lengths = scan.lengths_that_fit()
        axes = [f"{folder}/{name}" for name in filter(guesses.ANGLE_NAME.search, names)]
        sizes = {own: getattr(hdf5.get(file, own), "size", 0) for own in axes}
        found = next((own for own in axes if sizes[own] in lengths), None)
        if not found and folder and (kind or path.endswith("/detector/data")):
            found = metadata.find_rotation(file, "/" + path.split("/")[1], lengths)
        if found:
            note(f"the angles are taken from {found}")
            scan = replace(scan, angles=metadata.angles_at(file, found))
    paths = [f"{folder}/{name}" for name in hdf5.members(parent)]
    paths.append(f"{folder.rpartition('/')[0]}/config/angles")  # CIL's
    beside = {own: hdf5.get(file, own) for own in paths if own != path}
    return arrays.with_neighbours(scan, beside, partial(hdf5.HdfImages, file), wanted)


def _plain_scans(file: h5py.File, group: str) -> list[str]:
    """List the datasets in a group that could be a scan, once each."""
    nodes = hdf5.walk(file[group or "/"], group)
    own = {path: node for path, node in nodes if not path.startswith(f"/{record.GROUP}/")}
    paths = hdf5.distinct(file, arrays.likely_scans(own))
    return [path for path in paths if path.endswith(NABU_SINOGRAMS)] or paths


def _with_references_beside(scan: Scan, role: str) -> Scan:
    """Find flats or darks in files named after the scan, as nabu and LNLS leave them."""
    found, paths = list[Series](), reference_paths(scan.path, (role,))
    for path in filter(Path.is_file, paths[:2]):
        found = found or nxtomo.read_cache(path, scan.storage.items.get("entry"), role)
    for is_late, path in enumerate([] if found else paths[2:]):
        if path.is_file():
            scan = scan.stored_as("projections") if scan.layout == UNSTATED else scan
            for series in HdfReader("HDF5").references(path, None, role, scan):
                at = scan.position_at(is_late * scan.shape[0], len(series.frames))
                found.append(replace(series, position=at))
    if found:
        note(f"the {role} are taken from {found[0].frames.images.files[0].name}")
    return scan.changed(**{role: found})


def _choose(file: h5py.File, dataset: str | None, scans: list[str]) -> str:
    """Return the path of the one scan at or below `dataset`. It need not be among `scans`."""
    wanted = f"/{(dataset or '').strip('/')}".rstrip("/")
    if not (paths := [path for path in scans if f"{path}/".startswith(f"{wanted}/")]):
        if wanted and not hdf5.has_link(file, wanted):
            present = arrays.listed({p: hdf5.get(file, p) for p in scans or _plain_scans(file, "")})
            raise InputError(f"{file.filename} has nothing at {wanted}; it has {present}")
        node = hdf5.follow(file, wanted or "/")
        paths = _plain_scans(file, wanted) if isinstance(node, h5py.Group) else [wanted]
        # The frames may be what is missing.
        paths = paths or [path for path, child in hdf5.walk(node, wanted) if child is None][:1]
    nodes = {path: hdf5.get(file, path) for path in paths}
    if not any(nodes.values()):
        causes = []
        for path in paths:
            try:
                hdf5.follow(file, path)
            except InputError as error:  # it names the missing file
                causes.append(str(error))
        lack = f"{file.filename} has no 2-D or 3-D dataset of numbers in {wanted or '/'}"
        raise InputError("; ".join(causes) or lack)
    chosen = arrays.only_scan(file.filename, nodes)
    same = [path for path in scans if hdf5.get(file, path) == nodes[chosen]]
    return chosen if chosen in scans or not same else same[0]
