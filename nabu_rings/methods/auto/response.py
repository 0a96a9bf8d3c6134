"""Response curves: errors that grow with the attenuation p behind which a pixel sits.

Stray light and a wrong dark level b give an error of about ``-b * exp(p)``. A photon counter's
pixels, and a scintillator under a hardened beam, give one that is nearer to a straight line in p.
So each band's bins are regressed on a curve between these two.
The slopes are fitted by the shapes of the static stripes. Such an error also shifts the
pixel's mean. So a slope is believed only where the static fit has found a stripe of a matching
size, which keeps the sample out of this term.
"""

import numpy as np

from ...cpu.auto_passes import MAX_LIGHT_EXPONENT
from ..backend import Array
from .bands import TINY
from .filters import Filter, blur, regular_grid, resample
from .measurement import Measured, Regressor, combined, redundancy
from .shapes import Shapes, solve
from .static import StaticFit

LIGHT_SHARE = 0.5  # of the curve of single pixels. That of wide defects is all light
ROUNDS, STEPS = 2, 4
LEAK_MARGIN = 1.7
SPARSITY = 3.0
LEVEL_OCTAVES = 7
# The variance of the error, as a share of that of the static stripes: for pixels, and other shapes.
PIXEL_SHARE, WIDE_SHARE = 4.0, 0.4
MIN_SIGNIFICANCE = 3.0  # standard errors, which the relation of slopes to offsets must pass
MIN_LINEAR = 0.3  # bounds the step from the slope to b
MIN_CURVE = 0.3  # as if even the air had this attenuation


def curve(attenuation: Array, light_share: float) -> Array:
    """Return the detector's curve: `light_share` of ``exp(p)``, and the rest of p."""
    light = np.exp(attenuation.clip(-MAX_LIGHT_EXPONENT, MAX_LIGHT_EXPONENT))
    return light if light_share == 1 else light_share * light + (1 - light_share) * attenuation


class Response:
    """The curve at the bins (tile, scan, bin, x, z), from every `step` th column and row."""

    def __init__(self, shapes: Shapes, bins: Array, light_share: float, octaves: int) -> None:
        bands = shapes.bands

        def make() -> tuple[Filter, ...]:
            ops, x, z = bands.ops, bands.x, bands.z
            at_x, at_z = (regular_grid(axis.n, 2**octaves) for axis in (x, z))
            # Each band sees the curve at a coarser scale than its own, or it would explain itself.
            along_x = x.blur_bands(lambda j: j + 2) @ resample(x.positions, at_x)
            along_z = z.blur_bands(lambda i: i + 1) @ resample(z.positions, at_z)
            return (
                Filter(ops, [blur(x.n, max(octaves, 1), at_x)], [blur(z.n, max(octaves, 1), at_z)]),
                Filter(ops, [along_x], [along_z]),
                Filter(ops, [resample(np.arange(x.n), at_x)], [resample(np.arange(z.n), at_z)]),
            )

        shrink, to_bands, enlarge = bands.once("response", make)
        values = curve(shrink(bins), light_share)
        self.regressor, self.light_share = Regressor(values, to_bands), light_share
        self.usual = enlarge(values.mean(axis=(1, 2))[:, None])
        self.square = enlarge((values * values).mean(axis=(1, 2))[:, None]) + MIN_CURVE**2

    def look(self, static: StaticFit, found: Measured) -> Array:
        """Take in the slopes. Return whether each tile's offsets predict them, (tile, 1, 1, 1)."""
        bands, line = static.bands, found.line
        bias = bands.local_mean(line.slope)  # a smooth slope is the sample's, as the curve is
        leak = (LEAK_MARGIN / static.strength) * found.line_leak / line.regressor_variance
        leak = (leak + bias**2) * redundancy(bands, line.slope, leak + bias**2)
        self._slope, self._leak = combined(line.slope, leak)
        self._expected = self._from_offsets(static, self._slope, bands.weights / self._leak)
        return (self._expected != 0).any(axis=(2, 3), keepdims=True)

    def fit(self, static: StaticFit) -> tuple[Array, Array]:
        """Return the slope and the light of `Defects`, as maps (tile, 1, x, z), after `look`."""
        bands, shapes, leak, expected = static.bands, static.shapes, self._leak, self._expected
        inverse = bands.is_detail / leak
        weight, pixels = bands.weights * inverse, np.s_[:, :, shapes.slices[0]]
        diagonal = shapes.precision(inverse) / (shapes.energy * shapes.area)
        slope = self._slope - bands.split(expected)
        filters = shapes.draw, bands.split
        level = bands.level(slope, leak, (0, 0), LEVEL_OCTAVES) / float(shapes.gains[0, 0, 0])
        level = shapes.spread(level)[pixels]
        # A shape in the air may reach into a dense sample, where a small b makes a large change.
        largest = static.prior * shapes.area / shapes.look(self.square)
        prior, slopes = WIDE_SHARE * largest + TINY**2, None
        for _ in range(ROUNDS):
            prior[pixels] = PIXEL_SHARE * largest[pixels] + TINY**2
            if slopes is not None:
                prior[pixels] = np.minimum(prior[pixels], level + slopes[pixels] ** 2 / SPARSITY)
            misfit = slope if slopes is None else slope - bands.split(shapes.draw(slopes))
            pull = shapes.look(bands.split.adjoint(weight * misfit))
            slopes = solve(filters, weight, pull, prior + TINY**2, diagonal, slopes, STEPS)
        slope = expected + shapes.draw(slopes)
        light = self.light_share * slope  # the slope of -log(1 + b exp(p)) against exp(p)
        return slope - light, -light / np.maximum(1 + light * self.usual, MIN_LINEAR)

    def _from_offsets(self, static: StaticFit, slopes: Array, weight: Array) -> Array:
        """Predict each pixel's slope from its offset, by a relation that is fitted to the tile.

        At low counts no single slope can be measured. But if the curves are wrong throughout, they
        cause a share of every pixel's offset, which grows with the attenuation.
        """
        bands, finest = static.bands, static.shapes.finest
        offsets, share = finest(static.coefficients), self.usual / finest(static.prior)
        predictor = bands.split(offsets * share)
        weighted = weight * predictor * (bands.is_detail - bands.is_detail * bands.from_octave(2))
        covariance, power = (
            (weighted * each).sum(axis=(2, 3), keepdims=True) for each in (slopes, predictor)
        )
        variance = np.maximum(covariance - MIN_SIGNIFICANCE * np.sqrt(power), 0) / (power + TINY)
        return offsets * np.minimum(
            variance * share, abs(self.usual) / (self.usual**2 + MIN_CURVE**2)
        )
