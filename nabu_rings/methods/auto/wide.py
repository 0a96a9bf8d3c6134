"""The wide scales, which are fitted once, on the whole detector binned by four along x and z.

Here the sample leaks most into the mean, and the seam helps: views half a turn apart are mirror
images but for the stripes, so their difference is ``stripes - mirrored stripes``, with no sample.
The part of that difference which is the same on both sides cannot be stripes, and shows its error.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..backend import Array
from .axis import MAX_LEAN, Axis, mirror_columns
from .bands import TINY, Bands
from .defects import LIGHT, OFFSET, SLOPE
from .filters import Filter, blur, regular_grid, resample
from .measurement import measure
from .operations import Operations, ranked
from .response import Response
from .shapes import Shapes
from .static import Scale, Seam, StaticFit, mirror_of
from .tiles import BINNING, HOLE_ERROR, binning, subtract_maps

STEP, VIEW_STEP = 2**BINNING, 2  # pixels between the samples of the binned bins, and of the views
WIDE = Scale(
    narrow=(),
    blobs=((0, 0), (1, 1), (2, 1), (2, 2), (3, 2), (4, 3), (5, 4), (6, 5)),
    levels=(((0, 0), 1.0, 6),),
    first_slow_band=0,
    rounds=(2, 4),
    steps=12,
    step_growth=2.0,
    centred_margin=0.13,
    first_blob=3.0,
    blob_scale=0.19,
    blob_growth=2.2,
    blob_power=1.5,
    interference=0.4,
)
# The seam's variance is this times what its even part shows: more where one row must show that.
SEAM_MARGIN, ONE_ROW_MARGIN = 1.5, 5.0
ONE_ROW_SCALE = 0.13  # with no rows to compare, more of the sample passes for a blob
ALIGNMENTS = 3
SHIFT = 0.03  # pixels by which the two sides of a seam may stay misaligned
# A share of the seam's own power. A strong defect is not the same at all angles. And with too much
# trust in the seam, the solver would leave a part of it on the other side of the axis.
OWN_ERROR = 0.012
SEAM_REACH = 3  # octaves over which the seam's error is averaged


class Binned(NamedTuple):
    """What the tiles leave: maps (..., x, z) of the binned detector. See `TileFit`."""

    bins: np.ndarray
    blobs: np.ndarray
    views: np.ndarray
    excluded: np.ndarray


class _Mirrored(NamedTuple):
    """One scan's two sides of the seam, and their difference, which is zero where not `paired`."""

    sides: np.ndarray
    jump: np.ndarray
    paired: np.ndarray
    matrix: sparse.csr_matrix
    axis: Axis | None


@lru_cache(maxsize=4)
def _shapes(ops: Operations, n_x: int, n_z: int) -> Shapes:
    n_details = max(round(np.log2(n_x)) - 4, 1)  # the widest is about a tenth of the detector
    bands = Bands(ops, n_x, n_z, n_details, True)
    # In a single row, the widest blob could as well be the outline of a round sample.
    widest = max(n_details - (n_z == 1), 1)
    return Shapes(bands, [*WIDE.narrow, *(blob for blob in WIDE.blobs if blob[0] <= widest)], 2)


def fit_wide(
    ops: Operations,
    binned: Binned,
    axes: Sequence[Axis | None],
    shape: tuple[int, int],
    strength: float,
    light_share: float,
) -> tuple[np.ndarray, list[Axis | None]]:
    """Return the terms (3, x, z) to add to those of the tiles, and each scan's refined axis."""
    shapes = _shapes(ops, *binned.blobs.shape)
    bands, n_bins = shapes.bands, binned.bins.shape[1]
    scans = [
        _mirrored(views, binned.excluded, axis, shape)
        for views, axis in zip(binned.views, axes, strict=True)
    ]
    first = regular_grid(shape[1], STEP)[0]
    middles = [s.axis and Axis((s.axis.at(shape[0] / 2) - first) / STEP, 0, None) for s in scans]
    images = np.array([[mirror_columns(axis, 0, bands.n_x) for axis in middles]])
    seams = _Seams(bands, scans)
    # Only the seam tells a pair of blobs from a centred sample.
    is_blind = not seams.is_used and any(middles)
    scale = replace(WIDE, centred_margin=2.0) if is_blind else WIDE
    if bands.n_z == 1:
        scale = replace(scale, blob_scale=ONE_ROW_SCALE)
    sums = ops.upload(np.concatenate([binned.bins, [scan.sides for scan in scans]], axis=1)[None])
    bins, sides = sums[:, :, :n_bins], sums[:, :, n_bins:].copy()
    base = ops.upload(binned.blobs[None, None])

    static = StaticFit(scale, shapes, mirror_of(bands, images), strength, abs(base))
    unseen = bands.power(bands.split(ops.upload(HOLE_ERROR * binned.excluded[None, None])), 1)
    response = Response(shapes, bins, light_share, 0)
    found = measure(bands, bins, WIDE.first_slow_band, response.regressor)
    seam = seams.measure(base + 0 * sides)
    static.refine(
        found.line.mean + bands.split(base), found.line_leak + unseen, seam, WIDE.rounds[0]
    )

    terms = ops.xp.zeros((1, 3, *base.shape[2:]), np.float32)
    response.look(static, found)
    terms[:, SLOPE, None], terms[:, LIGHT, None] = response.fit(static)
    del response, found, seam
    base = base + subtract_maps(ops, sums, terms)
    found = measure(bands, bins, WIDE.first_slow_band)
    seam = seams.measure(base[:, :, None] + sums[:, :, n_bins:] - sides)
    static.refine(found.line.mean + bands.split(base), found.leak + unseen, seam, WIDE.rounds[1])
    terms[:, OFFSET, None] = static.offsets - base
    return ops.download(terms[0]), [scan.axis for scan in scans]


