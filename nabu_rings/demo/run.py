"""Simulate a scan, correct it as a user would, and measure the result against the truth."""

from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from ..api.compare import compare
from ..api.correct import correct_scan
from ..errors import InputError
from ..io.opening import open_scan
from ..pictures.drawing import Sheet
from ..pictures.greys import stretched
from ..pipeline.files.runner import Progress
from ..report.geometry import Geometry
from ..report.saving import writing
from ..report.slices import reconstruct
from ..report.views import round_slice
from .simulation import MARK, Simulation, simulate, write_dxchange

FILES = {
    "scan.h5": "the simulated scan, with flats and darks",
    "corrected.h5": "the scan without its rings",
    "before_after.png": "one slice, before and after",
    "compare.png": "every method, side by side",
    "report.html": "the report, to open in a browser",
}
PICTURE_SIZE = 480


@dataclass(frozen=True)
class Errors:
    """RMS differences from the slices of a perfect detector, as a share of the rock's value."""

    method: str
    backend: str
    before: float
    after: float


def run_demo(folder: Path, backend: str = "auto", progress: Progress = lambda *_: None) -> Errors:
    scan_path, output, picture, figure, report = (folder / name for name in FILES)
    _prepare(folder)
    simulation = simulate()
    with writing(scan_path) as unfinished:
        write_dxchange(simulation, unfinished)

    scan = open_scan(scan_path)
    done = correct_scan(
        scan, output, report=report, backend=backend, overwrite=True, progress=progress
    )
    compare(scan_path, figure, backend=backend, overwrite=True, progress=progress)

    corrected = -np.log(open_scan(output).read())
    _save_picture(simulation, corrected, picture)
    before, after = (slice_error(simulation, stack) for stack in (simulation.striped, corrected))
    return Errors(done.method, done.backend, before, after)


def slice_error(simulation: Simulation, attenuation: np.ndarray) -> float:
    """Measure the error of every fourth slice. The truth has the same noise, which cancels."""
    geometry = _geometry(simulation)
    size = int(geometry.field_of_view)
    across = np.arange(size) - size // 2
    inside = np.hypot(across, across[:, None]) < size / 2
    errors = (attenuation - simulation.perfect).swapaxes(0, 1)[::4]
    squares = [np.mean(reconstruct(error, geometry, size, size)[inside] ** 2) for error in errors]
    rock = np.median(reconstruct(simulation.perfect[:, 0], geometry, size, size)[inside])
    return float(np.sqrt(np.mean(squares)) / rock)


def _geometry(simulation: Simulation) -> Geometry:
    return Geometry(simulation.angles, simulation.axis, simulation.perfect.shape[2])


def _prepare(folder: Path) -> None:
    """Make the folder, and check that only an earlier demo's files would be replaced."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"the folder {folder} cannot be made: {error.strerror}") from error
    if h5py.is_hdf5(folder / "scan.h5"):
        with h5py.File(folder / "scan.h5") as file:
            if MARK in file.attrs:
                return
    for name in FILES:
        if (folder / name).exists():
            raise InputError(f"{folder / name} is not from an earlier demo: name another folder")


def _save_picture(simulation: Simulation, corrected: np.ndarray, path: Path) -> None:
    row = corrected.shape[1] // 2
    pair = [simulation.striped[:, row], corrected[:, row]]
    slices = [round_slice(sinogram, _geometry(simulation), PICTURE_SIZE) for sinogram in pair]
    sheet = Sheet(2 * PICTURE_SIZE + 16, PICTURE_SIZE)
    for i, (name, image) in enumerate(zip(("before", "after"), slices, strict=True)):
        sheet.image(i * (PICTURE_SIZE + 16), 0, stretched(slices).as_bytes(image))
        sheet.text(i * (PICTURE_SIZE + 16) + 4, 4, name, 22, "Sans-Bold")
    with writing(path) as unfinished:
        unfinished.write_bytes(sheet.as_bytes())
