"""Uncompressed images at known places in files, read and written with no library between.

Outputs are laid out first and then filled this way. So a killed run cannot damage a file's
structure, writing never waits for HDF5's lock, and several processes can each write their rows.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .frames import Images


@dataclass(frozen=True)
class RawImages(Images):
    """Uncompressed images. `places` has the file and the byte offset of each.

    With `flushes`, what is written starts on its way to the disk at once, so that little is left
    to wait for at the end. With `drop_page_cache` too, it then leaves the file cache. Set
    `is_shared` if several machines write to the files at once.
    """

    places: tuple[tuple[Path, int], ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    flushes: bool = False
    drop_page_cache: bool = False
    is_shared: bool = False

    @classmethod
    def in_a_row(cls, path: Path, offset: int, shape: tuple[int, ...], dtype: Any) -> "RawImages":
        n_images, height, width = shape
        size = height * width * np.dtype(dtype).itemsize
        places = tuple((path, offset + image * size) for image in range(n_images))
        return cls(places, (n_images, height, width), np.dtype(dtype))

    @property
    def files(self) -> tuple[Path, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(path for path, _ in self.places))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        for file, piece in zip(self._seek(images, lines.start, "rb"), out, strict=True):
            read_into(file, piece, self.dtype)

    def write(self, images: Iterable[int], first_line: int, pieces: Iterable[np.ndarray]) -> None:
        """Write one 2-D piece into each of `images`."""
        for file, piece in zip(self._seek(images, first_line, "wb"), pieces, strict=True):
            remaining = np.ascontiguousarray(piece, self.dtype).reshape(-1).view(np.uint8).data
            while remaining:
                remaining = remaining[file.write(remaining) :]
            if self.flushes and hasattr(os, "posix_fadvise"):
                self._flush(file, first_line, len(piece))

    def _flush(self, file: Any, first_line: int, n_lines: int) -> None:
        """Start writing out the piece just written. If wanted, drop earlier ones from the cache.

        One call does both: it starts to write changed pages, and drops only those already written.
        """
        stop, line_bytes = file.tell(), self.shape[2] * self.dtype.itemsize
        start = stop - n_lines * line_bytes
        if self.drop_page_cache:
            start = 0 if n_lines == self.shape[1] else start - first_line * line_bytes
        os.posix_fadvise(file.fileno(), start, stop - start, os.POSIX_FADV_DONTNEED)

    def _seek(self, images: Iterable[int], line: int, mode: str) -> Iterator[Any]:
        skip = line * self.shape[2] * self.dtype.itemsize
        for path, places in groupby((self.places[i] for i in images), key=lambda place: place[0]):
            with open(path, mode, buffering=0, opener=self._open) as file:
                for _, offset in places:
                    file.seek(offset + skip)
                    yield file

    def _open(self, path: str, flags: int) -> int:
        """Open a file without creating or emptying it.

        Linux's NFS client widens a write to the whole page, over what another machine has just
        written in it, unless the file is opened with O_DSYNC.
        """
        exact = getattr(os, "O_DSYNC", 0) if self.is_shared else 0
        return os.open(path, flags & ~(os.O_CREAT | os.O_TRUNC) | exact)


def read_into(file: Any, out: np.ndarray, stored_type: np.dtype) -> None:
    """Fill `out` with the values that follow in a file."""
    stored = out if out.dtype == stored_type else np.empty(out.shape, stored_type)
    remaining = stored.reshape(-1).view(np.uint8).data
    while remaining:
        if not (count := file.readinto(remaining)):
            raise InputError(f"{file.name} is truncated")
        remaining = remaining[count:]
    if stored is not out:
        out[...] = stored


def copy_around(source: Path, target: Path, holes: list[tuple[int, int]]) -> None:
    """Copy a file, and leave holes for new pixels. Each is an offset and a length."""
    size = source.stat().st_size
    with open(source, "rb") as old, open(target, "wb") as new:
        for offset, length in [*sorted(holes), (size, 0)]:
            while (position := old.tell()) < offset:
                new.write(old.read(min(offset - position, 2**22)))
            new.seek(old.seek(offset + length))
        new.truncate(size)
