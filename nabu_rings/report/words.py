"""Numbers and names, as users read and type them. Importing this module is cheap."""

import ast
from typing import Any

WORDS = {"true": True, "false": False, "none": None}


def literal(text: str) -> Any:
    """Read the value of an option: a Python literal, or else text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return WORDS.get(text.lower(), text)


def printable(text: str) -> str:
    """Escape what is not printable. Names and metadata can hold even terminal commands."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{1000 * seconds:.{2 if seconds < 0.0099 else 3}g} ms"


def counted(count: int, name: str) -> str:
    return f"{count} {name}{'s' * (count != 1)}"


def describe_shape(shape: tuple[int, ...], is_volume: bool = False) -> str:
    if is_volume:
        return f"{counted(shape[1], 'slice')} of {shape[0]} x {shape[2]}"
    return ", ".join(map(counted, shape, ("angle", "row", "column")))
