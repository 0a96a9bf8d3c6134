"""Zarr arrays as images, and the arrays and groups of a store."""

import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import BackendError, InputError, RingsError, one_line
from ..extras import require
from ..frames import Packing, leave_holes
from ..stacks import Stack

SUFFIXES = (".zarr",)
# In version 3 of the format, and in version 2.
METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")
TARGET_BLOCK_BYTES = 2**22
RETAINED_BLOCKS = 5  # measured with glibc, which keeps freed memory for each thread
MAX_DEPTH = 6
SIGNS_OF_DAMAGE = (OSError, ValueError, LookupError, TypeError, RuntimeError, EOFError, zlib.error)


def library() -> Any:
    zarr = require("zarr", "zarr")
    if int(zarr.__version__.partition(".")[0]) < 3:
        raise BackendError("Zarr needs zarr 3: install it with `pip install 'nabu_rings[zarr]'`")
    return zarr


def metadata_file(folder: Path) -> Path | None:
    """Return the file that makes `folder` an array or a group, or None if it is neither."""
    return next((folder / name for name in METADATA_NAMES if (folder / name).is_file()), None)


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except RingsError:
        raise
    except SIGNS_OF_DAMAGE as error:
        raise InputError(f"{path} cannot be read as Zarr: {one_line(error)}") from error


def open_node(folder: Path, mode: str = "r") -> Any:
    """Open an array or a group."""
    zarr = library()
    with naming_damage(folder):
        return zarr.open(zarr.storage.LocalStore(folder, read_only=mode == "r"), mode=mode)


def is_array(node: Any) -> bool:
    return hasattr(node, "shape")


def walk(store: Path, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every group and array with its name, such as ``/exchange/data``. The root's is empty.

    The library's own walk warns of each file that is not Zarr's, such as our record.
    """
    folder = folder_of(store, name)
    yield name, (node := open_node(folder))
    if not is_array(node) and name.count("/") < MAX_DEPTH:
        for child in sorted(folder.iterdir()):
            if metadata_file(child):
                yield from walk(store, f"{name}/{child.name}")


def folder_of(store: Path, name: str) -> Path:
    return store / name.strip("/")


def file_shape(array: Any) -> tuple[int, ...]:
    """Return the shape of the part of an array that one file holds."""
    return tuple(array.shards or array.chunks)


def chunk_files(folder: Path, array: Any, stack: Stack) -> dict[tuple[int, ...], Path]:
    """List by place the files that would hold `stack`. An absent one reads as the fill value."""
    grid = [
        range(math.ceil(length / size)) if at is None else [at // size]
        for at, length, size in zip(stack.index, array.shape, file_shape(array), strict=True)
    ]
    key = array.metadata.encode_chunk_key
    return {stack.of_axes(place): folder / key(place) for place in itertools.product(*grid)}


@dataclass(frozen=True)
class ZarrImages:
    """One stack of the array in `folder`. A chunk is read whole, even if it is not compressed."""

    folder: Path
    stack: Stack
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int]
    files: tuple[Path, ...]
    packing: Packing | None = None
    has_holes: bool = False

    @classmethod
    def of(cls, folder: Path, array: Any, stack: Stack, warnings: list[str]) -> "ZarrImages":
        wanted = chunk_files(folder, array, stack)
        present = {place: path for place, path in wanted.items() if path.is_file()}
        if n_absent := len(wanted) - len(present):
            warnings.append(
                f"{n_absent} of the {len(wanted)} chunks of {folder} were never written,"
                f" and read as {array.fill_value or 0}"
            )
        depth, height, _ = map(min, stack.of_axes(array.chunks), stack.shape)
        files = metadata_file(folder) or folder, *present.values()
        packing = Packing.of(array.attrs)
        dtype = np.dtype(np.float32 if packing else array.dtype)
        # Zarr leaves out a chunk of zeros, which attenuation can be and counts cannot.
        has_holes = dtype.kind != "f" and leave_holes([*present])
        return cls(folder, stack, dtype, (depth, height), files, packing, has_holes)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack.shape

    @property
    def retained_bytes(self) -> int:
        """The memory that the library's threads go on holding after they have decoded chunks."""
        band = math.prod(self.compressed_chunk_shape) * self.shape[2] * self.dtype.itemsize
        whole = math.prod(self.shape) * self.dtype.itemsize
        return min(whole, RETAINED_BLOCKS * max(band, TARGET_BLOCK_BYTES))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        array, (depth, height) = open_node(self.folder), self.compressed_chunk_shape
        # The library returns a copy, so only a few chunks are asked for at once.
        n_lines = TARGET_BLOCK_BYTES // (self.shape[2] * self.dtype.itemsize)
        height *= max(1, min(n_lines // depth, len(lines)) // height)
        depth *= max(1, n_lines // (depth * height))
        with naming_damage(self.folder):
            for part, band in itertools.product(cut(images, depth), cut(lines, height)):
                out[_within(part, images), _within(band, lines)] = array[
                    self.stack.selection(part, band)
                ]
        if self.packing:
            self.packing.unpack(out)


def cut(whole: range, size: int) -> list[range]:
    """Cut a range at the multiples of `size`."""
    starts = range(whole.start // size * size, whole.stop, size)
    return [range(max(start, whole.start), min(start + size, whole.stop)) for start in starts]


def _within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
