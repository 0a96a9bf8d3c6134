"""The pictures of each kind. Each function yields better and better ones, so it can be stopped."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from ..pictures.drawing import resized
from ..report.geometry import Geometry
from ..report.slices import reconstruct, round_slice
from ..threads import parallel_map
from .rows import Rows

KINDS = ["Slice", "Sinogram", "Projection", "Vertical slice"]
COARSE_SIZE, VERTICAL_WIDTH = 512, 512  # pixels
SLICE_BYTES = 80  # for each pixel of a pair of slices, while they are reconstructed
DARKEST = 1e-6  # transmission
PAGANIN_REACH = 4  # lengths of the filter, past which a row has no weight to speak of


@dataclass(frozen=True)
class Place:
    """What is looked at. `paganin` is the length of that filter in pixels, or 0."""

    kind: str
    row: int
    frame: int
    paganin: float = 0

    @property
    def has_rows(self) -> bool:
        """Whether the picture has a line for each row, and is not of one row."""
        return self.kind in ("Projection", "Vertical slice")


@dataclass(frozen=True, eq=False)
class Picture:
    """An image before and, once that is known, after. What is not known yet is NaN.

    `origin` has the coordinates ``(y, x)`` of the first pixel's centre, and `step` those from one
    pixel to the next. `done` is the share of the work on it that is done.
    """

    versions: list[np.ndarray]
    origin: tuple[float, float] = (0, 0)
    step: tuple[float, float] = (1, 1)
    done: float = 1


def pictures(rows: Rows, place: Place) -> Iterator[Picture]:
    make = {"Projection": _projection, "Vertical slice": _vertical}.get(place.kind, _of_row)
    for picture in make(rows, place):
        # A scan's row needs its neighbours for the filter, which `_of_row` sees to.
        if place.paganin and picture.done == 1 and (place.has_rows or rows.is_volume):
            versions = [_filtered(each, place, picture.step[1]) for each in picture.versions]
            picture = replace(picture, versions=versions)
        yield picture


def _of_row(rows: Rows, place: Place) -> Iterator[Picture]:
    def draw(versions: list[np.ndarray], done: float) -> Picture:
        if place.kind == "Sinogram" or rows.is_volume:
            return Picture(versions, done=done)
        geometry = rows.geometry(versions[-1])
        size = min(int(geometry.field_of_view), math.isqrt(rows.share // SLICE_BYTES))
        size = max(size if done == 1 else min(size, COARSE_SIZE), 2)
        slices = parallel_map(lambda each: round_slice(each, geometry, size), versions)
        pixel = geometry.field_of_view / size
        return Picture(slices, (-pixel * (size // 2),) * 2, (pixel, pixel), done)

    if place.row not in rows.held:
        yield draw([rows.before(place.row)], 0.1)
    if not rows.can_correct:
        return
    yield (draft := draw(pair := rows.pair(place.row), 0.9))
    if place.paganin and not rows.is_volume:
        filtered = np.zeros((2, *pair[0].shape), np.float32)
        yield from (replace(draft, done=done) for done in _add_paganin_row(rows, place, filtered))
        pair = list(-np.log(np.maximum(fft.idct(filtered), DARKEST)))
    yield draw(pair, 1)


def _projection(rows: Rows, place: Place) -> Iterator[Picture]:
    frame, whole = min(place.frame, rows.shape[0] - 1), range(rows.shape[1])
    if rows.model:  # it corrects single frames
        yield Picture([each[0] for each in rows.step.correct_rows(whole, slice(frame, frame + 1))])
    else:
        before = rows.step.attenuation(whole, slice(frame, frame + 1))[0]
        yield from _swept(rows, place, Picture([before]), lambda sinogram, z: sinogram[frame])


def _vertical(rows: Rows, place: Place) -> Iterator[Picture]:
    """Cut the volume through the axis. For a scan, each row is reconstructed coarsely."""
    n_y, n_z, n_x = rows.shape
    if rows.is_volume:
        lines = np.clip([round(rows.centre(z)[0]) for z in range(n_z)], 0, n_y - 1)
        blank = Picture([np.full((n_z, n_x), np.nan)])
        return _swept(rows, place, blank, lambda image, z: image[lines[z]])
    geometry = rows.found or rows.geometry(rows.before(place.row))
    size = min(int(geometry.field_of_view), VERTICAL_WIDTH)
    pixel = geometry.field_of_view / size
    blank = Picture([np.full((n_z, size), np.nan)], (0, -pixel * (size // 2)), (1, pixel))
    return _swept(rows, place, blank, lambda sinogram, z: _line(sinogram, geometry, size))


def _swept(rows: Rows, place: Place, first: Picture, line_of: Callable) -> Iterator[Picture]:
    """Fill a picture with ``line_of(image, z)`` of each row, outward from the one looked at."""
    (before,), key = first.versions, (place.kind, place.frame, first.step)
    if key not in rows.swept:
        rows.swept = {key: np.array([before, before * np.nan], np.float32)}
    pair = rows.swept[key]
    yield replace(first, versions=list(pair), done=0)
    if rows.is_exact:  # or else it is asked for again when the fit is done
        for block, done, slabs in rows.sweep(range(len(before)), place.row, pair[1]):
            images = [(slab[:, i], z) for slab in slabs for i, z in enumerate(block)]
            lines = parallel_map(lambda image: line_of(*image), images)
            pair[:, block] = np.reshape(lines, (2, len(block), -1))
            yield replace(first, versions=list(pair), done=done)
        yield replace(first, versions=list(pair))


def _line(sinogram: np.ndarray, geometry: Geometry, size: int) -> np.ndarray:
    """Reconstruct the line through the axis as `size` values, from a sinogram binned to match."""
    factor = max(int(geometry.field_of_view / size), 1)
    n_angles, n_x = max(len(sinogram) // factor, min(len(sinogram), size)), geometry.n_x // factor
    scale, distance = n_x / geometry.n_x, geometry.source_distance
    angles = resized(geometry.angles[None], 1, n_angles)[0].astype(float)
    axis, width = (geometry.axis + 0.5) * scale - 0.5, scale * geometry.field_of_view
    binned = Geometry(angles, axis, n_x, source_distance=distance and distance * scale)
    return scale * reconstruct(resized(sinogram, n_angles, n_x), binned, width, size)[size // 2]


def _response(shape: tuple[int, ...], length: float, pixel: float = 1) -> np.ndarray:
    """Return Paganin's filter, 1 / (1 + length² k²), for the cosine transform of an image."""
    n_z, n_x = shape
    down, across = np.pi * np.arange(n_z)[:, None] / n_z, np.pi * np.arange(n_x) / n_x / pixel
    return (1 / (1 + length**2 * (down**2 + across**2))).astype(np.float32)


