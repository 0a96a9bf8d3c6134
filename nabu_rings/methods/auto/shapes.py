"""The shapes that stripes are made of: a pixel, a whole column, and blobs of every octave.

The problem: real defects have every size, and each is sparse only in a shape of its own size. So
the model is a sum of maps, each blurred to one shape. The coefficients of all shapes lie end to end
along x in one array. A wide shape has one every few columns, which stands for them all.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse

from ..backend import Array
from .bands import Bands, Octaves
from .filters import WHOLE_COLUMN, Filter, blur, grid, resample, sections

Shape = tuple[int, int]  # octaves of blur along (x, z)
PIXEL, COLUMN = (0, 0), (0, WHOLE_COLUMN)


class Shapes:
    """The given shapes, on the maps of `bands`, with ``2**density`` coefficients in a half-width.

    Attributes
    ----------
    slices, index
        Where each shape's coefficients are, and the shape (x, 1) of each coefficient.
    area, energy
        (x, 1): the columns that a coefficient stands for, and the sum of squares of its shape.
    gains, band_gains
        The energy of each shape in each band, as (shape, x band, z band) and as (shape, x, z).
    """

    def __init__(self, bands: Bands, shapes: Sequence[Shape], density: int) -> None:
        ops, n_x, n_z = bands.ops, bands.n_x, bands.n_z
        grids = [grid(n_x, 2 ** max(0, j - density)) for j, _ in shapes]
        lengths = [len(at) for at in grids]
        self.slices, self.index = sections(lengths), np.repeat(range(len(shapes)), lengths)[:, None]
        self.bands, self.octaves = bands, np.array(shapes)
        along_z = [blur(n_z, i) for _, i in shapes]
        along_x = [blur(n_x, j, at) for (j, _), at in zip(shapes, grids, strict=True)]
        self.look = Filter(ops, along_x, along_z if self.octaves[:, 1].any() else [])
        self.sample = Filter(ops, [blur(n_x, 0, np.concatenate(grids))])

        x_energy, x_gain = zip(*(bands.x.response(j) for j, _ in shapes), strict=True)
        z_energy, z_gain = zip(*(bands.z.response(i) for _, i in shapes), strict=True)
        self.area = bands.constant((n_x / np.array(lengths))[self.index])
        self.energy = bands.constant(np.multiply(x_energy, z_energy)[self.index])
        self.gains = np.array(x_gain)[:, :, None] * np.array(z_gain)[:, None]
        self.band_gains = bands.constant(self.gains[:4, bands.x.band[:, None], bands.z.band])

        def weighted_sum(octaves: Octaves, gain: np.ndarray, at: np.ndarray) -> sparse.csr_matrix:
            parts = zip(octaves.shares * gain, octaves.grids, strict=True)
            return sparse.hstack([weight * resample(at, given) for weight, given in parts], "csr")

        self._precision = Filter(
            ops,
            [
                blur(len(at), min(j, density)) @ weighted_sum(bands.x, gain, at)
                for (j, _), gain, at in zip(shapes, x_gain, grids, strict=True)
            ],
            [
                matrix @ weighted_sum(bands.z, gain, np.arange(n_z))
                for matrix, gain in zip(along_z, z_gain, strict=True)
            ],
        )

    def draw(self, coefficients: Array) -> Array:
        """Return the sum of the shapes, (tile, n_x, n_z). `look` is the adjoint of this."""
        return self.look.adjoint(coefficients)

    def precision(self, inverse_variance: Array) -> Array:
        """Return how well each shape is measured, if the bands have this inverse variance."""
        return self._precision(inverse_variance)

    def solve(
        self,
        push: Callable[[Array], Array],
        pull: Array,
        prior: Array,
        diagonal: Array,
        start: Array | None,
        steps: int,
    ) -> Array:
        """Improve the coefficients `start`, in place, by conjugate gradients. None is zeros.

        The data `pull` on their drawing as it is now, and less so by ``push(change)`` once that
        changes. `diagonal` is roughly that of this matrix for the coefficients: it preconditions.
        """
        precision, residual = 1 / prior, self.look(pull)
        preconditioner = 1 / (diagonal + precision)
        if start is None:
            start = np.zeros_like(residual)
        else:
            residual -= precision * start
        direction = preconditioner * residual
        shape = -1, residual.shape[-2] * residual.shape[-1]
        error = (direction * residual).reshape(shape).sum(axis=1)
        vectors = [
            v.reshape(shape) for v in (start, residual, direction, precision, preconditioner)
        ]
        for _ in range(steps):
            pushed = self.look(push(self.draw(direction))).reshape(shape)
            error = self.bands.ops.cg_step([*vectors[:3], pushed, *vectors[3:]], error)
        return start
