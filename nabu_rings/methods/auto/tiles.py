"""The fine scales, which are fitted in overlapping tiles of rows.

A tile's fit finds response curves, drift and the static stripes up to a few pixels wide. What it
leaves of the bins is binned, and goes on to the fit of the wide scales. Tiles are blended where
they overlap. The fit does the same arithmetic for any values, so a GPU takes many tiles at once.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..backend import Array
from . import drift
from .bands import Bands
from .defects import LIGHT, OFFSET, SLOPE
from .filters import Filter, blur_keeping_slopes, regular_grid
from .measurement import measure
from .operations import NO_DRIFT, Operations
from .response import Response
from .shapes import COLUMN, PIXEL, Shapes
from .static import Scale, StaticFit, mirror_of

MAX_HEIGHT, OVERLAP = 40, 8
BINNING = 2  # octaves, along x and z, from the detector to the binned one
N_BANDS, DENSE, HAS_REST = 4, 0, False
FINE = Scale(
    shapes=(PIXEL, COLUMN, (1, 1), (2, 2), (3, 3)),
    n_narrow=2,
    levels=(((0, 0), 1.0, 5), ((0, -1), 1.0, 7), ((1, 1), 2.0, 7), ((2, 2), 2.0, 8)),
    first_slow_band=2,
    rounds=(2, 3),
    steps=5,
    blob_scale=1 / 32,
)


class Choices(NamedTuple):
    """What holds for all tiles. The first `n_bins` sums are by angle, and drift is fitted to the
    sums `by_time`, if there are any."""

    n_bins: int
    by_time: slice | None
    times: np.ndarray
    light_share: float
    strength: float


class TileFit(NamedTuple):
    """The fit of some tiles. With the tile as the first axis, the shapes are:

    Attributes
    ----------
    terms, drift
        (3, x, z) and (knot, x, z), as in `Defects`.
    kept
        (x, z): the size of the static structure that was taken for the sample.
    narrowed
        (scan, sum, binned x, z): the sums less all that was fitted.
    blobs
        (binned x, z): the part of the offsets that the wide scales decide again.
    views
        (scan, 4, x, z): the seam's sums less all that was fitted.
    """

    terms: Array
    drift: Array
    kept: Array
    narrowed: Array
    blobs: Array
    views: Array


def tile_rows(n_z: int) -> list[range]:
    """Cut the rows into tiles of one height, which overlap by at least OVERLAP."""
    count = -(-(n_z - OVERLAP) // (MAX_HEIGHT - OVERLAP))
    if n_z < 4 * OVERLAP:
        return [range(n_z)]
    count += count % 2  # so that two threads both have work
    height = -(-(n_z + (count - 1) * OVERLAP) // (count * 8)) * 8
    return [range(z, z + height) for z in np.arange(count) * (n_z - height) // (count - 1)]


def blend_weights(tiles: list[range]) -> list[np.ndarray]:
    """Return the weight of each row of each tile. They fall towards its ends, and sum to one."""
    z, total = np.arange(len(tiles[0])), np.zeros(tiles[-1].stop)
    ramp = (np.minimum(z, z[::-1]) + 0.5) ** 2
    for rows in tiles:
        total[rows.start : rows.stop] += ramp
    return [(ramp / total[rows.start : rows.stop]).astype(np.float32) for rows in tiles]


def subtract_maps(
    ops: Operations, sums: Array, times: np.ndarray, terms: Array, knots: Array = None
) -> Array:
    """Subtract `terms` and drift (tile, i, x, z) from `sums` (tile, scan, sum, x, z), in place.

    Return the mean of what was taken, (tile, 1, x, z).
    """
    n_tiles, n_scans, n_sums, *plane = sums.shape
    flat = n_tiles, -1, plane[0] * plane[1]
    knots = NO_DRIFT if knots is None else knots.reshape(flat)
    taken = ops.subtract_terms(
        sums.reshape(flat), np.tile(times, n_scans), terms.reshape(flat), knots, drift.STEP
    )
    return taken.reshape(n_tiles, 1, *plane) / (n_scans * n_sums)


class TileModel:
    """The filters for tiles of one size."""

    def __init__(self, ops: Operations, n_x: int, n_z: int) -> None:
        n_bands = min(N_BANDS, max(round(np.log2(n_x)) - 4, 3))
        self.ops, self.bands = ops, Bands(ops, n_x, n_z, n_bands, HAS_REST, DENSE)
        self.shapes = Shapes(self.bands, FINE.shapes)
        self.pixel = Shapes(Bands(ops, n_x, n_z, drift.X_BANDS, False, DENSE), [PIXEL])
        self.narrow = Filter(ops, [binning(n_x, 2**BINNING)])
        x, z = self.bands.x, self.bands.z
        along_x = sum(x.from_band(j, np.arange(n_x)) for j in range(3))
        along_z = sum(z.from_band(i, np.arange(n_z)) for i in range(z.count))
        self.power_in_pixels = Filter(ops, [along_x], [along_z])

    def fit(self, sums: Array, images: np.ndarray, choices: Choices) -> TileFit:
        """Fit `sums` (tile, scan, sum, x, z), of which the last four are the seam's.

        `images` (tile, scan, x) has the mirror image of each column.
        """
        ops, bands, bins = self.ops, self.bands, sums[:, :, : choices.n_bins]
        static = StaticFit(FINE, self.shapes, mirror_of(bands, images), choices.strength)
        response = Response(self.shapes, bins, choices.light_share, BINNING)
        found, leak = measure(bands, bins, FINE.first_slow_band, response.regressor)
        static.refine(found.mean, leak, None, FINE.rounds[0])

        terms = ops.xp.zeros((len(sums), 3, *sums.shape[3:]), np.float32)
        terms[:, SLOPE, None], terms[:, LIGHT, None] = response.fit(static, found, leak)
        # The static fit goes on from where it was, so the mean of this error is left in for it.
        mean_error, knots = subtract_maps(ops, sums, choices.times, terms), None
        if choices.by_time is not None:
            mirror = mirror_of(self.pixel.bands, images)
            by_time = sums[:, :, choices.by_time]
            knots = drift.drifting_stripes(self.pixel, mirror, by_time, choices.strength)[:, 0]
            subtract_maps(ops, sums, choices.times, np.zeros_like(terms), knots)

        found, leak = measure(bands, bins, FINE.first_slow_band)
        static.refine(found.mean + bands.split(mean_error), leak, None, FINE.rounds[1])
        terms[:, OFFSET, None] = offsets = static.offsets - mean_error
        return TileFit(
            terms,
            knots,
            np.sqrt(self.power_in_pixels(static.kept[:, 0])),
            self.narrow(sums)[:, :, : choices.n_bins] - self.narrow(offsets)[:, :, None],
            self.narrow(static.blobs)[:, 0],
            sums[:, :, -4:] - offsets[:, :, None],
        )


@lru_cache(maxsize=16)
def binning(n: int, step: int) -> Array:
    """Return the matrix that blurs `n` samples as the binned detector does, every `step`."""
    return blur_keeping_slopes(n, BINNING, regular_grid(n, step)).astype(np.float32)


tile_model = lru_cache(maxsize=4)(TileModel)
