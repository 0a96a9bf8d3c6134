"""The wide scales, which are fitted on the detector binned by four along x and z.

Here the sample leaks most into the mean, and the seam helps. The tiles are tall, so that a blob is
seen whole.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .axis import Axis, mirror_columns
from .bands import Bands
from .defects import LIGHT, OFFSET, SLOPE
from .filters import blur, regular_grid, resample
from .measurement import measure
from .operations import Operations
from .response import Response
from .seams import STEP, Mirrored, Seams, align
from .shapes import Shapes
from .static import Scale, Seam, StaticFit, mirror_of
from .tiles import HOLE_ERROR, binning, blend_weights, subtract_maps, tile_rows

HEIGHTS, OVERLAP = (32, 40, 48), 8  # in binned rows
TILE_BYTES = 2000  # for each of a tile's samples
WIDE = Scale(
    narrow=(),
    blobs=((0, 0), (1, 1), (2, 1), (2, 2), (3, 2), (4, 3), (5, 4), (6, 5)),
    density=2,
    levels={(0, 0): (1.0, 6)},
    first_slow_band=0,
    rounds=(3, 3),
    steps=14,
    doubt=(),
    step_growth=2.0,
    leak_margin=1.8,
    centred_margin=0.12,
    first_blob=12.0,
    min_blob=3e-3,
    blob_scale=0.23,
    blob_growth=1.9,
    blob_power=1.7,
)
HINT = 2.5  # the fine scales see a blob's edges, and so only this part of its size
MIN_LIGHT = 3e-4  # in attenuation. Fainter light is left out, which spares its exponential


class Binned(NamedTuple):
    """What the tiles leave: maps (..., x, z) of the binned detector. See `TileFit`."""

    bins: np.ndarray
    blobs: np.ndarray
    views: np.ndarray
    excluded: np.ndarray


@lru_cache(maxsize=4)
def _shapes(ops: Operations, n_x: int, n_z: int) -> Shapes:
    n_details = max(round(np.log2(n_x)) - 4, 1)  # the widest is about a tenth of the detector
    bands = Bands(ops, n_x, n_z, n_details, True)
    # In a single row, the widest blob could as well be the outline of a round sample.
    widest = max(n_details - (n_z == 1), 1)
    return Shapes(bands, [blob for blob in WIDE.blobs if blob[0] <= widest], WIDE.density)


def fit_wide(
    ops: Operations,
    binned: Binned,
    axes: Sequence[Axis | None],
    shape: tuple[int, int],
    strength: float,
    light_share: float,
) -> tuple[np.ndarray, list[Axis | None]]:
    """Return the terms (3, x, z) to add to those of the fine scales, and each refined axis."""
    n_x, n_z = binned.blobs.shape
    tiles = tile_rows(n_z, HEIGHTS, OVERLAP)
    shapes, weights = _shapes(ops, n_x, len(tiles[0])), blend_weights(tiles)
    rows, first = [slice(z.start, z.stop) for z in tiles], regular_grid(shape[1], STEP)[0]
    middles = [float(regular_grid(shape[0], STEP)[z].mean()) for z in rows]

    def prepare(i: int) -> tuple[int, list[Mirrored]]:
        scans = zip(binned.views, axes, strict=True)
        return i, [align(views, binned.excluded, axis, shape, rows[i]) for views, axis in scans]

    def image_of(axis: Axis | None, row: float) -> np.ndarray:
        return mirror_columns(axis and Axis((axis.at(row) - first) / STEP, 0, None), 0, n_x)

    def fit(batch: list[tuple[int, list[Mirrored]]]) -> list[np.ndarray]:
        own = Binned(*(np.stack([maps[..., rows[i]] for i, _ in batch]) for maps in binned))
        images = np.array([[image_of(s.axis, middles[i]) for s in scans] for i, scans in batch])
        has_seam = any(axis and axis.pairing for axis in axes)
        # Only the seam tells a pair of blobs from a centred sample.
        scale = replace(WIDE, centred_margin=2.0) if any(axes) and not has_seam else WIDE
        hint = ops.upload(HINT * abs(own.blobs[:, None]))
        static = StaticFit(scale, shapes, mirror_of(shapes.bands, images), strength, hint)
        return list(_fit(static, own, [scans for _, scans in batch], has_seam, light_share))

    size = TILE_BYTES * len(axes) * n_x * len(tiles[0])
    fitted = ops.fit_tiles(prepare, fit, lambda *both: both, range(len(tiles)), size)
    terms = np.zeros((3, n_x, n_z), np.float32)
    for (i, _), values in fitted:
        terms[..., rows[i]] += values * weights[i]
    by_scan = zip(*(scans for (_, scans), _ in fitted), strict=True)
    return terms, [_one_line([tile.axis for tile in own], middles) for own in by_scan]


def _fit(
    static: StaticFit,
    tiles: Binned,
    scans: list[list[Mirrored]],
    has_seam: bool,
    light_share: float,
) -> np.ndarray:
    """Return the terms (tile, 3, x, z) of a batch of `tiles`."""
    bands, ops, n_bins = static.bands, static.bands.ops, tiles.bins.shape[2]
    seams = Seams(bands, scans) if has_seam else None
    sides = np.array([[scan.sides for scan in tile] for tile in scans])
    sums, sides = ops.upload(np.concatenate([tiles.bins, sides], axis=2)), ops.upload(sides)
    bins, base = sums[:, :, :n_bins], ops.upload(tiles.blobs[:, None])
    unseen = bands.power(bands.split(ops.upload(HOLE_ERROR * tiles.excluded[:, None])), 1)

    def seam() -> Seam | None:
        changes = base[:, :, None] + sums[:, :, n_bins:] - sides
        if seams is None:
            return None
        return Seam(*seams.measure(changes), seams.stack)

    response = Response(static.shapes, bins, light_share, 0)
    found = measure(bands, bins, WIDE.first_slow_band, response.regressor)
    static.observe(found.line.mean + bands.split(base), found.line_leak + unseen, seam())
    static.refine(WIDE.rounds[0])
    terms = ops.xp.zeros((len(sums), 3, *base.shape[2:]), np.float32)
    response.look(static, found)
    terms[:, SLOPE, None], light = response.fit(static)
    least = MIN_LIGHT / abs(response.usual)
    terms[:, LIGHT, None] = light - np.minimum(np.maximum(light, -least), least)
    del response, found
    base = base + subtract_maps(ops, sums, terms)
    found = measure(bands, bins, WIDE.first_slow_band)
    static.observe(found.line.mean + bands.split(base), found.leak + unseen, seam())
    static.refine(WIDE.rounds[1])
    terms[:, OFFSET, None] = static.offsets - base
    return ops.download(terms)


def _one_line(axes: list[Axis | None], rows: list[float]) -> Axis | None:
    """Return the line through the axes that the tiles found around their middle `rows`."""
    if axes[0] is None or len(axes) == 1:
        return axes[0]
    columns = [axis.at(row) for axis, row in zip(axes, rows, strict=True) if axis]
    lean, column = np.polyfit(rows, columns, 1).tolist()
    return axes[0]._replace(column=column, lean=lean)


@lru_cache(maxsize=16)
def enlarging(n: int) -> sparse.csr_matrix:
    """Return the matrix from a binned axis to its `n` pixels. It nearly undoes the binning."""
    spread = blur(n, 1) @ resample(np.arange(n), regular_grid(n, STEP))
    lost = sparse.identity(spread.shape[1]) - binning(n, STEP) @ spread
    return (spread + spread @ lost + spread @ lost @ lost).astype(np.float32).tocsr()
