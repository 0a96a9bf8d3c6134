"""Checks of option values and array shapes.

Each check returns the value in its plain type, or raises an error that says what is accepted.
"""

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any, NoReturn

from .errors import InputError, OptionError

LAYOUTS = ("sinograms", "projections")

# Far above any detector or scan. They keep every index within one sinogram below 2**31.
MAX_ANGLES = 2**20
MAX_COLUMNS = 2**17
MAX_SINOGRAM_PIXELS = 2**30


def refuse(name: str, accepted: str, value: object) -> NoReturn:
    """Raise an `OptionError` that says which values the option accepts."""
    raise OptionError(f"{name} must be {accepted}, not {value!r}")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(name: str, value: Any) -> float:
    if not is_number(value) or value <= 0:
        refuse(name, "a number above 0", value)
    return float(value)


def between(name: str, value: Any, low: float, high: float) -> float:
    if not is_number(value) or not low <= value <= high:
        refuse(name, f"a number from {low:g} to {high:g}", value)
    return float(value)


def whole(name: str, value: Any, low: int, high: int) -> int:
    if not is_number(value) or value != int(value) or not low <= value <= high:
        refuse(name, f"a whole number from {low} to {high}", value)
    return int(value)


def pair(name: str, value: Any, accepted: str) -> tuple[Any, Any]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        refuse(name, accepted, value)
    return value[0], value[1]


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` in lower case if it is one of `choices`."""
    if not isinstance(value, str) or value.lower() not in choices:
        refuse(name, "one of " + ", ".join(map(repr, choices)), value)
    return value.lower()


def known_names(owner: str, given: Iterable[str], accepted: Collection[str]) -> None:
    """Raise an `OptionError` for the first name that `owner` does not accept."""
    for name in given:
        if name not in accepted:
            close = get_close_matches(str(name).lower(), list(accepted), n=1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            raise OptionError(
                f"{owner} has no option {name!r}{hint}; it accepts {', '.join(accepted)}"
            )


def stack_shape(shape: tuple[int, ...], layout: str) -> tuple[int, int, int]:
    """Return ``(n_z, n_angles, n_x)`` of an array of this shape and layout."""
    if len(shape) == 2:
        return 1, shape[0], shape[1]
    if len(shape) != 3:
        raise InputError(f"the data must have 2 or 3 dimensions, not shape {tuple(shape)}")
    first, second, n_x = shape
    return (second, first, n_x) if layout == "projections" else (first, second, n_x)
