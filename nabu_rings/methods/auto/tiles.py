"""Tiles of rows: how a stack is cut into them, and the steps that each goes through."""

from dataclasses import dataclass

import numpy as np

from ..backend import Array
from .axis import find_mirror, measure_seam
from .drift import drifting_stripes
from .frames import N_HARMONICS, Frames
from .operations import Operations
from .repair import plan_repair
from .static import count_x_bands, static_stripes
from .survey import Survey

HEIGHT = 16  # rows fitted together
STRIDE = HEIGHT // 2  # every row is a blend of two tiles, so that no border shows


def tile_starts(n_z: int) -> range:
    return range(0, max(n_z - STRIDE, 1), STRIDE)


def rows_needed(start: int, stop: int, n_z: int) -> tuple[int, int]:
    """The rows of all the tiles that overlap ``start:stop``."""
    first = max(start // STRIDE - 1, 0) * STRIDE
    return first, min((-(-stop // STRIDE) + 1) * STRIDE, n_z)


def blend(start: int, n_z: int) -> np.ndarray:
    """The weight of the tile at `start` in each of its rows. Those of a row sum to one."""
    height = min(HEIGHT, n_z - start)
    rise = (np.arange(STRIDE, dtype=np.float32) + 0.5) / STRIDE
    weight = np.ones(HEIGHT, np.float32)
    if start > 0:
        weight[:STRIDE] = rise
    if start + HEIGHT < n_z:
        weight[STRIDE:] = 1 - rise
    return weight[:height]


@dataclass
class Fit:
    """What one tile found.

    Attributes
    ----------
    stripes
        (z, 1 + N_HARMONICS, x): each pixel's offset, then its drift.
    repaired
        (pixel, angle): the predictions that replace its bad pixels, in row-major order.
    axis
        A scalar, NaN if none was found.
    """

    stripes: Array
    repaired: Array
    axis: Array


def fit_tiles(
    ops: Operations,
    frames: Frames,
    rows: Array,
    known: Survey,
    tiles: list[slice],
) -> list[Fit]:
    """Fit `tiles`, all of one height, of the sinograms `rows`."""
    xp, summary, bad = ops.xp, known.summary, known.bad
    summaries = xp.stack([summary[tile] for tile in tiles])
    repaired = []
    for tile, own in zip(tiles, summaries, strict=True):
        if bad[tile].any():
            repair = plan_repair(ops, bad[tile], own[:, frames.lessons])
            repair.apply(ops, own)
            repaired.append(repair.predict(ops, rows[tile]))
        else:
            repaired.append(xp.empty((0, rows.shape[1]), np.float32))
    summaries = xp.ascontiguousarray(summaries.swapaxes(1, 2))
    n_tiles, _, n_z, n_x = summaries.shape
    binned = summaries[:, : frames.n_bins]

    mirror, seam_sums = find_mirror(ops, summaries, frames.pairings)
    drift = drifting_stripes(ops, binned, mirror)
    count = drift.shape[1]
    drift_basis = xp.asarray(frames.summary_basis[:, 1 : 1 + count])
    summaries -= ops.mix(drift_basis, drift)
    seam = measure_seam(ops, summaries, seam_sums, mirror, count_x_bands(n_x))

    stripes = xp.zeros((n_tiles, n_z, 1 + N_HARMONICS, n_x), np.float32)
    stripes[:, :, 0] = static_stripes(ops, binned, seam, mirror)
    stripes[:, :, 1 : 1 + count] = drift.swapaxes(1, 2)
    return [Fit(*found) for found in zip(stripes, repaired, seam.axis, strict=True)]
