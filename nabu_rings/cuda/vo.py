"""Vo's method on CUDA, and tomopy's methods, some of which have it as a step."""

from functools import cache
from typing import Any

import numpy as np

from ..methods.backend import Array
from ..methods.batched import BatchedDeringer
from ..methods.vo import EDGE, MIN_SPREAD, VoDeringer
from .backend import OnCuda
from .operations import sum_over_angles, transpose
from .runtime import NULL, cp, empty, launch
from .sort import SlidingMedian, index_macro, sort_lines, unsort_lines

THREADS = 256
# The columns, their sorted values and their order; the last two twice while long columns merge.
BYTES_PER_PIXEL = 20


class CudaVoDeringer(OnCuda, VoDeringer):
    """`VoDeringer` on a GPU, with the same result. It also takes ``cuda_options``."""

    scratch_bytes, _correct = BatchedDeringer.scratch_bytes, BatchedDeringer._correct

    def __init__(self, sinos_shape: tuple[int, ...], *arguments: Any, **options: Any) -> None:
        super().__init__(sinos_shape, *arguments, **options)
        with self.backend.activate():
            self._profile_median = SlidingMedian(self.large_window, self.n_x, 1)
            self._large_median = SlidingMedian(self.large_window, self.n_x, self.n_angles)
            self._small_median = SlidingMedian(self.small_window, self.n_x, self.n_angles)

    def _bytes_per_sinogram(self) -> int:
        return BYTES_PER_PIXEL * (self.n_angles + 4) * self.n_x

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        spare = transpose(source)
        roughness = sum_over_angles("roughness_of_runs", source, 1, skipped, self.smoothing_angles)
        noise_free = cp.zeros(len(source), np.uint8)
        sources = self._good_columns(roughness, noise_free) if self.steps.dead else NULL
        ranked, order = sort_lines(spare, sources)
        scales: Array = NULL
        if self.steps.large:
            scales = self._replace_large(ranked, order, spare, noise_free)
        if self.steps.small:
            self._small_median.apply(ranked, spare, scales)
            ranked, spare = spare, ranked
        elif self.steps.large:
            ranked *= scales[:, :, None]
        unsort_lines(ranked, order, spare)
        transpose(spare, target, skipped)

    def _good_columns(self, roughness: Array, noise_free: Array) -> Array:
        """Return the nearest good column on each side. For a good column, that is itself."""
        n_z, roughness = len(roughness), roughness.astype(np.float32)
        usual, ratios = empty(n_z, self.n_x), empty(n_z, self.n_x)
        self._profile_median.apply(roughness[:, :, None], usual)
        _launch("roughness_ratios", n_z, roughness, usual, self.n_x, ratios)
        sources = cp.empty((n_z, self.n_x, 2), np.int32)
        dead = self._outliers(ratios, noise_free)
        _launch("nearest_good_columns", n_z, dead, self.n_x, EDGE, sources)
        return sources

    def _replace_large(self, ranked: Array, order: Array, smooth: Array, noise_free: Array) -> Any:
        """Replace large stripes by the median, and return the scale that each column needs."""
        gains = self._gains(ranked, smooth)
        findings = (gains, self._outliers(gains, noise_free), self.steps.normalise)
        arguments = (ranked, order, smooth, self.n_angles, *findings, scales := empty(*gains.shape))
        _launch("replace_large_stripes", gains.size, *arguments, index=index_macro(order))
        return scales

    def column_gains(self, sinos: Array) -> np.ndarray:
        spare = transpose(sinos)
        return self._gains(sort_lines(spare)[0], spare).get()

    def _gains(self, ranked: Array, smooth: Array) -> Array:
        sums = self._large_median.apply_and_sum(ranked, smooth, self.kept_ranks)
        gains = empty(len(ranked), self.n_x)
        _launch("column_gains", len(gains), sums, sums.shape[1], self.n_x, gains)
        return gains

    def _outliers(self, profiles: Array, noise_free: Array) -> Array:
        ordered, _ = sort_lines(profiles[:, None])
        found = cp.empty(profiles.shape, np.uint8)
        limits = (np.float64(self.snr), np.float64(MIN_SPREAD), noise_free)
        _launch("find_outliers", len(profiles), profiles, ordered, self.n_x, *limits, found)
        return found


def _launch(name: str, n_blocks: int, *arguments: Any, index: str = "unsigned short") -> None:
    launch(f"detection.cu:{name}", (n_blocks,), (THREADS,), *arguments, INDEX=index)


@cache
def cuda_class(cpu: type) -> Any:
    """Return the CUDA class of one of tomopy's methods. It runs the code of its CPU class."""
    if cpu is VoDeringer:
        return CudaVoDeringer

    def plan_vo(self: OnCuda, **options: Any) -> CudaVoDeringer:
        return CudaVoDeringer(self.sinos_shape, **options, cuda_options=self.cuda_options)

    members = {"__module__": __name__, "_plan_vo": plan_vo}
    return type(f"CudaTomopy{cpu.__name__}", (OnCuda, cpu), members)
