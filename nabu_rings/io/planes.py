"""Stacks whose images are stored one by one: in files of their own, as pages or as datasets."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..threads import parallel_map
from .frames import Frames, Packing
from .raw import read_exactly


class Plane(NamedTuple):
    """One image of a file.

    Attributes
    ----------
    stored
        The type in the file, with its byte order.
    offset
        Of the pixels in the file. None if they are compressed.
    header
        The numbers in its header that matter: ``"exposure"``, ``"current"``, and possible angles.
    band, address
        How many lines are compressed together, if not all, and what the decoder finds them by.
    """

    path: Path
    number: int
    shape: tuple[int, int]
    stored: np.dtype
    offset: int | None
    header: dict[str, float]
    packing: Packing = Packing()
    band: int = 0
    address: int | str = 0

    @property
    def dtype(self) -> np.dtype:
        """The type of the values. With a zero, FITS and ImageJ store one sign as the other."""
        size, is_signed = self.stored.itemsize, self.stored.kind == "i"
        if self.packing == Packing():
            return self.stored.newbyteorder("=")
        if self.stored.kind != "f" and self.packing == Packing((is_signed - 0.5) * 256**size):
            return np.dtype(f"{'iu'[is_signed]}{size}")
        return np.dtype(np.float32)

    def to_values(self, pixels: np.ndarray) -> np.ndarray:
        if self.packing == Packing():
            return pixels
        if self.dtype.kind != "f":  # adding the zero flips the top bit
            return pixels.astype(self.dtype) ^ self.dtype.type(self.packing.zero)
        self.packing.unpack(values := pixels.astype("f4" if self.stored.itemsize < 4 else "f8"))
        return values

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        return self.packing.pack(values, self.stored)


Decoder = Callable[[Plane, slice], np.ndarray]


@dataclass(frozen=True)
class PlaneImages:
    """Planes of one size. `decode` returns some lines, as stored, of one that is compressed."""

    planes: tuple[Plane, ...]
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int] | None
    files: tuple[Path, ...]
    decode: Decoder

    @classmethod
    def of(cls, planes: list[Plane], decode: Decoder) -> "PlaneImages":
        first = planes[0]
        for plane in planes:
            if plane.shape != first.shape:
                raise InputError(
                    f"{plane.path} has an image of shape {plane.shape}, but the first image of"
                    f" {first.path} has shape {first.shape}"
                )
        bands = [plane.band or first.shape[0] for plane in planes if plane.offset is None]
        kinds = {(plane.stored, plane.packing): plane for plane in planes}
        dtype = np.result_type(*{plane.dtype for plane in kinds.values()})
        files = tuple(dict.fromkeys(plane.path for plane in planes))
        return cls(tuple(planes), dtype, (1, max(bands)) if bands else None, files, decode)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.planes), *self.planes[0].shape

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        def read_one(i: int) -> None:
            plane, piece = self.planes[images[i]], out[i]
            if plane.offset is None:
                pixels = self.decode(plane, slice(lines.start, lines.stop))
            else:
                is_direct = piece.dtype == plane.stored and piece.flags.c_contiguous
                pixels = piece if is_direct else np.empty(piece.shape, plane.stored)
                try:
                    with open(plane.path, "rb", buffering=0) as file:
                        file.seek(plane.offset + lines.start * pixels[0].nbytes)
                        read_exactly(file, pixels)
                except OSError as error:
                    raise InputError(f"{plane.path} cannot be read: {error.strerror}") from error
            if (values := plane.to_values(pixels)) is not piece:
                piece[...] = values

        list((parallel_map if self.compressed_chunk_shape else map)(read_one, range(len(images))))


def planes_of(frames: Frames) -> list[Plane]:
    """List the planes that are these frames. There are none if the frames are stored otherwise."""
    if frames.layout == "sinograms" or not isinstance(frames.images, PlaneImages):
        return []
    return [frames.images.planes[i] for i in frames.indices]


def header_values(frames: Frames) -> dict[str, np.ndarray]:
    """Return the numbers that every frame's header has, by their names."""
    planes = planes_of(frames)
    names = sorted(planes[0].header) if planes else []
    values = {name: np.array([own.header.get(name, np.nan) for own in planes]) for name in names}
    return {name: own for name, own in values.items() if np.isfinite(own).all()}
