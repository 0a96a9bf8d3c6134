"""Vo's test for outliers in a profile. cuda_kernels/detection.cu implements it for CUDA."""

import numpy as np

from ..cpu.median import median_across_lines

# A profile that varies less than this comes from noise-free data, in which nothing is flagged.
MIN_SPREAD = 1e-5

# Dead columns are not interpolated this near the edge, where one side has no neighbour.
EDGE = 2


class Detector:
    """The tests on one sinogram. After one finds it free of noise, they flag nothing."""

    def __init__(self, snr: float) -> None:
        self.snr = snr
        self.noise_free = False

    def outliers(self, profile: np.ndarray) -> np.ndarray:
        """Flag the outliers and their neighbours.

        A line through the middle half of the sorted values gives the range of the ordinary ones.
        """
        n = len(profile)
        ordered = np.sort(profile).astype(np.float64)
        ranks = np.arange(n // 4, n - n // 4 - 1)
        found = np.zeros(n + 2, bool)
        if n < 4 or len(ranks) < 2 or not np.isfinite(ordered).all():
            return found[1:-1]
        offsets = ranks - ranks.mean()
        slope = np.sum(offsets * ordered[ranks]) / np.sum(offsets**2)
        lowest = ordered[ranks].mean() - slope * ranks.mean()
        spread = slope * (n - 1)
        highest, margin = lowest + spread, self.snr * spread
        self.noise_free |= spread < MIN_SPREAD
        if not self.noise_free:
            if abs(ordered[-1] - highest) >= margin:
                found[1:-1] |= profile > highest + margin / 2
            if abs(ordered[0] - lowest) >= margin:
                found[1:-1] |= profile <= lowest - margin / 2
        return found[:-2] | found[1:-1] | found[2:]

    def dead_columns(self, roughness: np.ndarray, window: int) -> np.ndarray:
        """Flag the columns that are far smoother or rougher, over the angles, than those around."""
        n_x = len(roughness)
        usual = median_across_lines(roughness[None, :, None], window).ravel()
        usual[usual == 0] = usual.mean(dtype=np.float64)
        with np.errstate(all="ignore"):  # a profile that is not finite flags nothing
            dead = self.outliers(roughness / usual)
        dead[:EDGE] = dead[-EDGE:] = False
        return dead & (dead.sum() < n_x // 3)  # more than a third must be the sample


def nearest_good_columns(dead: np.ndarray) -> np.ndarray:
    """Return the nearest good column on the left and on the right, as ``(2, n_x)``.

    For a good column, both are that column itself.
    """
    x = np.arange(len(dead), dtype=np.int32)
    left = np.maximum.accumulate(np.where(dead, x[0], x))
    right = np.minimum.accumulate(np.where(dead, x[-1], x)[::-1])[::-1]
    return np.stack([left, right])
