"""Writing copies of TIFF files in which only the pixels differ.

A file is copied byte for byte, so that every tag and every private block stays as it is.
"""

import io
import math
import shutil
from collections import deque
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import tifffile

from ...errors import InputError, flag
from ..folders.copy_writer import FolderCopyWriter, Read
from ..frames import Packing
from ..planes import Plane, PlaneImages
from ..raw import RawImages, copy_around
from ..writer import Output, Target
from . import images as tiff

# The tags that give the offsets and the sizes of strips, and of tiles.
STRIP_TAGS, TILE_TAGS = (273, 279), (324, 325)
MAX_ROOMS_BEHIND = 16
LOSSLESS = {"NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD"}


class TiffCopyWriter(FolderCopyWriter):
    suffixes = tiff.SUFFIXES

    def check(self, output: Output) -> list[str]:
        pages = _pages(output)
        if pages[0].offset is None:
            with tifffile.TiffFile(pages[0].path) as file:
                _encoding(file, file.pages[pages[0].number])
        return super().check(output)

    def takes_slabs(self, output: Output) -> bool:
        pages = _pages(output)
        is_uniform = all(
            page.stored == pages[0].stored and page.packing == Packing() for page in pages
        )
        return is_uniform and all(page.offset is not None for page in pages)

    def create(self, path: Path, output: Output, description: dict[str, Any]) -> None:
        targets, pages = self.copy_other_files(path, output), _pages(output)
        size = math.prod(pages[0].shape) * pages[0].stored.itemsize
        for source, numbers in self.corrected_files(output).items():
            copy_around(source, targets[source], [(pages[i].offset or 0, size) for i in numbers])

    def open(self, path: Path, output: Output) -> Target:
        targets, pages = self.targets(path, output), _pages(output)
        for source, target in targets.items():
            if target.stat().st_size != source.stat().st_size:
                raise OSError(f"{target} is not a whole copy of {source}")
        places = tuple((targets[page.path], page.offset or 0) for page in pages)
        return Target(RawImages(places, output.shape, pages[0].stored), output.layout)

    def rewrite(
        self, source: Path, target: Path, images: range, output: Output, read: Read
    ) -> None:
        shutil.copyfile(source, target)
        pages = _pages(output, images)
        with open(target, "r+b") as handle, tifffile.TiffFile(source) as old:
            compressed = [old.pages[page.number] for page in pages if page.offset is None]
            space = _Space(handle, compressed)
            placed = {}
            for number, page in zip(images, pages, strict=True):
                values = page.to_stored(read(number))
                if page.offset is None:
                    pieces = _encode(values, _encoding(old, old.pages[page.number]))
                    placed[page.number] = (
                        [space.put(piece) for piece in pieces],
                        [*map(len, pieces)],
                    )
                else:
                    handle.seek(page.offset)
                    handle.write(values.tobytes())
            space.release()
        _point_to_pieces(target, placed)


def _pages(output: Output, images: range | None = None) -> list[Plane]:
    """List the input's pages that the output's images replace: all, or those of `images`."""
    pages, indices = cast(PlaneImages, output.frames.images).planes, output.replaced_images
    return [pages[i] for i in (indices if images is None else indices[images.start : images.stop])]


def _encoding(file: tifffile.TiffFile, page: Any) -> dict[str, Any]:
    """Return the arguments with which tifffile compresses an image as `page` is compressed."""
    compression = getattr(page.compression, "name", page.compression)
    if (
        compression not in LOSSLESS
        or page.bitspersample != 8 * page.dtype.itemsize
        or page.fillorder != 1
    ):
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
        return [
            data[at : at + n] for at, n in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]


class _Space:
    """The free space of a file's old strips. A new strip goes there, or else at the end."""

    def __init__(self, handle: IO[bytes], pages: list[Any]) -> None:
        self.handle, self.end = handle, handle.seek(0, io.SEEK_END)
        self.free: deque[list[int]] = deque()
        pieces = (
            piece for p in pages for piece in zip(p.dataoffsets, p.databytecounts, strict=True)
        )
        for offset, size in sorted(pieces):
            if self.free and offset <= self.free[-1][1] + 1:  # strips start on even bytes
                self.free[-1][1] = max(self.free[-1][1], offset + size)
            else:
                self.free.append([offset, offset + size])
        if self.free and self.free[-1][1] >= self.end - 1:
            self.end = self.free.pop()[0]

    def put(self, piece: bytes) -> int:
        """Write one strip, and return its offset."""
        room = next((room for room in self.free if room[1] - room[0] >= len(piece)), None)
        if room is None:
            offset, self.end = self.end, self.end + len(piece)
        else:
            offset, room[0] = room[0], room[0] + len(piece)
            # Gaps far before this one are dropped, so that the search stays short.
            for _ in range(self.free.index(room) - MAX_ROOMS_BEHIND):
                self.free.popleft()
        self.handle.seek(offset)
        self.handle.write(piece)
        return offset

    def release(self) -> None:
        self.handle.truncate(self.end)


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
