"""What every call on a scan takes as its input: a path, an array, or an open `Scan`."""

from typing import Any

from ..errors import OptionError
from ..io.folders.parts import open_whole
from ..io.opening import open_scan
from ..io.scan import Scan


def as_scan(input: Any, like_input: bool = False, **reading: Any) -> Scan:
    """Open `input` with these arguments of `open_scan`, unless it is open already.

    For a copy `like_input`, the parts of a connected scan are opened as one.
    """
    if isinstance(input, Scan):
        if given := [name for name, value in reading.items() if value is not None]:
            raise OptionError(f"the input is an open Scan: give {given[0]} to open_scan instead")
        return input
    if hasattr(input, "__cuda_array_interface__"):
        from ..cuda.runtime import cp

        input = cp.asarray(input).get()
    return (open_whole if like_input else open_scan)(input, **reading)
