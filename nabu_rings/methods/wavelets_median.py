"""nabu's wavelets-median filter: Münch's, with a median in place of the Fourier damping."""

import numpy as np

from ..cpu import sort
from ..cpu.simd import REGISTER
from .backend import Array
from .wavelets import WaveletsDeringer


class WaveletsMedianDeringer(WaveletsDeringer):
    """Subtract from the vertical details of a wavelet transform their median over the angles.

    A median ignores the edges that pass a column briefly, so less of the sample is removed than by
    `MunchDeringer`. Stripes that change during the scan stay.

    Parameters
    ----------
    sinos_shape, levels, wname, padding, padding_mode
        As for `MunchDeringer`.

    Examples
    --------
    >>> sinos = np.ones((4, 180, 256), np.float32)
    >>> sinos[..., 100] += 0.1
    >>> _ = WaveletsMedianDeringer(sinos.shape, levels=4, padding=True).remove_rings(sinos)
    >>> bool(abs(sinos - 1).max() < 0.01)
    True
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
    n_angles, n_x = lines.shape
    ranked = sort.empty_ranked(n_angles, n_x)
    sort.sort_columns(lines, ranked, sort.empty_columns(n_angles, n_x, np.int32))
    lower, upper = (ranked[r // REGISTER, :n_x, r % REGISTER] for r in middle_ranks(n_angles))
    return (lower + upper) / 2


def middle_ranks(count: int) -> tuple[int, int]:
    """Return the two ranks whose mean is the median."""
    return (count - 1) // 2, count // 2
