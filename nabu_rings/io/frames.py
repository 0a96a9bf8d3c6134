"""Pixels on disk, and the view of them as detector frames. Everything here pickles."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..validation import MAX_ANGLES, MAX_COLUMNS, MAX_SINOGRAM_PIXELS

MAX_ROWS = 2**17
MAX_FRAME_PIXELS = 2**30
# The layout that a reader gives if the file does not say. It reads as projections do.
UNSTATED = "unstated"
PACKING_ATTRIBUTES = ["scale_factor", "add_offset", "_FillValue", "missing_value"]
PACKING_ATTRIBUTES += ["scaling_factor", "scale", "offset"]


@dataclass(frozen=True)
class Packing:
    """How a file packs its values: they are ``zero + scale * stored``. `blank` stands for NaN."""

    zero: float = 0.0
    scale: float = 1.0
    blank: float | None = None

    @classmethod
    def of(cls, attributes: Mapping[str, Any]) -> "Packing":
        """Read the attributes of netCDF, NeXus or CIL."""

        def number(name: str, default: Any) -> Any:
            value = np.ravel(attributes.get(name, ""))
            is_number = value.size == 1 and value.dtype.kind in "fiu" and np.isfinite(value[0])
            return float(value[0]) if is_number else default

        zero, scale = number("add_offset", 0.0), number("scale_factor", 1.0)
        if factor := number("scaling_factor", 0):
            zero, scale = number("offset", 0.0) * factor, factor
        elif "dim0" in attributes and (factor := number("scale", 0)):
            zero, scale = -number("offset", 0.0) / factor, 1 / factor
        blank = number("_FillValue", number("missing_value", None))
        return cls(zero, scale, blank) if scale else cls()

    def __bool__(self) -> bool:
        return (self.zero, self.scale, self.blank) != (0, 1, None)

    def unpack(self, values: np.ndarray) -> None:
        """Turn stored numbers, as floats, into values in place."""
        if self.blank is not None:
            values[values == values.dtype.type(self.blank)] = np.nan
        values *= self.scale
        values += self.zero

    def pack(self, values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return what a file of `dtype` stores for `values`, rounded and clipped to fit."""
        if not self and (dtype.kind == "f" or np.can_cast(values.dtype, dtype)):
            return values.astype(dtype)
        stored = np.subtract(values, self.zero, dtype=float)
        stored /= self.scale
        if dtype.kind != "f":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            np.rint(stored, out=stored)
            stored.clip(low + (self.blank == low), high - (self.blank == high), out=stored)
        if self.blank is not None:
            stored[np.isnan(stored)] = self.blank
        return stored.astype(dtype)


