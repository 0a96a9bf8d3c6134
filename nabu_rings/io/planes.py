"""Stacks whose images are stored one by one: in files of their own, as pages or as datasets."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError
from ..threads import parallel_map
from .frames import Frames, Images, Packing
from .messages import naming_damage
from .raw import read_into


class Plane(NamedTuple):
    """One image of a file."""

    path: Path
    number: int
    shape: tuple[int, int]
    stored: np.dtype  # the type in the file, with its byte order
    offset: int | None  # of the pixels in the file. None if they are compressed
    header: dict[str, float]  # its "exposure", its "current", and what may be its angle
    packing: Packing = Packing()
    band: int = 0  # how many lines are compressed together, if not all
    address: Any = 0  # what the decoder finds the pixels by

    @property
    def dtype(self) -> np.dtype:
        """The type of the values. With a zero, FITS and ImageJ store one sign as the other."""
        size, is_signed = self.stored.itemsize, self.stored.kind == "i"
        if not self.packing:
            return self.stored.newbyteorder("=")
        if self.stored.kind != "f" and self.packing == Packing((is_signed - 0.5) * 256**size):
            return np.dtype(f"{'iu'[is_signed]}{size}")
        return np.dtype(np.float32)

    def to_values(self, pixels: np.ndarray) -> np.ndarray:
        if not self.packing:
            return pixels
        if self.dtype.kind != "f":  # adding the zero flips the top bit
            return pixels.astype(self.dtype) ^ self.dtype.type(self.packing.zero)
        self.packing.unpack(values := pixels.astype("f4" if self.stored.itemsize < 4 else "f8"))
        return values


class PlaneImages(Images):
    """Planes of one size. `decode` returns some lines, as stored, of one that is compressed."""

    def __init__(self, planes: list[Plane], decode: Callable[[Plane, slice], np.ndarray]) -> None:
        first = planes[0]
        for plane in planes:
            if plane.shape != first.shape:
                raise InputError(
                    f"{plane.path} has an image of shape {plane.shape}, but the first image of"
                    f" {first.path} has shape {first.shape}"
                )
        bands = [plane.band or first.shape[0] for plane in planes if plane.offset is None]
        kinds = {(plane.stored, plane.packing): plane for plane in planes}
        self.planes, self.decode, self.shape = planes, decode, (len(planes), *first.shape)
        self.dtype = np.result_type(*{plane.dtype for plane in kinds.values()})
        self.files = tuple(dict.fromkeys(plane.path for plane in planes))
        self.compressed_chunk_shape = (1, max(bands)) if bands else None

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        def read_one(i: int) -> None:
            plane, piece = self.planes[images[i]], out[i]
            if plane.offset is None:
                pixels = self.decode(plane, slice(lines.start, lines.stop))
            else:
                is_direct = not plane.packing and piece.flags.c_contiguous
                pixels = piece if is_direct else np.empty(piece.shape, plane.stored)
                with naming_damage(plane.path, "an image"), open(plane.path, "rb", 0) as file:
                    file.seek(plane.offset + lines.start * plane.shape[1] * plane.stored.itemsize)
                    read_into(file, pixels, plane.stored)
            if pixels is not piece:
                piece[...] = plane.to_values(pixels)

        list((parallel_map if self.compressed_chunk_shape else map)(read_one, range(len(images))))


class JoinedImages(Images):
    """The frames of several parts of one size, each above the next."""

    def __init__(self, parts: tuple[Frames, ...]) -> None:
        n_frames, n_z, n_x = parts[0].shape
        self.parts, self.shape = parts, (n_frames, n_z * len(parts), n_x)
        self.dtype = np.result_type(*(part.images.dtype for part in parts))
        self.files = tuple(dict.fromkeys(file for part in parts for file in part.images.files))
        self.compressed_chunk_shape = parts[0].compressed_chunk_shape

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        n_z = self.parts[0].shape[1]
        for i, part in enumerate(self.parts):
            if rows := range(max(lines.start - i * n_z, 0), min(lines.stop - i * n_z, n_z)):
                top = rows.start + i * n_z - lines.start
                out[:, top : top + len(rows)] = part[images.start : images.stop].read(rows)


def planes_of(frames: Frames) -> list[Plane]:
    """List the planes that hold some frames. A joined frame has several, from the top down."""
    if isinstance(frames.images, JoinedImages):
        parts = (planes_of(part[frames.indices]) for part in frames.images.parts)
        return [plane for planes in zip(*parts, strict=True) for plane in planes]
    planes, is_by_frame = getattr(frames.images, "planes", []), frames.layout != "sinograms"
    return [planes[i] for i in frames.indices] if planes and is_by_frame else planes


def header_values(frames: Frames) -> dict[str, np.ndarray]:
    """Return the numbers that every frame's header has, by their names."""
    planes = [] if frames.layout == "sinograms" else planes_of(frames)
    names = sorted(planes[0].header) if planes else []
    values = {name: np.array([own.header.get(name, np.nan) for own in planes]) for name in names}
    return {name: own for name, own in values.items() if np.isfinite(own).all()}
