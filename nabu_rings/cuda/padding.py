"""Padding along x on the device."""

from ..methods.backend import Array
from .runtime import empty, launch, stack

THREADS = 256


def pad(rows: Array, columns: Array) -> Array:
    """Pad a stack by a table from `nabu_rings.methods.padding.source_columns`."""
    n_z, n_rows, n_x = rows.shape
    if len(columns) == n_x:
        return rows
    padded = empty(n_z, n_rows, len(columns))
    arguments = (stack(rows), columns, len(columns), stack(padded))
    launch("padding.cu:pad_columns", (n_rows, n_z), (THREADS,), *arguments)
    return padded