def _filtered(image: np.ndarray, place: Place, pixel: float) -> np.ndarray:
    """Apply Paganin's filter: to the transmission of a projection, and to a slice as it is."""
    known, is_projection = np.isfinite(image), place.kind == "Projection"
    spectrum = fft.dctn(np.where(known, np.exp(-image) if is_projection else image, 0))
    image = fft.idctn(spectrum * _response(image.shape, place.paganin, pixel))
    return np.where(known, -np.log(image.clip(DARKEST)) if is_projection else image, np.nan)


def _add_paganin_row(rows: Rows, place: Place, sums: np.ndarray) -> Iterator[float]:
    """Add up a row's filtered transmission, as its cosine transform, and yield the share done.

    Each row within reach adds its part, so that few rows are in memory at a time.
    """
    (_, n_z, n_x), reach = rows.shape, math.ceil(PAGANIN_REACH * place.paganin)
    band = range(max(place.row - reach, 0), min(place.row + reach + 1, n_z))
    impulse = fft.dct(np.equal(band, place.row).astype(np.float32))[:, None]
    shares = fft.idct(impulse * _response((len(band), n_x), place.paganin), axis=0)
    for block, done, slabs in rows.sweep(band, place.row):
        for total, slab in zip(sums, slabs, strict=True):
            for i, z in enumerate(block):
                total += shares[z - band.start] * fft.dct(np.exp(-slab[:, i]))
        yield done
