"""Slices as BMP, PNG or JPEG pictures, such as Bruker's NRecon writes."""

from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image, PngImagePlugin

from ...errors import InputError, OptionError
from ..copies import CopyWriter, NewPixels
from ..folders.series import FileSeries
from ..guesses import MIN_SERIES_FILES
from ..messages import naming_damage
from ..paths import files_at
from ..planes import Plane, PlaneImages
from ..side_files import Settings, read_ini
from ..writer import Output
from .formats import PICTURES, picture_series
from .volume import Spacing, Volume, spacing_in_metres

PLAIN_BMP = ("L", "P", "BGR", "BGRX", "BGRA")  # as Pillow names pixels of whole bytes
JPEG_TINT = 3  # levels by which JPEG's rounding can part the colours of a grey pixel


def read(path: Path) -> Volume:
    own, *others = picture_series(files_at(path))
    if others and len(others[0]) >= min(len(own), max(MIN_SERIES_FILES, len(own) // 2)):
        raise InputError(
            f"{path} holds several series, such as {own[0].name} and {others[0][0].name}: choose"
            " one with a pattern in quotes"
        )
    planes, format = [*map(_plane, FileSeries.of(own).in_order())], PICTURES[own[0].suffix.lower()]
    if len({plane.stored for plane in planes}) > 1:
        raise InputError(f"the series in {path} is mixed: it has 8-bit and 16-bit pictures")
    images = PlaneImages(planes, _decode)
    _decode(planes[len(planes) // 2], slice(1))  # colours show only in the pixels
    notes = ("JPEG would lose detail, so the slices are written as PNG",) * (format == "jpeg")
    return Volume(path, format, images, PictureWriter, spacing=_logged_spacing(own[0]), notes=notes)


def _logged_spacing(first: Path) -> Spacing:
    """Read the size of a voxel from NRecon's log, which is named like the slices."""
    path = first.with_name(f"{first.stem.rstrip('0123456789')}.log")
    log = read_ini(path) if path.is_file() else Settings(path, {})
    pixel = log.size("Reconstruction/Pixel Size (um)")
    step = log.size("Reconstruction/Section to Section Step", pixel or 0)
    return spacing_in_metres([pixel, pixel, step], "um")


def _plane(path: Path) -> Plane:
    """Read the header, and check that the file's end is there."""
    with naming_damage(path, "a picture"), open(path, "rb") as file, Image.open(file) as image:
        file.seek(-12, 2)
        if image.format == "PNG" and b"IEND" not in file.read():
            image.verify()
        if image.format == "BMP" and image.tile[0][0] == "raw":
            _, _, offset, (_, line_bytes, _) = cast(Any, image.tile[0])
            if path.stat().st_size < offset + line_bytes * image.height:
                raise InputError(f"{path} is truncated")
        stored = np.dtype(np.uint16 if image.mode.startswith("I") else np.uint8)
        if image.format == "PNG" and ";16" in str(image.tile[0][3]) and stored == np.uint8:
            raise InputError(f"{path} has colours of 16 bits: save the slices in grey levels")
        return Plane(path, 0, (image.height, image.width), stored, None, {})


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    path = plane.path
    with naming_damage(path, "a picture"), Image.open(path) as image:
        tint = JPEG_TINT * (image.format == "JPEG")
        if image.mode == "L" or image.mode.startswith("I"):
            return np.asarray(image)[lines]
        colours = np.array([*map(np.asarray, image.convert("RGB").split())])
    if np.ptp(colours, axis=0).max() > tint:
        raise InputError(f"{path} is a colour picture: save the slices in grey levels")
    return colours[1, lines]


class PictureWriter(CopyWriter):
    suffixes = tuple(PICTURES)
    can_compress = True

    def check_name(self, source: Any, path: Path) -> None:
        super().check_name(source, path)
        wanted = ".bmp" if self.name == "bmp" else ".png"
        if source.path.is_file() and path.suffix.lower() != wanted:
            raise OptionError(f"a copy of {source.path.name} must end in {wanted}")

    def targets(self, path: Path, output: Output) -> dict[Path, Path]:
        targets = super().targets(path, output)
        if self.name == "jpeg":
            targets |= {old: targets[old].with_suffix(".png") for old in output.frames.images.files}
        return targets

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        ((plane, values),) = pixels
        with Image.open(source) as old:
            tile, new = cast(Any, old.tile[0]), _in_mode_of(old, values)
            is_same = new.mode == old.mode and new.getpalette() == old.getpalette()
            if old.format == "BMP" and tile[0] == "raw" and is_same and tile[3][0] in PLAIN_BMP:
                # NRecon keeps notes of its own in the header.
                stored = np.frombuffer(new.tobytes("raw", *tile[3]), np.uint8)
                return super().rewrite(source, target, [(plane._replace(offset=tile[2]), stored)])
            texts = PngImagePlugin.PngInfo()
            for key, text in getattr(old, "text", {}).items():
                texts.add_text(key, text)
            kept = {key: old.info[key] for key in ("dpi", "icc_profile", "exif") if key in old.info}
            new.save(target, pnginfo=texts, compress_level=1, **kept)


def _in_mode_of(old: Any, values: np.ndarray) -> Any:
    """Store grey levels as `old` does. A palette that lacks any of them is replaced."""
    new = Image.fromarray(values)
    if old.mode in ("LA", "RGBA", "RGB"):
        new = new.convert(old.mode)
        if "A" in old.mode:
            new.putalpha(old.getchannel("A"))
    elif old.mode == "P":
        palette = np.reshape(old.getpalette(), (-1, 3))
        is_grey, places = np.ptp(palette, axis=1) == 0, np.full(256, -1)
        places[palette[is_grey, 0]] = np.flatnonzero(is_grey)
        if (indices := places[values]).min() < 0:
            return new.convert("P")
        new = Image.fromarray(indices.astype(np.uint8))
        new.putpalette(old.getpalette())
    return new
