"""Writing TIFF: one file, a folder of numbered images, or a copy of the input's files."""

import io
import itertools
import json
import math
import re
import shutil
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import tifffile

from ...errors import InputError, flag
from ..copies import CopyWriter, NewPixels
from ..planes import planes_of
from ..raw import RawImages, copy_around
from ..writer import Corrected, Output, Target, Writer
from .reader import TiffReader, pages_of

CLASSIC_TIFF_BYTES = 2**32 - 2**28  # leaves room for the headers of the pages
OWN_FILES = re.compile(r"(projection|sinogram)_\d+\.tif|angles\.txt")
CODECS = {"gzip": "adobe_deflate", "zstd": "zstd"}
LOSSLESS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD"}
# The tags that give the offsets and the sizes of strips, and of tiles.
STRIP_TAGS, TILE_TAGS = (273, 279), (324, 325)


class TiffWriter(Writer):
    suffixes = TiffReader.suffixes
    can_be_folder = True
    compressions = ("none", *CODECS)  # TIFF has no code for LZ4

    def extra_bytes(self, output: Output) -> int:
        return 2**13 * output.shape[0]

    def is_own_file(self, name: str) -> bool:
        return bool(OWN_FILES.fullmatch(name))

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        _make_folder(path, output)
        first, *others = _files(path, output)
        settings = _settings(output, description)
        pixels = tifffile.imwrite(first, returnoffset=True, **settings)
        for file in others:  # they differ only in their pixels
            copy_around(first, file, [cast(tuple[int, int], pixels)])

    def open(self, path: Path, output: Output) -> Target:
        files = _files(path, output)
        offsets = [page.offset for page in pages_of(files[0]) if page.offset is not None]
        places = tuple(itertools.product(files, offsets))
        if len(places) != output.shape[0] or len({file.stat().st_size for file in files}) > 1:
            raise OSError(f"{path} was not laid out as {output.shape[0]} plain images")
        return Target(RawImages(places, output.shape, output.dtype), output.layout)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        _make_folder(path, output)
        files, numbers = _files(path, output), range(output.shape[0])
        settings = _settings(output, description)
        settings["compression"] = CODECS[output.compression]

        def write_file(number: int) -> None:
            tifffile.imwrite(files[number], corrected.image(number), maxworkers=1, **settings)

        if output.is_folder:
            list(corrected.map(write_file, numbers))
        else:  # tifffile compresses the strips of a page in several threads
            tifffile.imwrite(path, corrected.map(corrected.image, numbers), **settings)


def _settings(output: Output, description: dict[str, Any]) -> dict[str, Any]:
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


def _make_folder(path: Path, output: Output) -> None:
    if output.is_folder:
        path.mkdir()
        if output.scan.angles is not None:
            np.savetxt(path / "angles.txt", output.scan.angles, "%.17g", header="degrees")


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
