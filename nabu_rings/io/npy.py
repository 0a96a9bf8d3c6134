"""Reading NumPy's ``.npy`` files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError

import numpy as np

from ..errors import InputError, one_line
from . import guesses
from .array_scans import new_scan
from .frames import Images
from .raw import RawImages
from .reader import Reader, Wanted, first_bytes
from .scan import Scan
from .stacks import Stack, choose_stack, split_name, stacks_of

SUFFIXES = (".npy",)
MAPPED_BYTES = 2**23


class NpyReader(Reader):
    has_datasets = True
    formats = ("npy",)
    file_suffixes = SUFFIXES
    copy_writer = "nabu_rings.io.npy_writer:NpyCopyWriter"

    def accepts(self, path: Path) -> bool:
        return first_bytes(path, 6) == b"\x93NUMPY"

    def datasets(self, path: Path) -> list[str | None]:
        array = _mapped(path)
        stacks = stacks_of(array.shape) if array.ndim > 1 and array.dtype.kind in "fiu" else []
        return [stack.name("") or None for stack in stacks]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        array, (name, position) = _mapped(path), split_name(wanted.dataset)
        if array.ndim < 2 or array.dtype.kind not in "fiu":
            raise InputError(f"{path} does not hold images: it is {array.dtype} {array.shape}")
        if name:
            raise InputError(f"{path} holds one array, and nothing named {name}")
        stack = choose_stack(path, "", array.shape, position)
        scan = new_scan(path, "npy", _images(path, array, stack), array.ndim == 2, wanted.layout)
        return replace(scan, dataset=stack.name("") or None)

    def read_angles(self, path: Path, dataset: str | None, notes: list[str]) -> np.ndarray | None:
        values = _mapped(path)
        if values.size != max(values.shape, default=1) or values.dtype.kind not in "fiu":
            raise InputError(f"{path} is not a list of angles: its shape is {values.shape}")
        return guesses.in_degrees(np.array(values, float).ravel(), "", path, notes)


def _mapped(path: Path) -> np.memmap:
    try:
        return np.load(path, "r")
    except (OSError, ValueError, EOFError, SyntaxError, TokenError) as error:
        cause = "it is truncated" if "mmap length" in str(error) else one_line(error)
        raise InputError(f"{path} cannot be read as a NumPy array: {cause}") from error


def _images(path: Path, array: np.memmap, stack: Stack) -> Images:
    if not array.flags.c_contiguous:
        return FortranImages(path, stack, array.dtype)
    steps = zip(stack.index, array.strides, strict=True)
    offset = array.offset + sum((at or 0) * step for at, step in steps)
    return RawImages.in_a_row(path, offset, stack.shape, array.dtype)


@dataclass(frozen=True)
class FortranImages:
    """An array that is stored column by column, as NumPy saves a transposed one."""

    path: Path
    stack: Stack
    dtype: np.dtype
    compressed_chunk_shape = None

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack.shape

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        column_bytes = math.prod(self.stack.array_shape[:-1]) * self.dtype.itemsize
        step = max(1, MAPPED_BYTES // column_bytes)
        for x in range(0, self.shape[2], step):
            # Mapped pages count as memory until their map is closed.
            wanted = self.stack.selection(images, lines, range(x, x + step))
            out[..., x : x + step] = _mapped(self.path)[wanted]
