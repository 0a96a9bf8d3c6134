"""The Fourier filter of Raven (1998)."""

from functools import lru_cache
from typing import Any

import numpy as np

from ..validation import MAX_COLUMNS
from . import options
from .angular_modes import Modes, fourier_modes, padded_analysis, plan_modes
from .backend import Array
from .batched import BatchedDeringer
from .padding import line_filter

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

    Examples
    --------
    >>> sinos = np.ones((4, 180, 256), np.float32)
    >>> sinos[..., 100] += 0.1
    >>> bool(abs(RavenDeringer(sinos.shape, u=10).remove_rings(sinos) - 1).max() < 0.01)
    True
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
        self.padding = _checked_padding(padding, min(self.n_angles, self.n_x))
        self.padding_mode = options.one_of("padding_mode", padding_mode, PADDING_MODES)
        added_angles, added_columns = self.padding
        width = self.n_x + 2 * added_columns
        if u is None and period is not None:
            u = width / options.positive("period", period)
        self.u = min(DEFAULT_U, width / 4) if u is None else options.positive("u", u)
        self.n, self.v = options.whole("n", n, 1, 100), options.whole("v", v, 0, MAX_V)
        self.modes = _plan(self.n_angles, self.v, added_angles, self.padding_mode)
        with np.errstate(over="ignore"):
            removed = 1 - 1 / (1 + (np.arange(width // 2 + 1) / self.u) ** (2 * self.n))
        self.band = line_filter(self.n_x, (added_columns, added_columns), "edge", removed)

    def _bytes_per_sinogram(self) -> int:
        return self.modes.scratch_bytes(self.n_x) + 48 * self.modes.rank * len(self.band.columns)

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        stripes = self.band.apply(self._project(self.modes, source), self.backend.fft)
        self._subtract_modes(self.modes, stripes, source, target, skipped)


def _checked_padding(padding: Any, shorter_side: int) -> tuple[int, int]:
    if padding is None:
        return (min(150, shorter_side // 10),) * 2
    if not isinstance(padding, tuple | list) or len(padding) != 2:
        options.refuse("padding", "None or (angles, columns)", padding)
    angles, columns = (options.whole("each width of padding", w, 0, MAX_COLUMNS) for w in padding)
    return angles, columns


@lru_cache(maxsize=16)
def _plan(n_angles: int, v: int, added: int, mode: str) -> Modes:
    length = n_angles + 2 * added
    modes = fourier_modes(length, np.arange(min(v, length // 2) + 1))
    return plan_modes(padded_analysis(modes, added, mode), modes[added : added + n_angles])
