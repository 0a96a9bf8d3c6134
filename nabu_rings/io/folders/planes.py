"""Image files that are a text header and then plain pixels, as FITS and EDF files are."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from ...errors import InputError, flag
from .. import formats
from ..frames import Frames
from ..raw import read_exactly
from ..scan import Scan, Series
from .reader import FolderReader
from .roles import MIN_SCAN_FILES

# The first and the last angle in the headers must be at least this many degrees apart.
MIN_SPAN = 20.0


class Plane(NamedTuple):
    """One image of a file. Its values are ``zero + scale * stored``.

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
    zero: float = 0.0
    scale: float = 1.0

    @property
    def dtype(self) -> np.dtype:
        """The type of the values. FITS stores unsigned numbers as signed ones with a zero."""
        size = self.stored.itemsize
        if (self.zero, self.scale) == (0, 1):
            return self.stored.newbyteorder("=")
        is_unsigned = (self.stored.kind, self.zero, self.scale) == ("i", 2 ** (8 * size - 1), 1)
        return np.dtype(f"u{size}" if is_unsigned else "f4")

    def to_values(self, pixels: np.ndarray) -> np.ndarray:
        if (self.zero, self.scale) == (0, 1):
            return pixels
        return self.zero + self.scale * pixels.astype("f4" if self.stored.itemsize < 4 else "f8")

    def to_stored(self, values: np.ndarray) -> np.ndarray:
        pixels = np.subtract(values, self.zero, dtype=float)
        pixels /= self.scale
        if self.stored.kind != "f":
            limits = np.iinfo(self.stored)
            np.rint(pixels, out=pixels).clip(limits.min, limits.max, out=pixels)
        return pixels.astype(self.stored)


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
        for plane, piece in zip(self.planes[images.start : images.stop], out, strict=True):
            if plane.offset is None:
                pixels = self.decode(plane)[lines.start : lines.stop]
            else:
                pixels = np.empty(piece.shape, plane.stored)
                try:
                    with open(plane.path, "rb", buffering=0) as file:
                        file.seek(plane.offset + lines.start * pixels[0].nbytes)
                        read_exactly(file, pixels)
                except OSError as error:
                    raise InputError(f"{plane.path} cannot be read: {error.strerror}") from error
            piece[...] = plane.to_values(pixels)


def planes_of(frames: Frames) -> list[Plane]:
    """List the planes that hold these frames. As sinograms, that is all."""
    planes = cast(PlaneImages, frames.images).planes
    return [planes[i] for i in frames.indices] if frames.layout == "projections" else list(planes)


def header_values(frames: Frames, name: str) -> np.ndarray | None:
    """Return a number from each frame's header, or None unless all have it."""
    if frames.layout != "projections" or not isinstance(frames.images, PlaneImages):
        return None
    values = np.array([plane.header.get(name, np.nan) for plane in planes_of(frames)])
    return values if np.isfinite(values).all() else None


class PlaneReader(FolderReader):
    """A subclass sets `suffixes`, and implements `accepts_file` and `open_images`."""

    output_format = "tiff"

    def accepts(self, path: Path) -> bool:
        """Accept a folder only if its longest series is in this format, and not just a mask."""
        if path.is_file():
            return self.accepts_file(path)
        own = _size_of_scan(self, path)
        return own[1] > 0 and all(own >= _size_of_scan(other, path) for other in _folder_readers())

    def read_metadata(self, scan: Scan) -> None:
        scan.exposures = header_values(scan.projections, "exposure")
        scan.currents = header_values(scan.projections, "current")
        scan.flats, scan.darks = with_doses(scan.flats), with_doses(scan.darks)
        if scan.angles is None and not scan.angle_list:
            _angles_from_headers(scan)

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        return with_doses(super().read_references(path, dataset, role, scan))


def _folder_readers() -> Iterator[FolderReader]:
    return (reader for reader in formats.readers() if isinstance(reader, FolderReader))


def _size_of_scan(reader: FolderReader, path: Path) -> tuple[bool, int]:
    """Return whether `path` itself holds a long series in the reader's format, and the longest."""
    all_series = list(reader.series_at(path))
    is_at_top = any(not s.folders and len(s.files) >= MIN_SCAN_FILES for s in all_series)
    return is_at_top, max((len(series.files) for series in all_series), default=0)


def with_doses(all_series: list[Series]) -> list[Series]:
    """Give flats or darks the exposure times and currents in their headers."""

    def median(series: Series, name: str) -> float | None:
        values = header_values(series.frames, name)
        return float(np.median(values)) if values is not None and values.min() > 0 else None

    return [
        replace(series, exposure=median(series, "exposure"), current=median(series, "current"))
        for series in all_series
    ]


def _angles_from_headers(scan: Scan) -> None:
    """Take the angles from the headers, if just one entry that could hold them turns."""
    names = set(planes_of(scan.projections)[0].header) - {"exposure", "current"}
    found = {name: header_values(scan.projections, name) for name in sorted(names)}
    turning = {n: v for n, v in found.items() if v is not None and np.ptp(v) >= MIN_SPAN}
    if turning:
        name, angles = next(iter(turning.items()))
        if all(np.allclose(other, angles, atol=0.1) for other in turning.values()):
            scan.angles = angles
            scan.notes.append(f"the angles are taken from {name} in the headers, as degrees")
        else:
            scan.warnings.append(
                f"the angles could be {' or '.join(turning)} in the headers, and are left unknown:"
                f" give {flag('angles')}"
            )
