"""Units of length, angle, energy, time and current, as files and users spell them."""

import math
import re
from typing import Any

from .. import validation

_PREFIXES = {"": 1.0, "centi": 1e-2, "milli": 1e-3, "micro": 1e-6, "nano": 1e-9}
METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "micron": 1e-6, "inch": 0.0254}
METRES |= {prefix + name: size for prefix, size in _PREFIXES.items() for name in ("meter", "metre")}
METRES |= {"angstrom": 1e-10, "å": 1e-10}
DEGREES = {
    prefix + name: scale * size
    for name, size in {"deg": 1, "degree": 1, "rad": 180 / math.pi, "radian": 180 / math.pi}.items()
    for prefix, scale in {"": 1.0, "m": 1e-3, "milli": 1e-3, "u": 1e-6, "micro": 1e-6}.items()
}
DEGREES |= {"°": 1.0, "º": 1.0, "turn": 360.0, "rev": 360.0, "revolution": 360.0, "gon": 0.9}
DEGREES |= {"arcmin": 1 / 60, "arcsec": 1 / 3600}
KEV_PER_JOULE = 6.241509074e15
KEV = {"kev": 1.0, "ev": 1e-3, "mev": 1e3, "kiloelectronvolt": 1.0, "electronvolt": 1e-3}
KEV |= {"j": KEV_PER_JOULE, "joule": KEV_PER_JOULE}
SECONDS = {"s": 1.0, "sec": 1.0, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "min": 60.0}
SECONDS |= {f"{prefix}second": size for prefix, size in _PREFIXES.items()}
AMPERES = {"a": 1.0, "ma": 1e-3, "ua": 1e-6, "na": 1e-9}
AMPERES |= {f"{prefix}ampere": size for prefix, size in _PREFIXES.items()}

# No detector has larger pixels, in metres.
MAX_PIXEL_SIZE = 0.01
_LENGTH = re.compile(r"\s*((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(.*)", re.IGNORECASE)


def factor(unit: str, table: dict[str, float]) -> float | None:
    """Return the size of `unit` in one of the tables above, or None if it is not there."""
    name = re.sub(r"[\s_.\[\]()-]", "", unit.casefold()).replace("\N{GREEK SMALL LETTER MU}", "u")
    return table.get(name, table.get(name.removesuffix("s")))


def checked_pixel_size(given: Any) -> float:
    """Return in metres a text such as ``"1.2um"``, or a number of metres."""
    metres = given if validation.is_number(given) else math.nan
    if isinstance(given, str) and (match := _LENGTH.fullmatch(given)):
        metres = float(match[1]) * (factor(match[2], METRES) or 0)
    if not 0 < metres <= MAX_PIXEL_SIZE:
        validation.refuse("pixel_size", "a length up to 1 cm with its unit, such as 1.2um", given)
    return float(metres)