@lru_cache(maxsize=16)
def enlarging(n: int) -> sparse.csr_matrix:
    """Return the matrix from a binned axis to its `n` pixels. It nearly undoes the binning."""
    spread = blur(n, 1) @ resample(np.arange(n), regular_grid(n, STEP))
    lost = sparse.identity(spread.shape[1]) - binning(n, STEP) @ spread
    return (spread + spread @ lost + spread @ lost @ lost).astype(np.float32).tocsr()


class _Seams:
    """The seams of all scans, on the device."""

    def __init__(self, bands: Bands, scans: Sequence[_Mirrored]) -> None:
        self.bands, self.is_used = bands, any(scan.paired.any() for scan in scans)
        if not self.is_used:
            return
        self._mirror = Filter(bands.ops, [sparse.block_diag([scan.matrix for scan in scans])])
        self.jump = bands.constant([[scan.jump for scan in scans]])
        self.paired = bands.constant([[scan.paired for scan in scans]])
        slopes = [[np.gradient(scan.sides[0], axis=0) * (SHIFT / STEP) for scan in scans]]
        self._misalignment = bands.power(bands.split(bands.constant(slopes)), 1)
        at = [[s.paired[bands.x.positions][:, bands.z.positions] for s in scans]]
        self._band_paired = bands.constant(at)

    def mirrored(self, maps: Array) -> Array:
        return self._mirror(maps.reshape(1, -1, 1)).reshape(maps.shape)

    def less_its_image(self, model: Array) -> Array:
        model = model if model.shape == self.jump.shape else model + 0 * self.jump
        return (model - self.mirrored(model)) * self.paired

    def adjoint(self, maps: Array) -> Array:
        maps = maps * self.paired
        maps -= self._mirror.adjoint(maps.reshape(1, -1, 1)).reshape(maps.shape)
        return maps.sum(axis=1, keepdims=True)

    def measure(self, changes: Array) -> Seam | None:
        """Return the seam after the `changes` (1, scan, 2, x, z) to its two sides."""
        if not self.is_used:
            return None
        bands = self.bands
        even = (self.jump + self.mirrored(self.jump)) / 2 * self.paired
        change = (changes[:, :, 0] - self.mirrored(changes[:, :, 1])) * self.paired
        odd = bands.split(self.jump - even + change)
        variance = bands.power(bands.split(even), SEAM_REACH) + self._misalignment
        variance += OWN_ERROR * bands.power(odd, 1) + TINY
        variance *= SEAM_MARGIN + ONE_ROW_MARGIN / bands.n_z**2
        return Seam(odd, self._band_paired / variance, self.less_its_image, self.adjoint)


