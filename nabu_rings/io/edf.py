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
from .folders.numbering import Numbering
from .folders.reader import FolderReader
from .frames import Frames, Images, Packing
from .planes import Plane, PlaneImages, planes_of
from .reader import Reader, Wanted, first_bytes
from .scan import Scan, Series
from .side_files import Settings, read_ini

SUFFIXES = (".edf",)
ROTATION_MOTORS = re.compile(r".*(rot|omega|theta).*", re.IGNORECASE)
# If a folder has files of the first name, they are the averages of those of the second.
AVERAGES = [(r"refHST\d+", r"ref\d+_\d+"), (r"dark(HST\d*)?", r"darkend\d+")]


class EdfReader(FolderReader):
    output_format = "tiff"
    suffixes = SUFFIXES
    copy_writer = "nabu_rings.io.folders.copy_writer:PlaneCopyWriter"

    def accepts(self, path: Path) -> bool:
        start = first_bytes(path, 4096)
        return start.lstrip().startswith(b"{") and re.search(rb"(?i)\bDim_1\s*=", start) is not None

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages.of([plane for file in files for plane in _planes(file)], _decode)

    def without_spares(self, files: list[Path]) -> list[Path]:
        """Leave out the flats and darks whose averages are there too."""
        for average, single in AVERAGES:
            if any(re.fullmatch(average, file.stem, re.IGNORECASE) for file in files):
                files = [file for file in files if not re.fullmatch(single, file.stem, re.I)]
        return files

    def numbers_of(self, numbering: Numbering) -> np.ndarray:
        """The counter has four digits, and may follow a sample's name that ends in digits."""
        numbers = numbering.numbers
        is_joined = numbering.kind == "counter" and not np.ptp(numbers // 10_000)
        return numbers % 10_000 if is_joined else numbers

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        if path.is_dir() and any(path.glob("*.info")):  # a whole scan
            with suppress(InputError):
                return Reader.read_references(self, path, dataset, role, scan)
        return super().read_references(path, dataset, role, scan)

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        if (info := _find_info(scan)) is None:
            return super().with_metadata(scan, wanted)
        scan = _without_return_frames(scan.also_from(info.path), info)
        return _with_info(super().with_metadata(scan, wanted), info)


def _find_info(scan: Scan) -> Settings | None:
    """Read the ``.info`` file that is named like the projections or like their folder."""
    first = scan.projections.images.files[0]
    names = [re.sub(r"\d{4}$", "", first.stem), first.parent.name]
    for name in [*names, names[0].rstrip("_")] if scan.layout == "projections" else []:
        if (path := first.with_name(f"{name}.info")).is_file():
            return read_ini(path)
    return None


def _without_return_frames(scan: Scan, info: Settings) -> Scan:
    """Leave out the few frames that were taken after the scan, on the way back to 0 degrees."""
    count = int(info.size("TOMO_N") or 0)
    if (is_own := scan.positions < count).any() and not is_own.all():
        scan = scan.select(is_own)
        scan = scan.noting(f"{np.sum(~is_own)} frames after the {count} projections are left out")
    if not is_own.any() or not scan.path.is_dir():
        return scan
    n_missing = scan.positions - np.arange(scan.shape[0])
    return scan.changed(n_missing=n_missing, n_planned=count)


def _with_info(scan: Scan, info: Settings) -> Scan:
    scan = replace(scan, pixel_size=info.size("PixelSize", 1e-6), energy=info.size("Energy"))
    scan = replace(scan, distance=info.size("Distance", 1e-3), expects_intensity=True)
    span, count = info.number("ScanRange"), info.size("TOMO_N")
    if scan.angles is None and not scan.storage.angle_list and span and count:
        scan = replace(scan, angles=scan.positions * span / count)
        scan = scan.noting(f"the angles are steps of {span / count:g} degrees, by {info.path.name}")
    if len(scan.darks) == 1 and (n_darks := info.size("DARK_N") or 1) > 1:
        (series,) = scan.darks
        plane, *others = planes_of(series.frames)
        if not others and plane.path.stem.lower().startswith("darkend"):
            images = PlaneImages.of([plane._replace(packing=Packing(0, 1 / n_darks))], _decode)
            scan = replace(scan, darks=[replace(series, frames=Frames.whole(images))])
            scan = scan.noting(f"{plane.path.name} is taken as the sum of {n_darks:g} darks")
    return scan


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


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    with _opened(plane.path) as image:
        return np.asarray(image.get_frame(plane.number).data[lines])
