"""Padding along x, as a table of source columns that every back end can follow."""

from typing import Any

import numpy as np

from . import options

MODES = ("edge", "constant", "reflect", "symmetric", "wrap")
_OTHER_NAMES = {"edges": "edge", "zeros": "constant"}  # as nabu's configuration spells them

ZERO = -1  # in a table: this column is padded with 0


def checked_mode(mode: Any) -> str:
    if isinstance(mode, str):
        mode = _OTHER_NAMES.get(mode.lower(), mode)
    return options.one_of("padding_mode", mode, MODES)


def source_columns(n_x: int, widths: tuple[int, int], mode: str) -> np.ndarray:
    """For each padded column, the column that `numpy.pad` would copy it from, or `ZERO`."""
    numbered_from_one = np.arange(1, n_x + 1, dtype=np.int32)
    return np.pad(numbered_from_one, widths, mode) - 1  # type: ignore[call-overload]


def reflected(length: int, window: int, extra: int = 0) -> np.ndarray:
    """A table whose entries ``i : i + window`` are SciPy's window at ``i``, mode "reflect"."""
    return source_columns(length, (window // 2, (window - 1) // 2 + extra), "symmetric")


def pad(rows: np.ndarray, widths: tuple[int, int], mode: str) -> np.ndarray:
    if widths == (0, 0):
        return rows
    return np.pad(rows, [(0, 0)] * (rows.ndim - 1) + [widths], mode)  # type: ignore[call-overload]
