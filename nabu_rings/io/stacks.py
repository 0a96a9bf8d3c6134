"""The 3-D stacks in an array of any axes, as HDF5, Zarr and NumPy store them, and their chunks.

Time point 2 of the array ``/data`` is named ``/data[2]``, and that of a lone array ``[2]``.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, flag
from .frames import Images, Packing

INDEXED_NAME = re.compile(r"(.*)\[([\d, ]+)\]")
MAX_STACKS = 100_000
BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Stack:
    """One stack of an array."""

    array_shape: tuple[int, ...]
    axes: tuple[int, ...]  # those that count its images, lines and columns. One image has two
    corner: tuple[int, ...]  # the index of its first value

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.of_axes(self.array_shape)

    @property
    def position(self) -> list[int]:
        """The time point, channel and so on. It is empty if the array has no other stack."""
        others = (axis for axis, n in enumerate(self.array_shape) if n > 1)
        return [self.corner[axis] for axis in others if axis not in self.axes]

    def of_axes(self, sizes: tuple[int, ...]) -> tuple[int, int, int]:
        """Pick the stack's three from sizes along the array's axes, such as those of a chunk."""
        *_, n_images, height, width = 1, *(sizes[axis] for axis in self.axes)
        return n_images, height, width

    def reordered(self, order: tuple[int, ...]) -> "Stack":
        return replace(self, axes=tuple(self.axes[i] for i in order))

    def name(self, array_name: str) -> str:
        return f"{array_name}[{','.join(map(str, self.position))}]" if self.position else array_name

    def selection(self, images: range, lines: range) -> tuple[slice, ...]:
        """Return the slices of the array that hold some images and lines."""
        own = dict(zip(self.axes[::-1], (range(self.shape[2]), lines, images), strict=False))
        parts = (own.get(axis, range(at, at + 1)) for axis, at in enumerate(self.corner))
        return tuple(slice(part.start, part.stop) for part in parts)

    def as_stored(self, values: np.ndarray) -> np.ndarray:
        """View images, lines and columns with the axes of the array, as `selection` has them."""
        view = values if len(self.axes) == 3 else values[0]
        view = view[(..., *[None] * (len(self.corner) - view.ndim))]
        return np.moveaxis(view, range(len(self.axes)), self.axes)


class StackImages(Images):
    """One stack of an array. A subclass implements `read_stored`."""

    def __init__(self, stack: Stack, dtype: np.dtype, packing: Packing) -> None:
        self.stack, self.shape, self.packing = stack, stack.shape, packing
        self.dtype = np.dtype(np.float32 if packing else dtype)

    def read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        """Fill `out` with the numbers that the file stores."""
        raise NotImplementedError

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        self.read_stored(images, lines, out)
        if self.packing:
            self.packing.unpack(out)

    def read_in_blocks(self, array: Any, images: range, lines: range, out: np.ndarray) -> None:
        """Fill `out` from an array that returns copies, by asking for a few chunks at a time."""
        depth, height = self.compressed_chunk_shape or (1, 1)
        n_lines = BLOCK_BYTES // (self.shape[2] * self.dtype.itemsize)
        height *= max(1, min(n_lines // depth, len(lines)) // height)
        depth *= max(1, n_lines // (depth * height))
        for part, band in itertools.product(cut(images, depth), cut(lines, height)):
            piece = out[within(part, images), within(band, lines)]
            self.stack.as_stored(piece)[...] = array[self.stack.selection(part, band)]


def stacks_of(shape: tuple[int, ...]) -> list[Stack]:
    """List the stacks of an array. Images are counted by the last leading axis longer than 1."""
    leading = shape[:-2]
    own = max((axis for axis, n in enumerate(leading) if n > 1), default=len(leading) - 1)
    others = [1 if axis == own else n for axis, n in enumerate(leading)]
    if math.prod(others) > MAX_STACKS:
        raise InputError(f"an array of shape {shape} is past the limit of {MAX_STACKS} stacks")
    axes = (own, len(leading), len(leading) + 1)[own < 0 :]
    return [Stack(shape, axes, (*index, 0, 0)) for index in np.ndindex(*others)]


def split_name(dataset: str | None) -> tuple[str, list[int]]:
    """Split ``/data[2]`` into the array's name and the position."""
    if match := INDEXED_NAME.fullmatch(dataset or ""):
        return match[1], [int(number) for number in re.findall(r"\d+", match[2])]
    return dataset or "", []


def choose_stack(path: Path, name: str, shape: tuple[int, ...], position: list[int]) -> Stack:
    """Return the stack at `position`, or the only one. Raise an `InputError` if there is none."""
    if not math.prod(shape):
        raise InputError(f"{name or 'the array'} in {path} is empty: its shape is {shape}")
    stacks = stacks_of(shape)
    if chosen := next((stack for stack in stacks if stack.position == position), None):
        return chosen
    if len(stacks) == 1:
        raise InputError(f"{path} is not a time series: leave out {position}")
    raise InputError(
        f"{path} holds {len(stacks)} scans, '{stacks[0].name(name)}' to '{stacks[-1].name(name)}':"
        f" choose one with {flag('dataset')}, or correct all with batch"
    )


def holes_among(present: Collection[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """Yield the places of the chunks that some images lack, if those `present` are all there is.

    Whole images may be missing, and so may the same part of all, as between a detector's modules.
    """
    images, parts = {p[:-2] or p[:1] for p in present}, {p[1:][-2:] for p in present}
    return (image + part for image in images for part in parts if image + part not in present)


def cut(whole: range, size: int) -> list[range]:
    """Cut a range at the multiples of `size`."""
    starts = range(whole.start // size * size, whole.stop, size)
    return [range(max(start, whole.start), min(start + size, whole.stop)) for start in starts]


def within(part: range, whole: range) -> slice:
    return slice(part.start - whole.start, part.stop - whole.start)
