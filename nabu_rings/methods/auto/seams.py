"""The seam: views half a turn apart are mirror images, but for the stripes.

So their difference is ``stripes - mirrored stripes``, with no sample in it. The part of that
difference which is the same on both sides cannot be stripes, and shows its error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..backend import Array
from .axis import MAX_LEAN, Axis
from .bands import TINY, Bands
from .filters import Filter, regular_grid
from .operations import ranked
from .tiles import BINNING

STEP, VIEW_STEP = 2**BINNING, 2  # pixels between the samples of the binned bins, and of the views
ALIGNMENTS = 3
# The seam's variance is this times what its even part shows: more where one row must show that.
MARGIN, ONE_ROW_MARGIN = 1.5, 5.0
SHIFT = 0.03  # pixels by which the two sides may stay misaligned
# A share of the seam's own power. A strong defect is not the same at all angles. And with too much
# trust in the seam, the solver would leave a part of it on the other side of the axis.
OWN_ERROR = 0.012
REACH = 3  # octaves over which the seam's error is averaged

Grids = tuple[np.ndarray, np.ndarray]  # the pixels of a map's samples, along x and along z


class Mirrored(NamedTuple):
    """One scan's two `sides`, and their difference, which is zero where not `paired`.

    `matrix` mirrors a flattened map in the refined `axis`.
    """

    sides: np.ndarray
    jump: np.ndarray
    paired: np.ndarray
    matrix: sparse.csr_matrix
    axis: Axis | None


class Seams:
    """The seams of all tiles and scans, on the device. Maps are (tile, scan, x, z)."""

    def __init__(self, bands: Bands, tiles: Sequence[Sequence[Mirrored]]) -> None:
        sides, jump, paired = (np.array([[s[i] for s in t] for t in tiles], "f") for i in range(3))
        matrices = [scan.matrix for scans in tiles for scan in scans]
        self._mirror = _side_by_side(bands, matrices)
        same = sparse.identity(paired[0, 0].size, np.float32, "csr")
        stacks = [
            sparse.vstack(
                [same, *(sparse.diags(s.paired.ravel() * 1.0) @ (same - s.matrix) for s in t)]
            )
            for t in tiles
        ]
        self.stack = _side_by_side(bands, stacks)
        self.bands, self.jump, self.paired = bands, bands.constant(jump), bands.constant(paired)
        slopes = np.gradient(sides[:, :, 0], axis=2) * (SHIFT / STEP)
        self._misalignment = bands.power(bands.split(bands.constant(slopes)), 1)
        self._band_paired = bands.constant(paired[:, :, bands.x.positions][..., bands.z.positions])

    def mirrored(self, maps: Array) -> Array:
        return self._mirror(maps.reshape(1, -1, 1)).reshape(maps.shape)

    def measure(self, changes: Array) -> tuple[Array, Array]:
        """Return the seam's bands and their inverse variance, after `changes` to its two sides."""
        bands = self.bands
        even = (self.jump + self.mirrored(self.jump)) / 2 * self.paired
        change = (changes[:, :, 0] - self.mirrored(changes[:, :, 1])) * self.paired
        odd = bands.split(self.jump - even + change)
        variance = bands.power(bands.split(even), REACH) + self._misalignment
        variance += OWN_ERROR * bands.power(odd, 1) + TINY
        return odd, self._band_paired / (variance * (MARGIN + ONE_ROW_MARGIN / bands.n_z**2))


def _side_by_side(bands: Bands, matrices: list[sparse.csr_matrix]) -> Filter:
    """Return the filter that applies each matrix to its own part of some flattened maps."""
    return Filter(bands.ops, [sparse.block_diag(matrices) if matrices[1:] else matrices[0]])


def align(
    views: np.ndarray, excluded: np.ndarray, axis: Axis | None, shape: tuple[int, int], rows: slice
) -> Mirrored:
    """Align the two sides of a seam, in some `rows` of the binned detector.

    `views` (4, x, z) has the sides, then the same a step later. The axis is off by a fraction of a
    pixel, it may lean, and the angles may be off by a step: all three are fitted.
    """
    own = regular_grid(shape[1], STEP), regular_grid(shape[0], STEP)[rows]
    of_views = regular_grid(shape[1], VIEW_STEP), regular_grid(shape[0], VIEW_STEP)
    (x, z), excluded = np.array(np.meshgrid(*own, indexing="ij"), np.float32), excluded[:, rows]
    if axis is None or axis.pairing is None:
        none = np.zeros(x.shape, np.float32)
        return Mirrored(np.stack([none, none]), none, none, sparse.csr_matrix((x.size,) * 2), axis)

    def read(matrix: sparse.csr_matrix, maps: np.ndarray) -> np.ndarray:
        return np.array([(matrix @ each.ravel()).reshape(x.shape) for each in maps])

    front, back, later = read(_reading(x, z, of_views, VIEW_STEP), views[:3])
    delay, middle = 0.0, float(own[1].mean())
    for is_last in np.arange(ALIGNMENTS + 1) == ALIGNMENTS:
        away = x - axis.at(z)
        image = x - 2 * away, z + 2 * axis.lean * away
        paired = (abs(image[0] - (shape[1] - 1) / 2) <= shape[1] / 2 - 2) & (excluded < 0.25)
        paired &= abs(image[1] - middle) <= np.ptp(own[1]) / 2 + STEP / 2
        opposite, opposite_later = read(_reading(*image, of_views, VIEW_STEP), views[1::2])
        motion = (later - front + opposite_later - opposite) / 2
        jump = front - opposite - delay * motion
        if is_last:
            break
        both = np.pad(front + opposite, 1, "reflect", reflect_type="odd") / (2 * STEP)
        by_x, by_z = both[2:, 1:-1] - both[:-2, 1:-1], both[1:-1, 2:] - both[1:-1, :-2]
        changes = -by_x, away * by_z - (z - middle) * by_x, motion
        shift, lean, wait = _robust_fit(changes, jump, paired, (2, MAX_LEAN / 10, 2)).tolist()
        axis = axis._replace(column=axis.column + shift - lean * middle, lean=axis.lean + lean)
        delay += wait
    matrix = _reading(*image, own, STEP)
    paired &= read(matrix, excluded[None])[0] < 0.25
    return Mirrored(np.stack([front, back]), jump * paired, paired, matrix, axis)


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
    rows = rows[:, :: 1 + rows.shape[1] // 2**14]
    for _ in range(3 * bool(rows.size)):
        rest = rows[-1] - np.einsum("i,ip->p", amounts, rows[:-1])
        weight = 1 / (rest**2 + (3 * ranked(abs(rest), 0.5)) ** 2 + TINY)
        products = np.einsum("ip,kp->ik", rows * weight, rows)
        amounts = np.linalg.solve(normal + products[:-1, :-1], products[:-1, -1])
    return amounts


def _reading(x: np.ndarray, z: np.ndarray, grids: Grids, step: int) -> sparse.csr_matrix:
    """Return the matrix that reads a flattened map on `grids` of this `step` at the pixels (x, z).

    It is cubic along x, and linear along z.
    """
    at_x, at_z = grids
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
