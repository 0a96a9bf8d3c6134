"""Measuring and removing one value for each column: `nabu_rings.cpu.profiles` for CUDA."""

import numpy as np

from ..methods.backend import Array
from .runtime import blocks, cp, empty, launch, stack, widest_access

THREADS = 128
RUN = 32  # angles that one thread covers


def column_means(sinos: Array, skipped: Array) -> Array:
    """Return float64 means ``(n_z, n_x)``, and flag the sinograms with a non-finite value."""
    n_z, n_angles, n_x = sinos.shape
    partial = empty(n_z, blocks(n_angles, RUN), n_x)
    width = widest_access(sinos, partial)
    arguments = (stack(sinos), n_angles, n_x, stack(partial))
    launch("profiles.cu:sum_runs", _grid(sinos, width), (THREADS,), *arguments, WIDTH=width)
    return _add_runs(partial, 1 / n_angles, skipped)


def column_roughness(sinos: Array, around: Array, skipped: Array) -> Array:
    """Return the sums of `nabu_rings.cpu.profiles.column_roughness`, with the same flags."""
    n_z, n_angles, n_x = sinos.shape
    partial = empty(n_z, blocks(n_angles, RUN), n_x)
    arguments = (stack(sinos), n_angles, n_x, around, stack(partial))
    launch("profiles.cu:roughness_of_runs", _grid(sinos, 1), (THREADS,), *arguments, WIDTH=1)
    return _add_runs(partial, 1, skipped)


def remove_stripes(
    source: Array, target: Array, stripes: Array, skipped: Array, divide: bool = False
) -> None:
    """Subtract or divide by `stripes`: a stack like `source`, or with one angle for all."""
    _, n_angles, n_x = source.shape
    width = widest_access(source, target, stripes)
    repeated = stack(stripes)
    if stripes.shape[1] == 1:
        repeated["row_step"] = 0
    arguments = (stack(source), stack(target), n_angles, n_x, repeated, divide, skipped)
    launch("profiles.cu:remove_stripes", _grid(source, width), (THREADS,), *arguments, WIDTH=width)


def _grid(sinos: Array, width: int) -> tuple[int, int, int]:
    n_z, n_angles, n_x = sinos.shape
    return blocks(n_x, THREADS * width), blocks(n_angles, RUN), n_z


def _add_runs(partial: Array, scale: float, skipped: Array) -> Array:
    n_z, n_runs, n_x = partial.shape
    totals = cp.empty((n_z, n_x), np.float64)
    arguments = (stack(partial), n_runs, n_x, np.float64(scale), totals, skipped)
    launch("profiles.cu:add_runs", (blocks(n_x, THREADS), n_z), (THREADS,), *arguments, WIDTH=1)
    return totals
