"""The shapes that stripes are made of: a pixel, a narrow or wide column, and blobs of every octave.

The problem: real defects have every size, and each is sparse only in a shape of its own size. So
the model is a sum of maps, each blurred to one shape. The coefficients of all shapes lie end to end
in one array. A wide shape has one every few pixels, which stands for them all.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..backend import Array
from .bands import Bands, Octaves
from .filters import WHOLE_COLUMN, Filter, blur, grid, resample, sections

Shape = tuple[int, int]  # octaves of blur along (x, z)
PIXEL, COLUMN, WIDE_COLUMN = (0, 0), (0, WHOLE_COLUMN), (1, WHOLE_COLUMN)


class Shapes:
    """The given shapes, on the maps of `bands`, with ``2**density`` coefficients in a half-width.

    Attributes
    ----------
    slices, index
        Where each shape's coefficients are, and the shape (value, 1) of each coefficient.
    area, energy
        (value, 1): the pixels that a coefficient stands for, and the sum of squares of its shape.
    gains, band_gains
        The energy of each shape in each band, as (shape, x band, z band) and as (shape, x, z).
    look, draw
        The filter from a map to the coefficients, and its adjoint: the sum of the shapes.
    sample, spread
        The filters that read a map (x, z) and a line (x, 1) at each coefficient.
    precision
        The filter from the bands' inverse variance to how well each shape is measured.
    """

    def __init__(self, bands: Bands, shapes: Sequence[Shape], density: int) -> None:
        ops, n_x, n_z = bands.ops, bands.n_x, bands.n_z
        at_x = [grid(n_x, 2 ** max(0, j - density)) for j, _ in shapes]
        at_z = [grid(n_z, n_z if i < 0 else 2 ** max(0, i - density)) for _, i in shapes]
        along_x = [blur(n_x, j, at) for (j, _), at in zip(shapes, at_x, strict=True)]
        along_z = [blur(n_z, i, at) for (_, i), at in zip(shapes, at_z, strict=True)]
        self.bands, self.octaves = bands, np.array(shapes)
        self.look = Filter(ops, along_x, along_z)
        self.draw = self.look.adjoint
        columns = [blur(n_x, 0, at) for at in at_x]
        self.sample = Filter(ops, columns, [blur(n_z, 0, at) for at in at_z])
        self.spread = Filter(ops, columns, [np.ones((len(at), 1)) for at in at_z])

        counts = np.array([len(x) * len(z) for x, z in zip(at_x, at_z, strict=True)])
        lengths = counts // self.look.shape[1]
        self.slices = sections(lengths)
        self.index = np.repeat(range(len(shapes)), counts).reshape(self.look.shape)
        x_energy, x_gain = zip(*(bands.x.response(j) for j, _ in shapes), strict=True)
        z_energy, z_gain = zip(*(bands.z.response(i) for _, i in shapes), strict=True)
        self.area = bands.constant((n_x * n_z / counts)[self.index])
        self.energy = bands.constant(np.multiply(x_energy, z_energy)[self.index])
        self.gains = np.array(x_gain)[:, :, None] * np.array(z_gain)[:, None]
        self.band_gains = bands.constant(self.gains[:, bands.x.band[:, None], bands.z.band])

        def weighted_sum(octaves: Octaves, gain: np.ndarray, at: np.ndarray) -> sparse.csr_matrix:
            parts = zip(octaves.shares * gain, octaves.grids, strict=True)
            return sparse.hstack([weight * resample(at, given) for weight, given in parts], "csr")

        self.precision = Filter(
            ops,
            [
                blur(len(at), min(j, density)) @ weighted_sum(bands.x, gain, at)
                for (j, _), gain, at in zip(shapes, x_gain, at_x, strict=True)
            ],
            [
                matrix @ weighted_sum(bands.z, gain, np.arange(n_z))
                for matrix, gain in zip(along_z, z_gain, strict=True)
            ],
        )

    def finest(self, coefficients: Array) -> Array:
        """Return those of the first shape, which has one for each pixel, as a map (x, z)."""
        size = self.bands.n_x, self.bands.n_z
        return coefficients[:, :, self.slices[0]].reshape(*coefficients.shape[:2], *size)


def solve(
    filters: Sequence[Filter],
    weight: Array,
    pull: Array,
    prior: Array,
    diagonal: Array,
    start: Array | None,
    steps: int,
) -> Array:
    """Improve the coefficients `start`, in place, by conjugate gradients. None is zeros.

    The `filters` lead from them to what was measured, which has this `weight`. Its `pull` is on the
    coefficients as they are, and is used up. `diagonal` is roughly that of the data's matrix.
    """
    precision, residual = 1 / prior, pull
    preconditioner = 1 / (diagonal + precision)
    if start is None:
        start = np.zeros_like(residual)
    else:
        residual -= precision * start
    direction = preconditioner * residual
    vectors = [
        v.reshape(len(v), -1) for v in (start, residual, direction, precision, preconditioner)
    ]
    chain = [each.tables for each in (*filters, *(each.adjoint for each in filters[::-1]))]
    filters[0].ops.solve(chain, weight, vectors, (vectors[1] * vectors[2]).sum(axis=1), steps)
    return start
