"""The static stripes: one offset for each pixel, as a sum of sparse maps of shapes.

The problem: find the coefficients u that minimise

    sum over bands of  weight * (mean - band(model))**2 / (leak + centred sample)
                     + weight * (seam - band(model - mirrored model))**2 / seam's variance
    + sum over coefficients of  u**2 / prior.

Nobody says how strong the stripes are. So each narrow shape gets a usual level, which is read from
the data, and every coefficient's prior grows with its size in the last round. Strong defects are
then removed whole, and on a clean scan the priors fall to almost nothing.

A tube or a wire on the axis does not move, so it looks like a stripe. But it shows on both sides
of the axis, and a stripe does not.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..backend import Array
from .bands import TINY, Bands
from .filters import Filter, blur, resample
from .measurement import combined, pooled, redundancy
from .shapes import Shape, Shapes, solve

MIN_LEAK = 0.005  # of the usual narrow stripes' power: no band is trusted without limit
CENTRED_DECAY = 0.7  # with each octave, power on both sides says less: strong blobs overlap too
TALL_CENTRED = 0.7  # but what is tall, as a tube or a round sample is, counts this many times
TALL_MARGIN = 10.0  # power in the rows' common band beyond this times the others' is a tall feature
MAX_GROWTH = 3  # octaves. Wider blobs get no more prior, or they would fit the sample's outline
INTERFERENCE = 1.5  # among other blobs, a blob is measured less well by this times their power
SPARSITY = 2.0  # a narrow coefficient keeps its own variance only well above the usual level
UNUSUAL, FIRST_VARIANCE = 3.0, 5.0  # power beyond that times the usual gives this times the prior
COLUMN_STEP = 3.0  # of the solver, so that a column's stripe is not first taken for many pixels
# Where nothing but the mean measures a blob, it gets this share of its variance. It gets all where
# the seam gives that share of its precision.
NO_SEAM_SHARE, FULL_SEAM_SHARE = 0.5, 0.4


@dataclass(frozen=True)
class Scale:
    """The choices for one scale of the fit: the full detector, or the binned one.

    Attributes
    ----------
    narrow, blobs, density
        As for `Shapes`.
    levels
        For the shapes that have a usual level, which their own band (x, z) shows: the margin over
        what is known to be in that band, and the octaves of columns to average over.
    first_slow_band
        From this band on, what changes slowly with the angle is sample, and not a drift.
    rounds, steps
        Of reweighting, before and after the other terms; and of the solver in each.
    doubt
        In the first rounds, these shares of the narrow stripes' power are added to the leak. The
        bands then weigh more alike, and the solver needs fewer steps.
    step_growth
        Wide blobs converge last, so the solver's steps grow by this with each octave.
    leak_margin
        The sample is this much stronger in the mean than in the harmonics that measure it.
    centred_margin
        Power on both sides of the axis counts this many times as an error.
    first_blob, min_blob, blob_scale, blob_growth, blob_power
        A blob's prior, over the variance of its measurement, is at first `first_blob`. Then it is
        ``(blob_scale * blob_growth**octaves * size / error) ** blob_power + min_blob``.
    """

    narrow: tuple[Shape, ...]
    blobs: tuple[Shape, ...]
    density: int
    levels: dict[Shape, tuple[float, int]]
    first_slow_band: int
    rounds: tuple[int, int]
    steps: int
    doubt: tuple[float, ...]
    step_growth: float
    leak_margin: float
    centred_margin: float
    first_blob: float
    min_blob: float
    blob_scale: float
    blob_growth: float
    blob_power: float


class Mirror(NamedTuple):
    """The mirror image in the axis of each sample of the bands, (tile, scan, x).

    `paired` (tile, scan, x, 1) is 1 where there is one on the detector.
    """

    images: Array
    paired: Array


class Seam(NamedTuple):
    """The bands of ``stripes - mirrored stripes``, and their inverse variance.

    `stack` leads from all tiles' models, flattened, to each model followed by these differences.
    """

    odd: Array
    inverse: Array
    stack: Filter


def mirror_of(bands: Bands, images: np.ndarray) -> Mirror:
    """Make the `Mirror` from the `images` (tile, scan, x) of the columns. See `mirror_columns`."""
    x, own = bands.x, np.arange(bands.n_x)
    nearest = [
        part.start
        + np.rint(np.interp(own, at, np.arange(len(at)))).astype(np.int32)[images[..., at]]
        for at, part in zip(x.grids, x.slices, strict=True)
    ]
    paired = (images != own) | (np.roll(images, 1, axis=-1) == own + 1)  # the axis is its own image
    in_bands = bands.ops.upload(np.concatenate(nearest, axis=-1).astype(np.int32))
    return Mirror(in_bands, bands.constant(paired[..., x.positions, None]))


def centred_power(bands: Bands, mirror: Mirror, excess: Array) -> Array:
    """Return the part of the power `excess` (tile, scan, x, z) on both sides of the axis."""
    excess = np.maximum(excess, 0)
    opposite = bands.ops.take_x(excess, mirror.images) * mirror.paired
    opposite += (1 - mirror.paired) * bands.coarser(excess)  # no image: ask the next band
    return np.minimum(excess, opposite)


class StaticFit:
    """The fit of the static stripes of some tiles. It is refined as other errors are taken out.

    Attributes
    ----------
    coefficients, prior
        (tile, 1, x, z) over the `shapes`: the solution so far, and its prior variance.
    kept
        (tile, scan, x, z) over the bands: static power that the fit took for sample.
    """

    def __init__(
        self, scale: Scale, shapes: Shapes, mirror: Mirror, strength: float, hint: Array = 0.0
    ) -> None:
        """`hint` is a map of the size of blobs that a finer scale has seen."""
        self.scale, self.shapes, self.mirror, self.strength = scale, shapes, mirror, strength
        self.bands, self.hint = shapes.bands, hint
        self.coefficients: Array = None
        self._doubts = iter(scale.doubt)
        constant, band = shapes.bands.constant, shapes.bands.x.band[:, None]
        is_blob, size = shapes.index >= len(scale.narrow), shapes.octaves[shapes.index, 0]
        self.is_blob = constant(is_blob)
        n_narrow = shapes.slices[len(scale.narrow)].start
        first_tall = shapes.slices[sum(j == 0 for j, _ in scale.narrow)].start
        self._parts = slice(n_narrow), slice(n_narrow, None), slice(first_tall, n_narrow)
        step = scale.step_growth ** (is_blob * (size - size[is_blob].min()))
        step = np.where(shapes.octaves[shapes.index, 1] < 0, COLUMN_STEP, step)
        self._per_step = 1 / (shapes.energy * shapes.area * constant(step))
        self._per_square = 1 / (SPARSITY * shapes.energy * shapes.area**2)
        self._blob_scale = constant(
            scale.blob_scale * scale.blob_growth ** size[n_narrow:].clip(0, MAX_GROWTH)
        )
        z = shapes.bands.z
        is_tall = (z.band == z.count - 1) | (z.band > band + 1)
        usual = constant(scale.centred_margin * CENTRED_DECAY**band)
        self.centred_margin = np.maximum(usual, mirror.paired * constant(is_tall * TALL_CENTRED))
        self.centred_margin /= strength

    def observe(self, mean: Array, leak: Array, seam: Seam | None) -> None:
        """Take in the bands' `mean`, whose variance is `leak`, and the `seam`."""
        bands, shapes = self.bands, self.shapes
        self._alike = redundancy(bands, mean, leak)
        leak = leak if mean.shape[1] == 1 else leak * self._alike
        self._usual, powers = self._usual_levels(*combined(mean, leak))
        self._mean, self._pixel_power = mean, sum(powers[1:2])
        self._seam = seam and seam._replace(inverse=seam.inverse / self._alike)
        self._leak = (self.scale.leak_margin / self.strength) * leak
        self._narrow_power = sum(powers[2:3], self._pixel_power)
        self._leak += MIN_LEAK * self._narrow_power
        self._best = pooled(bands.is_detail / self._leak)  # the low-pass rest is the sample
        self._blob_share: Array = NO_SEAM_SHARE
        if self._seam is not None:
            self._best += (from_seam := pooled(self._seam.inverse))
            share = shapes.precision(from_seam) / (shapes.precision(self._best) + TINY)
            self._blob_share += (1 - NO_SEAM_SHARE) * np.minimum(share / FULL_SEAM_SHARE, 1)
        self._power, self._expected = bands.power(mean), sum(powers, self._leak)
        self._short_power = self._in_tall_band(np.maximum(self._power - self._expected, 0))
        self.kept = self._most = self._sample_power(self._power - self._leak - self._pixel_power)

    def refine(self, rounds: int) -> None:
        """Set the priors from the solution so far, and solve again, so many times."""
        bands, shapes, scale = self.bands, self.shapes, self.scale
        narrow, wide, tall = (np.s_[:, :, part] for part in self._parts)
        for _ in range(rounds):
            misfit, model, interference = self._mean, None, self._pixel_power
            if self.coefficients is not None:
                blobs, model = self.blobs, self.offsets
                among = bands.power(bands.split(blobs), 1)
                interference = interference + INTERFERENCE * among
                misfit = self._misfit(model)
            inverse, precision = self._weigh()
            amid_others = shapes.precision(self._best / (1 + self._best * interference)) + TINY
            if model is None:
                # Too narrow a prior would find only a stripe's edges, and later rounds keep that.
                usual = self._expected + self.kept
                usual[..., bands.tall] += self._short_power  # what is short leaks into that band
                unusual = np.maximum(self._power - UNUSUAL * usual, 0)
                evidence = shapes.precision(pooled(inverse) * pooled(inverse * unusual))
                prior = FIRST_VARIANCE * evidence / precision / precision
                self._ceiling = (prior * shapes.energy)[tall]
                prior[narrow] += 1 / precision[narrow]
                prior[wide] += scale.first_blob / amid_others[wide]
                prior *= shapes.energy
            else:
                prior = self.coefficients**2 * self._per_square
                size = shapes.sample(abs(blobs) + self.hint)[wide] * self._blob_scale
                size *= np.sqrt(amid_others[wide])
                prior[wide] = (size**scale.blob_power + scale.min_blob) / amid_others[wide]
            # Left to grow, a wide column would take the wall of a tube bit by bit.
            prior[tall] = np.minimum(prior[tall], self._ceiling)
            prior[wide] *= self._blob_share
            prior += self._usual
            # Several shapes can explain the same stripe. One with a small prior gets small steps,
            # or it would first take a share that the solver needs many steps to give back.
            others = np.s_[:, :, shapes.slices[0].stop :]
            diagonal = precision * self._per_step
            rivalry = np.maximum(precision[others] / amid_others[others] - 1, 0)
            self.prior, prior = prior, prior * shapes.area
            diagonal[others] += rivalry / prior[others]
            steps = scale.steps * (2 if bands.n_z < 4 else 1)  # few rows tell shapes less well
            equations = self._equations(inverse, misfit, model)
            self.coefficients = solve(*equations, prior, diagonal, self.coefficients, steps)

    @property
    def offsets(self) -> Array:
        return self.shapes.draw(self.coefficients)

    @property
    def blobs(self) -> Array:
        return self.shapes.draw(self.coefficients * self.is_blob)

    @property
    def unusual_blobs(self) -> Array:
        """The part of the blobs that stands out from their usual level."""
        return self.shapes.draw(self.coefficients * self.is_blob * (1 - self._usual / self.prior))

    def _misfit(self, model: Array) -> Array:
        """Return what the `model` leaves of the mean, and judge anew how much of it is sample."""
        misfit = self._mean - self.bands.split(model)
        # A stripe that the seam has split between the two sides must not pass for sample.
        self.kept = self._sample_power(self.bands.power(misfit) - self._leak)
        np.minimum(self.kept, self._most, out=self.kept)
        return misfit

    def _weigh(self) -> tuple[Array, Array]:
        """Return the inverse variance of the mean's bands, and how well each shape is measured."""
        inverse = (self.centred_margin * self._alike) * self.kept
        inverse += self._leak
        if doubt := next(self._doubts, 0):
            inverse += doubt * self._narrow_power
        np.divide(self.bands.is_detail, inverse, out=inverse)
        total = pooled(inverse if self._seam is None else inverse + self._seam.inverse)
        return inverse, self.shapes.precision(total) + TINY

    def _equations(self, inverse: Array, misfit: Array, model: Array) -> tuple[Any, Array, Array]:
        """Return the filters, the weight and the pull for `solve`. `misfit` is that of `model`."""
        seam, split, shapes = self._seam, self.bands.split, self.shapes
        weight = self.bands.weights * inverse
        weight, pull = pooled(weight), pooled(weight * misfit)
        if seam is None:
            return [shapes.draw, split], weight, shapes.look(split.adjoint(pull))
        odd, size = seam.odd, (len(misfit), -1, self.bands.n_x, self.bands.n_z)
        if model is not None:
            odd = odd - split(seam.stack(model.reshape(-1, 1)).reshape(size)[:, 1:])
        by_seam = self.bands.weights * seam.inverse / 2  # each pair is there twice
        pull = split.adjoint(np.concatenate([pull, by_seam * odd], axis=1))
        pull = shapes.look(seam.stack.adjoint(pull.reshape(-1, 1)).reshape(size))
        return [shapes.draw, seam.stack, split], np.concatenate([weight, by_seam], axis=1), pull

    def _usual_levels(self, mean: Array, leak: Array) -> tuple[Array, list[Array]]:
        """Return the variance that all coefficients of a shape have, and the powers in the bands.

        Those are the `leak`, and then the power of each shape that has a level.
        """
        bands, shapes, rest = self.bands, self.shapes, self.bands.z.count - 1
        variance = bands.ops.xp.full((len(mean), 1, *shapes.index.shape), TINY, np.float32)
        powers = [leak]
        for shape, (x_band, z_band) in enumerate(shapes.octaves.tolist()):
            if (x_band, z_band) not in self.scale.levels:
                continue
            margin, octaves = self.scale.levels[x_band, z_band]
            if shape >= len(self.scale.narrow) and z_band >= rest:
                break  # in the band that all rows have in common, blobs cannot be told from sample
            band, part = (x_band, min(z_band, rest)), shapes.slices[shape]
            level = bands.level(mean, margin * sum(powers[1:], leak), band, octaves)
            level /= float(shapes.gains[shape][band])
            variance[:, :, part] += shapes.spread(level)[:, :, part]
            powers.append(bands.sample(level) * shapes.band_gains[shape])
        return variance, powers

    def _in_tall_band(self, power: Array) -> Array:
        """Sum the other bands along z on the grid of the tall one."""

        def make() -> Filter:
            z = self.bands.z
            parts = [(i < z.count - 1) * resample(z.grids[-1], at) for i, at in enumerate(z.grids)]
            return Filter(self.bands.ops, [blur(self.bands.size, 0)], [sparse.hstack(parts)])

        return self.bands.once("tall", make)(power)

    def _sample_power(self, excess: Array) -> Array:
        """Estimate how much of the static power `excess` belongs to the sample."""
        bands, mirror, tall = self.bands, self.mirror, self.bands.tall
        sample = centred_power(bands, mirror, excess)
        # With no mirror image to ask, what is the same in every row is taken for the sample.
        unpaired = bands.from_octave(min(self.scale.first_slow_band, 1)) * (1 - mirror.paired)
        margin = self.strength * TALL_MARGIN
        sample[..., tall] = np.maximum(
            sample[..., tall], unpaired * (excess[..., tall] - margin * self._short_power)
        )
        return sample
