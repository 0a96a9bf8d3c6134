"""The operations of `BatchedDeringer` on the device."""

from typing import Any

import numpy as np

from ..cpu.rows import Segments
from ..methods.backend import Array
from ..methods.base import Deringer
from ..methods.batched import BatchedDeringer
from ..methods.vo import VoDeringer
from . import profiles
from .backend import batch_bytes, in_batches
from .fill import flag_non_finite
from .median import SlidingMedian
from .on_cuda import OnCuda
from .runtime import blocks, cp, empty, launch, stack, widest_access
from .vo import CudaVoDeringer

THREADS = 64
_CUDA_CLASS_OF: dict[type[Deringer], Any] = {VoDeringer: CudaVoDeringer}


class CudaBatched(OnCuda, BatchedDeringer):
    """A mixin, placed before a subclass of `BatchedDeringer`."""

    def scratch_bytes(self, n_z: int) -> int:
        return batch_bytes(n_z, self._device_bytes())

    def _device_bytes(self) -> int:
        partial_sums = 4 * blocks(self.n_angles, profiles.RUN) * self.n_x  # of `_column_means`
        return self._bytes_per_sinogram() + partial_sums

    def _correct(self, source: Array, target: Array) -> Array:
        return in_batches(self._correct_batch, source, target, self._device_bytes())

    def _write(self, result: Array, target: Array, skipped: Array) -> None:
        result = result if self.backend.is_ready(result) else result.astype(np.float32, order="C")
        flag_non_finite(result, skipped)
        cp.copyto(target, result, where=skipped[:, None, None] == 0)

    def _flag_non_finite(self, rows: Array, skipped: Array) -> None:
        flag_non_finite(rows, skipped)

    def _column_means(self, sinos: Array, skipped: Array) -> Array:
        return profiles.column_means(sinos, skipped)

    def _remove_stripes(self, *arguments: Any, **keywords: Any) -> None:
        profiles.remove_stripes(*arguments, **keywords)

    def _sum_rows(self, matrix: Segments, rows: Array) -> Array:
        sums = empty(len(rows), matrix.n_sums, rows.shape[2])
        _on_segments("sum_rows", [rows], matrix, sums)
        return sums

    def _subtract_rows(
        self, source: Array, target: Array, matrix: Segments, sums: Array, skipped: Array
    ) -> None:
        _on_segments("subtract_rows", [source, target], matrix, sums, skipped)

    def _median_across_lines(self, planes: Array, width: int) -> Array:
        planes = cp.ascontiguousarray(planes)
        SlidingMedian((1, width), *planes.shape[1:]).apply(planes, result := cp.empty_like(planes))
        return result

    def _plan_part(self, cls: type[Deringer], **options: Any) -> Any:
        return _CUDA_CLASS_OF[cls](self.sinos_shape, **options, cuda_options=self.cuda_options)


def _on_segments(name: str, stacks: list[Array], matrix: Segments, sums: Array, *rest: Any) -> None:
    n_z, _, n_x = sums.shape
    width = widest_access(*stacks, sums)
    grid = (blocks(n_x, THREADS * width), len(matrix.bounds), n_z)
    arguments = (*map(stack, stacks), n_x, *matrix, stack(sums), *rest)
    launch(f"rows.cu:{name}", grid, (THREADS,), *arguments, WIDTH=width)
