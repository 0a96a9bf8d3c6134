"""The wavelet transform around a filter of stripes, and nabu's wavelets-median filter."""

from typing import Any, cast

import numpy as np
import pywt

from ..cpu import sort
from ..cpu.simd import REGISTER
from ..cpu.wavelets import analyse_x, double_angles, halve_angles, synthesise_x
from . import options
from .backend import Array
from .batched import BatchedDeringer
from .padding import checked_padding

MAX_LEVELS = 32
PADDED_LINES = 64  # at a time, so that the padded copy stays in the cache

# The direct path holds the padded sinogram, its bands and what is removed from them.
DIRECT_SCRATCH_COPIES = 4


class WaveletsDeringer(BatchedDeringer):
    """Base of the methods that find stripes in the vertical details of a wavelet transform.

    The transform is invertible and only those details change, so only the stripes are rebuilt,
    and then subtracted. The horizontal and diagonal details are never computed.
    """

    # Whether `_stripes_in` returns one line for all angles. Then only one line is rebuilt.
    has_steady_stripes = False
    splits_a_sinogram = False

    def __init__(
        self,
        sinos_shape: tuple[int, ...],
        levels: int | None = None,
        wname: str = "db15",
        padding: bool | tuple[int, int] | None = None,
        padding_mode: str = "edge",
    ) -> None:
        super().__init__(sinos_shape)
        self.wname = checked_wavelet(wname)
        self.padding, self.padding_mode = checked_padding(padding, padding_mode, self.n_x)
        filters = np.array(pywt.Wavelet(self.wname).filter_bank, np.float32)
        self.analysis_taps, self.synthesis_taps = filters[:2], filters[2:]
        padded_shape = (self.n_angles, self.n_x + sum(self.padding))
        self.unpadded = slice(self.padding[0], self.padding[0] + self.n_x)
        if levels is None:  # as many as fit the wavelet, but a short scan still gets one
            levels = max(1, pywt.dwtn_max_level(padded_shape, self.wname))
        self.levels = options.whole("levels", levels, 1, MAX_LEVELS)
        self.level_shapes = [
            (-(-padded_shape[0] // 2**level), -(-padded_shape[1] // 2**level))
            for level in range(self.levels + 1)
        ]

    def _bytes_per_sinogram(self) -> int:
        return DIRECT_SCRATCH_COPIES * 4 * self.n_angles * self.level_shapes[0][1]

    def _stripes_in(self, details: Array, level: int) -> Array:
        """Return the part to remove from a stack of a level's vertical details. 0 is finest."""
        raise NotImplementedError

    def _correct_batch(self, source: Array, target: Array, skipped: Array) -> None:
        smooth, removed = source, []
        for level in range(self.levels):
            # Padding after the halving gives the same result for half of the work.
            smooth, details = self._analyse_x(self._halve_angles(smooth), level)
            removed.append(self._stripes_in(details, level))
        self.backend.ops.flag_non_finite(smooth, skipped)  # a NaN anywhere has reached this band

        stripes = self.backend.xp.zeros(removed[-1].shape, np.float32)
        for level in reversed(range(self.levels)):
            n_lines = 1 if self.has_steady_stripes else self.level_shapes[level][0]
            stripes = self._synthesise_x(stripes, removed.pop(), level)
            stripes = self._double_angles(stripes, n_lines)
        self.backend.ops.flag_non_finite(stripes, skipped)
        self.backend.ops.remove_stripes(source, target, stripes, skipped)

    # The steps of the transform. `nabu_rings.cuda.classic` has them for CUDA.

    def _halve_angles(self, sinos: Array) -> Array:
        halved = np.empty_like(sinos[:, ::2], order="C")
        for sino, result in zip(sinos, halved, strict=True):
            halve_angles(sino, self.analysis_taps[0], result)
        return halved

    def _double_angles(self, halved: Array, n_angles: int) -> Array:
        sinos = np.empty((len(halved), n_angles, halved.shape[2]), np.float32)
        for low, sino in zip(halved, sinos, strict=True):
            double_angles(low, self.synthesis_taps[0], sino)
        return sinos

    def _analyse_x(self, rows: Array, level: int) -> tuple[Array, Array]:
        """Return the smooth part and the details of each line. Level 0 pads the lines first."""
        lines, widths = rows.reshape(-1, rows.shape[2]), (0, 0) if level else self.padding
        bands = np.empty((2, len(lines), self.level_shapes[level + 1][1]), np.float32)
        step = len(lines) if level else PADDED_LINES
        for start in range(0, len(lines), step):
            part, mode = lines[start : start + step], cast(Any, self.padding_mode)
            padded = np.pad(part, [(0, 0), widths], mode) if any(widths) else part
            analyse_x(padded, self.analysis_taps, *bands[:, start : start + step])
        smooth, details = bands.reshape(2, *rows.shape[:2], -1)
        return smooth, details

    def _synthesise_x(self, smooth: Array, details: Array, level: int) -> Array:
        """Undo `_analyse_x`, its padding included."""
        stack = np.empty((*smooth.shape[:2], self.level_shapes[level][1]), np.float32)
        for low, high, lines in zip(smooth, details, stack, strict=True):
            synthesise_x(low, high, self.synthesis_taps, lines)
        return stack if level else stack[..., self.unpadded]


def checked_wavelet(wname: Any) -> str:
    if not isinstance(wname, str) or wname.lower() not in pywt.wavelist(kind="discrete"):
        options.refuse("wname", "a discrete PyWavelets wavelet, such as 'db15' or 'sym8'", wname)
    return wname.lower()


class WaveletsMedianDeringer(WaveletsDeringer):
    """Subtract from the vertical details of a wavelet transform their median over the angles.

    A median ignores the edges that pass a column briefly, so less of the sample is removed than by
    `MunchDeringer`. Stripes that change during the scan stay.

    Parameters
    ----------
    sinos_shape, levels, wname, padding, padding_mode
        As for `MunchDeringer`.
    """

    has_steady_stripes = True

    def _stripes_in(self, details: Array, level: int) -> Array:
        columns, medians = self._columns_in_reach(level + 1), np.zeros_like(details[:, :1])
        medians[:, 0, columns] = [_column_medians(lines[:, columns]) for lines in details]
        return medians

    def _columns_in_reach(self, level: int) -> slice:
        """Return the details of a level that can change the image. The rest change only padding."""
        reach = self.synthesis_taps.shape[1]
        start, stop = (self.unpadded.start >> level) - reach, (self.unpadded.stop >> level) + reach
        wraps_round = start < 0 or stop > self.level_shapes[level][1]
        return slice(None) if wraps_round else slice(start, stop)


def _column_medians(lines: np.ndarray) -> np.ndarray:
    (n, n_x), ranked = lines.shape, sort.empty_ranked(*lines.shape)
    sort.sort_columns(lines, ranked, sort.empty_order(n, n_x))
    lower, upper = (ranked[r // REGISTER, :n_x, r % REGISTER] for r in ((n - 1) // 2, n // 2))
    return (lower + upper) / 2
