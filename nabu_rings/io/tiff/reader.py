"""Reading TIFF files. Every file is checked when opened, so damage shows before the work."""

import html
import math
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...errors import InputError
from .. import side_files
from ..folders.reader import FolderReader
from ..frames import Images, Packing
from ..messages import naming_damage
from ..planes import Plane, PlaneImages
from ..reader import Reader, Wanted, first_bytes
from ..scan import Scan
from ..units import MAX_PIXEL_SIZE, METRES, factor

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
STRAIGHT_LINE, NO_CALIBRATION = 0, 20  # ImageJ's codes
# Programs write these resolutions, in dots an inch, when they know of none.
DEFAULT_RESOLUTIONS = (72, 75, 96, 100, 120, 144, 150, 180, 200, 300, 600, 1200)
MAX_TAGGED_PIXEL_SIZE = 1e-3  # metres. Larger ones in the tags are meant for printing
# The offsets and sizes of strips, which can be stored outside the list of tags.
STRUCTURE_TAGS = (273, 279)
# If more files than this, and than one in eight, differ in structure, the others are just parsed.
MAX_PARSED = 8


class TiffReader(FolderReader):
    suffixes = (".tif", ".tiff")
    copy_writer = "nabu_rings.io.tiff.writer:TiffCopyWriter"

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 4) in SIGNATURES

    def open_images(self, files: list[Path]) -> Images:
        return PlaneImages(_pages_of_all(files), _decode)

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        size = scan.pixel_size or _pixel_size(scan.projections.images.files[0])
        return replace(scan, pixel_size=size)


class ScannerReader(Reader):
    """A scan that is named by its settings file: see `side_files.SCANNERS`."""

    formats = tuple(dict.fromkeys(scanner.format for scanner in side_files.SCANNERS))
    output_format = "tiff"
    copy_writer = TiffReader.copy_writer

    def accepts(self, path: Path) -> bool:
        return side_files.is_settings(path)

    def read(self, path: Path, wanted: Wanted) -> Scan:
        return TiffReader("TIFF").read(path, wanted)


