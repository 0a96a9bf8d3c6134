"""Grey scales that several images share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

N_BINS, N_LEVELS = 256, 4096
MAX_SAMPLES = 60_000  # of an image's pixels, to choose a scale from
CLIPPED = 0.3  # percent of the pixels, at each end
# How many times more grey levels a common value gets than a rare one, at most.
MAX_STRETCH = 12.0


@dataclass(frozen=True, eq=False)
class GreyScale:
    """A scale that draws `values` as `greys`, which run from 0 (black) to 1 (white)."""

    values: np.ndarray
    greys: np.ndarray

    def __call__(self, image: np.ndarray) -> np.ndarray:
        return np.interp(image, self.values, self.greys)

    def as_bytes(self, image: np.ndarray) -> np.ndarray:
        """Return 8-bit greys. NaN, as outside the field of view, is white."""
        levels = np.linspace(self.values[0], self.values[-1], N_LEVELS)
        table = np.rint(255 * self(levels)).astype(np.uint8)
        places = (image - self.values[0]) * ((N_LEVELS - 1) / np.ptp(self.values))
        return table[np.fmin(places.clip(0) + 0.5, N_LEVELS - 1).astype(np.intp)]

    def value_of(self, greys: np.ndarray) -> np.ndarray:
        return np.interp(greys, self.greys, self.values)


def stretched(images: Sequence[np.ndarray]) -> GreyScale:
    """Make a scale for the whole range, with more contrast at the values that fill the images.

    Rings are faint beside the step from air to the sample, and a narrow linear window would show
    them in one material only. Medians over the images keep one wild result from setting the scale.
    """
    images = [sample(image) for image in images]
    ends = [np.percentile(image, [CLIPPED, 100 - CLIPPED]) for image in images]
    low, high = np.median(ends, axis=0).tolist()
    margin = max(0.08 * (high - low), 1e-5 * abs(high)) or 1.0
    values = np.linspace(low - margin, high + margin, N_BINS + 1)
    counts = np.median([np.histogram(image, values)[0] for image in images], axis=0)
    counts = ndimage.gaussian_filter1d(counts, N_BINS / 64)
    slopes = np.minimum(1 + counts / (counts.mean() or 1), MAX_STRETCH)
    return GreyScale(values, np.r_[0, slopes.cumsum()] / slopes.sum())


def about_zero(changes: Sequence[np.ndarray]) -> GreyScale:
    """Make a linear scale for differences."""
    sizes = np.array([np.percentile(abs(sample(change)), [99, 100]) for change in changes])
    limit = float(np.median(sizes[:, 0]) or sizes.max() or 1)
    return GreyScale(np.array([-limit, limit]), np.array([0.0, 1.0]))


def sample(image: np.ndarray) -> np.ndarray:
    """Return some of the finite values, or a zero if there are none."""
    values = image[np.isfinite(image)]
    return values[:: values.size // MAX_SAMPLES | 1] if values.size else np.zeros(1)
