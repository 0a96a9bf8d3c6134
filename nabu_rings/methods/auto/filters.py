"""Linear filters of the maps (x, z), as a sparse matrix along x and small dense ones along z.

All are built from one blur. `octaves` of it are a triangle of half-width ``2**octaves``, with the
borders mirrored. A blurred map needs fewer samples, so most filters also change the grid.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from ...cpu.auto_fit import HALF
from ..backend import Array
from .operations import Operations, Tables

WHOLE_COLUMN = -1  # as octaves along z: the mean of the tile's rows


def grid(n: int, step: float) -> np.ndarray:
    """Return evenly spread positions among `n` samples, about `step` apart."""
    count = max(1, round(n / step))
    return ((np.arange(count) + 0.5) * n / count).astype(int)


def regular_grid(n: int, step: int) -> np.ndarray:
    """Return positions among `n` samples that are exactly `step` apart."""
    return np.arange((n - 1) % step // 2, n, step)


def blur(n: int, octaves: int, at: np.ndarray | None = None) -> sparse.csr_matrix:
    """Return the matrix that blurs `n` samples, and reads the result at the positions `at`."""
    at = np.arange(n) if at is None else np.asarray(at)
    if octaves == WHOLE_COLUMN:
        return sparse.csr_matrix(np.full((len(at), n), 1 / n))
    width = 2**octaves
    offsets = np.arange(1 - width, width)
    columns = (at[:, None] + offsets).ravel() % (2 * n)
    columns = np.minimum(columns, 2 * n - 1 - columns)
    weights = np.tile((width - abs(offsets)) / width**2, len(at))
    starts = np.arange(len(at) + 1) * len(offsets)
    matrix = sparse.csr_matrix((weights, columns, starts), (len(at), n))
    matrix.sum_duplicates()
    return matrix


def blur_keeping_slopes(n: int, octaves: int, at: np.ndarray) -> sparse.csr_matrix:
    """Return `blur`, changed near the borders so that it leaves a straight line as it is.

    Mirrored, a slope at the border would be a kink, which looks like a wide stripe.
    """
    matrix, x = blur(n, octaves, at), np.arange(n)
    error, span = at - matrix @ x, min(2 ** (octaves + 1), n)
    slope = (x[:span] - (span - 1) / 2) / max(span * (span**2 - 1) / 12, 1e-9)  # by least squares
    for side, start in [(error < -1e-6, 0), (error > 1e-6, n - span)]:
        row = sparse.csr_matrix((slope, start + x[:span], [0, span]), (1, n))
        matrix = matrix + sparse.csr_matrix((error * side)[:, None]) @ row
    return matrix


def resample(at: np.ndarray, given: np.ndarray) -> sparse.csr_matrix:
    """Return the matrix from the positions `given` to `at`. It interpolates, or averages."""
    if len(at) < len(given):
        matrix = resample(given, at).T.tocsr()
        matrix.data /= np.repeat(np.ravel(matrix.sum(axis=1)), np.diff(matrix.indptr))
        return matrix
    place = np.interp(at, given, np.arange(len(given)))
    columns = np.minimum(place.astype(int)[:, None] + (0, 1), len(given) - 1).ravel()
    weights = np.stack([1 - place % 1, place % 1], axis=1).ravel()
    return sparse.csr_matrix((weights, columns, 2 * np.arange(len(at) + 1)), (len(at), len(given)))


def sections(lengths: Sequence[int]) -> list[slice]:
    """Return the slices of parts that are laid end to end."""
    edges = np.cumsum([0, *lengths]).tolist()
    return list(map(slice, edges, edges[1:]))


class Filter:
    """A linear map of (..., x, z).

    Parameters
    ----------
    along_x
        A matrix, or several whose results are laid end to end along x.
    along_z
        A matrix for each of those, or none to leave z alone. If their results differ in height,
        they are flattened, and the whole has the shape (..., value, 1).
    """

    def __init__(self, ops: Operations, along_x: Sequence, along_z: Sequence = ()) -> None:
        self.ops, lengths = ops, [matrix.shape[0] for matrix in along_x]
        self._x = sparse.vstack(list(map(sparse.csr_matrix, along_x)), "csr", np.float32)
        self._x.sum_duplicates()
        self._x.eliminate_zeros()
        self._z = [m.toarray() if sparse.issparse(m) else m for m in along_z]
        self._given = self._x.shape[1], self._z[0].shape[1] if along_z else 1
        # A single matrix along z is applied on the side where x is shorter.
        z_is_first = len(along_z) == 1 and self._x.shape[1] <= self._x.shape[0]
        self._lengths = [self._x.shape[1]] if z_is_first else lengths[: len(along_z)]
        heights = [len(matrix) for matrix in self._z] or [1]
        is_flat = len(set(heights)) > 1
        self.shape = (int(np.dot(lengths, heights)), 1) if is_flat else (sum(lengths), heights[0])
        self.tables = self._tables(z_is_first)

    def __call__(self, maps: Array) -> Array:
        tables, (n_x, n_z) = self.tables, self.shape
        if not self._z and maps.shape[-1] != 1:
            tables = tables._replace(n_z=(n_z := maps.shape[-1]))
        return self.ops.filter(tables, maps.ravel()).reshape(*maps.shape[:-2], n_x, n_z)

    @cached_property
    def adjoint(self) -> "Filter":
        other = object.__new__(Filter)
        other.ops, other._x, other._z = self.ops, self._x.T.tocsr(), [m.T for m in self._z]
        other._lengths, other._given, other.shape = self._lengths, self.shape, self._given
        other.tables = other._tables(bool(self._z) and not self.tables.z_is_first)
        return other

    def _tables(self, z_is_first: bool) -> Tables:
        sides = np.array([matrix.shape[::-1] for matrix in self._z], np.int32).reshape(-1, 2)
        n_in, n_out = sides.max(axis=0, initial=0)
        matrices = np.zeros((len(sides), n_in, n_out + -n_out % HALF), np.float32)
        for padded, matrix in zip(matrices, self._z, strict=True):
            padded[: matrix.shape[1], : len(matrix)] = matrix.T
        parts = np.zeros((len(sides) + 1, 4), np.int32)
        parts[1:, :2], parts[:-1, 2:] = np.cumsum(sides * np.c_[self._lengths], axis=0), sides
        rows = self._x.indptr.astype(np.int32), self._x.indices.astype(np.int32), self._x.data
        n_z = int(n_out if z_is_first else n_in) or 1
        arrays = map(self.ops.upload, (*rows, matrices, parts))
        return Tables._make([*arrays, self._x.shape[1], n_z, z_is_first, *parts[-1, :2].tolist()])

    def mix(self, stack: Array) -> Array:
        """Apply the matrix along x to axis -3 of a `stack` of maps."""
        mixed = self(stack.reshape(*stack.shape[:-2], -1))
        return mixed.reshape(*mixed.shape[:-1], *stack.shape[-2:])
