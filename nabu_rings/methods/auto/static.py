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

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..backend import Array
from .bands import TINY, Bands
from .filters import Filter, blur, resample
from .measurement import combined, pooled
from .shapes import Shape, Shapes

NO_IMAGE_OCTAVES = 2  # a column with no mirror image asks the band this much coarser instead


@dataclass(frozen=True)
class Scale:
    """The choices for one scale of the fit: the full detector, or the binned one."""

    shapes: tuple[Shape, ...]
    n_narrow: int  # the first shapes. The rest are blobs
    # For the first shapes: the band (x, z) that shows the usual level, the margin over what is
    # known to be in that band, and the octaves of columns to average over.
    levels: tuple[tuple[tuple[int, int], float, int], ...]
    first_slow_band: int
    rounds: tuple[int, int]  # before and after the other terms
    steps: int  # of the solver, in each round
    blob_scale: (
        float  # of a blob's prior. It doubles with each octave: few large blobs are likelier
    )
    blob_growth: float = 2.0
    step_growth: float = (
        2.0  # wide blobs converge last, so their steps grow by this with each octave
    )
    leak_margin: float = 2.0  # the sample is stronger in the mean than in its harmonics
    centred_margin: float = 1.6  # likewise for centred structure
    tall_margin: float = 30.0  # power in all rows beyond this times the rest is a tall feature
    min_leak: float = 0.015  # of the single pixels' variance: no band is trusted without limit
    sparsity: float = 2.5  # a narrow coefficient keeps its own variance only well above the usual
    first_variance: float = 10.0  # the first prior, over the unusual power around a coefficient
    first_blob: float = 3.0
    interference: float = 1.6
    even_discount: float = 0.4
    no_seam_share: float = 0.7
    seam_error: float = 0.4
    unusual: float = 2.0
    power: float = 1.0
    centred_growth: float = 1.0
    hint: float = 1.0
    floor: float = 1e-2


class Mirror(NamedTuple):
    """The mirror image in the axis, for each tile and scan.

    `columns` and `band_columns` (tile, scan, x) have the image of each column, and the nearest one
    in each band. `paired` (tile, scan, x, 1) is 1 in the bands where there is one.
    """

    columns: Array
    band_columns: Array
    paired: Array


class Seam(NamedTuple):
    """The bands of ``stripes - mirrored stripes``, their inverse variance, and the mirroring."""

    odd: Array
    inverse: Array
    less_its_image: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]


def mirror_of(bands: Bands, images: np.ndarray) -> Mirror:
    """Make the `Mirror` from the `images` (tile, scan, x) of the columns. See `mirror_columns`."""
    x, own = bands.x, np.arange(bands.n_x)
    nearest = [
        part.start
        + np.rint(np.interp(own, at, np.arange(len(at)))).astype(np.int32)[images[..., at]]
        for at, part in zip(x.grids, x.slices, strict=True)
    ]
    paired = (images != own) | (np.roll(images, 1, axis=-1) == own + 1)  # the axis is its own image
    upload = bands.ops.upload
    return Mirror(
        upload(images.astype(np.int32)),
        upload(np.concatenate(nearest, axis=-1).astype(np.int32)),
        bands.constant(paired[..., x.positions, None]),
    )


