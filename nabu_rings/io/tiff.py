"""TIFF files and folders. Every file is checked when opened, so damage shows before the work."""

import html
import io
import itertools
import json
import math
import re
import shutil
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import tifffile

from ..errors import InputError, flag
from . import side_files
from .copies import CopyWriter, NewPixels
from .folders.reader import FolderReader
from .frames import Images, Packing
from .messages import naming_damage
from .planes import Plane, PlaneImages, planes_of
from .raw import RawImages, copy_around
from .reader import Reader, Wanted, first_bytes
from .scan import Scan
from .units import MAX_PIXEL_SIZE, METRES, factor
from .writer import Corrected, Output, Target, Writer

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
STRAIGHT_LINE, NO_CALIBRATION = 0, 20  # ImageJ's codes
# Programs write these resolutions, in dots an inch, when they know of none.
DEFAULT_RESOLUTIONS = (72, 75, 96, 100, 120, 144, 150, 180, 200, 300, 600, 1200)
MAX_TAGGED_PIXEL_SIZE = 1e-3  # metres. Larger ones in the tags are meant for printing
# If more files than this, and than one in eight, differ in structure, the others are just parsed.
MAX_PARSED = 8
CLASSIC_TIFF_BYTES = 2**32 - 2**28  # leaves room for the headers of the pages
CODECS = {"gzip": "adobe_deflate", "zstd": "zstd"}
LOSSLESS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD"}
# The tags that give the offsets and the sizes of strips, and of tiles.
STRIP_TAGS, TILE_TAGS = (273, 279), (324, 325)


class TiffReader(FolderReader):
    suffixes = (".tif", ".tiff")
    copy_writer = "nabu_rings.io.tiff:TiffCopyWriter"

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
        pages += (own := _pages_of(path))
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
        tags = [tag for tag in page.tags if tag.code in STRIP_TAGS + (270,) * tiff.is_imagej]
        spans = [(0, tiff.tiff.offsetsize * 2), (page.offset, end - page.offset)]
        return spans + [(tag.valueoffset, tag.valuebytecount) for tag in tags]


def _structure(path: Path, spans: list[tuple[int, int]]) -> tuple[int, list[bytes]]:
    with naming_damage(path, "TIFF"), open(path, "rb") as file:
        parts = [(file.seek(start), file.read(length))[1] for start, length in spans]
        return file.seek(0, io.SEEK_END), parts


def _pages_of(path: Path) -> list[Plane]:
    """List the images of a file, and check that all are there."""
    with naming_damage(path, "TIFF"), tifffile.TiffFile(path) as tiff:
        stored: list[Any] = list(tiff.pages)
        # tifffile stops at a broken chain of pages with no error, which would drop frames.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if not stored or tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError(f"{path} is truncated or damaged after {len(stored)} pages")
        packing = _calibration(path, imagej := tiff.imagej_metadata or {})
        full = ((number, page) for number, page in enumerate(stored) if not page.is_reduced)
        pages = [_page(path, tiff, number, page, packing) for number, page in full]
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


class TiffWriter(Writer):
    suffixes = TiffReader.suffixes
    can_be_folder = True
    compressions = ("none", *CODECS)  # TIFF has no code for LZ4

    def create(self, path: Path, output: Output, description: dict) -> None:
        first, *others = _make_folder(path, output)
        settings = _settings(output, description)
        pixels = tifffile.imwrite(first, returnoffset=True, **settings)
        for file in others:  # they differ only in their pixels
            copy_around(first, file, [cast(tuple[int, int], pixels)])

    def open(self, path: Path, output: Output) -> Target:
        files = _files(path, output)
        offsets = [page.offset for page in _pages_of(files[0]) if page.offset is not None]
        places = tuple(itertools.product(files, offsets))
        if len(places) != output.shape[0] or len({file.stat().st_size for file in files}) > 1:
            raise OSError(f"{path} was not laid out as {output.shape[0]} plain images")
        return Target(RawImages(places, output.shape, output.dtype), output.layout)

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        files, numbers = _make_folder(path, output), range(output.shape[0])
        settings = _settings(output, description)
        settings["compression"] = CODECS[output.compression]

        def write_file(number: int) -> None:
            tifffile.imwrite(files[number], corrected.image(number), maxworkers=1, **settings)

        if output.is_folder:
            list(corrected.map(write_file, numbers))
        else:  # tifffile compresses the strips of a page in several threads
            tifffile.imwrite(path, corrected.map(corrected.image, numbers), **settings)


def _settings(output: Output, description: dict) -> dict[str, Any]:
    """Return the arguments of `tifffile.imwrite` for each file."""
    scan = output.scan
    shape = output.shape[1 if output.is_folder else scan.is_2d :]
    settings: dict[str, Any] = {"shape": shape, "dtype": output.dtype, "metadata": None}
    settings |= {"photometric": "minisblack", "software": f"nabu_rings {description['version']}"}
    settings["bigtiff"] = math.prod(shape) * output.dtype.itemsize > CLASSIC_TIFF_BYTES
    # tifffile takes a description in JSON for its own, and needs the shape in it.
    settings["description"] = json.dumps({"shape": shape, "nabu_rings": description})
    if scan.pixel_size and 1e-11 < scan.pixel_size < 1:  # what a TIFF's fraction can hold
        settings |= {"resolution": (0.01 / scan.pixel_size,) * 2, "resolutionunit": "CENTIMETER"}
    return settings


