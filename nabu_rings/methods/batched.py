"""The base of the methods that are written once, as array operations, for both back ends."""

from typing import Any

import numpy as np

from ..cpu.profiles import column_sums, remove_profile
from ..cpu.rows import Segments, subtract_rows, sum_rows
from ..threads import get_num_threads, parallel_for, parallel_for_sinograms
from .angular_modes import Modes
from .backend import Array
from .base import Deringer
from .medians import median_across_lines

# Small sinograms can share a batch, up to what a cache holds.
BATCH_PIXELS = 2**21


class BatchedDeringer(Deringer):
    """A method that defines `_correct_batch` with ``self.backend.xp`` and the operations below.

    A batch is what one CPU thread takes at a time, or as many sinograms as fit on a GPU.
    `nabu_rings.cuda.batched` has the operations for CUDA.
    """

    joins_small_sinograms = False  # otherwise a batch on the CPU is one sinogram
    splits_a_sinogram = True  # whether its operations can keep every thread busy with one

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        """Correct a batch. The last step writes `target`, such as by `_write`."""
        raise NotImplementedError

    def _bytes_per_sinogram(self) -> int:
        """Return an upper bound on the scratch memory of `_correct_batch`."""
        raise NotImplementedError

    def _batch_size(self) -> int:
        pixels = self.n_angles * self.n_x
        return max(1, BATCH_PIXELS // pixels) if self.joins_small_sinograms else 1

    def scratch_bytes(self, n_z: int) -> int:
        return min(n_z, get_num_threads() * self._batch_size()) * self._bytes_per_sinogram()

    def _correct(self, source: Array, target: Array) -> Array:
        skipped, size = np.zeros(len(source), bool), self._batch_size()

        def correct_some(first: int, last: int) -> None:
            for start in range(first, last, size):
                batch = slice(start, min(start + size, last))
                with np.errstate(all="ignore"):  # a result that is not finite is skipped
                    self._correct_batch(source[batch], target[batch], skipped[batch])

        spread = parallel_for_sinograms if self.splits_a_sinogram else parallel_for
        spread(correct_some, len(source))
        return skipped

    def _write(self, result: Array, target: Array, skipped: Array) -> None:
        """Copy the finite sinograms of `result` to `target`, and flag the others."""
        self._flag_non_finite(result, skipped)
        for z in np.flatnonzero(~skipped):
            target[z] = result[z]

    def _flag_non_finite(self, rows: Array, skipped: Array) -> None:
        skipped |= ~np.isfinite(rows).all(axis=(1, 2))

    def _column_means(self, sinos: Array, skipped: Array) -> Array:
        """Return float64 means ``(n_z, n_x)``, and flag the sinograms with a non-finite value."""
        totals = np.empty((len(sinos), self.n_x))

        def measure(start: int, stop: int) -> None:
            for sino, total in zip(sinos, totals, strict=True):
                column_sums(sino[:, start:stop], total[start:stop])

        parallel_for(measure, self.n_x)
        self._flag_non_finite(totals[:, None], skipped)
        return totals / self.n_angles

    def _remove_stripes(
        self, source: Array, target: Array, stripes: Array, skipped: Array, divide: bool = False
    ) -> None:
        """Subtract `stripes`, a stack like `source` or one line a sinogram, or divide by a line."""

        def remove(start: int, stop: int) -> None:
            for z in np.flatnonzero(~skipped):
                angles = np.s_[z, start:stop]
                if stripes.shape[1] == 1:
                    remove_profile(source[angles], target[angles], stripes[z, 0], divide)
                else:
                    np.subtract(source[angles], stripes[angles], out=target[angles])

        parallel_for(remove, self.n_angles)

    def _sum_rows(self, matrix: Segments, rows: Array) -> Array:
        """Return ``matrix @ plane`` for each plane of a stack."""
        sums = np.empty((len(rows), matrix.n_sums, rows.shape[2]), np.float32)
        parallel_for(lambda a, b: sum_rows(rows[..., a:b], *matrix, sums[..., a:b]), sums.shape[2])
        return sums

    def _subtract_rows(
        self, source: Array, target: Array, matrix: Segments, sums: Array, skipped: Array
    ) -> None:
        def subtract(start: int, stop: int) -> None:
            for z in np.flatnonzero(~skipped):
                columns = np.s_[z, :, start:stop]
                subtract_rows(source[columns], target[columns], *matrix, sums[columns])

        parallel_for(subtract, source.shape[2])

    def _median_across_lines(self, planes: Array, width: int) -> Array:
        """Return the sliding median along axis 1 of a 3-D array, with reflected edges."""
        return np.stack([median_across_lines(plane, width) for plane in planes])

    def _plan_part(self, cls: type[Deringer], **options: Any) -> Any:
        """Plan a method that is one step of this one. A CUDA class plans its CUDA class."""
        return cls(self.sinos_shape, **options)

    def _project(self, modes: Modes, sinos: Array) -> Array:
        """Return the coefficients ``(n_z, modes.rank, n_x)`` of a stack."""
        return self._sum_rows(modes.gather, self._sum_rows(modes.read, sinos))

    def _subtract_modes(
        self, modes: Modes, coefficients: Array, source: Array, target: Array, skipped: Array
    ) -> None:
        """Write `source` minus the modes to `target`, or flag it if a coefficient is not finite."""
        coefficients = self.backend.xp.ascontiguousarray(coefficients, np.float32)
        sums = self._sum_rows(modes.scatter, coefficients)
        self._flag_non_finite(sums, skipped)
        self._subtract_rows(source, target, modes.write, sums, skipped)
