"""The method of Vo et al. (2018): remove dead and fluctuating, then large, then small stripes."""

from typing import NamedTuple

import numpy as np

from ..cpu import median, sort
from ..cpu.networks import has_network
from ..cpu.operations import SMOOTHING, column_roughness
from ..threads import get_num_threads, parallel_for
from ..validation import MAX_COLUMNS
from . import options
from .backend import Array
from .batched import BatchedDeringer

LARGEST_DROP_RATIO = 0.8
LARGEST_SQUARE_WINDOW = 1001

# A profile that varies less than this comes from noise-free data, in which nothing is flagged.
MIN_SPREAD = 1e-5
# Dead columns are not interpolated this near the edge, where one side has no neighbour.
EDGE = 2
# Threads share a sinogram larger than this, so that scratch memory does not grow with their count.
SHARED_PIXELS = 2**24


class Steps(NamedTuple):
    """The parts of the method that run. `normalise` rescales all columns in the large step."""

    dead: bool = True
    large: bool = True
    normalise: bool = True
    small: bool = True


class VoDeringer(BatchedDeringer):
    """Interpolate dead columns, remove large stripes, then equalise the sorted columns.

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
    """

    steps = Steps()
    tables = ("smoothing_angles",)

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
        self.width = self.n_x + -self.n_x % sort.STRIP
        self.is_shared = self.n_angles * self.n_x > SHARED_PIXELS
        self.smoothing_angles = median.reflected(self.n_angles, SMOOTHING)

    def warnings(self) -> list[str]:
        # The default windows are meant for thousands of columns.
        return [
            f"{name}={size} is over a fifth of the {self.n_x} columns, and may erase the sample:"
            " lower it"
            for name, size in [("la_size", self.la_size), ("sm_size", self.sm_size)]
            if 5 * size > self.n_x
        ]

    def scratch_bytes(self, n_z: int) -> int:
        column, n_threads = 4 * (self.n_angles + 2 * sort.LINE), get_num_threads()
        n_copies = 3 if has_network(self.large_window) and has_network(self.small_window) else 8
        at_once = 1 if self.is_shared or n_z < n_threads else n_threads
        strips = n_threads * (3 * sort.STRIP * column + 256 * self.width)
        return at_once * n_copies * column * (self.width + sort.STRIP) + strips

    def _correct(self, source: Array, target: Array) -> Array:
        n_z, skipped = len(source), np.zeros(len(source), bool)

        def correct_some(rows: slice) -> None:
            scratch = self._empty_scratch()
            with np.errstate(all="ignore"):
                for z in range(n_z)[rows]:
                    skipped[z] = not self._correct_sinogram(source[z], target[z], *scratch)

        if self.is_shared:
            correct_some(slice(n_z))
        else:
            self.backend.in_batches(correct_some, n_z, 0, per_thread=n_z, can_split=True)
        return skipped

    def _empty_scratch(self) -> tuple[Array, Array]:
        """Return room for the sorted columns followed by their medians, and for their order."""
        ranked = sort.empty_ranked(self.n_angles, 2 * self.width)
        return ranked, sort.empty_order(self.n_angles, self.n_x)

    def _correct_sinogram(self, source: Array, target: Array, ranked: Array, order: Array) -> bool:
        """Return False, with nothing written, if a value is not finite."""
        totals, around = np.empty(self.n_x), self.smoothing_angles
        parallel_for(lambda a, b: column_roughness(source[:, a:b], around, totals[a:b]), self.n_x)
        if not np.isfinite(roughness := totals.astype(np.float32)).all():
            return False
        detector, sources, scales = Detector(self.snr), None, np.ones(self.n_x, np.float32)
        if self.steps.dead:
            sources = nearest_good_columns(detector.dead_columns(roughness, self.la_size))
        sort.sort_columns(source, ranked, order, sources)
        columns = np.arange(self.n_x)
        if self.steps.large:
            gains = self._column_gains(ranked)
            is_large, scales = detector.outliers(gains), 1 / gains
            scales[is_large | ~np.isfinite(scales) | (not self.steps.normalise)] = 1
            columns[is_large] += self.width  # their medians take their place
            # Air is near 0 after -log, so its gains can be negative.
            sort.reverse_columns(ranked, order, np.flatnonzero(scales < 0), self.n_angles)
        window = self.small_window if self.steps.small else (1, 1)  # which only rescales
        median.sliding_median(ranked, self.n_angles, columns, window, ranked, scales)
        sort.unsort_columns(ranked, order, target)
        return True

    def column_gains(self, sinos: Array) -> np.ndarray:
        """Return the large step's gains of a finite float32 stack, as a host array (n_z, n_x)."""
        (ranked, order), gains = self._empty_scratch(), []
        for sino in sinos:
            sort.sort_columns(sino, ranked, order)
            gains.append(self._column_gains(ranked))
        return np.stack(gains)

    def _column_gains(self, ranked: Array) -> np.ndarray:
        """Filter the sorted columns, and return the ratio of each one's mean to its median's."""
        smooth, (own, usual) = ranked[:, self.width :], np.empty((2, self.n_x))

        def sum_columns(start: int, stop: int) -> None:
            sort.sum_ranks(smooth[:, start:], self.kept_ranks, usual[start:stop])
            sort.sum_ranks(ranked[:, start:], self.kept_ranks, own[start:stop])

        median.sliding_median(ranked, self.n_angles, np.arange(self.n_x), self.large_window, smooth)
        parallel_for(sum_columns, self.n_x)
        return np.where(usual == 0, 1, own / usual).astype(np.float32)


