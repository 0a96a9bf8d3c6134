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
MIN_LEVEL = 1e-3  # of the leak
VECTOR = 8  # the bands along z are filled up to a multiple of this


class Octaves:
    """The bands along one axis of `n` samples: the differences of blurs by `octaves`.

    Band j has a sample about every ``steps[j]``. With `has_rest`, the last blur is a band too.
    """

    def __init__(
        self, n: int, octaves: list[int], steps: list[float], low_pass: Callable[..., Any]
    ) -> None:
        self.n, self.steps, self.count = n, steps, len(steps)
        self.grids = [grid(n, step) for step in steps]
        self.slices = sections([len(at) for at in self.grids])
        self.positions = np.concatenate(self.grids)
        self.band = np.repeat(np.arange(self.count), [len(at) for at in self.grids])
        # Each band's share of the spectrum, and that times the pixels that a sample stands for.
        below = [1 / n if each == WHOLE_COLUMN else 0.5**each for each in octaves]
        self.shares = -np.diff([*below, 0])[: self.count]
        self.weights = (self.shares * [n / len(at) for at in self.grids])[self.band]

        def band(j: int, at: np.ndarray) -> sparse.csr_matrix:
            finer = low_pass(n, octaves[j], at)
            return finer - low_pass(n, octaves[j + 1], at) if j + 1 < len(octaves) else finer

        self.split = sparse.vstack([band(j, at) for j, at in enumerate(self.grids)], "csr")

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


class Bands:
    """The bands of maps of `n_z` rows and `n_x` columns.

    Along x there are `n_details` bands, and then the low-pass rest if `has_rest`.
    """

    def __init__(
        self, ops: Operations, n_x: int, n_z: int, n_details: int, has_rest: bool, dense: int = 0
    ) -> None:
        self.ops, self.n_x, self.n_z, self.n_details = ops, n_x, n_z, n_details
        x_steps = [
            2.0 ** max(0, min(j, n_details - 1) - dense) for j in range(n_details + has_rest)
        ]
        self.x = Octaves(n_x, list(range(n_details + 1)), x_steps, blur_keeping_slopes)
        z_details = list(range(max(n_z > 1, round(np.log2(n_z)))))
        z_steps = [2.0**i for i in z_details]
        n_filled = -sum(len(grid(n_z, step)) for step in z_steps) % VECTOR if n_z > 4 else 1
        z_steps.append(n_z / (n_filled or VECTOR))
        self.z = Octaves(n_z, [*z_details, WHOLE_COLUMN], z_steps, blur)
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

    def coarser(self, bands: Array, octaves: int) -> Array:
        """Read for each band the one that is `octaves` coarser along x, or else the last."""

        def make() -> Filter:
            x, last = self.x, self.x.count - 1
            parts = [
                (j < last) * x.from_band(min(j + octaves, last), at) for j, at in enumerate(x.grids)
            ]
            return Filter(self.ops, [sparse.vstack(parts)])

        return self.once(("coarser", octaves), make)(bands)

    def local_mean(self, bands: Array, reach: int = REACH) -> Array:
        """Average each band over `reach` octaves more than its own scale."""

        def make() -> Filter:
            along_z = [self.z.blur_bands(lambda i: i + 1)] if is_whole else []
            return Filter(self.ops, [self.x.blur_bands(lambda j: j + reach)], along_z)

        is_whole = bands.shape[-1] == len(self.z.positions)
        return self.once(("mean", reach, is_whole), make)(bands)

    def weighting(self, weight: Array) -> Callable[[Array], Array]:
        """Return the function that splits a map, multiplies by `weight`, and goes back."""

        def weighted(maps: Array) -> Array:
            bands = self.split(maps)
            bands *= weight
            return self.split.adjoint(bands)

        return weighted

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
