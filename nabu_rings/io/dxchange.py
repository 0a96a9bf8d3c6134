"""Reading Data Exchange files (APS, TOMCAT, ALS)."""

import re
from pathlib import Path

import h5py
import numpy as np

from . import hdf5, metadata
from .frames import Frames, check_size
from .scan import Scan, Series

ACQUISITION = "/process/acquisition"
INSTRUMENT = "/measurement/instrument"
# The writer uses the first of each.
PIXEL_SIZES = [
    f"{INSTRUMENT}/detection_system/objective/resolution",
    f"{INSTRUMENT}/detector/actual_pixel_size_x",
    f"{INSTRUMENT}/detector/pixel_size",
]
ENERGIES = [f"{INSTRUMENT}/monochromator/energy"]
DISTANCES = [
    f"{INSTRUMENT}/camera_motor_stack/setup/camera_distance",
    f"{INSTRUMENT}/sample/detector_distance",
]


def find_exchanges(file: h5py.File) -> list[str]:
    """The path of the frames of each scan in the file."""
    names = [name for name in file if re.fullmatch(r"exchange_?\d*", name)]
    return [f"/{name}/data" for name in names if hdf5.has_link(file, f"{name}/data")]


def read(file: h5py.File, path: str, layout: str | None, needs_angles: bool) -> Scan:
    entry = path.rpartition("/")[0]
    warnings: list[str] = []
    images = hdf5.images_at(file, path, warnings)
    is_2d = file[path].ndim == 2
    layout = "sinograms" if is_2d else layout or metadata.layout_from_axes(file[path])
    projections = Frames.whole(images, layout or "projections")
    scan = Scan(Path(file.filename), "dxchange", projections, path, warnings=warnings)
    scan.entry, scan.is_2d = entry, is_2d
    scan.flats = _series(file, scan, f"{entry}/data_white", "flat")
    scan.darks = _series(file, scan, f"{entry}/data_dark", "dark")
    if needs_angles:
        scan.angles = _angles(file, scan)
    scan.pixel_size = metadata.quantity(file, PIXEL_SIZES, metadata.METRES, "um")
    scan.energy = metadata.quantity(file, ENERGIES, metadata.KEV, "kev")
    scan.distance = metadata.quantity(file, DISTANCES, metadata.METRES, "mm")
    return scan


def _series(file: h5py.File, scan: Scan, path: str, kind: str) -> list[Series]:
    settings = f"{ACQUISITION}/{kind}_fields/{kind}_field"
    frames = None
    if hdf5.has_link(file, path) and getattr(hdf5.follow(file, path), "size", True):
        images = hdf5.images_at(file, path, scan.warnings)
        layout = metadata.layout_from_axes(file[path])
        if layout is None:
            fits_as_frames = images.shape[1] == scan.shape[1]
            fits_as_rows = images.shape[0] == scan.shape[1]
            as_rows = fits_as_rows and (scan.layout == "sinograms" or not fits_as_frames)
            layout = "sinograms" if as_rows else "projections"
        frames = Frames.whole(images, layout)
        check_size(frames.shape, file.filename)  # before it is read, below

    # Where none were taken, the acquisition software stores one blank frame and a number.
    value = metadata.number(file, f"{settings}_value")
    if frames is None or (len(frames) == 1 and (value or kind == "flat") and _is_blank(frames)):
        if not value:
            return []
        scan.notes.append(f"the file has no {kind}s: its {kind} field value {value:g} is used")
        return [Series(Frames.constant(value, scan.shape[1:]))]

    mode = metadata.text(hdf5.get(file, f"{settings}_mode")).lower()
    half, odd = divmod(len(frames), 2)
    if mode == "both" and not odd:
        return [
            Series(frames[:half], -(half + 1) / 2),
            Series(frames[half:], scan.shape[0] + (half - 1) / 2),
        ]
    return [Series(frames)]


def _is_blank(frames: Frames) -> bool:
    n_z = frames.shape[1]
    return not any(frames.read(range(z, min(z + 256, n_z))).any() for z in range(0, n_z, 256))


def _angles(file: h5py.File, scan: Scan) -> np.ndarray | None:
    path = f"{scan.entry}/theta"
    if hdf5.has_link(file, path):
        return metadata.angles_at(file, path, scan.notes)
    for prefix in ("rotation_", ""):
        start = metadata.number(file, f"{ACQUISITION}/rotation/{prefix}start")
        step = metadata.number(file, f"{ACQUISITION}/rotation/{prefix}step")
        if start is not None and step:
            scan.notes.append(f"the file has no theta: angles run from {start:g} by {step:g}")
            return start + step * np.arange(scan.shape[0])
    return None
