"""The self-check of the steps that a file's slabs take on the GPU before and after the method."""

from collections.abc import Iterator

import numpy as np

from ...cuda.backend import CudaBackend
from ...cuda.self_check import Check
from ...methods.backend import CpuBackend
from ...methods.flatfield import COUNTS, FlatField

N_ANGLES, N_ROWS, N_X = 24, 3, 301


def _results() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Normalise shuffled frames with two series of flats, and every kind of missing value."""
    rng = np.random.default_rng(0)
    counts = rng.uniform(2000, 9000, (N_ANGLES, N_ROWS, N_X))
    counts[1, 2, 3] = counts[2, 1] = counts[5] = 0
    flats = rng.uniform(9000, 11000, (2, N_ROWS, N_X)).astype(np.float32)
    flats[:, 1, 7] = np.nan
    darks = rng.uniform(50, 150, (2, N_ROWS, N_X)).astype(np.float32)
    index = np.linspace(0, 1, N_ANGLES, dtype=np.float32)
    doses = np.linspace(1.1, 0.9, N_ANGLES, dtype=np.float32)
    eigen_flats = rng.normal(0, 0.01, (2, N_ROWS, N_X)).astype(np.float32)
    per_frame = np.column_stack([index, index, doses, *rng.normal(0, 1, (2, N_ANGLES))])
    is_blank, order = np.arange(N_ANGLES) == 5, rng.permutation(N_ANGLES)
    field = FlatField(flats, darks, eigen_flats, per_frame.astype(np.float32), is_blank, True, 0.01)

    def convert(raw: np.ndarray, level: float, backend: CpuBackend) -> np.ndarray:
        out = np.full(raw.shape, np.nan, np.float32)
        backend.conversion(raw, field, order, out).finish(level)
        return out

    for dtype, level in {"uint16": 1.0, "float32": COUNTS}.items():
        raw = counts.astype(dtype)
        yield convert(raw, level, CpuBackend()), convert(raw, level, CudaBackend())


FLAT_FIELD_CHECK = Check("the flat-field", "flat-field", _results)
