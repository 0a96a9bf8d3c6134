"""FITS files and folders, as the cameras of neutron instruments write them."""

import math
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .copies import CopyWriter, NewPixels
from .folders.reader import FolderReader
from .frames import Images, Packing
from .guesses import MIN_SCAN_FILES
from .messages import naming_damage, require
from .planes import Plane, PlaneImages
from .reader import first_bytes
from .units import DEGREES, factor
from .writer import Output

STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
# FITS has no keyword for the angle of a sample. These words occur in those that instruments use.
ANGLE_KEY = re.compile(r"(?<![A-Z])(ROT|ANG|THETA|OMEGA|SRY|PHI(?![A-Z]))|ANGLE", re.IGNORECASE)
# A number, which may be in quotes with its unit. PSI writes it as b'8.000 deg'.
VALUE = re.compile(r"b?'? *([-+]?\d+\.?\d*(?:[ED][-+]?\d+)?) *([a-z]*)", re.IGNORECASE)

_silencing = threading.Lock()


class FitsCopyWriter(CopyWriter):
    """The checksums follow the new pixels."""

    suffixes = (".fits", ".fit", ".fts")

    def takes_slabs(self, output: Output) -> bool:
        return False

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        super().rewrite(source, target, pixels)
        with _opened(target) as (_, unit):
            if "DATASUM" not in unit.header and "CHECKSUM" not in unit.header:
                return
            start, size = unit.fileinfo()["hdrLoc"], len(unit.header.tostring())
            (unit.add_checksum if "CHECKSUM" in unit.header else unit.add_datasum)()
            header = unit.header.tostring().encode("ascii")
        if len(header) != size:
            raise InputError(f"the header of {source} has no room for its new checksums")
        with open(target, "r+b") as file:
            file.seek(start)
            file.write(header)


class FitsReader(FolderReader):
    output_format = "tiff"
    suffixes = FitsCopyWriter.suffixes
    copy_writer = FitsCopyWriter

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 9) == b"SIMPLE  ="

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages([plane for file in files for plane in _planes(file)], _decode)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    """Yield the header and data units of a file, and the first of them that is an image."""
    fits = require("astropy.io.fits", "fits")
    with naming_damage(path, "FITS"), _silencing, warnings.catch_warnings():
        # Cameras' headers often break small rules, and astropy would warn of each.
        warnings.filterwarnings("ignore", module="astropy")
        with fits.open(path, do_not_scale_image_data=True) as units:
            images = (u for u in units if u.is_image and len(u.shape) > 1 and all(u.shape))
            if (unit := next(images, None)) is None:
                raise InputError(f"{path} holds no image, or is truncated")
            yield units, unit


def _planes(path: Path) -> list[Plane]:
    with _opened(path) as (units, unit):
        count = 0
        with suppress(OSError):  # some cameras leave other bytes after the image
            for other in units:
                count += other.is_image and other.shape == unit.shape
        if count >= MIN_SCAN_FILES:  # a few more are the first one's mask or errors
            raise InputError(
                f"{path} holds {count} images in separate extensions, which are not read as a"
                " stack: save them as one cube, or each in a file of its own"
            )
        header, place, (*leading, height, width) = unit.header, unit.fileinfo(), unit.shape
        stored = np.dtype(STORED_TYPES[header["BITPIX"]])
        n_images, size = math.prod(leading), height * width * stored.itemsize
        is_compressed = hasattr(unit, "compression_type")
        end = place["datLoc"] + (place["datSpan"] - 2879 if is_compressed else n_images * size)
        if end > path.stat().st_size:
            raise InputError(f"{path} is truncated")
        if sum(length > 1 for length in leading) > 1:
            raise InputError(f"{path} holds several stacks: its shape is {unit.shape}")
        scaling = float(header.get("BZERO", 0)), float(header.get("BSCALE", 1)) or 1.0
        packing = Packing(*scaling, header.get("BLANK") if stored.kind != "f" else None)
        numbers: dict[str, float] = {}
        with open(path, "rb") as file:
            for own in (units[0].fileinfo(), place)[unit is units[0] :]:
                file.seek(own["hdrLoc"])
                numbers |= _numbers(file.read(own["datLoc"] - own["hdrLoc"]).decode("latin-1"))
    offsets = [None if is_compressed else place["datLoc"] + i * size for i in range(n_images)]
    first = Plane(path, 0, (height, width), stored, None, numbers, packing)
    return [first._replace(number=i, offset=offset) for i, offset in enumerate(offsets)]


def _numbers(header: str) -> dict[str, float]:
    """Read the exposure time and what could be an angle, also from cards that astropy refuses."""
    numbers = {}
    for start in range(0, len(header), 80):
        key, _, text = header[start : start + 80].removeprefix("HIERARCH").partition("=")
        if not (match := VALUE.fullmatch(text.partition("/")[0].strip().rstrip("' "))):
            continue
        key, (number, unit) = key.strip(), match.groups()
        value = float(number.upper().replace("D", "E"))
        if key in ("EXPTIME", "EXPOSURE"):
            numbers["exposure"] = value
        elif size := factor(unit, DEGREES) if unit else bool(ANGLE_KEY.search(key)):
            numbers[key] = value * size
    return numbers


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    with _opened(plane.path) as (_, unit):
        place = list(np.ndindex(*unit.shape[:-2]))[plane.number]
        return np.asarray(unit.section[(*place, lines, slice(None))])
