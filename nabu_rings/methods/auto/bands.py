"""Octave bands along x and z, in which stripes are told from the sample.

The problem: a stripe of any width must be compared with the sample's detail of that same width.
So every map is split into bands. A coarse band is kept on a coarse grid, and all the bands of a map
lie side by side in one array (x, z), finest first. The last band along z is the mean of the rows.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..backend import Array
from .filters import WHOLE_COLUMN, Filter, blur, blur_keeping_slopes, grid, resample, sections
from .operations import Operations

TINY = 1e-12  # a variance far below any noise, in attenuation squared
REACH = 2  # octaves over which a band's power is averaged, to steady it
LEVEL_CLIP = 5.0  # in `Bands.level`: a power counts up to this times its variance
FEW_ROWS = 16  # up to which the fine bands are sampled twice as densely along x
MIN_LEVEL = 1e-3  # of the leak


class Octaves:
    """The bands along one axis of `n` samples. Band j has a sample about every ``steps[j]``.

    `shares` are their shares of the spectrum. ``rows(j, positions)`` gives the matrix of a band.
    """

    def __init__(
        self, n: int, steps: list[float], shares: np.ndarray, rows: Callable[[int, np.ndarray], Any]
    ) -> None:
        self.n, self.steps, self.count, self.shares = n, steps, len(steps), shares
        self.grids = [grid(n, step) for step in steps]
        self.slices = sections([len(at) for at in self.grids])
        self.positions = np.concatenate(self.grids)
        self.band = np.repeat(np.arange(self.count), [len(at) for at in self.grids])
        self.weights = (shares * [n / len(at) for at in self.grids])[self.band]
        parts = [sparse.csr_matrix(rows(j, at)) for j, at in enumerate(self.grids)]
        self.split = sparse.vstack(parts, "csr")

    def blur_bands(self, octaves: Callable[[int], int]) -> sparse.csr_matrix:
        """Return the matrix that blurs band j by ``octaves(j)``, counted on the full grid."""
        return sparse.block_diag(
            [
                blur(len(at), max(0, octaves(j) - round(np.log2(step))))
                for j, (at, step) in enumerate(zip(self.grids, self.steps, strict=True))
            ]
        )

    def from_band(self, j: int, at: np.ndarray) -> sparse.csr_matrix:
        """Return the matrix that reads band j at the positions `at`."""
        part = resample(at, self.grids[j])
        columns = part.indices + self.slices[j].start
        return sparse.csr_matrix((part.data, columns, part.indptr), (len(at), len(self.positions)))

    def response(self, octaves: int) -> tuple[float, np.ndarray]:
        """Return the energy of a blurred point: in all, and in each band."""
        places = np.unique(np.linspace(0.3 * self.n, 0.7 * self.n, 23).astype(int))
        points = blur(self.n, octaves, places).toarray()
        power = ((self.split @ points.T) ** 2).mean(axis=1)
        gains = [self.n * power[part].mean() for part in self.slices]
        return np.sum(points**2) / len(places), np.array(gains)


def _differences(n: int, n_details: int, has_rest: bool, dense: int) -> Octaves:
    """Return the differences of blurs, and the last blur if `has_rest`."""

    def rows(j: int, at: np.ndarray) -> sparse.csr_matrix:
        finer = blur_keeping_slopes(n, j, at)
        return finer - blur_keeping_slopes(n, j + 1, at) if j < n_details else finer

    octaves = np.arange(n_details + has_rest)
    steps = 2.0 ** np.maximum(np.minimum(octaves, n_details - 1) - dense, 0)
    return Octaves(n, steps.tolist(), 0.5 ** np.minimum(octaves + 1, n_details), rows)


def _differences_to_mean(n: int) -> Octaves:
    """Return the differences of blurs that end in the mean, and that mean."""
    octaves = [*range(max(n > 1, round(np.log2(n)))), WHOLE_COLUMN]
    steps = [2.0**i for i in octaves[:-1]] + [n]

    def rows(i: int, at: np.ndarray) -> sparse.csr_matrix:
        finer = blur(n, octaves[i], at)
        return finer if octaves[i] == WHOLE_COLUMN else finer - blur(n, octaves[i + 1], at)

    return Octaves(n, steps, -np.diff(1 / np.array(steps), append=0), rows)


def _wavelets(n: int) -> Octaves:
    """Return orthogonal wavelets, and the mean. They have half as many samples as differences."""

    def orthonormal(rows: np.ndarray) -> np.ndarray:
        left, _, right = np.linalg.svd(rows, full_matrices=False)
        return left @ right

    rest, parts = np.eye(n), []
    while len(rest) > 1:
        smooth = blur(len(rest), 1).toarray()
        rough = np.linalg.matrix_power(np.eye(len(rest)) - smooth, 2)
        high = orthonormal(rough[1::2] / rest.sum(axis=1))  # which leaves out a constant
        parts.append(high @ rest)
        rest = orthonormal(smooth[::2] - smooth[::2] @ high.T @ high) @ rest
    parts.append(abs(rest))
    shares = np.array([len(part) / n for part in parts])
    return Octaves(n, (1 / shares).tolist(), shares, lambda i, _: parts[i] * shares[i] ** 0.5)


class Bands:
    """The bands of maps of `n_z` rows and `n_x` columns.

    Along x there are `n_details` bands. On the binned detector, which `is_wide`, the low-pass rest
    follows. There, and along x, the sample is so strong in the wider bands that wavelets would
    alias it. The fine scales use them along z, which halves their work.
    """

    def __init__(self, ops: Operations, n_x: int, n_z: int, n_details: int, is_wide: bool) -> None:
        self.ops, self.n_x, self.n_z, self.n_details = ops, n_x, n_z, n_details
        self.x = _differences(n_x, n_details, is_wide, int(n_z <= FEW_ROWS and not is_wide))
        self.z = _differences_to_mean(n_z) if is_wide else _wavelets(n_z)
        self.size = len(self.x.positions)
        self.split = Filter(ops, [self.x.split], [self.z.split])
        self.tall = self.z.slices[-1]  # the band that all rows have in common
        self.weights = self.constant(np.outer(self.x.weights, self.z.weights))
        self.is_detail = self.constant(self.x.band[:, None] < n_details)
        self.is_tall = self.constant(self.z.band == self.z.count - 1)
        self._made: dict[Any, Any] = {}

    def constant(self, values: Any) -> Array:
        return self.ops.upload(np.asarray(values, np.float32))

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return ``make()``, which is kept for each `key`."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def from_octave(self, j: int) -> Array:
        """Return a mask (x, 1) of the bands j and coarser."""
        return self.once(("from", j), lambda: self.constant(self.x.band[:, None] >= j))

    def sample(self, maps: Array) -> Array:
        """Read maps (..., x, 1) at the positions of every band."""
        return self.once("sample", lambda: Filter(self.ops, [blur(self.n_x, 0, self.x.positions)]))(
            maps
        )

    def joined(self, bands: Array) -> Array:
        """Sum the bands for each pixel. That nearly undoes `split`."""

        def make() -> Filter:
            along = [
                sum(o.from_band(j, np.arange(o.n)) for j in range(o.count))
                for o in (self.x, self.z)
            ]
            return Filter(self.ops, along[:1], along[1:])

        return self.once("joined", make)(bands)

    def coarser(self, bands: Array) -> Array:
        """Read for each band the next coarser one along x. The last band reads zeros."""

        def make() -> Filter:
            x, last = self.x, self.x.count - 1
            parts = [(j < last) * x.from_band(min(j + 1, last), at) for j, at in enumerate(x.grids)]
            return Filter(self.ops, [sparse.vstack(parts)])

        return self.once("coarser", make)(bands)

    def local_mean(self, bands: Array, reach: int = REACH) -> Array:
        """Average each band over `reach` octaves more than its own scale."""

        def make() -> Filter:
            along_z = [sparse.block_diag([blur(len(at), 1) for at in self.z.grids])] * is_whole
            return Filter(self.ops, [self.x.blur_bands(lambda j: j + reach)], along_z)

        is_whole = bands.shape[-1] == len(self.z.positions)
        return self.once(("mean", reach, is_whole), make)(bands)

    def power(self, bands: Array, reach: int = REACH) -> Array:
        return self.local_mean(bands * bands, reach)

    def level(self, bands: Array, leak: Array, band: tuple[int, int], octaves: int) -> Array:
        """Estimate the variance beyond `leak` in one band (x, z), as (..., n_x, 1).

        It is a weighted mean over all rows and `octaves` of columns. Values count for less where
        the leak is high, and outliers are clipped.
        """

        def make() -> tuple[Filter, Filter, Filter]:
            at = self.x.grids[band[0]]
            coarse = grid(len(at), max(2 ** (octaves - 2) / self.x.steps[band[0]], 1))
            pool = blur(len(coarse), 2) @ resample(at[coarse], at)
            back = resample(at, at[coarse]), resample(np.arange(self.n_x), at[coarse])
            return Filter(self.ops, [pool]), Filter(self.ops, back[:1]), Filter(self.ops, back[1:])

        pool, to_band, to_pixels = self.once(("level", band[0], octaves), make)
        part = ..., self.x.slices[band[0]], self.z.slices[band[1]]
        power, leak = bands[part] * bands[part], leak[part].copy()

        def mean(values: Array, weight: Array) -> Array:
            total, norm = (pool(v).sum(axis=-1, keepdims=True) for v in (values * weight, weight))
            return total / norm

        # Means of fourth roots resist outliers; 2.19 undoes their bias for a normal distribution.
        floor = mean(leak, weight := 1 / leak)
        root = mean(np.sqrt(np.sqrt(power)), weight)
        level = 2.19 * (root * root) * (root * root)
        variance = leak + to_band(level)
        weight = to_band(floor + level) / variance
        excess = np.minimum(power, LEVEL_CLIP * variance) - leak
        return to_pixels(np.maximum(mean(excess, weight * weight), MIN_LEVEL * floor))
