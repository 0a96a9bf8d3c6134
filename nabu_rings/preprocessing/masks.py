"""The pixels that a user names: as columns, as a mask, or as a file that holds a mask."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from .. import validation
from ..errors import OptionError, one_line
from .arrays import to_host

FORMS = 'columns (a list, a slice or text such as "0:20,315"), a mask, or a TIFF or .npy file'
_COLUMNS = re.compile(r"[-\d\s:,;()\[\]]*")


def read_mask(name: str, given: Any, n_x: int) -> np.ndarray:
    """Return the option `name` as a boolean mask: (n_x,) for all rows alike, or (n_z, n_x).

    Columns past `n_x` make the mask too wide, which `check_shape` refuses.
    """
    if given is None:
        return np.zeros(n_x, bool)
    if path := as_path(given):
        given = read_mask_file(name, path)
        if given.ndim != 1 or given.dtype.kind not in "iu" or len(given) == n_x:
            return _as_mask(name, given)  # or else it is a saved list of columns
    if isinstance(given, str):
        parts = re.findall(r"[-\d:]+", re.sub(r"\s*:\s*", ":", given))
        return _mask_of_columns(name, [_column_or_slice(name, part) for part in parts], n_x)
    parts = list(given) if isinstance(given, list | tuple) else [given]
    if validation.is_number(given) or any(isinstance(part, slice | range) for part in parts):
        return _mask_of_columns(name, parts, n_x)
    try:
        values = to_host(given)
    except ValueError:  # rows of unequal length
        validation.refuse(name, FORMS, given)
    # A whole row of zeros and ones is a mask too: nobody lists the columns 0 and 1 that often.
    is_mask = values.dtype == bool or (values.size == n_x and np.isin(values, (0, 1)).all())
    if values.ndim == 1 and not is_mask:
        return _mask_of_columns(name, values.tolist(), n_x)
    return _as_mask(name, values)


def as_path(given: Any) -> Path | None:
    """Return an option as an absolute path, or None if it does not name a file."""
    is_name = isinstance(given, str) and not _COLUMNS.fullmatch(given)
    is_path = is_name or isinstance(given, os.PathLike)
    return Path(given).expanduser().absolute() if is_path else None


def check_shape(name: str, mask: np.ndarray, n_z: int, n_x: int) -> None:
    """Raise `OptionError` unless `mask` is for a detector of `n_z` rows and `n_x` columns."""
    if mask.ndim == 1 and len(mask) != n_x:
        raise OptionError(f"{name} is for {len(mask)} columns or more, but the data has {n_x}")
    if mask.ndim == 2 and mask.shape != (n_z, n_x):
        raise OptionError(
            f"{name} is for a detector of {mask.shape[0]} rows and {mask.shape[1]} columns,"
            f" but the data has {n_z} and {n_x}"
        )


def _as_mask(name: str, values: np.ndarray) -> np.ndarray:
    if values.ndim not in (1, 2) or values.dtype.kind not in "biuf":
        raise OptionError(f"{name} must be {FORMS}, not {values.dtype} of shape {values.shape}")
    return values != 0


def read_mask_file(name: str, path: Path) -> np.ndarray:
    """Return the values in a TIFF or .npy file, of any shape. Every value but zero marks a pixel.

    `name` is the option, for the message of an `OptionError`.
    """
    import tifffile

    if path.suffix.lower() not in (".npy", ".tif", ".tiff"):
        raise OptionError(f"{name}: the mask {path} must be a TIFF or .npy file")
    try:
        values = np.load(path) if path.suffix.lower() == ".npy" else tifffile.imread(path)
    except (OSError, ValueError, EOFError) as error:
        raise OptionError(f"{name}: cannot read the mask {path}: {one_line(error)}") from error
    return np.atleast_1d(np.squeeze(values))


def _column_or_slice(name: str, text: str) -> int | slice:
    if not re.fullmatch(r"-?\d+|(-?\d+)?:(-?\d+)?", text):
        validation.refuse(name, FORMS, text)
    ends = [int(end) if end else None for end in text.split(":")]
    return slice(*ends) if ":" in text else int(text)


def _mask_of_columns(name: str, parts: list[Any], n_x: int) -> np.ndarray:
    """Mark single columns and slices of them. Negative ones count from the right."""
    columns: list[int] = []
    for part in parts:
        if isinstance(part, slice):
            text, part = f"{part.start}:{part.stop}", range(max(n_x, (part.start or 0) + 1))[part]
            if part.start > part.stop and part.step > 0:
                raise OptionError(f"{name}: the columns {text} end before they start")
        columns += part if isinstance(part, range) else [part]
    columns = [validation.whole(f"a column of {name}", x, -(2**20), 2**20) for x in columns]
    mask = np.zeros(max([n_x, *(max(x + 1, -x) for x in columns)]), bool)
    mask[columns] = True
    return mask
