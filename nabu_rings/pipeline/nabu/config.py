"""nabu's ``sino_rings_correction`` and ``sino_rings_options``, read as nabu reads them."""

import ast
from typing import Any

from ... import validation
from ...errors import OptionError
from .. import table

PADDED_METHODS = ("munch", "wavelets-median", "vsnr")
_OTHER_NAMES = {"wavelets": "wavelets-median"}
_WORDS = dict.fromkeys(("yes", "y", "true"), True) | dict.fromkeys(("no", "n", "false"), False)


def read_method(text: str | None) -> str | None:
    """Return the name in our table, or None if the configuration asks for no correction."""
    name = str(text).strip().lower().replace("_", "-")
    if name in ("", "none"):
        return None
    return validation.one_of(
        "sino_rings_correction", _OTHER_NAMES.get(name, name), table.method_names()
    )


def read_options(method: str, text: str | None) -> dict[str, Any]:
    """Return the options in ``name=value; name=value``, with nabu's defaults for the rest."""
    options = dict(_pair(part) for part in (text or "").split(";") if part.strip())
    if method in PADDED_METHODS:
        options["padding"] = _padding(options.get("padding", True))
    if method == "wavelets-median":
        options.pop("sigma", None)  # nabu's help lists it, and nabu ignores it
    entry = table.find_method(method)
    defaults = entry.load("cpu").option_defaults()
    return {name: defaults[name] for name in entry.defaults} | options


def _pair(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise OptionError(
            "sino_rings_options is name=value pairs between semicolons, with text in quotes, as in"
            f" sigma=1.0; wname='db15'. This is not one: {text.strip()!r}"
        ) from None


def _padding(value: Any) -> Any:
    """Read a number or a word as a switch, as nabu does. Unknown text means yes."""
    if isinstance(value, str):
        return int(value) > 0 if value.isdecimal() else _WORDS.get(value.lower(), True)
    return value >= 1 if validation.is_number(value) else value