def _mirrored(
    views: np.ndarray, excluded: np.ndarray, axis: Axis | None, shape: tuple[int, int]
) -> _Mirrored:
    """Align the two sides of a seam. `views` (4, x, z) has them, then the same a step later.

    The axis is off by a fraction of a pixel, it may lean, and the angles may be off by a step:
    all three are fitted.
    """
    grid = np.array(np.meshgrid(*(regular_grid(n, STEP) for n in shape[::-1]), indexing="ij"))
    x, z = grid
    if axis is None or axis.pairing is None:
        none = np.zeros(x.shape, np.float32)
        return _Mirrored(np.stack([none, none]), none, none, sparse.csr_matrix((x.size,) * 2), axis)

    def read(matrix: sparse.csr_matrix, *maps: np.ndarray) -> list[np.ndarray]:
        return [(matrix @ each.ravel()).reshape(x.shape) for each in maps]

    front, back, front_rate = read(
        _reading(x, z, shape, VIEW_STEP), *views[:2], views[2] - views[0]
    )
    delay, middle = 0.0, (shape[0] - 1) / 2
    for is_last in np.arange(ALIGNMENTS + 1) == ALIGNMENTS:
        away = x - axis.at(z)
        image = x - 2 * away, z + 2 * axis.lean * away
        paired = (abs(image[0] - (shape[1] - 1) / 2) <= shape[1] / 2 - 2) & (excluded < 0.25)
        paired &= abs(image[1] - middle) <= middle + 1
        opposite, back_rate = read(
            _reading(*image, shape, VIEW_STEP), views[1], views[3] - views[1]
        )
        motion = (front_rate + back_rate) / 2
        jump = front - opposite - delay * motion
        if is_last:
            break
        both = np.pad(front + opposite, 1, "reflect", reflect_type="odd") / (2 * STEP)
        by_x, by_z = both[2:, 1:-1] - both[:-2, 1:-1], both[1:-1, 2:] - both[1:-1, :-2]
        changes = -by_x, away * by_z - (z - middle) * by_x, motion
        shift, lean, later = _robust_fit(changes, jump, paired, (2, MAX_LEAN / 10, 2))
        axis = axis._replace(column=axis.column + shift - lean * middle, lean=axis.lean + lean)
        delay += later
    matrix = _reading(*image, shape, STEP)
    paired &= read(matrix, excluded)[0] < 0.25
    return _Mirrored(np.stack([front, back]), (jump * paired).astype("f"), paired, matrix, axis)


def _robust_fit(
    changes: Sequence[np.ndarray], jump: np.ndarray, paired: np.ndarray, sizes: Sequence[float]
) -> np.ndarray:
    """Return the amounts of the `changes` that explain the `jump`. `sizes` are their usual ones."""
    maps = np.array([*changes, jump])
    # Differences along x hold the shift, and those along z the lean, and little of wide defects.
    details = [
        np.diff(maps, axis=1)[:, paired[1:] & paired[:-1]],
        np.diff(maps, axis=2)[:, paired[:, 1:] & paired[:, :-1]],
    ]
    normal, amounts = np.diag(1 / np.square(sizes)), np.zeros(len(sizes))
    rows = np.concatenate(details, axis=1)
    rows = rows[:, :: 1 + rows.shape[1] // 2**16]
    for _ in range(3 * bool(rows.size)):
        rest = rows[-1] - np.einsum("i,ip->p", amounts, rows[:-1])
        weight = 1 / (rest**2 + (3 * ranked(abs(rest), 0.5)) ** 2 + TINY)
        products = np.einsum("ip,kp->ik", rows * weight, rows)
        amounts = np.linalg.solve(normal + products[:-1, :-1], products[:-1, -1])
    return amounts


def _reading(x: np.ndarray, z: np.ndarray, shape: tuple[int, int], step: int) -> sparse.csr_matrix:
    """Return the matrix that reads a flattened map of this `step` at the pixels (x, z).

    It is cubic along x, and linear along z.
    """
    at_z, at_x = (regular_grid(n, step) for n in shape)
    x, z = (((v.ravel() - at[0]) / step).clip(0, len(at) - 1) for v, at in [(x, at_x), (z, at_z)])
    t, s = (x % 1).astype(np.float32), (z % 1).astype(np.float32)
    cubic = t * (1 - t) * (t - 2), 3 * (1 - t * t) * (2 - t), 3 * t * (1 + t) * (2 - t), t**3 - t
    along_x = np.stack(cubic, axis=1) / 6
    columns = (x.astype(np.int32)[:, None] + np.array([-1, 0, 1, 2], np.int32)).clip(
        0, len(at_x) - 1
    )
    rows = np.minimum(z.astype(np.int32)[:, None] + np.array([0, 1], np.int32), len(at_z) - 1)
    weights = along_x[:, :, None] * np.stack([1 - s, s], axis=1)[:, None]
    places = columns[:, :, None] * len(at_z) + rows[:, None]
    entries = weights.ravel(), places.ravel(), 8 * np.arange(len(x) + 1)
    return sparse.csr_matrix(entries, (len(x), len(at_x) * len(at_z)))