def centred_power(bands: Bands, mirror: Mirror, excess: Array) -> Array:
    """Return the part of the power `excess` (tile, scan, x, z) on both sides of the axis."""
    excess = np.maximum(excess, 0)
    opposite = bands.ops.take_x(excess, mirror.band_columns) * mirror.paired
    opposite += (1 - mirror.paired) * bands.coarser(excess, NO_IMAGE_OCTAVES)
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

    def __init__(self, scale: Scale, shapes: Shapes, mirror: Mirror, strength: float) -> None:
        self.scale, self.shapes, self.mirror, self.strength = scale, shapes, mirror, strength
        self.bands = bands = shapes.bands
        is_blob, size = shapes.index >= scale.n_narrow, shapes.octaves[shapes.index, 0]
        self.is_blob = bands.constant(is_blob)
        self.step = bands.constant(scale.step_growth ** (is_blob * (size - size[is_blob].min())))
        self.blob_scale = bands.constant(is_blob * scale.blob_scale * scale.blob_growth**size)
        margin = scale.centred_margin * scale.centred_growth ** bands.x.band[:, None]
        self.centred_margin = bands.constant(margin / strength)
        self.coefficients: Array = None
        self.hint: Array = 0.0

    def refine(self, mean: Array, leak: Array, seam: Seam | None, rounds: int) -> None:
        """Fit the bands' `mean`, whose variance is `leak`, and the `seam`."""
        bands, shapes, scale = self.bands, self.shapes, self.scale
        usual, powers = self._usual_levels(*combined(mean, leak))
        pixel_power, usual_power = powers[1], sum(powers[1:], powers[0])
        leak = (scale.leak_margin / self.strength) * leak + scale.min_leak * sum(
            powers[2:3], pixel_power
        )
        best = pooled(bands.is_detail / leak)  # the low-pass rest is the sample
        blob_share, seam_inverse = scale.no_seam_share, 0
        if seam is not None:
            seam = seam._replace(
                inverse=seam.inverse / (1 + scale.seam_error * pixel_power * seam.inverse)
            )
            best = best + (seam_inverse := pooled(seam.inverse))
            from_seam = shapes.precision(seam_inverse) / (shapes.precision(best) + TINY)
            blob_share += (1 - blob_share) * np.minimum(from_seam / 0.4, 1)
        unexplained = bands.power(mean)
        short_power = self._in_tall_band(np.maximum(unexplained - usual_power - leak, 0))
        self.kept = most = self._sample_power(unexplained - leak - pixel_power, short_power)

        def precision_amid(interference: Array) -> Array:
            return shapes.precision(best / (1 + best * interference)) + TINY

        for _ in range(rounds):
            misfit, model = mean.copy(), None
            if self.coefficients is not None:
                misfit -= bands.split(model := shapes.draw(self.coefficients))
                # A stripe that the seam has split between the two sides must not pass for sample.
                self.kept = self._sample_power(bands.power(misfit) - leak, short_power)
                np.minimum(self.kept, most, out=self.kept)
            inverse = bands.is_detail / (leak + self.centred_margin * self.kept)
            precision = shapes.precision(pooled(inverse) + seam_inverse) + TINY
            if model is None:
                # Too narrow a prior would find only a stripe's edges, and later rounds keep that.
                unusual = unexplained - scale.unusual * (usual_power + leak + self.kept)
                evidence = pooled(inverse) * pooled(inverse * np.maximum(unusual, 0))
                seen = scale.first_variance * shapes.precision(evidence) / precision / precision
                amid_others = precision_amid(pixel_power)
                narrow = shapes.energy * (seen + 1 / precision)
                wide = self.is_blob * shapes.energy * (seen + scale.first_blob / amid_others)
            else:
                blobs = self.blobs
                amid_others = precision_amid(
                    pixel_power + scale.interference * bands.power(bands.split(blobs), 1)
                )
                narrow = self.coefficients**2 / (scale.sparsity * shapes.energy)
                size = shapes.sample(self._one_sided(blobs) + scale.hint * self.hint)
                significance = size * np.sqrt(amid_others) * self.blob_scale
                wide = (significance**scale.power + scale.floor * self.is_blob) / amid_others
            self.prior = usual + (1 - self.is_blob) * narrow + blob_share * wide + TINY
            # Several shapes can explain the same stripe. One with a small prior gets small steps,
            # or it would first take a share that the solver needs many steps to give back.
            rivalry = np.maximum(precision / amid_others - 1, 0) / self.prior
            rivalry[..., shapes.slices[0], :] = 0
            diagonal = (precision / (shapes.energy * self.step) + rivalry) / shapes.area
            self._solve(bands.weights * inverse, misfit, seam, model, diagonal)

    @property
    def offsets(self) -> Array:
        return self.shapes.draw(self.coefficients)

    @property
    def blobs(self) -> Array:
        return self.shapes.draw(self.coefficients * self.is_blob)

    def _solve(
        self, weight: Array, misfit: Array, seam: Seam | None, model: Array, diagonal: Array
    ) -> None:
        """Improve the coefficients, whose `model` now leaves this `misfit` of the mean."""
        shapes, split, total_weight = self.shapes, self.bands.split, pooled(weight)
        pull = split.adjoint(pooled(weight * misfit))
        if seam is not None:
            seam_weight = self.bands.weights * seam.inverse / 2  # each pair is there twice
            odd = seam.odd if model is None else seam.odd - split(seam.less_its_image(model))
            pull += seam.adjoint(split.adjoint(seam_weight * odd))

        def normal(coefficients: Array) -> Array:
            in_bands = split(drawn := shapes.draw(coefficients))
            in_bands *= total_weight
            pushed = split.adjoint(in_bands)
            if seam is not None:
                pushed += seam.adjoint(
                    split.adjoint(seam_weight * split(seam.less_its_image(drawn)))
                )
            return shapes.look(pushed)

        steps = self.scale.steps * (
            2 if self.bands.n_z < 4 else 1
        )  # few rows tell shapes less well
        self.coefficients = shapes.solve(
            normal, shapes.look(pull), self.prior * shapes.area, diagonal, self.coefficients, steps
        )

    def _usual_levels(self, mean: Array, leak: Array) -> tuple[Array, list[Array]]:
        """Return the variance that all coefficients of a shape have, and the powers in the bands.

        Those are the `leak`, and then the power of each of the first shapes.
        """
        bands, shapes, rest = self.bands, self.shapes, self.bands.z.count - 1
        variance = bands.ops.xp.zeros((len(mean), 1, len(shapes.index), 1), np.float32)
        powers = [leak]
        for shape, ((x_band, z_band), margin, octaves) in enumerate(self.scale.levels):
            if shape and z_band >= rest:
                break  # in the band that all rows have in common, blobs cannot be told from sample
            band, part = (x_band, min(z_band, rest)), shapes.slices[shape]
            level = bands.level(mean, margin * sum(powers[1:], leak), band, octaves)
            level /= float(shapes.gains[shape][band])
            variance[:, :, part] = shapes.sample(level)[:, :, part]
            powers.append(bands.sample(level) * shapes.band_gains[shape])
        return variance, powers

    def _one_sided(self, blobs: Array) -> Array:
        """Return the size of the `blobs`, less a share of what their mirror image has too."""
        columns = self.mirror.columns[:, :1]
        image = self.bands.ops.take_x(blobs, columns) * self.mirror.paired[:, :1, : self.bands.n_x]
        on_both_sides = np.maximum(np.minimum(blobs, image), np.minimum(-blobs, -image))
        return abs(blobs) - self.scale.even_discount * np.maximum(on_both_sides, 0)

    def _in_tall_band(self, power: Array) -> Array:
        """Sum the other bands along z on the grid of the tall one."""

        def make() -> Filter:
            z = self.bands.z
            parts = [(i < z.count - 1) * resample(z.grids[-1], at) for i, at in enumerate(z.grids)]
            return Filter(self.bands.ops, [blur(self.bands.size, 0)], [sparse.hstack(parts)])

        return self.bands.once("tall", make)(power)

    def _sample_power(self, excess: Array, short_power: Array) -> Array:
        """Estimate how much of the static power `excess` belongs to the sample."""
        bands, mirror, tall = self.bands, self.mirror, self.bands.tall
        sample = centred_power(bands, mirror, excess)
        # With no mirror image to ask, what is the same in every row is taken for the sample.
        unpaired = bands.from_octave(min(self.scale.first_slow_band, 1)) * (1 - mirror.paired)
        margin = self.strength * self.scale.tall_margin
        sample[..., tall] = np.maximum(
            sample[..., tall], unpaired * (excess[..., tall] - margin * short_power)
        )
        return sample
