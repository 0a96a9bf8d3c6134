"""The combination of Vo et al. (2018): dead and fluctuating, large, then all small stripes."""

from typing import NamedTuple

import numpy as np

from ..cpu import median, sort
from ..cpu.networks import has_network
from ..cpu.profiles import SMOOTHING, column_roughness
from ..cpu.ranked import rescale_or_replace, reverse_columns, sum_ranks
from ..threads import get_num_threads, split, split_sinograms
from . import options
from .backend import Array
from .base import MAX_COLUMNS, Deringer
from .detection import Detector, nearest_good_columns
from .padding import reflected

LARGEST_DROP_RATIO = 0.8
LARGEST_SQUARE_WINDOW = 1001

# Threads share a sinogram larger than this, so that scratch memory does not grow with their count.
SHARED_PIXELS = 2**24


class Steps(NamedTuple):
    """Which parts of the method run. `normalise` is the large step's rescaling of all columns."""

    dead: bool = True
    large: bool = True
    normalise: bool = True
    small: bool = True


class VoDeringer(Deringer):
    """Interpolate dead columns, mend large stripes, then equalise the sorted columns.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    snr
        How far a column must stand out to count as dead or large. Lower values find more.
    la_size
        Median window for dead and large stripes, in pixels: over twice the widest stripe.
    sm_size
        Median window for the rest. Larger values remove more, and add more streaks.
    drop_ratio
        The share of each column's extreme values left out of its mean. Above 0.8 counts as 0.8.
    dim
        1 for a median along x in the last step, 2 for a square one (much slower).

    Notes
    -----
    Rescaling a column keeps or reverses its order, and a median across sorted columns is sorted.
    So one sort serves both the large and the small step.

    References
    ----------
    N. T. Vo, R. C. Atwood and M. Drakopoulos, "Superior techniques for eliminating ring
    artifacts in X-ray micro-tomography", Optics Express 26(22), 28396-28412 (2018).

    Examples
    --------
    >>> sinos = np.random.default_rng(0).normal(1, 0.01, (4, 180, 256))
    >>> sinos[..., 100] = 0
    >>> bool(VoDeringer(sinos.shape).remove_rings(sinos).min() > 0.9)
    True
    """

    steps = Steps()

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        snr: float = 3.0,
        la_size: int = 51,
        sm_size: int = 21,
        drop_ratio: float = 0.1,
        dim: int = 1,
    ) -> None:
        super().__init__(sinos_shape)
        self.snr = options.positive("snr", snr)
        self.dim = options.whole("dim", dim, 1, 2)
        self.la_size = options.whole("la_size", la_size, 1, MAX_COLUMNS)
        widest = MAX_COLUMNS if self.dim == 1 else LARGEST_SQUARE_WINDOW
        self.sm_size = options.whole("sm_size", sm_size, 1, widest)
        self.drop_ratio = options.between("drop_ratio", drop_ratio, 0, 1)
        n_dropped = int(0.5 * min(self.drop_ratio, LARGEST_DROP_RATIO) * self.n_angles)
        self.kept_ranks = (n_dropped, self.n_angles - n_dropped)
        self.large_window = (1, self.la_size)
        self.small_window = (self.sm_size if self.dim == 2 else 1, self.sm_size)
        self.smoothing_angles = reflected(self.n_angles, SMOOTHING)

    def scratch_bytes(self, n_z: int) -> int:
        windows = (self.large_window, self.small_window)
        n_copies = 3 if all(map(has_network, windows)) else 8
        n_blocks, n_columns, _ = sort.ranked_shape(self.n_angles, self.n_x)
        strips = get_num_threads() * (2048 * n_blocks + 256 * n_columns)
        at_once = get_num_threads() if self._has_a_thread_each(n_z) else 1
        return at_once * n_copies * 4 * n_blocks * n_columns * sort.BLOCK + strips

    def _has_a_thread_each(self, n_z: int) -> bool:
        return n_z >= get_num_threads() and self.n_angles * self.n_x <= SHARED_PIXELS

    def _correct(self, source: Array, target: Array) -> Array:
        skipped = np.zeros(len(source), bool)

        def correct_some(start: int, stop: int) -> None:
            shape = sort.ranked_shape(self.n_angles, self.n_x)
            scratch = [sort.empty_ranked(shape, t) for t in (np.float32, np.int32, np.float32)]
            for z in range(start, stop):
                roughness = self._roughness(source[z])
                skipped[z] = not np.isfinite(roughness).all()
                if not skipped[z]:
                    self._correct_sinogram(source[z], target[z], roughness, *scratch)

        if self._has_a_thread_each(len(source)):
            split_sinograms(correct_some, len(source))
        else:
            correct_some(0, len(source))
        return skipped

    def _roughness(self, sino: np.ndarray) -> np.ndarray:
        totals = np.empty(self.n_x)
        split(
            lambda a, b: column_roughness(sino[:, a:b], self.smoothing_angles, totals[a:b]),
            self.n_x,
        )
        with np.errstate(over="ignore"):
            return totals.astype(np.float32)

    def _correct_sinogram(
        self,
        source: np.ndarray,
        target: np.ndarray,
        roughness: np.ndarray,
        ranked: np.ndarray,
        order: np.ndarray,
        smooth: np.ndarray,
    ) -> None:
        detector, dead = Detector(self.snr), np.zeros(self.n_x, bool)
        if self.steps.dead:
            dead = detector.dead_columns(roughness, self.la_size)
        sources = nearest_good_columns(dead)
        n_strips = ranked.shape[1] // sort.STRIP
        split(lambda a, b: sort.sort_columns(source, sources, ranked, order, a, b), n_strips)
        if self.steps.large:
            self._mend_large_stripes(detector, ranked, order, smooth)
        if self.steps.small:
            self._median(ranked, self.small_window, ranked)
        split(lambda a, b: sort.unsort_columns(ranked, order, target, a, b), n_strips)

    def _mend_large_stripes(
        self, detector: Detector, ranked: np.ndarray, order: np.ndarray, smooth: np.ndarray
    ) -> None:
        self._median(ranked, self.large_window, smooth)
        own, usual = np.empty((2, self.n_x))

        def sum_columns(start: int, stop: int) -> None:
            sum_ranks(smooth, *self.kept_ranks, usual[start:stop], start)
            sum_ranks(ranked, *self.kept_ranks, own[start:stop], start)

        split(sum_columns, self.n_x)
        with np.errstate(all="ignore"):
            gains = np.where(usual == 0, 1, own / usual).astype(np.float32)
            scales = 1 / gains
        large = detector.outliers(gains)
        scales[large | ~np.isfinite(scales) | (not self.steps.normalise)] = 1
        split(lambda a, b: rescale_or_replace(ranked[a:b], smooth[a:b], scales, large), len(ranked))
        # Air is near 0 after -log, so its gains take either sign.
        reverse_columns(ranked, order, np.flatnonzero(scales < 0), self.n_angles)

    def _median(self, ranked: np.ndarray, window: tuple[int, int], result: np.ndarray) -> None:
        height, width = window
        columns = reflected(self.n_x, width, extra=ranked.shape[1] - self.n_x)
        if has_network(window):
            along_x = median.network_median(width)
            split(lambda a, b: along_x(ranked[a:b], columns, result[a:b]), len(ranked))
            return
        by_rank = ranked.view(np.int32).swapaxes(1, 2).reshape(-1, ranked.shape[1])
        rows = reflected(self.n_angles, height, extra=len(by_rank) - self.n_angles)
        padded = median.flip_negatives(by_rank.take(rows, 0).take(columns, 1))
        found = np.empty(by_rank.shape, np.int32)
        split(lambda a, b: median.bisect_median(padded[a:], *window, found[a:b]), len(found))
        found = median.flip_negatives(found).view(np.float32)
        result[...] = found.reshape(len(ranked), sort.BLOCK, -1).swapaxes(1, 2)
