"""tomopy's smoothing filter: subtract the mean over the angles minus its moving average."""

import numpy as np

from ...validation import MAX_COLUMNS
from .. import options
from ..padding import line_filter
from ..profiles import ProfileDeringer


class TomopySfDeringer(ProfileDeringer):
    """The method of ``remove_stripe_sf``."""

    def __init__(self, sinos_shape: tuple[int, ...], size: int = 5) -> None:
        super().__init__(sinos_shape)
        size = options.whole("size", size, 1, MAX_COLUMNS)
        length = 1 << (self.n_x + size).bit_length()
        window = np.zeros(length)
        window[size // 2 - np.arange(size)] = 1 / size
        widths = size // 2, length - self.n_x - size // 2
        self.band = line_filter(self.n_x, widths, "edge", 1 - np.fft.rfft(window))