class Images:
    """A 3-D array in the order in which it is stored. It holds no file open between reads."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    files: tuple[Path, ...]
    # How many images and lines are compressed together. None if nothing is compressed.
    compressed_chunk_shape: tuple[int, int] | None = None
    # Whether some images lack a part that others have.
    has_holes = False

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        """Fill the C-contiguous array `out`, converting to its type."""
        raise NotImplementedError

    def values(self, images: range, lines: range | None = None, dtype: Any = None) -> np.ndarray:
        """Return some images, whole or only the given lines."""
        lines = range(self.shape[1]) if lines is None else lines
        out = np.empty((len(images), len(lines), self.shape[2]), dtype or self.dtype)
        self.read(images, lines, out)
        return out


class ArrayImages(Images):
    """Images in memory."""

    def __init__(self, array: Any, files: tuple[Path, ...] = ()) -> None:
        self.array, self.shape, self.dtype, self.files = array, array.shape, array.dtype, files

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        out[...] = self.array[images.start : images.stop, lines.start : lines.stop]


@dataclass(frozen=True, eq=False)
class Frames:
    """A selection of the detector frames in `images`, in either layout."""

    images: Images
    layout: str  # "projections" if an image is a frame, "sinograms" if it is a detector row
    indices: np.ndarray  # which frames, ascending. In the sinograms layout they are consecutive
    # If `images` has some of the detector's rows only: the first, and how many the detector has.
    window: tuple[int, int] | None = None

    @classmethod
    def whole(cls, images: Images, layout: str = "projections") -> "Frames":
        n_frames = images.shape[layout == "sinograms"]
        if n_frames > MAX_ANGLES:  # before they are numbered, which takes memory
            check_size((n_frames, 1, 1), images.files[0] if images.files else "the array")
        return cls(images, layout, np.arange(n_frames))

    @classmethod
    def constant(cls, value: float, frame_shape: tuple[int, int]) -> "Frames":
        return cls.whole(ArrayImages(np.broadcast_to(np.float32(value), (1, *frame_shape))))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, which: slice | np.ndarray) -> "Frames":
        return replace(self, indices=self.indices[which])

    @property
    def shape(self) -> tuple[int, int, int]:
        """``(n_frames, n_z, n_x)``."""
        n_z = self.window[1] if self.window else self.images.shape[self.layout != "sinograms"]
        return len(self), n_z, self.images.shape[2]

    @property
    def dtype(self) -> np.dtype:
        """The type that `read` gives: counts stay 16-bit, which halves the bytes to move."""
        stored = self.images.dtype
        return np.dtype(np.uint16 if stored.kind == "u" and stored.itemsize <= 2 else np.float32)

    @property
    def compressed_chunk_shape(self) -> tuple[int, int] | None:
        """How many frames and rows are compressed together; None if nothing is compressed."""
        chunk = self.images.compressed_chunk_shape
        return chunk if chunk is None or self.layout != "sinograms" else (chunk[1], chunk[0])

    def read(self, rows: range, buffer: np.ndarray | None = None) -> np.ndarray:
        """Read the detector rows `rows` of every frame, as ``(n_frames, n_rows, n_x)``.

        The result is a view of the 1-D `buffer` if one is given, and has the strides of `layout`.
        """
        shape = len(self), len(rows), self.shape[2]
        if buffer is None:
            buffer = np.empty(np.prod(shape), self.dtype)
        slab = slab_in(buffer, shape, self.layout)
        if self.window:
            rows = range(rows.start - self.window[0], rows.stop - self.window[0])
        if self.layout == "sinograms":
            frames = range(int(self.indices[0]), int(self.indices[-1]) + 1)
            self.images.read(rows, frames, slab.swapaxes(0, 1))
        else:
            for run in runs(self.indices):
                first = int(self.indices[run.start])
                self.images.read(range(first, first + run.stop - run.start), rows, slab[run])
        return slab


def check_size(shape: tuple[int, int, int], path: object) -> None:
    """Raise an `InputError` if ``(n_frames, n_z, n_x)`` is past the limits."""
    n_frames, n_z, n_x = shape
    for size, limit, what in [
        (n_frames, MAX_ANGLES, "frames"),
        (n_z, MAX_ROWS, "rows"),
        (n_x, MAX_COLUMNS, "columns"),
        (n_frames * n_x, MAX_SINOGRAM_PIXELS, "pixels in a sinogram"),
        (n_z * n_x, MAX_FRAME_PIXELS, "pixels in a frame"),
    ]:
        if size > limit:
            raise InputError(f"{path} has {size} {what}, past the limit of {limit}")


def slab_in(buffer: np.ndarray, shape: tuple[int, ...], layout: str) -> np.ndarray:
    """View the start of a 1-D buffer as ``(n_frames, n_rows, n_x)``, stored in `layout`."""
    n_frames, n_rows, n_x = shape
    used = buffer[: n_frames * n_rows * n_x]
    if layout != "sinograms":
        return used.reshape(shape)
    return used.reshape(n_rows, n_frames, n_x).swapaxes(0, 1)


def runs(values: np.ndarray, step: int = 1) -> Iterator[slice]:
    """Yield the slices of `values` in which each is `step` more than the one before."""
    if len(values):
        breaks = np.flatnonzero(np.diff(values) != step) + 1
        yield from (slice(*ends) for ends in pairwise([0, *breaks.tolist(), len(values)]))
