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
from .operations import Operations
from .response import Response
from .shapes import COLUMN, PIXEL, WIDE_COLUMN, Shapes
from .static import Scale, StaticFit, mirror_of

HEIGHTS, OVERLAP = (24, 32), 4  # whole vectors of rows, and few enough to stay in the cache
BINNING = 2  # octaves, along x and z, from the detector to the binned one
N_BANDS = 5
NARROW = 96  # columns. On fewer, the sample itself is no wider than a blob
# Slow changes over faster ones, which show a change of the stripes: on average, and in one pixel.
USUAL_CHANGE, RARE_CHANGE = 1.4, 150.0
# A still sample's power in a band, over that in the next wider one: usually, and in few columns.
STILL_SHARES, FEW_COLUMNS = (0.3, 3.0), 16
HOLE_ERROR = 0.1  # in attenuation: what is interpolated says little about the pixels beside it
FINE = Scale(
    narrow=(PIXEL, COLUMN, WIDE_COLUMN),
    blobs=((1, 1), (2, 2), (3, 3)),
    density=1,
    levels={PIXEL: (1.0, 5), COLUMN: (1.0, 7), (1, 1): (1.2, 7), (2, 2): (1.5, 8)},
    first_slow_band=2,
    rounds=(3, 2),
    steps=5,
    doubt=(0.5, 0.15, 0.04),
    step_growth=1.4,
    leak_margin=1.5,
    centred_margin=1.0,
    first_blob=0.15,
    min_blob=1e-4,
    blob_scale=0.047,
    blob_growth=2.0,
    blob_power=1.0,
)


class Choices(NamedTuple):
    """What holds for all tiles.

    `merge` makes the bins by angle and the seam's views from a tile's sums. Drift is fitted to the
    sums `by_time`, if there are any, and `harmonics` tells how it shows in those bins and views.
    With few frames, the leak is larger by `leak_factor` than they show. In a scan that `is_still`,
    the sample hardly moves, so only its smoothness tells it from stripes.
    """

    merge: Filter
    by_time: slice | None
    harmonics: Filter
    leak_factor: float
    light_share: float
    strength: float
    is_still: bool


