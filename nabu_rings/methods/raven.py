"""The Fourier filter of Raven (1998)."""

import numpy as np

from . import options
from .angular_modes import fourier_modes
from .backend import Array
from .batched import BatchedDeringer
from .padding import checked_widths, line_filter

PADDING_MODES = ("mean", "edge")
MAX_V = 256
DEFAULT_U = 20


class RavenDeringer(BatchedDeringer):
    """Apply a Butterworth low-pass filter along x to the lowest frequencies along the angles.

    Parameters
    ----------
    sinos_shape
        ``(n_angles, n_x)`` or ``(n_z, n_angles, n_x)``.
    u
        The cutoff along x, in cycles across the padded width. Lower values remove wider stripes.
        By default it is 20, or a quarter of that width if that is less.
    n
        The order of the filter. Higher values give a sharper cutoff.
    v
        Angular frequencies up to `v` cycles a scan are filtered. Larger values also remove stripes
        that change during the scan, and more of the sample.
    padding
        ``(angles, columns)`` added on each side. By default, a tenth of the shorter side of the
        sinogram, and 150 at most.
    padding_mode
        The added angles hold each column's ``"mean"``, or its ``"edge"`` value. Added columns
        always repeat the edge.
    period
        The cutoff as a period in pixels, which suits any width. It is used if `u` is None.

    Notes
    -----
    Only ``2 * v + 1`` angular frequencies change, so no 2-D FFT is needed: the method takes two
    passes over the data.

    References
    ----------
    C. Raven, "Numerical removal of ring artifacts in microtomography", Review of Scientific
    Instruments 69(8), 2978-2980 (1998).
    """

    tables = ("modes", "band")

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        u: float | None = None,
        n: int = 8,
        v: int = 1,
        padding: tuple[int, int] | None = None,
        padding_mode: str = "mean",
        period: float | None = None,
    ) -> None:
        super().__init__(sinos_shape)
        default = (min(150, self.n_angles // 10, self.n_x // 10),) * 2
        accepted = "None or (angles, columns)"
        self.padding = default if padding is None else tuple(checked_widths(padding, accepted))
        self.padding_mode = options.one_of("padding_mode", padding_mode, PADDING_MODES)
        added_angles, added_columns = self.padding
        width = self.n_x + 2 * added_columns
        if u is None and period is not None:
            u = width / options.positive("period", period)
        self.u = min(DEFAULT_U, width / 4) if u is None else options.positive("u", u)
        self.n, self.v = options.whole("n", n, 1, 100), options.whole("v", v, 0, MAX_V)
        frequencies = range(min(self.v, self.n_angles // 2 + added_angles) + 1)
        self.modes = fourier_modes(self.n_angles, frequencies, added_angles, self.padding_mode)
        with np.errstate(over="ignore"):
            removed = 1 - 1 / (1 + (np.arange(width // 2 + 1) / self.u) ** (2 * self.n))
        self.band = line_filter(self.n_x, (added_columns, added_columns), "edge", removed)

    def _bytes_per_sinogram(self) -> int:
        return self.modes.scratch_bytes(self.n_x) + 48 * self.modes.rank * len(self.band.columns)

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        stripes = self.band.apply(self._project(self.modes, source), self.backend.fft)
        self._subtract_modes(self.modes, stripes, source, target, skipped)
