"""Padding along x, as a table of source columns for every back end, and filters that use it."""

from typing import Any, NamedTuple

import numpy as np

from ..validation import MAX_COLUMNS
from . import options
from .backend import Array

MODES = ("edge", "constant", "reflect", "symmetric", "wrap")
_OTHER_NAMES = {"edges": "edge", "zeros": "constant"}  # as nabu's configuration spells them


def checked_mode(mode: Any) -> str:
    if isinstance(mode, str):
        mode = _OTHER_NAMES.get(mode.lower(), mode)
    return options.one_of("padding_mode", mode, MODES)


def checked_widths(widths: Any, accepted: str) -> list[int]:
    widths = options.pair("padding", widths, accepted)
    return [options.whole("each width of padding", width, 0, MAX_COLUMNS) for width in widths]


def checked_padding(widths: Any, mode: Any, n_x: int) -> tuple[tuple[int, int], str]:
    """Check nabu's `padding` and `padding_mode`, and return ``((left, right), mode)``."""
    mode = checked_mode(mode)
    if widths is None or isinstance(widths, bool | np.bool_):
        if not widths:
            return (0, 0), mode
        widths = (n_x // 2, n_x // 2)
    left, right = checked_widths(widths, "True, False, None or (left, right) in pixels")
    return (left, right + (n_x + left + right) % 2), mode  # an even width, as nabu pads to


def source_columns(n_x: int, widths: tuple[int, int], mode: str) -> np.ndarray:
    """Return for each padded column the one that `numpy.pad` would copy, or -1 for a 0."""
    numbered_from_one = np.arange(1, n_x + 1, dtype=np.int32)
    return np.pad(numbered_from_one, widths, mode) - 1  # type: ignore[call-overload]


class LineFilter(NamedTuple):
    """An FFT filter: pad by the table `columns`, multiply by `spectrum` and crop to `kept`."""

    columns: Array
    spectrum: Array
    kept: slice

    def apply(self, lines: Array, fft: Any) -> Array:
        """Filter along the last axis in float64. `fft` is the back end's module."""
        padded = lines.take(self.columns, axis=-1) * (self.columns >= 0).astype(np.float64)
        return fft.irfft(fft.rfft(padded) * self.spectrum, len(self.columns))[..., self.kept]


def line_filter(n_x: int, widths: tuple[int, int], mode: str, spectrum: np.ndarray) -> LineFilter:
    """Plan a filter. `spectrum` is for a real FFT of the padded length."""
    kept = slice(widths[0], widths[0] + n_x)
    return LineFilter(source_columns(n_x, widths, mode), spectrum, kept)
