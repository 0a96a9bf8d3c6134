"""The base of the methods that correct each column by one value, found from its mean."""

import numpy as np

from .backend import Array
from .batched import BatchedDeringer
from .padding import LineFilter


class ProfileDeringer(BatchedDeringer):
    """A method that subtracts what the filter `band` passes of the mean over the angles."""

    tables = ("band",)
    band: LineFilter | None = None  # None passes the whole mean
    divides = False
    joins_small_sinograms = True

    def _bytes_per_sinogram(self) -> int:
        return 64 * (2 * self.n_x if self.band is None else len(self.band.columns))

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        profiles = self._profiles(self._column_means(source, skipped)).astype(np.float32, order="C")
        self._remove_stripes(source, target, profiles[:, None], skipped, self.divides)

    def _profiles(self, means: Array) -> Array:
        """Return what to subtract from each column, or divide it by. Both are ``(n_z, n_x)``."""
        return means if self.band is None else self.band.apply(means, self.backend.fft)
