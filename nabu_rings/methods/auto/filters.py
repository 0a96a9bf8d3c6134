"""Linear filters of the maps (x, z), as a sparse matrix along x and small dense ones along z.

All are built from one blur. `octaves` of it are a triangle of half-width ``2**octaves``, with the
borders mirrored. A blurred map needs fewer samples, so most filters also change the grid.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ...cpu.auto_fit import LANES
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
    """A linear map of (..., x, z), and its adjoint.

    Parameters
    ----------
    along_x
        A matrix, or several whose results are laid end to end along x.
    along_z
        A matrix for each of those, or none to leave z alone.
    """

    def __init__(self, ops: Operations, along_x: Sequence, along_z: Sequence = ()) -> None:
        self.ops = ops
        self._x = sparse.vstack(list(map(sparse.csr_matrix, along_x)), "csr", np.float32)
        self._z = np.array([m.toarray() if sparse.issparse(m) else m for m in along_z], "f")
        # A single matrix along z is applied on the side where x is shorter.
        self._z_is_first = len(self._z) == 1 and self._x.shape[1] <= self._x.shape[0]
        self._lengths = [self._x.shape[1]] if self._z_is_first else [m.shape[0] for m in along_x]
        self.tables = self._tables(self._x, [m.T for m in self._z], self._z_is_first)

    def __call__(self, maps: Array) -> Array:
        return self.ops.filter(self.tables, maps)

    def adjoint(self, maps: Array) -> Array:
        return self.ops.filter(self._backward, maps)

    @cached_property
    def _backward(self) -> Tables:
        return self._tables(self._x.T.tocsr(), self._z, len(self._z) > 0 and not self._z_is_first)

    def _tables(self, along_x: sparse.csr_matrix, along_z: Any, z_is_first: bool) -> Tables:
        along_x.sum_duplicates()
        along_x.eliminate_zeros()
        parts = along_x.indptr.astype(np.int32), along_x.indices.astype(np.int32), along_x.data
        in_blocks = self._in_blocks(along_z, self._lengths[: len(along_z)])
        return Tables._make([*map(self.ops.upload, parts), *in_blocks, z_is_first])

    def _in_blocks(self, along_z: Any, lengths: list[int]) -> list[Any]:
        matrices = np.array(along_z, "f") if len(along_z) else np.zeros((0, 0, 0), "f")
        count, n_in, n_z = matrices.shape
        blocks = np.zeros((count, n_in, n_z + -n_z % LANES), np.float32)
        blocks[..., :n_z] = matrices
        is_used = np.swapaxes(
            blocks.reshape(count, n_in, -(-n_z // LANES), LANES).any(axis=3), 1, 2
        )
        used = np.dstack([is_used.sum(axis=2), np.argsort(~is_used, kind="stable")])
        edges = np.cumsum([0, *lengths], dtype=np.int32)
        return [*map(self.ops.upload, (blocks, used.astype(np.int32), edges)), n_z]

    def and_along_z(self, matrix: np.ndarray, maps: Array) -> Array:
        """Apply a filter that leaves z alone, and then this `matrix` along z."""
        in_blocks = self._in_blocks([matrix.T], [self._x.shape[0]])
        return self.ops.filter(Tables._make([*self.tables[:3], *in_blocks, False]), maps)

    def mix(self, stack: Array) -> Array:
        """Apply the matrix along x to axis -3 of a `stack` of maps."""
        mixed = self(stack.reshape(*stack.shape[:-2], -1))
        return mixed.reshape(*mixed.shape[:-1], *stack.shape[-2:])
