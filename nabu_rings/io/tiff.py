"""TIFF pages as images. Every file is checked when opened, so damage shows before the work."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile

from ..errors import InputError, RingsError
from .raw import read_exactly

SUFFIXES = (".tif", ".tiff")
SIGNS_OF_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, RuntimeError, ArithmeticError),
    *(struct.error, zlib.error, tifffile.TiffFileError),
)


class Page(NamedTuple):
    path: Path
    number: int
    shape: tuple[int, ...]
    dtype: np.dtype  # with the file's byte order
    offset: int | None  # of the pixels, if they are stored plainly in one piece


@dataclass(frozen=True)
class TiffImages:
    """Pages of one size, from one file or many. Their types may differ."""

    pages: tuple[Page, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    packed: tuple[int, int] | None

    @classmethod
    def of(cls, pages: list[Page]) -> "TiffImages":
        first = pages[0]
        for page in pages:
            if page.shape != first.shape:
                raise InputError(
                    f"{page.path} has an image of shape {page.shape}, but the first image of"
                    f" {first.path} has shape {first.shape}"
                )
        height, width = first.shape
        dtype = np.result_type(*{page.dtype for page in pages})
        packed = (1, height) if any(page.offset is None for page in pages) else None
        return cls(tuple(pages), (len(pages), height, width), dtype, packed)

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(page.path for page in self.pages))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        pairs = zip(self.pages[images.start : images.stop], out, strict=True)
        for (path, is_packed), group in groupby(pairs, lambda p: (p[0].path, p[0].offset is None)):
            with _blaming(path):
                (_decode if is_packed else _read_plainly)(path, group, lines)


def _decode(path: Path, pairs: Iterator[tuple[Page, np.ndarray]], lines: range) -> None:
    with tifffile.TiffFile(path) as tiff:
        for page, piece in pairs:
            piece[...] = tiff.pages[page.number].asarray()[lines.start : lines.stop]


def _read_plainly(path: Path, pairs: Iterator[tuple[Page, np.ndarray]], lines: range) -> None:
    with open(path, "rb", buffering=0) as file:
        for page, piece in pairs:
            stored = piece if piece.dtype == page.dtype else np.empty(piece.shape, page.dtype)
            file.seek((page.offset or 0) + lines.start * stored[0].nbytes)
            read_exactly(file, stored)
            if stored is not piece:
                piece[...] = stored


def pages_of(path: Path) -> list[Page]:
    with _blaming(path), tifffile.TiffFile(path) as tiff:
        stored: list[Any] = list(tiff.pages)
        # tifffile stops at a broken chain of pages with no error, which would drop frames.
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        if not stored or tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize):
            raise InputError(f"{path} is truncated or damaged after {len(stored)} pages")
        pages = [_page(path, tiff, n, page) for n, page in enumerate(stored) if not page.is_reduced]
        first = pages[0]
        # Past 4 GB, ImageJ describes only the first image, and the rest follow it.
        n_images = (tiff.imagej_metadata or {}).get("images", 1)
        if len(pages) == 1 and '"truncated": true' in stored[0].description:  # tifffile's way
            n_images = tiff.series[0].size // math.prod(first.shape)
        if n_images > len(pages):
            size = math.prod(first.shape) * first.dtype.itemsize
            if first.offset is None or first.offset + n_images * size > tiff.filehandle.size:
                raise InputError(f"{path} is truncated: it should hold {n_images} images")
            return [first._replace(offset=first.offset + n * size) for n in range(n_images)]
    return pages


def _page(path: Path, tiff: tifffile.TiffFile, number: int, page: Any) -> Page:
    if len(page.shape) != 2 or page.dtype is None or page.dtype.kind not in "fiu":
        raise InputError(f"{path} is not a grey-level image: it is {page.dtype} {page.shape}")
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if not pieces or max(offset + size for offset, size in pieces) > tiff.filehandle.size:
        raise InputError(f"{path} is truncated")
    dtype = page.dtype.newbyteorder(tiff.byteorder)
    return Page(path, number, page.shape, dtype, pieces[0][0] if page.is_final else None)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except RingsError:
        raise
    except SIGNS_OF_DAMAGE as error:
        raise InputError(f"{path} cannot be read as TIFF: {error}") from error
