"""The pictures of each kind. Each function yields better and better ones, so it can be stopped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft

from ..pictures.drawing import resized
from ..report.fan import to_parallel
from ..report.geometry import Geometry
from ..report.slices import reconstruct
from ..report.views import round_slice
from ..threads import parallel_map
from .rows import Rows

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


@dataclass(frozen=True, eq=False)
class Picture:
    """An image before and, once that is known, after. What is not known yet is NaN.

    Attributes
    ----------
    origin, step
        The coordinates ``(y, x)`` of the first pixel's centre, and from one pixel to the next.
    done
        The share of the work on it that is done.
    """

    versions: list[np.ndarray]
    origin: tuple[float, float] = (0, 0)
    step: tuple[float, float] = (1, 1)
    done: float = 1


def pictures(rows: Rows, place: Place) -> Iterator[Picture]:
    make = {"Projection": _projection, "Vertical slice": _vertical}.get(place.kind, _of_row)
    return make(rows, place)


def _of_row(rows: Rows, place: Place) -> Iterator[Picture]:
    def draw(versions: list[np.ndarray], done: float) -> Picture:
        if place.kind == "Sinogram" or rows.is_volume:
            return Picture(versions, done=done)
        geometry = rows.geometry(place.row, versions[-1])
        size = min(int(geometry.field_of_view), math.isqrt(rows.share // SLICE_BYTES))
        size = max(size if done == 1 else min(size, COARSE_SIZE), 2)
        slices = parallel_map(lambda each: round_slice(each, geometry, size), versions)
        pixel = geometry.field_of_view / size
        return Picture(slices, (-pixel * (size // 2),) * 2, (pixel, pixel), done)

    if not rows.held(place.row):
        yield draw([rows.before(place.row)], 0.1)
    if not rows.can_correct:
        return
    pair = rows.pair(place.row)
    if place.paganin and rows.is_volume:
        pair = [_blurred(image, place.paganin) for image in pair]
    elif place.paganin:
        draft, filtered = draw(pair, 0), np.zeros((2, *pair[0].shape), np.float32)
        for done in _add_paganin_row(rows, place, filtered):
            yield replace(draft, done=0.9 * done)
        pair = list(-np.log(np.maximum(fft.idct(filtered), DARKEST)))
    if place.kind == "Slice" and not rows.is_volume:
        yield draw(pair, 0.9)
    yield draw(pair, 1)


def _projection(rows: Rows, place: Place) -> Iterator[Picture]:
    n_frames, n_z, _ = rows.shape
    frame = min(place.frame, n_frames - 1)
    if rows.model:  # it corrects single frames
        pair = [each[0] for each in rows.step.correct_rows(range(n_z), slice(frame, frame + 1))]
    else:
        before = rows.step.attenuation(range(n_z), slice(frame, frame + 1))[0]
        pair = [before, np.full_like(before, np.nan)]
        yield Picture([before], done=0)
        if not rows.is_exact:
            return  # it is asked for again when the fit is done
        for block, done, (_, after) in rows.sweep(range(n_z), place.row):
            pair[1][block] = after[frame]
            yield Picture(pair, done=0.99 * done)
    if place.paganin:
        pair = [-np.log(_blurred(np.exp(-each), place.paganin).clip(DARKEST)) for each in pair]
    yield Picture(pair)


def _vertical(rows: Rows, place: Place) -> Iterator[Picture]:
    """Cut the volume through the axis. For a scan, each row is reconstructed coarsely."""
    n_y, n_z, n_x = rows.shape
    if rows.is_volume:
        size, pixel, left = n_x, 1.0, 0.0
        lines = np.clip([round(rows.centre(z)[0]) for z in range(n_z)], 0, n_y - 1)
    else:
        geometry = rows.found or rows.geometry(place.row)
        size = min(int(geometry.field_of_view), VERTICAL_WIDTH)
        pixel = geometry.field_of_view / size
        left = -pixel * (size // 2)
    if rows.vertical.shape != (2, n_z, size):
        rows.vertical = np.full((2, n_z, size), np.nan, np.float32)
    pair = rows.vertical
    yield Picture(list(pair), (0, left), (1, pixel), 0)
    if not rows.is_exact:
        return  # it is asked for again when the fit is done
    for block, done, versions in rows.sweep(range(n_z), place.row, pair[1]):
        for plane, slab in zip(pair, versions, strict=True):
            if rows.is_volume:
                plane[block] = [slab[y, i] for i, y in enumerate(lines[block])]
            else:
                sinograms = list(slab.swapaxes(0, 1))
                plane[block] = parallel_map(lambda each: _line(each, geometry, size), sinograms)
        yield Picture(list(pair), (0, left), (1, pixel), 0.99 * done)
    planes = [_blurred(plane, place.paganin, pixel) if place.paganin else plane for plane in pair]
    yield Picture(planes, (0, left), (1, pixel))


def _line(sinogram: np.ndarray, geometry: Geometry, size: int) -> np.ndarray:
    """Reconstruct the line through the axis as `size` values, from a sinogram binned to match."""
    factor = max(int(geometry.field_of_view / size), 1)
    n_angles, n_x = max(len(sinogram) // factor, min(len(sinogram), size)), geometry.n_x // factor
    scale, distance = n_x / geometry.n_x, geometry.source_distance
    angles = resized(geometry.angles[None], 1, n_angles)[0].astype(float)
    axis = (geometry.axis + 0.5) * scale - 0.5
    binned = Geometry(angles, axis, n_x, source_distance=distance and distance * scale)
    parallel = to_parallel(resized(sinogram, n_angles, n_x), binned)
    return scale * reconstruct(*parallel, scale * geometry.field_of_view, size)[size // 2]


def _response(shape: tuple[int, ...], length: float, pixel: float = 1) -> np.ndarray:
    """Return Paganin's filter, 1 / (1 + length² k²), for the cosine transform of an image."""
    n_z, n_x = shape
    down, across = np.pi * np.arange(n_z)[:, None] / n_z, np.pi * np.arange(n_x) / n_x / pixel
    return (1 / (1 + length**2 * (down**2 + across**2))).astype(np.float32)


def _blurred(image: np.ndarray, length: float, pixel: float = 1) -> np.ndarray:
    known = np.isfinite(image)
    spectrum = fft.dctn(np.where(known, image, 0)) * _response(image.shape, length, pixel)
    return np.where(known, fft.idctn(spectrum), np.nan)


def _add_paganin_row(rows: Rows, place: Place, sums: np.ndarray) -> Iterator[float]:
    """Add up a row's filtered transmission, as its cosine transform, and yield the share done.

    Each row within reach adds its part, so that few rows are in memory at a time.
    """
    _, n_z, n_x = rows.shape
    reach = math.ceil(PAGANIN_REACH * place.paganin)
    band = range(max(place.row - reach, 0), min(place.row + reach + 1, n_z))
    impulse = fft.dct(np.equal(band, place.row).astype(np.float32))[:, None]
    shares = fft.idct(impulse * _response((len(band), n_x), place.paganin), axis=0)
    for block, done, versions in rows.sweep(band, place.row):
        for total, slab in zip(sums, versions, strict=True):
            for i, z in enumerate(block):
                total += shares[z - band.start] * fft.dct(np.exp(-slab[:, i]))
        yield done
