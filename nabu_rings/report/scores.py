"""How strong the fine stripes and the wide rings of one row are. No true image is needed."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from .geometry import Geometry, opposite_views, to_parallel

STRIPE_WINDOW = 9  # a stripe is fine if a median filter of this many columns removes it
# Fine stripes are no cause for doubt below this rms, which a sample's own edges can give, or if
# less than this share of them is left.
HARMLESS_STRIPES, MAX_SHARE_LEFT = 0.003, 0.6
HARMLESS_RINGS = 0.004  # of the sample's largest attenuation
RING_WIDTHS = (8, 16, 32, 64, 128)  # columns
FAINTEST_SAMPLE = 0.2  # attenuation: rings in air are measured against this
SIGMAS, AXIS_ERROR = 3, 0.5  # what the sample and the noise may leave in opposite views


class Scores(NamedTuple):
    """Each score before and after: see `stripe_strength` and `ring_strength`.

    `rings` is None if the scan has no opposite views, or its axis was not found.
    """

    stripes: tuple[float, float]
    rings: tuple[float, float] | None

    def describe(self, when: int) -> str:
        rings = f"{self.rings[when]:.1%}" if self.rings else "unknown"
        return f"stripes {self.stripes[when]:.2%}, rings {rings}"

    def warnings(self, where: str) -> list[str]:
        """Return a sentence for each kind of ring that is left in the row named by `where`."""
        limit = max(HARMLESS_STRIPES, MAX_SHARE_LEFT * self.stripes[0])
        kinds = [("stripes", self.stripes, limit), ("wide rings", self.rings, HARMLESS_RINGS)]
        return [
            f"{where} has {name} of {pair[1]:.2%} left, from {pair[0]:.2%}: look at it"
            for name, pair, harmless in kinds
            if pair and pair[1] > harmless
        ]


def score(before: np.ndarray, after: np.ndarray, geometry: Geometry) -> Scores:
    """Score a row's attenuation sinograms."""
    stripes = stripe_strength(before), stripe_strength(after)
    if geometry.warnings:
        return Scores(stripes, None)
    sample = max(float(np.percentile(after[:: len(after) // 32 + 1], 99)), FAINTEST_SAMPLE)
    first, second = (ring_strength(*to_parallel(each, geometry)) for each in (before, after))
    return Scores(stripes, (first / sample, second / sample))


def fine_stripes(sinogram: np.ndarray) -> np.ndarray:
    """Return what is narrow in the mean of the views."""
    profile = sinogram.mean(axis=0, dtype=float)
    return profile - ndimage.median_filter(profile, STRIPE_WINDOW, mode="nearest")


def stripe_strength(sinogram: np.ndarray) -> float:
    """Measure the rms of the fine stripes, as attenuation.

    The even and the odd views have the same stripes but not the same noise, so the product of
    their estimates leaves the noise out.
    """
    even, odd = fine_stripes(sinogram[::2]), fine_stripes(sinogram[1::2])
    return float(np.sqrt(max(0.0, np.mean(even * odd))))


def ring_strength(sinogram: np.ndarray, geometry: Geometry) -> float:
    """Measure the height of the strongest wide stripe, as attenuation.

    The sample, even a centred tube, cancels between a view and the mirror image of its opposite.
    A stripe stays, with opposite signs on the two sides of the axis. What has the same sign on
    both is error, and only what stands above that counts.
    """
    from_axis = np.arange(-(reach := int(geometry.sides[0] - 0.5)), reach + 1)
    n_views = max(3, np.sum((geometry.angles - geometry.angles.min()) % 360 >= 180))
    first, second = opposite_views(sinogram, geometry.angles, 1, n_views)[:, 0]
    front = np.interp(geometry.axis + from_axis, np.arange(geometry.n_x), first)
    back = np.interp(geometry.axis - from_axis, np.arange(geometry.n_x), second)
    seam = ndimage.median_filter(front - back, STRIPE_WINDOW, mode="nearest")
    noise = np.median(abs(front - back + (front - back)[::-1]))
    strongest = 0.0
    for width in (width for width in RING_WIDTHS if 4 * width <= len(seam)):
        both = [seam, (front + back) / 2]
        blurs = [ndimage.gaussian_filter1d(both, s * width, mode="nearest") for s in (1 / 3, 1.5)]
        band, sample = blurs[0] - blurs[1]
        odd, even = (band - band[::-1]) / 2, (band + band[::-1]) / 2
        variance = np.maximum(ndimage.uniform_filter1d(even**2, 8 * width), noise**2 / width)
        error = SIGMAS * np.sqrt(variance) + AXIS_ERROR * abs(np.gradient(sample))
        strongest = max(strongest, np.max(abs(odd) - error))
    return float(strongest)
