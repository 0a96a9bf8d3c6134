"""nabu's wavelets-median filter: Münch's, with a median in place of the Fourier damping."""

import numpy as np

from ..cpu import sort
from .backend import Array
from .detection import nearest_good_columns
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

    def _stripes_in(self, details: Array, level: int) -> Array:
        n_angles, n_x = details.shape
        shape = sort.ranked_shape(n_angles, n_x)
        ranked, order = np.empty(shape, np.float32), np.empty(shape, np.int32)
        as_they_are = nearest_good_columns(np.zeros(n_x, bool))
        sort.sort_columns(details, as_they_are, ranked, order, 0, shape[1] // sort.STRIP)
        lower, upper = (
            ranked[rank // sort.BLOCK, :n_x, rank % sort.BLOCK] for rank in middle_ranks(n_angles)
        )
        details[...] = (lower + upper) / 2
        return details


def middle_ranks(count: int) -> tuple[int, int]:
    """The median is the mean of the values at these two ranks."""
    return (count - 1) // 2, count // 2
