"""Linear filters of the maps (x, z), as a sparse matrix along x and small dense ones along z.

All are built from one blur. `octaves` of it are a triangle of half-width ``2**octaves``, with the
borders mirrored. A blurred map needs fewer samples, so most filters also change the grid.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from ...cpu.auto_fit import LANES
from ..backend import Array
from .operations import Operations, SparseRows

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


def sparse_rows(ops: Operations, matrix: sparse.spmatrix | np.ndarray) -> SparseRows:
    matrix = sparse.csr_matrix(matrix, dtype=np.float32, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.sort_indices()
    parts = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    return SparseRows(*map(ops.upload, parts))


class Filter:
    """A linear map of (..., x, z), and its adjoint.

    Parameters
    ----------
    along_x
        A sparse matrix, or several whose results are laid end to end along x.
    along_z
        A matrix for each of those, or None to leave z alone.
    """

    def __init__(self, ops: Operations, along_x: Sequence, along_z: Sequence | None = None) -> None:
        self.ops, self._x = ops, sparse.vstack(along_x, format="csr", dtype=np.float32)
        self.along_x = sparse_rows(ops, self._x)
        self._z: np.ndarray | None = None
        self._backward: tuple[SparseRows, Array] | None = None
        self._z_is_first = False
        if along_z is not None:
            self._z = np.array([m.toarray() if sparse.issparse(m) else m for m in along_z], "f")
            # A single matrix along z is applied on the side where x is shorter.
            self._z_is_first = len(self._z) == 1 and self._x.shape[1] <= self._x.shape[0]
            lengths = [self._x.shape[1]] if self._z_is_first else [m.shape[0] for m in along_x]
            self._edges = ops.upload(np.cumsum([0, *lengths], dtype=np.int32))
            self.along_z = self._banded(self._z.swapaxes(1, 2))

    def __call__(self, maps: Array) -> Array:
        if self._z_is_first:
            return self.ops.multiply_x(self.along_x, self.ops.multiply_z(*self.along_z, maps))
        maps = self.ops.multiply_x(self.along_x, maps)
        return maps if self._z is None else self.ops.multiply_z(*self.along_z, maps)

    def adjoint(self, maps: Array) -> Array:
        ops = self.ops
        if self._backward is None:
            banded: Any = None if self._z is None else self._banded(self._z)
            self._backward = sparse_rows(ops, self._x.T), banded
        along_x, along_z = self._backward
        if self._z_is_first:
            return ops.multiply_z(
                along_z[0], along_z[1], self._edges, ops.multiply_x(along_x, maps)
            )
        if along_z:
            maps = ops.multiply_z(along_z[0], along_z[1], self._edges, maps)
        return ops.multiply_x(along_x, maps)

    def _banded(self, matrices: np.ndarray) -> tuple[Array, Array, Array]:
        """Return the arguments of `Operations.multiply_z`."""
        is_used = np.logical_or.reduceat(matrices != 0, range(0, matrices.shape[2], LANES), axis=2)
        spans = is_used.argmax(axis=1), is_used.shape[1] - is_used[:, ::-1].argmax(axis=1)
        upload = self.ops.upload
        return upload(matrices), upload(np.stack(spans, axis=2).astype(np.int32)), self._edges