def _make_folder(path: Path, output: Output) -> list[Path]:
    """Make the folder with its list of angles, if the output is one. Return `_files`."""
    if output.is_folder:
        path.mkdir()
        if output.scan.angles is not None:
            np.savetxt(path / "angles.txt", output.scan.angles, "%.17g", header="degrees")
    return _files(path, output)


def _files(path: Path, output: Output) -> list[Path]:
    """List the output's image files. The numbers skip the rows and frames that are missing."""
    if not output.is_folder:
        return [path]
    numbers = output.rows if output.layout == "sinograms" else output.scan.steps.tolist()
    width = max(5, len(str(numbers[-1])))
    return [path / f"{output.layout[:-1]}_{number:0{width}}.tif" for number in numbers]


class TiffCopyWriter(CopyWriter):
    """A file is copied byte for byte, so that every tag and every private block stays as it is."""

    suffixes = TiffReader.suffixes
    can_compress = True

    def check(self, output: Output) -> list[str]:
        if (first := planes_of(output.frames)[0]).offset is None:
            with tifffile.TiffFile(first.path) as file:
                _encoding(file, file.pages[first.number])
        return super().check(output)

    def rewrite(self, source: Path, target: Path, pixels: NewPixels) -> None:
        shutil.copyfile(source, target)
        placed = {}
        with open(target, "r+b") as file, tifffile.TiffFile(source) as old:
            for plane, values in pixels:
                if plane.offset is None:
                    page = old.pages[plane.number]
                    pieces = _encode(values, _encoding(old, page))
                    placed[plane.number] = _put(file, pieces, page), [*map(len, pieces)]
                else:
                    file.seek(plane.offset)
                    file.write(values.data)
        _point_to_pieces(target, placed)


def _encoding(file: tifffile.TiffFile, page: Any) -> dict[str, Any]:
    """Return the arguments with which tifffile compresses an image as `page` is compressed."""
    compression = getattr(page.compression, "name", page.compression)
    is_packed = page.bitspersample != 8 * page.dtype.itemsize or page.fillorder != 1
    if compression not in LOSSLESS or is_packed:
        raise InputError(
            f"{flag('like_input', True)} cannot write TIFFs like {file.filehandle.path}, which has"
            f" {page.bitspersample} bits and the compression {compression}"
        )
    settings = {"byteorder": file.byteorder, "compression": page.compression, "maxworkers": 1}
    settings["predictor"] = page.predictor if page.predictor != 1 else None
    if page.is_tiled:
        return settings | {"tile": (page.tilelength, page.tilewidth)}
    return settings | {"rowsperstrip": page.rowsperstrip}


def _encode(values: np.ndarray, settings: dict[str, Any]) -> list[bytes]:
    """Return the strips or tiles of an image."""
    tifffile.imwrite(buffer := io.BytesIO(), values, photometric="minisblack", **settings)
    buffer.seek(0)
    with tifffile.TiffFile(buffer) as file:
        page, data = file.pages[0], buffer.getvalue()
        places = zip(page.dataoffsets, page.databytecounts, strict=True)
        return [data[at : at + n] for at, n in places]


def _put(file: IO[bytes], pieces: list[bytes], page: Any) -> list[int]:
    """Write strips where those of `page` were, or else at the end. Return their offsets."""
    at, ends = page.dataoffsets[0], np.add(page.dataoffsets, page.databytecounts)
    is_one_run = np.isin(page.dataoffsets[1:] - ends[:-1], (0, 1)).all()  # they start on even bytes
    stop, offsets = int(ends[-1]) if is_one_run else at, []
    if stop >= file.seek(0, io.SEEK_END) - 1:
        stop = file.truncate(at)
    for piece in pieces:
        fits = at + len(piece) <= stop
        offsets.append(file.seek(at) if fits else file.seek(0, io.SEEK_END))
        at += file.write(piece) * fits
    return offsets


def _point_to_pieces(path: Path, placed: dict[int, tuple[list[int], list[int]]]) -> None:
    """Give each page the offsets and the sizes of its new strips or tiles."""
    with open(path, "r+b") as handle, tifffile.TiffFile(handle) as file:
        for number, lists in placed.items():
            page: Any = file.pages[number]
            if not file.is_bigtiff and max(lists[0]) >= 2**32:
                raise InputError("the copy of a TIFF file would pass the format's limit of 4 GB")
            for code, values in zip(TILE_TAGS if page.is_tiled else STRIP_TAGS, lists, strict=True):
                tag = page.tags[code]
                needs_longs = tag.dtype == tifffile.DATATYPE.SHORT and max(values) >= 2**16
                tag.overwrite(values, dtype=tifffile.DATATYPE.LONG if needs_longs else None)
