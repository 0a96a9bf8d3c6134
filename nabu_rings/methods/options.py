"""Checks of option values. Each returns the value in its plain type, or names what it accepts."""

import math
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Real
from typing import Any, NoReturn

from ..errors import OptionError


def refuse(name: str, accepted: str, value: object) -> NoReturn:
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


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    """Letter case does not matter."""
    if not isinstance(value, str) or value.lower() not in choices:
        refuse(name, "one of " + ", ".join(map(repr, choices)), value)
    return value.lower()


def known_names(owner: str, given: Iterable[str], accepted: Collection[str]) -> None:
    for name in given:
        if name not in accepted:
            close = get_close_matches(str(name).lower(), list(accepted), n=1)
            hint = f" (did you mean {close[0]!r}?)" if close else ""
            raise OptionError(
                f"{owner} has no option {name!r}{hint}; it accepts {', '.join(accepted)}"
            )
