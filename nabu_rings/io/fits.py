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

from ..errors import InputError, RingsError, one_line
from .extras import require
from .folders.reader import FolderReader
from .frames import Images, Packing
from .guesses import MIN_SCAN_FILES
from .planes import Plane, PlaneImages
from .reader import first_bytes
from .units import DEGREES, factor

SUFFIXES = (".fits", ".fit", ".fts")
STORED_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
# FITS has no keyword for the angle of a sample. These words occur in those that instruments use.
ANGLE_KEY = re.compile(r"(?<![A-Z])(ROT|ANG|THETA|OMEGA|SRY|PHI(?![A-Z]))|ANGLE", re.IGNORECASE)
# A number, which may be in quotes with its unit. PSI writes it as b'8.000 deg'.
VALUE = re.compile(r"b?'? *([-+]?\d+\.?\d*(?:[ED][-+]?\d+)?) *([a-z]*)", re.IGNORECASE)

_silencing = threading.Lock()


class FitsReader(FolderReader):
    output_format = "tiff"
    suffixes = SUFFIXES
    copy_writer = "nabu_rings.io.fits_writer:FitsCopyWriter"

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 9) == b"SIMPLE  ="

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages.of([plane for file in files for plane in _planes(file)], _decode)


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Open a file. Cameras' headers often break small rules, and astropy would warn of each."""
    fits = require("astropy.io.fits", "fits")
    try:
        with _silencing, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="astropy")
            with fits.open(path, do_not_scale_image_data=True) as units:
                yield units
    except RingsError:
        raise
    except Exception as error:  # astropy has no common class for them
        raise InputError(f"{path} cannot be read as FITS: {one_line(error)}") from error


def image_unit(path: Path, units: Any) -> Any:
    """Return the first header and data unit that is an image."""
    for unit in units:
        if unit.is_image and len(unit.shape) >= 2 and all(unit.shape):
            return unit
    raise InputError(f"{path} holds no image, or is truncated")


def _refuse_frames_in_extensions(path: Path, units: Any, shape: tuple[int, ...]) -> None:
    """Refuse a whole series of images. A few more are the first one's mask or errors."""
    count = 0
    with suppress(OSError):  # some cameras leave other bytes after the image
        for unit in units:
            count += unit.is_image and unit.shape == shape
    if count >= MIN_SCAN_FILES:
        raise InputError(
            f"{path} holds {count} images in separate extensions, which are not read as a stack:"
            " save them as one cube, or each in a file of its own"
        )


def _planes(path: Path) -> list[Plane]:
    with opened(path) as units:
        unit = image_unit(path, units)
        _refuse_frames_in_extensions(path, units, unit.shape)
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
    return [
        Plane(path, i, (height, width), stored, offset, numbers, packing)
        for i, offset in enumerate(offsets)
    ]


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
    with opened(plane.path) as units:
        unit = image_unit(plane.path, units)
        place = list(np.ndindex(*unit.shape[:-2]))[plane.number]
        return np.asarray(unit.section[(*place, lines, slice(None))])
