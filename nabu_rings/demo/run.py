"""Simulate a scan, correct it as a user would, and measure the result against the truth."""

from pathlib import Path

import h5py
import numpy as np

from ..api.compare import compare
from ..api.correct import correct
from ..errors import InputError
from ..io.opening import open_scan
from ..pictures.drawing import BOLD, Sheet
from ..pipeline.files.run import Correction, Progress
from ..pipeline.files.safety import writing
from ..report.geometry import Geometry
from ..report.slices import round_slice
from ..report.views import Row
from .simulation import MARK, simulate, write_dxchange

FILES = {
    "scan.h5": "the simulated scan, with flats and darks",
    "corrected.h5": "the scan without its rings",
    "before_after.png": "one slice, before and after",
    "compare.png": "every method, side by side",
    "report.html": "the report, to open in a browser",
}
PICTURE_SIZE = 480


def run_demo(folder: Path, backend: str, progress: Progress) -> tuple[Correction, float, float]:
    """Return the correction, and the slices' RMS error before and after, as a share of the rock."""
    scan, output, picture, figure, report = (folder / name for name in FILES)
    _prepare(folder)
    truth = simulate()
    with writing(scan) as unfinished:
        write_dxchange(truth, unfinished)
    done = correct(scan, output, report, backend=backend, overwrite=True, progress=progress)
    compare(scan, figure, backend=backend, overwrite=True, progress=progress)

    stacks, (_, n_z, n_x) = [truth.striped, -np.log(open_scan(output).read())], truth.perfect.shape
    geometry = Geometry(truth.angles, truth.axis, n_x)
    _save_picture(Row(n_z // 2, [stack[:, n_z // 2] for stack in stacks], geometry), picture)

    def slices(stack: np.ndarray) -> np.ndarray:
        return np.array([round_slice(stack[:, z], geometry, n_x) for z in range(0, n_z, 4)])

    rock = np.nanmedian(slices(truth.perfect))
    # The truth has the same noise, which cancels.
    before, after = (np.sqrt(np.nanmean(slices(each - truth.perfect) ** 2)) for each in stacks)
    return done, before / rock, after / rock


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


def _save_picture(row: Row, path: Path) -> None:
    _, images, scale = row.panels(PICTURE_SIZE)["slice"]
    sheet = Sheet(2 * PICTURE_SIZE + 16, PICTURE_SIZE)
    for left, name, image in zip((0, PICTURE_SIZE + 16), ("before", "after"), images, strict=True):
        sheet.image(left, 0, scale.as_bytes(image))
        sheet.text(left + 4, 4, name, 22, BOLD)
    with writing(path) as unfinished:
        unfinished.write_bytes(sheet.as_bytes())
