"""EDF files, and the folders in which ESRF's beamlines kept a scan before NXtomo."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .copies import CopyWriter
from .folders.reader import FolderReader
from .folders.series import FileSeries
from .frames import Frames, Images, Packing
from .messages import naming_damage, note, require
from .planes import Plane, PlaneImages, planes_of
from .reader import Reader, Wanted, first_bytes
from .scan import Scan, Series
from .side_files import Settings, read_ini

ROTATION_MOTORS = re.compile(r".*(rot|omega|theta).*", re.IGNORECASE)
# If a folder has files of the first name, they are the averages of those of the second.
AVERAGES = [(r"refHST\d+", r"ref\d+_\d+"), (r"dark(HST\d*)?", r"darkend\d+")]


class EdfCopyWriter(CopyWriter):
    suffixes = (".edf",)


class EdfReader(FolderReader):
    output_format = "tiff"
    suffixes = EdfCopyWriter.suffixes
    copy_writer = EdfCopyWriter

    def accepts(self, path: Path) -> bool:
        start = first_bytes(path, 4096)
        return start.lstrip().startswith(b"{") and re.search(rb"(?i)\bDim_1\s*=", start) is not None

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages([plane for file in files for plane in _planes(file)], _decode)

    def without_spares(self, files: list[Path]) -> list[Path]:
        """Leave out the flats and darks whose averages are there too."""
        for average, single in AVERAGES:
            if any(re.fullmatch(average, file.stem, re.IGNORECASE) for file in files):
                files = [file for file in files if not re.fullmatch(single, file.stem, re.I)]
        return files

    def numbers_of(self, series: FileSeries) -> np.ndarray:
        """The counter has four digits, and may follow a sample's name that ends in digits."""
        numbers = series.numbers
        is_joined = series.kind == "counter" and not np.ptp(numbers // 10_000)
        return numbers % 10_000 if is_joined else numbers

    def references(self, path: Path, dataset: str | None, role: str, scan: Scan) -> list[Series]:
        if path.is_dir() and any(path.glob("*.info")):  # a whole scan
            with suppress(InputError):
                return Reader.references(self, path, dataset, role, scan)
        return super().references(path, dataset, role, scan)

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        # The .info file is named like the projections or like their folder.
        first = scan.projections.images.files[0]
        stem = re.sub(r"\d{4}$", "", first.stem)
        names = stem, first.parent.name, stem.rstrip("_")
        paths = (first.with_name(f"{name}.info") for name in names)
        if not (path := next(filter(Path.is_file, paths), None)) or scan.layout != "projections":
            return super().with_metadata(scan, wanted)
        count = int((info := read_ini(path)).size("TOMO_N") or 0)
        if (is_own := scan.positions < count).any():
            if not is_own.all():  # a few are taken on the way back to 0 degrees
                note(f"{np.sum(~is_own)} frames after the {count} projections are left out")
            numbers, scan = scan.positions[is_own], scan.select(is_own)
            scan = scan.numbered(numbers, numbers, count) if scan.path.is_dir() else scan
        return _with_info(super().with_metadata(scan.also_from(path), wanted), info)


def _with_info(scan: Scan, info: Settings) -> Scan:
    scan = replace(scan, pixel_size=info.size("PixelSize", 1e-6), energy=info.size("Energy"))
    scan = replace(scan, distance=info.size("Distance", 1e-3), expects_intensity=True)
    span, count = info.number("ScanRange"), info.size("TOMO_N")
    if scan.angles is None and not scan.storage.angle_list and span and count:
        note(f"the angles are steps of {span / count:g} degrees, by {info.path.name}")
        scan = replace(scan, angles=scan.positions * span / count)
    darks = [plane for series in scan.darks for plane in planes_of(series.frames)]
    is_sum = len(darks) == 1 and darks[0].path.stem.lower().startswith("darkend")
    if is_sum and (n_darks := info.size("DARK_N") or 1) > 1:
        note(f"{darks[0].path.name} is taken as the sum of {n_darks:g} darks")
        images = PlaneImages([darks[0]._replace(packing=Packing(0, 1 / n_darks))], _decode)
        scan = replace(scan, darks=[replace(scan.darks[0], frames=Frames.whole(images))])
    return scan


def _planes(path: Path) -> list[Plane]:
    with naming_damage(path, "EDF"), require("fabio.edfimage", "edf").EdfImage() as image:
        if image.read(str(path)).incomplete_file:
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
    with naming_damage(plane.path, "EDF"), require("fabio.edfimage", "edf").EdfImage() as image:
        return np.asarray(image.read(str(plane.path)).get_frame(plane.number).data[lines])
