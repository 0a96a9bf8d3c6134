"""Image files that are a text header and then plain pixels, as FITS and EDF files are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ...errors import InputError, flag
from ...threads import parallel_map
from .. import guesses
from ..frames import Frames, Packing
from ..raw import read_exactly
from ..reader import Wanted
from ..scan import Scan, Series, usual
from .reader import FolderReader

DOSES = ("exposure", "current")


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
    """

    path: Path
    number: int
    shape: tuple[int, int]
    stored: np.dtype
    offset: int | None
    header: dict[str, float]
    packing: Packing = Packing()

    @property
    def dtype(self) -> np.dtype:
        """The type of the values. FITS stores unsigned numbers as signed ones with a zero."""
        size = self.stored.itemsize
        if self.packing == Packing():
            return self.stored.newbyteorder("=")
        is_unsigned = self.stored.kind == "i" and self.packing == Packing(2 ** (8 * size - 1))
        return np.dtype(f"u{size}" if is_unsigned else "f4")

    def to_values(self, pixels: np.ndarray) -> np.ndarray:
        if self.packing == Packing():
            return pixels
        if self.dtype.kind == "u":  # adding the zero flips the top bit
            return pixels.astype(self.dtype) ^ self.dtype.type(self.packing.zero)
        self.packing.unpack(values := pixels.astype("f4" if self.stored.itemsize < 4 else "f8"))
        return values

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        return self.packing.pack(values, self.stored)


@dataclass(frozen=True)
class PlaneImages:
    """Planes of one size. `decode` returns the stored pixels of one that is compressed."""

    planes: tuple[Plane, ...]
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int] | None
    decode: Callable[[Plane], np.ndarray]

    @classmethod
    def of(cls, planes: list[Plane], decode: Callable[[Plane], np.ndarray]) -> "PlaneImages":
        first = planes[0]
        for plane in planes:
            if plane.shape != first.shape:
                raise InputError(
                    f"{plane.path} has an image of shape {plane.shape}, but the first image of"
                    f" {first.path} has shape {first.shape}"
                )
        chunk = (1, first.shape[0]) if any(plane.offset is None for plane in planes) else None
        return cls(tuple(planes), np.result_type(*{p.dtype for p in planes}), chunk, decode)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.planes), *self.planes[0].shape

    @property
    def files(self) -> tuple[Path, ...]:
        return tuple(dict.fromkeys(plane.path for plane in self.planes))

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        def read_one(i: int) -> None:
            plane = self.planes[images[i]]
            if plane.offset is None:
                pixels = self.decode(plane)[lines.start : lines.stop]
            else:
                pixels = np.empty(out.shape[1:], plane.stored)
                try:
                    with open(plane.path, "rb", buffering=0) as file:
                        file.seek(plane.offset + lines.start * pixels[0].nbytes)
                        read_exactly(file, pixels)
                except OSError as error:
                    raise InputError(f"{plane.path} cannot be read: {error.strerror}") from error
            out[i] = plane.to_values(pixels)

        list((parallel_map if self.compressed_chunk_shape else map)(read_one, range(len(images))))


def planes_of(frames: Frames) -> list[Plane]:
    """List the planes that hold these frames. As sinograms, that is all."""
    planes = cast(PlaneImages, frames.images).planes
    return [planes[i] for i in frames.indices] if frames.layout != "sinograms" else list(planes)


def header_values(frames: Frames, name: str) -> np.ndarray | None:
    """Return a number from each frame's header, or None unless all have it."""
    if frames.layout == "sinograms" or not isinstance(frames.images, PlaneImages):
        return None
    values = np.array([plane.header.get(name, np.nan) for plane in planes_of(frames)])
    return values if np.isfinite(values).all() else None


class PlaneReader(FolderReader):
    """A subclass sets `suffixes`, and implements `accepts` and `open_images`."""

    output_format = "tiff"

    def open_series(self, files: list[Path], position: float | None) -> Series:
        frames = Frames.whole(self.open_images(files))
        exposure, current = (usual(header_values(frames, name)) for name in DOSES)
        return Series(frames, position, exposure, current)

    def with_metadata(self, scan: Scan, wanted: Wanted) -> Scan:
        """Add the doses, and the angles if just one entry that could hold them turns."""
        exposures, currents = (header_values(scan.projections, name) for name in DOSES)
        scan = replace(
            scan, timeline=replace(scan.timeline, exposures=exposures, currents=currents)
        )
        if scan.angles is not None or scan.storage.angle_list or not wanted.angles:
            return scan
        names = sorted(set(planes_of(scan.projections)[0].header).difference(DOSES))
        found = {name: header_values(scan.projections, name) for name in names}
        turning = {
            n: v for n, v in found.items() if v is not None and np.ptp(v) >= guesses.MIN_ROTATION
        }
        if len(best := guesses.likeliest_rotations(turning)) == 1:
            note = f"the angles are taken from {best[0]} in the headers, as degrees"
            return replace(scan, angles=turning[best[0]]).noting(note)
        doubt = f"the angles could be {' or '.join(best)} in the headers, and are left unknown"
        return scan.noting(warning=f"{doubt}: give {flag('angles')}" if best else "")