def _decode(plane: Plane, lines: slice) -> np.ndarray:
    """Decode the strips or tiles that hold `lines`, and no others."""
    image = np.zeros((lines.stop - lines.start, plane.shape[1]), plane.stored.newbyteorder("="))
    with naming_damage(plane.path, "TIFF"), tifffile.TiffFile(plane.path) as tiff:
        tiff.filehandle.seek(int(plane.address))
        page: Any = tifffile.TiffPage(tiff, plane.number)
        height, n_across = page.chunks[0], math.ceil(plane.shape[1] / page.chunks[1])
        for i in range(lines.start // height * n_across, -(-lines.stop // height) * n_across):
            tiff.filehandle.seek(page.dataoffsets[i])
            if stream := tiff.filehandle.read(page.databytecounts[i]):
                pixels, place, shape = page.decode(stream, i, jpegtables=page.jpegtables)
                top, left = place[2] - lines.start, place[3]
                piece = image[max(top, 0) : top + shape[1], left : left + shape[2]]
                piece[...] = pixels[0, max(-top, 0) :, :, 0][: len(piece), : piece.shape[1]]
    return image


def _pages_of_all(files: list[Path]) -> list[Plane]:
    """List the images of a series of files.

    Parsing a file takes far longer than reading it. So one whose size and structure are those of
    the file before is not parsed.
    """
    pages: list[Plane] = []
    spans, structure, n_parsed = list[tuple[int, int]](), None, 0
    for path in files:
        if spans and _structure(path, spans) == structure:
            pages.append(pages[-1]._replace(path=path))
            continue
        pages += (own := pages_of(path))
        n_parsed += 1
        is_worth_it = len(own) == 1 and own[0].offset is not None and path is not files[-1]
        is_worth_it &= n_parsed <= MAX_PARSED + len(pages) / 8
        spans = _spans_of_structure(path) if is_worth_it else []
        structure = _structure(path, spans)
    return pages


def _spans_of_structure(path: Path) -> list[tuple[int, int]]:
    """Return the start and length of the parts of a one-page file that say how to read it."""
    with naming_damage(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        page, end = tiff.pages.first, (tiff.pages.next_page_offset or 0) + tiff.tiff.offsetsize
        # A camera's own tags, such as the time, change from file to file.
        tags = [tag for tag in page.tags if tag.code in STRUCTURE_TAGS + (270,) * tiff.is_imagej]
        spans = [(0, tiff.tiff.offsetsize * 2), (page.offset, end - page.offset)]
        return spans + [(tag.valueoffset, tag.valuebytecount) for tag in tags]


def _structure(path: Path, spans: list[tuple[int, int]]) -> tuple[int, list[bytes]]:
    with naming_damage(path, "TIFF"), open(path, "rb") as file:
        parts = [(file.seek(start), file.read(length))[1] for start, length in spans]
        return file.seek(0, os.SEEK_END), parts


def pages_of(path: Path) -> list[Plane]:
    """List the images of a file, and check that all are there."""
    with naming_damage(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        stored: list[Any] = list(tiff.pages)
        # tifffile stops at a broken chain of pages with no error, which would drop frames.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if not stored or tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError(f"{path} is truncated or damaged after {len(stored)} pages")
        imagej = tiff.imagej_metadata or {}
        packing = _calibration(path, imagej)
        pages = [
            _page(path, tiff, n, own, packing) for n, own in enumerate(stored) if not own.is_reduced
        ]
        # Past 4 GB, ImageJ describes only the first image, and the rest follow it.
        first, n_images = pages[0], imagej.get("images", 1)
        if len(pages) == 1 and '"truncated": true' in stored[0].description:  # tifffile's way
            n_images = tiff.series[0].size // math.prod(first.shape)
        if max(n_images, len(pages)) > 1:
            _check_one_stack(path, tiff)
        if n_images > len(pages):
            size = math.prod(first.shape) * first.stored.itemsize
            if first.offset is None or first.offset + n_images * size > tiff.filehandle.size:
                raise InputError(f"{path} is truncated: it should hold {n_images} images")
            return [first._replace(offset=first.offset + n * size) for n in range(n_images)]
    return pages


def _calibration(path: Path, imagej: dict[str, Any]) -> Packing:
    """Return the straight line by which ImageJ turns pixels into values."""
    if (function := imagej.get("cf", STRAIGHT_LINE)) not in (STRAIGHT_LINE, NO_CALIBRATION):
        raise InputError(
            f"{path} has an ImageJ calibration that is not a straight line: in ImageJ, convert it"
            " to 32 bits and save it again"
        )
    line = Packing(float(imagej.get("c0", 0)), float(imagej.get("c1", 1)))
    return line if line.scale and function == STRAIGHT_LINE else Packing()


def _check_one_stack(path: Path, tiff: tifffile.TiffFile) -> None:
    """Raise an `InputError` if the pages are several channels, or a series of stacks."""
    if tiff.is_imagej:
        imagej = tiff.imagej_metadata or {}
        sizes = {name: imagej.get(name, 1) for name in ("frames", "slices", "channels")}
    elif tiff.is_ome or tiff.pages.first.description.startswith('{"shape": ['):
        shape, axes = tiff.series[0].shape, tiff.series[0].axes
        sizes = {f"axis {i + 1} ({axes[i]})": size for i, size in enumerate(shape[:-2])}
    else:
        return
    if sum(size > 1 for size in sizes.values()) > 1:
        found = ", ".join(f"{name}: {size}" for name, size in sizes.items() if size > 1)
        raise InputError(f"{path} holds several stacks ({found}): save each in a file of its own")


def _pixel_size(path: Path) -> float | None:
    """Return the pixel size that OME's or ImageJ's description or the tags state, in metres."""
    with naming_damage(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        pixels, units = page.tags.valueof("XResolution") or (0, 0)
        size, largest = units / pixels if pixels else 0, MAX_PIXEL_SIZE
        unit = str((tiff.imagej_metadata or {}).get("unit", "")).replace("\\u00B5", "u")
        if match := re.search(r'PhysicalSizeX="([-+\d.eE]+)"', tiff.ome_metadata or ""):
            stated = re.search(r'PhysicalSizeXUnit="(.*?)"', tiff.ome_metadata or "")
            size, unit = float(match[1]), html.unescape(stated[1]) if stated else "um"
        elif not unit:
            unit = RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit"), "")
            dots = size and (factor(unit, METRES) or 0) and METRES["inch"] / METRES[unit] / size
            size *= round(dots) not in DEFAULT_RESOLUTIONS
            largest = MAX_TAGGED_PIXEL_SIZE
    metres = size * (factor(unit, METRES) or 0)
    return metres if 0 < metres < largest else None


def _page(path: Path, tiff: tifffile.TiffFile, number: int, page: Any, packing: Packing) -> Plane:
    if len(page.shape) != 2 or page.dtype is None or page.dtype.kind not in "fiu":
        raise InputError(f"{path} is not a grey-level image: it is {page.dtype} {page.shape}")
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if not pieces or max(offset + size for offset, size in pieces) > tiff.filehandle.size:
        raise InputError(f"{path} is truncated")
    dtype = page.dtype.newbyteorder(tiff.byteorder)
    offset, band = pieces[0][0] if page.is_final else None, min(page.chunks[0], page.shape[0])
    return Plane(path, number, page.shape, dtype, offset, {}, packing, band, page.offset)
