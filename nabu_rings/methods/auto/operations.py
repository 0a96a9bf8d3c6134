"""What a back end supplies to the method, and the CPU's version of it.

The steps use only these calls and array arithmetic through `xp`. All arrays are float32. Small maps
end in the axes (z, x), and bands in (z octave, x octave, z, x); their first axis is the tile.
Large products use `mix` or einsum, not ``@``: BLAS would start threads of its own beside ours.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ... import threads
from ...cpu import auto_bands, auto_passes, auto_solver
from ...cpu.rows import dense, sum_rows
from ..backend import Array

T = TypeVar("T")

# Octaves of blur along (x, z). WHOLE_COLUMN along z stands for the mean of the tile's rows.
Shape = tuple[int, int]
WHOLE_COLUMN = -1


class SparseRows(NamedTuple):
    """A sparse matrix over the frames: row k has the entries ``starts[k]:starts[k + 1]``."""

    starts: Array
    frames: Array
    weights: Array


class Operations:
    """The CPU's. `nabu_rings.cuda.auto_operations.CudaOperations` overrides every call."""

    xp: Any = np

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def tiles_per_batch(self, tile_bytes: int) -> int:
        return threads.get_num_threads()

    def share_tiles(self, fit: Callable[[int, int], T], n_tiles: int) -> list[T]:
        """Call ``fit(start, stop)`` on groups of tiles that cover them all, in order.

        Here each is fitted alone, which keeps it in cache and independent of its batch.
        """
        shares = threads.split(lambda a, b: [fit(i, i + 1) for i in range(a, b)], n_tiles)
        return [result for share in shares for result in share]

    # Passes over the full data, (z, angle, x)

    def combine_frames(self, rows: Array, matrix: SparseRows) -> Array:
        """``matrix @ sinogram`` for each row."""
        out = np.empty((len(rows), len(matrix.starts) - 1, rows.shape[2]), np.float32)
        threads.split(
            lambda a, b: auto_passes.combine_frames(rows[a:b], *matrix, out[a:b]), len(rows)
        )
        return out

    def bin_frames(self, rows: Array, order: Array, edges: Array, slack: Array) -> Array:
        """Means of the frames ``order[edges[k]:edges[k + 1]]``, as (z, k, x).

        A value counts as at most `slack` (z, x) beyond the range of the two frames nearest it.
        """
        out = np.empty((len(rows), len(edges) - 1, rows.shape[2]), np.float32)
        threads.split(
            lambda a, b: auto_passes.bin_frames(rows[a:b], order, edges, slack[a:b], out[a:b]),
            len(rows),
        )
        return out

    def bin_roughness(self, rows: Array, order: Array, edges: Array) -> Array:
        """Means of sqrt(abs(second difference along the frames)), by bin as in `bin_frames`."""
        out = np.empty((len(rows), len(edges) - 1, rows.shape[2]), np.float32)
        threads.split(
            lambda a, b: auto_passes.bin_roughness(rows[a:b], order, edges, out[a:b]), len(rows)
        )
        return out

    def predict_pixels(self, rows: Array, z: Array, x: Array, weights: Array) -> Array:
        """``sum(weights[i, k] * rows[z[i, k], :, x[i, k]] for k)`` for each i."""
        out = np.empty((len(weights), rows.shape[1]), np.float32)
        auto_passes.predict_pixels(rows, z, x, weights, out)
        return out

    def subtract_stripes(self, rows: Array, basis: Array, stripes: Array) -> None:
        """``rows[z] -= basis @ stripes[z]``. Of the basis's 4 n + 1 columns the first is ones."""
        threads.split(
            lambda a, b: auto_passes.subtract_stripes(basis, stripes[a:b], rows[a:b]), len(rows)
        )

    # Band operations

    def mix(self, matrix: Array, maps: Array) -> Array:
        """Weighted sums of the maps of (tile, i, z, x): one for each row of `matrix`."""
        segments = dense(matrix)
        flat = np.ascontiguousarray(maps).reshape(len(maps), matrix.shape[1], -1)
        out = np.empty((len(maps), segments.n_sums, flat.shape[2]), np.float32)
        sum_rows(flat, *segments, out)
        return out[:, : len(matrix)].reshape(len(maps), len(matrix), *maps.shape[-2:])

    def smooth_each(self, maps: Array, shapes: Sequence[Shape]) -> Array:
        """Map i of (n, i, z, x), or its only map, blurred to ``shapes[i]``. Self-adjoint."""
        out = np.empty((len(maps), len(shapes), *maps.shape[2:]), np.float32)
        auto_bands.smooth(np.ascontiguousarray(maps), np.array(shapes, np.int32), out)
        return out

    def split(self, maps: Array, z_bands: int, x_bands: int) -> Array:
        """Undecimated octave bands of (n, z, x): finest first, the low-pass rest last."""
        out = np.empty((len(maps), z_bands, x_bands, *maps.shape[1:]), np.float32)
        auto_bands.split(np.ascontiguousarray(maps), out)
        return out

    def merge(self, bands: Array) -> Array:
        """The adjoint of `split`."""
        out = np.empty((len(bands), *bands.shape[3:]), np.float32)
        auto_bands.merge(np.ascontiguousarray(bands), out)
        return out

    def weigh_bands(
        self, maps: Array, weight: Array, odd_weight: Array | None, twice_axis: Array
    ) -> Array:
        """``merge(weight * bands + odd_weight * (bands - mirrored bands))`` of (tile, i, z, x)."""
        flat = np.ascontiguousarray(maps).reshape(-1, *maps.shape[2:])
        out = np.empty_like(flat)
        odd_weight = weight[:0] if odd_weight is None else odd_weight
        auto_bands.weigh_bands(flat, weight, odd_weight, twice_axis, out)
        return out.reshape(maps.shape)

    def squared_changes(self, bins: Array) -> Array:
        """``np.gradient(bins, axis=1) ** 2`` of (tile, bin, z, x)."""
        out = np.empty(bins.shape, np.float32)
        auto_bands.squared_changes(np.ascontiguousarray(bins), out)
        return out

    def weighted_harmonics(
        self, bins: Array, busy: Array, calm: float, tiny: float, cosines: Array
    ) -> Array:
        """The weighted mean over (tile, bin, z, x), then ``cosines @ (weight * (bins - mean))``.

        Weights sum to one, and go as 1 / (busy + `calm` * the harmonic mean of (busy + `tiny`)).
        """
        out = np.empty((len(bins), 1 + len(cosines), *bins.shape[2:]), np.float32)
        bins, busy, flat = (a.reshape(*a.shape[:2], -1) for a in (bins, busy, out))
        auto_bands.weighted_harmonics(np.ascontiguousarray(bins), busy, calm, tiny, cosines, flat)
        return out

    def descend(
        self,
        maps: Array,
        residual: Array,
        direction: Array,
        pushed: Array,
        precision: Array,
        scale: Array,
        error: Array,
    ) -> None:
        """One step of conjugate gradients, in place, on contiguous vectors (tile, i, z, x).

        The matrix takes `direction` to ``pushed + precision * direction``. `scale` preconditions
        it, and `error` (tile,) is the sum of ``scale * residual**2``.
        """
        vectors = (maps, residual, direction, pushed, precision, scale)
        auto_solver.descend(*(v.reshape(len(v), -1, v.shape[-1]) for v in vectors), error)
