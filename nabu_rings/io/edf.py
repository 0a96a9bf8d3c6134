"""EDF files, and the folders in which ESRF's beamlines kept a scan before NXtomo."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, RingsError, one_line
from .extras import require
from .folders.planes import Plane, PlaneImages, PlaneReader, planes_of
from .frames import Frames, Images
from .reader import Reader, first_bytes
from .scan import Scan, Series
from .settings import Settings

SUFFIXES = (".edf",)
ROTATION_MOTORS = re.compile(r".*(rot|omega|theta).*", re.IGNORECASE)
# If a folder has files of the first name, they are the averages of those of the second.
AVERAGES = [(r"refHST\d+", r"ref\d+_\d+"), (r"dark(HST\d*)?", r"darkend\d+")]


class EdfReader(PlaneReader):
    suffixes = SUFFIXES
    copy_writer = "nabu_rings.io.folders.copy_writer:PlaneCopyWriter"

    def accepts_file(self, path: Path) -> bool:
        start = first_bytes(path, 4096)
        return start.lstrip().startswith(b"{") and re.search(rb"(?i)\bDim_1\s*=", start) is not None

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages.of([plane for file in files for plane in _planes(file)], _decode)

    def images_in(self, place: Path) -> list[Path]:
        """List the files, without the flats and darks whose averages are there too."""
        files = super().images_in(place)
        for average, single in AVERAGES:
            if any(re.fullmatch(average, file.stem, re.IGNORECASE) for file in files):
                files = [file for file in files if not re.fullmatch(single, file.stem, re.I)]
        return files

    def _open_projections(self, *arguments: Any) -> Scan:
        scan = super()._open_projections(*arguments)
        # The counter has four digits, and may follow a sample's name that ends in digits.
        if scan.frame_numbers is not None and not np.ptp(scan.frame_numbers // 10_000):
            scan.frame_numbers = scan.frame_numbers % 10_000
        return scan

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        if path.is_dir() and any(path.glob("*.info")):  # a whole scan
            with suppress(InputError):
                return Reader.read_references(self, path, dataset, role, scan)
        return super().read_references(path, dataset, role, scan)

    def read_metadata(self, scan: Scan) -> None:
        info = _find_info(scan)
        if info:
            _leave_out_return_frames(scan, info)
        super().read_metadata(scan)
        if info:
            _apply_info(scan, info)


def _find_info(scan: Scan) -> Settings | None:
    """Read the ``.info`` file that is named like the projections or like their folder."""
    first = scan.projections.images.files[0]
    names = [re.sub(r"\d{4}$", "", first.stem), first.parent.name]
    for name in [*names, names[0].rstrip("_")] if scan.layout == "projections" else []:
        if (path := first.with_name(f"{name}.info")).is_file():
            scan.other_files.append(path)
            return Settings.read(path, "info")
    return None


def _leave_out_return_frames(scan: Scan, info: Settings) -> None:
    """Leave out the few frames that were taken after the scan, on the way back to 0 degrees."""
    if not (count := info.size("TOMO_N")):
        return
    is_own = scan.positions < count
    if is_own.any() and not is_own.all():
        scan.keep_projections(is_own)
        scan.notes.append(f"{np.sum(~is_own)} frames after the {count:g} projections are left out")
    if scan.path.is_dir():
        scan.expect_projections(int(count), info.path)


def _apply_info(scan: Scan, info: Settings) -> None:
    scan.pixel_size, scan.energy = info.size("PixelSize", 1e-6), info.size("Energy")
    scan.distance, scan.expects_intensity = info.size("Distance", 1e-3), True
    span, count = info.number("ScanRange"), info.size("TOMO_N")
    if scan.angles is None and not scan.angle_list and span and count:
        scan.angles = scan.positions * span / count
        scan.notes.append(f"the angles are steps of {span / count:g} degrees, by {info.path.name}")
    if len(scan.darks) == 1 and (n_darks := info.size("DARK_N") or 1) > 1:
        (series,) = scan.darks
        planes = planes_of(series.frames)
        if len(planes) == 1 and planes[0].path.stem.lower().startswith("darkend"):
            images = PlaneImages.of([planes[0]._replace(scale=1 / n_darks)], _decode)
            scan.darks = [replace(series, frames=Frames.whole(images))]
            scan.notes.append(f"{planes[0].path.name} is taken as the sum of {n_darks:g} darks")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    edf = require("fabio.edfimage", "edf")
    try:
        with edf.EdfImage() as image:
            yield image.read(str(path))
    except RingsError:
        raise
    except Exception as error:  # fabio has no common class for them
        raise InputError(f"{path} cannot be read as EDF: {one_line(error)}") from error


def _planes(path: Path) -> list[Plane]:
    with _opened(path) as image:
        if image.incomplete_file:
            raise InputError(f"{path} is truncated")
        # Its public frames do not say where their pixels are.
        return [_plane(path, number, frame) for number, frame in enumerate(image._frames)]


def _plane(path: Path, number: int, frame: Any) -> Plane:
    header = {key.lower(): str(value) for key, value in frame.header.items()}
    *leading, height, width = frame.shape
    if np.prod(leading) != 1:
        raise InputError(f"{path} is not an image: its shape is {frame.shape}")
    stored = frame.dtype.newbyteorder(">" if "High" in header.get("byteorder", "") else "<")
    is_plain = header.get("compression", "no").lower().startswith("no") and not frame.bfname
    if is_plain and frame.blobsize < height * width * stored.itemsize:
        raise InputError(f"{path} is truncated")
    for kind in ("motor", "counter"):  # each is a list of names and a list of values
        names, values = (header.get(f"{kind}_{part}", "").split() for part in ("mne", "pos"))
        header |= dict(zip(map(str.lower, names), values, strict=False))
    wanted = {"count_time": "exposure", "srcur": "current"}
    wanted |= {name: name for name in header if ROTATION_MOTORS.fullmatch(name)}
    numbers = {}
    for key, name in wanted.items():
        with suppress(KeyError, ValueError):
            numbers[name] = float(header[key].rstrip(";"))
    return Plane(path, number, (height, width), stored, frame.start if is_plain else None, numbers)


def _decode(plane: Plane) -> np.ndarray:
    with _opened(plane.path) as image:
        return np.asarray(image.get_frame(plane.number).data)
