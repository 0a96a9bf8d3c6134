"""The base of the methods that are written once, as array operations, for both back ends."""

import numpy as np

from .angular_modes import Modes
from .backend import Array
from .base import Deringer

# Small sinograms can share a batch, up to what a cache holds.
BATCH_PIXELS = 2**21


class BatchedDeringer(Deringer):
    """A method that defines `_correct_batch` with the modules of ``self.backend``.

    A batch is what one CPU thread takes at a time, or as many sinograms as fit on a GPU.
    """

    joins_small_sinograms = False  # otherwise a batch on the CPU is one sinogram
    splits_a_sinogram = True  # whether its operations can keep every thread busy with one

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        """Correct a batch. Only the last step writes `target`, such as by ``ops.write``."""
        raise NotImplementedError

    def _bytes_per_sinogram(self) -> int:
        """Return an upper bound on the scratch memory of `_correct_batch`."""
        raise NotImplementedError

    def _batching(self) -> tuple[int, int]:
        """Return the scratch memory of a sinogram, and how many a CPU thread takes at a time."""
        joined = self.joins_small_sinograms * BATCH_PIXELS // (self.n_angles * self.n_x)
        return self._bytes_per_sinogram(), max(1, joined)

    def scratch_bytes(self, n_z: int) -> int:
        return self.backend.at_once(n_z, *self._batching()) * self._bytes_per_sinogram()

    def _correct(self, source: Array, target: Array) -> Array:
        skipped = self.backend.xp.zeros(len(source), np.uint8)

        def correct(z: slice) -> None:
            self._correct_batch(source[z], target[z], skipped[z])

        self.backend.in_batches(correct, len(source), *self._batching(), self.splits_a_sinogram)
        return skipped

    def _project(self, modes: Modes, sinos: Array) -> Array:
        """Return the coefficients ``(n_z, modes.rank, n_x)`` of a stack."""
        return self.backend.ops.sum_rows(modes.gather, self.backend.ops.sum_rows(modes.read, sinos))

    def _subtract_modes(
        self, modes: Modes, coefficients: Array, source: Array, target: Array, skipped: Array
    ) -> None:
        """Write `source` minus the modes to `target`, or flag it if a coefficient is not finite."""
        xp, ops = self.backend.xp, self.backend.ops
        sums = ops.sum_rows(modes.scatter, xp.ascontiguousarray(coefficients, np.float32))
        ops.flag_non_finite(sums, skipped)
        ops.subtract_rows(source, target, modes.write, sums, skipped)