class TileFit(NamedTuple):
    """The fit of some tiles. With the tile as the first axis, the shapes are:

    Attributes
    ----------
    terms, drift
        (3, x, z) as in `Defects`, and the amplitudes (harmonic, x, z).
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


def tile_rows(n_z: int, heights: tuple[int, ...] = HEIGHTS, overlap: int = OVERLAP) -> list[range]:
    """Cut the rows into tiles of one of the `heights`, which overlap by at least so much."""
    if n_z <= heights[-1]:
        return [range(n_z)]
    counts = {height: -(-(n_z - overlap) // (height - overlap)) for height in heights}
    counts = {height: 4 if n == 3 else max(n, 2) for height, n in counts.items()}  # for two threads
    height = min(heights, key=lambda h: counts[h] * (h + overlap / 2))
    starts = np.arange(counts[height]) * (n_z - height) // (counts[height] - 1)
    return [range(z, z + height) for z in starts.tolist()]


def blend_weights(tiles: list[range]) -> list[np.ndarray]:
    """Return the weight of each row of each tile. They fall towards its ends, and sum to one."""
    z, total = np.arange(len(tiles[0])), np.zeros(tiles[-1].stop)
    ramp = (np.minimum(z, z[::-1]) + 0.5) ** 2
    for rows in tiles:
        total[rows.start : rows.stop] += ramp
    return [(ramp / total[rows.start : rows.stop]).astype(np.float32) for rows in tiles]


def subtract_maps(ops: Operations, sums: Array, terms: Array) -> Array:
    """Subtract `terms` (tile, 3, x, z) from `sums` (tile, scan, sum, x, z), in place.

    Return the mean of what was taken, (tile, 1, x, z).
    """
    n_tiles, n_scans, n_sums, n_x, n_z = sums.shape
    flat, times = (n_tiles, -1, n_x * n_z), np.zeros(n_scans * n_sums, np.float32)
    taken = ops.subtract_terms(sums.reshape(flat), times, terms.reshape(flat))
    return taken.reshape(n_tiles, 1, n_x, n_z) / len(times)


class TileModel:
    """The filters for tiles of one size."""

    def __init__(self, ops: Operations, n_x: int, n_z: int) -> None:
        n_bands = min(N_BANDS, max(round(np.log2(n_x)) - 4, 3))
        self.ops, self.bands = ops, Bands(ops, n_x, n_z, n_bands, False)
        blobs = FINE.blobs[: n_bands - 1 - (n_x < NARROW)]  # no wider than the bands can measure
        self.shapes = Shapes(self.bands, FINE.narrow + blobs, FINE.density)
        self.narrow = Filter(ops, [binning(n_x, 2**BINNING)])

    def fit(self, sums: Array, images: np.ndarray, holes: np.ndarray, choices: Choices) -> TileFit:
        """Fit `sums` (tile, scan, sum, x, z), of which the last four are the seam's.

        `images` (tile, scan, x) has the mirror image of each column. `holes` (tile, x, z) marks
        the wide defects that were interpolated.
        """
        ops, bands, merged = self.ops, self.bands, choices.merge.mix(sums)
        bins = merged[:, :, :-4]
        static = StaticFit(FINE, self.shapes, mirror_of(bands, images), choices.strength)
        response = Response(self.shapes, bins, choices.light_share, BINNING)
        found = measure(bands, bins, FINE.first_slow_band, response.regressor)
        mean, leak = found.line.mean, found.leak
        unseen = self._unseen(mean, holes, choices)
        static.observe(mean, choices.leak_factor * found.line_leak + unseen, None)
        static.refine(FINE.rounds[0])

        terms = ops.xp.zeros((len(sums), 3, *sums.shape[3:]), np.float32)
        mean_error, amplitudes = 0.0, None
        # The terms that change during a scan take half of the time, so a tile must show them.
        changes = response.look(static, found) | self._shows_change(found.change, choices)
        changes &= not choices.is_still
        del found
        if changes.any():
            terms[:, SLOPE, None], terms[:, LIGHT, None] = response.fit(static)
            terms *= changes
            # The static fit goes on from where it was, so the mean of this error is left in for it.
            mean_error = subtract_maps(ops, sums, terms)
            merged[:] = choices.merge.mix(sums)
            if choices.by_time is not None:
                amplitudes = changes * self._drift(sums[:, :, choices.by_time], images, choices)
                merged -= choices.harmonics.mix(amplitudes)[:, None]
            found = measure(bands, bins, FINE.first_slow_band)
            mean, leak = (
                found.line.mean + bands.split(mean_error),
                np.where(changes, found.leak, leak),
            )
            del found
        del response
        static.observe(mean, choices.leak_factor * leak + unseen, None)
        static.refine(FINE.rounds[1])
        terms[:, OFFSET, None] = offsets = static.offsets - mean_error
        return TileFit(
            terms,
            amplitudes,
            np.sqrt(bands.joined(static.kept[:, 0] * (1 - bands.from_octave(3)))),
            self.narrow(merged)[:, :, :-4] - self.narrow(offsets)[:, :, None],
            self.narrow(static.unusual_blobs)[:, 0],
            merged[:, :, -4:] - offsets[:, :, None],
        )

    def _unseen(self, mean: Array, holes: np.ndarray, choices: Choices) -> Array:
        """Return the variance in the bands' `mean` that no change with the angle shows."""
        bands, variance = self.bands, 0.0
        if holes.any():
            variance = bands.power(bands.split(bands.constant(HOLE_ERROR * holes[:, None])), 1)
        if choices.is_still:
            power, share = bands.power(mean), STILL_SHARES[holes.shape[1] < FEW_COLUMNS]
            variance = variance + share * bands.coarser(power)
            variance = variance + 100 * power * bands.from_octave(2)
        return variance

    def _shows_change(self, change: Array, choices: Choices) -> Array:
        """Return whether the finest stripes of each tile change with the angle, or may in time."""
        finest = change[:, :, self.bands.x.slices[0]]
        pixels = np.minimum(finest[..., self.bands.z.slices[0]], 5).mean(axis=(1, 2, 3))
        shows = (pixels > USUAL_CHANGE) | (finest.max(axis=(1, 2, 3)) > RARE_CHANGE)
        has_own_bins = choices.by_time is not None and choices.by_time.start > 0
        return (shows | has_own_bins).reshape(-1, 1, 1, 1)

    def _drift(self, bins: Array, images: np.ndarray, choices: Choices) -> Array:
        ops, (n_x, n_z) = self.ops, bins.shape[-2:]
        pixel = self.bands.once(
            "drift",
            lambda: Shapes(Bands(ops, n_x, n_z, drift.X_BANDS, False), [PIXEL], 0),
        )
        mirror = mirror_of(pixel.bands, images)
        return drift.drifting_stripes(pixel, mirror, bins, choices.strength)[:, 0]


@lru_cache(maxsize=16)
def binning(n: int, step: int) -> Array:
    """Return the matrix that blurs `n` samples as the binned detector does, every `step`."""
    return blur_keeping_slopes(n, BINNING, regular_grid(n, step)).astype(np.float32)


tile_model = lru_cache(maxsize=4)(TileModel)