class Detector:
    """The tests for outliers in one sinogram. After one finds it free of noise, they flag nothing.

    cuda_kernels/detection.cu has them for CUDA.
    """

    def __init__(self, snr: float) -> None:
        self.snr, self.noise_free = snr, False

    def outliers(self, profile: np.ndarray) -> np.ndarray:
        """Flag the outliers and their neighbours.

        A line through the middle half of the sorted values gives the range of the ordinary ones.
        """
        n = len(profile)
        ordered = np.sort(profile).astype(np.float64)
        ranks = np.arange(n // 4, n - n // 4 - 1)
        found = np.zeros(n + 2, bool)
        if n < 4 or len(ranks) < 2 or not np.isfinite(ordered).all():
            return found[1:-1]
        offsets = ranks - ranks.mean()
        slope = np.sum(offsets * ordered[ranks]) / np.sum(offsets**2)
        lowest = ordered[ranks].mean() - slope * ranks.mean()
        spread = slope * (n - 1)
        highest, margin = lowest + spread, self.snr * spread
        self.noise_free |= spread < MIN_SPREAD
        if not self.noise_free:
            if abs(ordered[-1] - highest) >= margin:
                found[1:-1] |= profile > highest + margin / 2
            if abs(ordered[0] - lowest) >= margin:
                found[1:-1] |= profile <= lowest - margin / 2
        return found[:-2] | found[1:-1] | found[2:]

    def dead_columns(self, roughness: np.ndarray, window: int) -> np.ndarray:
        """Flag the columns that are far smoother or rougher, over the angles, than those around."""
        n_x = len(roughness)
        usual = median.median_across_lines(roughness[None, :, None], window).ravel()
        usual[usual == 0] = usual.mean(dtype=np.float64)
        dead = self.outliers(roughness / usual)  # a profile that is not finite flags nothing
        dead[:EDGE] = dead[-EDGE:] = False
        return dead & (dead.sum() < n_x // 3)  # more than a third must be the sample


def nearest_good_columns(dead: np.ndarray) -> np.ndarray:
    """Return the nearest good column on the left and on the right, as ``(2, n_x)``.

    For a good column, both are that column itself.
    """
    x = np.arange(len(dead), dtype=np.int32)
    left = np.maximum.accumulate(np.where(dead, x[0], x))
    right = np.minimum.accumulate(np.where(dead, x[-1], x)[::-1])[::-1]
    return np.stack([left, right])
