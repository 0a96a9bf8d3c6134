"""The operations that a back end supplies to `auto`, and the CPU's version of them.

Everything else in the fit is plain NumPy arithmetic, which CuPy's arrays also offer. All arrays
are float32. The maps of the fit are (tile, scan, ..., x, z).
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import threads
from ...cpu import auto_fit, auto_passes
from ..backend import Array

NO_DRIFT = np.zeros((0, 0, 0), np.int16)


class SparseRows(NamedTuple):
    """A sparse matrix whose row k has the entries ``starts[k]:starts[k + 1]``."""

    starts: Array
    columns: Array
    weights: Array


class Tables(NamedTuple):
    """A filter: the `SparseRows` along x, for maps (n_x, n_z), and matrices along z.

    Each of those multiplies a part of the flattened map from the right. Row i of `parts` has where
    that part starts, where its result starts, and the shape of ``matrices[i]``. A last row has the
    ends, which are `z_in` and `z_out`. With no matrices, z is left alone.
    """

    starts: Array
    columns: Array
    weights: Array
    matrices: Array
    parts: Array
    n_x: int
    n_z: int
    z_is_first: bool
    z_in: int
    z_out: int


class Operations:
    """The CPU's operations. `nabu_rings.cuda.auto.CudaOperations` overrides them."""

    xp: Any = np

    def upload(self, array: np.ndarray) -> Array:
        """Return a host array as a contiguous one that the operations take."""
        return np.ascontiguousarray(array)

    def download(self, array: Array) -> np.ndarray:
        return array

    def fit_tiles(
        self, prepare: Callable[[Any], Any], fit: Callable[[list[Any]], list[Any]],
        finish: Callable[[Any, Any], Any], tiles: Sequence[Any], tile_bytes: int,
    ) -> list[Any]:  # fmt: skip
        """Return ``finish(prepared, fitted)`` for each tile. `fit` takes a batch of prepared ones.

        Here each tile is a batch of its own on one thread, which keeps it in that thread's cache.
        """

        def run(tile: Any) -> Any:
            with np.errstate(all="ignore"):  # an overflow is reported once, by the caller
                return finish(prepared := prepare(tile), fit([prepared])[0])

        return threads.parallel_map(run, tiles)

    # Passes over the full data, (z, frame, x). Their other arrays are on the host.

    def sum_frames(self, rows: Array, sums: SparseRows, slack: np.ndarray | None) -> np.ndarray:
        """Return weighted sums of frames, (z, sum, x).

        Each entry of `sums` names a frame between its two neighbours. A value counts as at most
        `slack` (z, x) beyond the range of those. Without `slack`, the root of the size of their
        second difference is summed instead.
        """
        out = np.empty((len(rows), len(sums.starts) - 1, rows.shape[2]), np.float32)
        room = np.empty((0, 0), np.float32) if slack is None else slack
        threads.parallel_for(
            lambda a, b: auto_passes.sum_frames(rows[a:b], *sums, room[a:b], out[a:b]), len(rows)
        )
        return out

    def subtract_terms(
        self,
        rows: Array,
        times: np.ndarray,
        terms: Array,
        drift: Array = NO_DRIFT,
        drift_step: float = 0,
    ) -> Array:
        """Apply the formula of `Defects` in place, and return the sum over frames of the change.

        `terms` (z, 3, x) has the offset, the slope and the light, and `drift` is (z, knot, x) or
        empty. They may be on the device. Frames whose time is NaN stay as they are.
        """
        taken = np.zeros((len(rows), rows.shape[2]), np.float32)

        def subtract(a: int, b: int) -> None:
            model = terms[a:b], drift[a:b], drift_step
            auto_passes.subtract_terms(rows[a:b], times, *model, taken[a:b])

        threads.parallel_for(subtract, len(rows))
        return taken

    def repair_pixels(
        self, rows: Array, frames: np.ndarray, pixels: np.ndarray, sums: SparseRows
    ) -> None:
        """Replace the `pixels` (i, 2) of some `frames` by sums. Their columns are (z, x)."""
        threads.parallel_for(
            lambda a, b: auto_passes.repair_pixels(rows, frames[a:b], pixels, *sums), len(frames)
        )

    def find_spikes(
        self, rows: Array, frames: np.ndarray, margins: np.ndarray, sign: int = 1
    ) -> np.ndarray:
        """Return the row, the index in `frames` and the column of each spike, as (spike, 3).

        `frames` (i, 3) has frames between their two neighbours. A spike is below the same pixel in
        both by its `margins` (z, x), and below the three nearest by half that, and by their range.
        With a `sign` of -1, it is above.
        """

        def find(a: int, b: int) -> np.ndarray:
            found = auto_passes.find_spikes(rows[a:b], frames, margins[a:b], sign)
            found[:, 0] += a
            return found

        return np.concatenate(threads.parallel_for(find, len(rows)))

    # The fit

    def filter(self, tables: Tables, maps: Array) -> Array:
        """Filter flattened maps, which lie end to end."""
        return auto_fit.apply_filter(tuple(tables), maps)

    def take_x(self, maps: Array, index: Array) -> Array:
        """Return ``maps[tile, scan, ..., index[tile, scan], :]`` for each tile and scan."""
        out = np.empty(maps.shape, np.float32)
        for at in np.ndindex(index.shape[:2]):
            np.take(maps[at], index[at], axis=-2, out=out[at], mode="clip")
        return out

    def regress(
        self,
        split: Tables,
        blur: Tables,
        sample: Tables,
        bins: Array,
        regressor: Array,
        floor_factor: float,
        cosines: Array,
        n_kept: int,
    ) -> Array:
        """Fit a weighted line through the bins (tile, scan, bin, x, z) of each band along x.

        The filters `split` and `sample` take the bins and the `regressor` to the bands. There,
        `blur` makes an energy of the squared changes to the next bins. The weights sum to one, and
        go as 1 / (energy + `floor_factor` * its harmonic mean). Along axis 2, the result has the
        mean, the slope (0 with no regressor) and the regressor's variance. Of the harmonics
        ``cosines @ (weights * residual)``, it then has the sum of squares of all but the first
        `n_kept`, and those. The number of `cosines` is a multiple of four.
        """
        size = len(split.starts) - 1, split.n_z
        n_bins = bins.shape[2]
        out = np.empty((*bins.shape[:2], 4 + n_kept, *size), np.float32)
        for at in np.ndindex(bins.shape[:2]):
            own = bins[at].reshape(n_bins, -1)
            maps = own, own[:0] if regressor is None else regressor[at].reshape(n_bins, -1)
            auto_fit.regress(split[:], blur[:3], sample[:], *maps, floor_factor, cosines, out[at])
        return out

    def solve(
        self, chain: list[Tables], weight: Array, vectors: Sequence[Array], error: Array, steps: int
    ) -> None:
        """Take some steps of conjugate gradients, in place, for each tile of a batch.

        The data's part of the matrix is the `chain` of filters, with `weight` applied halfway. The
        `vectors` (tile, value) are the solution, the residual, the direction, the prior's precision
        and the preconditioner. `error` has each tile's sum of ``preconditioner * residual**2``.
        """
        filled = tuple(map(tuple, chain + chain[:1] * (auto_fit.MAX_CHAIN - len(chain))))
        flat = tuple(vector.reshape(-1) for vector in vectors)
        auto_fit.solve(filled, len(chain), weight.reshape(-1), flat, error.item(), steps)


ON_HOST = Operations()


def ranked(values: np.ndarray, quantile: float) -> np.ndarray:
    """Return the value nearest a quantile along the last axis. `np.quantile` is far slower."""
    return np.sort(values)[..., round(quantile * (values.shape[-1] - 1))]


def ranked_plane(stack: np.ndarray, quantile: float) -> np.ndarray:
    """Return the value nearest a quantile along the short axis 1 of a float32 stack (z, k, x)."""
    return auto_fit.select_rank(stack, round(quantile * (stack.shape[1] - 1)))
