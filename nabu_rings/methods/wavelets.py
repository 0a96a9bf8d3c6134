"""What the wavelet methods share: their options, and the direct chain around their filter."""

from typing import Any

import numpy as np
import pywt

from ..cpu.wavelets import analyse_x, double_angles, halve_angles, synthesise_x
from ..threads import get_num_threads, split
from . import options, padding
from .backend import Array
from .base import MAX_COLUMNS, Deringer

MAX_LEVELS = 32

# The direct chain holds the padded sinogram, its bands and what is removed from them.
DIRECT_SCRATCH_COPIES = 4


class WaveletsDeringer(Deringer):
    """Base of the methods that find stripes in the vertical details of a wavelet transform.

    The transform is invertible and only those details change, so the chain rebuilds the stripes
    alone and subtracts them. The horizontal and diagonal details are never computed.
    """

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        levels: int | None = None,
        wname: str = "db15",
        padding: bool | tuple[int, int] | None = None,
        padding_mode: str = "edge",
    ) -> None:
        super().__init__(sinos_shape)
        self.wname = _checked_wavelet(wname)
        self.padding, self.padding_mode = _checked_padding(padding, padding_mode, self.n_x)
        filters = np.array(pywt.Wavelet(self.wname).filter_bank, np.float32)
        self.analysis_taps, self.synthesis_taps = filters[:2], filters[2:]
        padded_shape = (self.n_angles, self.n_x + sum(self.padding))
        if levels is None:  # as many as fit the wavelet, but a short scan still gets one
            levels = max(1, pywt.dwtn_max_level(padded_shape, self.wname))
        self.levels = options.whole("levels", levels, 1, MAX_LEVELS)
        self.level_shapes = [
            (-(-padded_shape[0] // 2**level), -(-padded_shape[1] // 2**level))
            for level in range(self.levels + 1)
        ]

    @property
    def unpadded(self) -> slice:
        return slice(self.padding[0], self.padding[0] + self.n_x)

    def scratch_bytes(self, n_z: int) -> int:
        return min(n_z, get_num_threads()) * self._direct_bytes()

    def _direct_bytes(self) -> int:
        return DIRECT_SCRATCH_COPIES * 4 * self.n_angles * self.level_shapes[0][1]

    def _stripes_in(self, details: Array, level: int) -> Array:
        """The part to remove from the vertical `details` of a level, 1 being the finest."""
        raise NotImplementedError

    def _correct(self, source: Array, target: Array) -> Array:
        skipped = np.zeros(len(source), bool)

        def correct_some(start: int, stop: int) -> None:
            for z in range(start, stop):
                with np.errstate(over="ignore", invalid="ignore"):
                    stripes = self._direct_stripes(source[z])
                skipped[z] = not (np.isfinite(source[z]).all() and np.isfinite(stripes).all())
                if not skipped[z]:
                    np.subtract(source[z], stripes, out=target[z])

        split(correct_some, len(source))
        return skipped

    def _direct_stripes(self, sino: np.ndarray) -> np.ndarray:
        smooth = padding.pad(sino, self.padding, self.padding_mode)
        removed = []
        for level, shape in enumerate(self.level_shapes[1:], 1):
            halved = np.empty((shape[0], smooth.shape[1]), np.float32)
            halve_angles(smooth, self.analysis_taps[0], halved)
            smooth, details = np.empty(shape, np.float32), np.empty(shape, np.float32)
            analyse_x(halved, self.analysis_taps, smooth, details)
            removed.append(self._stripes_in(details, level))

        stripes = np.zeros_like(smooth)
        for level in reversed(range(self.levels)):
            n_angles, n_x = self.level_shapes[level]
            halved = np.empty((len(stripes), n_x), np.float32)
            synthesise_x(stripes, removed.pop(), self.synthesis_taps, halved)
            halved = halved if level else halved[:, self.unpadded]
            stripes = np.empty((n_angles, halved.shape[1]), np.float32)
            double_angles(halved, self.synthesis_taps[0], stripes)
        return stripes


def _checked_wavelet(wname: Any) -> str:
    if not isinstance(wname, str) or wname.lower() not in pywt.wavelist(kind="discrete"):
        options.refuse("wname", "a discrete PyWavelets wavelet, such as 'db15' or 'sym8'", wname)
    return wname.lower()


def _checked_padding(widths: Any, mode: Any, n_x: int) -> tuple[tuple[int, int], str]:
    mode = padding.checked_mode(mode)
    if widths is None or (isinstance(widths, bool | np.bool_) and not widths):
        return (0, 0), mode
    if isinstance(widths, bool | np.bool_):
        widths = (n_x // 2, n_x // 2)
    if not isinstance(widths, tuple | list) or len(widths) != 2:
        options.refuse("padding", "True, False, None or (left, right) in pixels", widths)
    left, right = (options.whole("each width of padding", w, 0, MAX_COLUMNS) for w in widths)
    return (left, right + (n_x + left + right) % 2), mode  # an even width, as nabu pads to
