"""Deciding the output of a scan: its writer, its rows, and the type and units of its values."""

import os
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from .. import validation
from ..errors import InputError, OptionError, flag
from . import formats
from .paths import absolute
from .scan import Scan
from .writer import Output, Writer, copy_writer

# The value of air in a 16-bit output. It leaves room for noise and phase fringes up to 2.
UINT16_AIR_LEVEL = 32768.0
USUAL = ".nx, .h5, .tif, .zarr, .ome.zarr, .npy"


def output_for_scan(
    scan: Scan,
    path: str | os.PathLike[str],
    values: Any,
    *,
    rows: Any = None,
    format: str | None = None,
    like_input: bool = False,
    dtype: Any = None,
    compression: str | None = None,
) -> Output:
    """Check the user's choices against the scan, and return the output.

    `values` is the pipeline's `Normalization`, which says what the scan's values are.
    """
    place = absolute(path)
    writer = choose_writer(scan, place, format, like_input)
    own_rows = _rows(rows, scan.shape[1])
    for name, value in {"rows": rows, "dtype": dtype, "compression": compression}.items():
        if writer.is_copy and value is not None:
            raise OptionError(f"a copy like the input keeps its {name}: leave out {flag(name)}")
    stored_type = scan.dtype.newbyteorder("=") if writer.is_copy else _dtype(dtype)
    compression = validation.one_of("compression", compression or "none", formats.COMPRESSIONS)
    if compression not in writer.compressions:
        others = ", ".join(writer.compressions)
        raise OptionError(f"{writer.name} cannot be compressed with {compression}, only: {others}")
    units = _units(scan, values, writer, stored_type)
    divided = () if writer.is_copy else values.normalised_by
    output = Output(place, writer, scan, own_rows, stored_type, compression, *units, divided)
    if os.fspath(path).endswith(os.sep) and not output.is_folder:
        raise OptionError(
            f"{path} is a folder: name a file in it, or give {flag('format', 'tiff')}"
        )
    return output


def _units(scan: Scan, values: Any, writer: Writer, dtype: np.dtype) -> tuple[str, float | None]:
    """Decide the kind of the output's values, and their level in air."""
    kind = values.data_kind
    if writer.is_copy:
        return kind, 1.0 if kind == "transmission" else None
    if values.is_doubtful and writer.holds_transmission:
        raise InputError(
            f"the values of {scan.path} could be transmission or attenuation, and {writer.name}"
            f" output must know which: give {flag('data_kind')}"
        )
    if kind == "attenuation" and not writer.holds_transmission:
        if dtype.kind == "u" and not np.can_cast(scan.dtype, dtype):
            raise OptionError(
                f"{dtype.name} cannot hold attenuation: leave out {flag('dtype')}, or give"
                f" {flag('format', 'nxtomo')} to have it written as transmission"
            )
        return kind, None
    level = 1.0 if writer.holds_transmission else values.beam_level
    if dtype.kind == "u" and (level == 1 or not np.can_cast(scan.dtype, dtype)):
        level = UINT16_AIR_LEVEL
    return "transmission" if level == 1 else "counts", level


def choose_writer(scan: Scan, path: Path, wanted: Any, like_input: bool = False) -> Writer:
    """Choose the input's format, unless the output's name or the `wanted` format says otherwise."""
    writers, suffix = formats.writers(), path.suffix.lower()
    fitting = [name for name, writer in writers.items() if suffix in writer.suffixes]
    is_own = scan.path.is_file() and suffix == scan.path.suffix.lower()
    if wanted is not None:
        wanted = validation.one_of("format", wanted, writers)
    elif lost := scan.storage.lost_in_other_formats:
        if fitting and not like_input:
            raise OptionError(
                f"{path.name} would lack {lost}: end the name with {scan.path.suffix} for a copy"
                f" that keeps them, or give {flag('format', fitting[0])} to do without"
            )
        like_input = True
    if like_input:
        if wanted not in (None, scan.format):
            raise OptionError(f"a copy of a {scan.format} scan cannot be in the format {wanted}")
        writer = copy_writer(formats.reader_of(scan).copy_writer, scan.format)
        writer.check_name(scan, path)
        return writer
    writer = writers[wanted or _default_format(scan, writers, fitting, path, is_own)]
    if writer.is_misnamed(path) and not (is_own and writer.name == scan.format):
        if fitting:
            raise OptionError(f"a {writer.name} output cannot be named {path.name}")
        raise OptionError(f"{suffix} files are not written: end the name with {USUAL} or nothing")
    return writer


def _default_format(
    scan: Scan, writers: dict[str, Writer], fitting: list[str], path: Path, is_own: bool
) -> str:
    if is_own and scan.format in writers:
        return scan.format
    general = formats.FORMAT_WITHOUT_ANGLES if scan.angles is None else formats.FORMAT_WITH_ANGLES
    preferred = [n for n in fitting if path.name.lower().endswith(writers[n].preferred_suffixes)]
    nearest = formats.reader_of(scan).output_format
    candidates = [*preferred, scan.format, nearest or general, general, *fitting]
    return next(name for name in candidates if name in (fitting or writers))


def _dtype(given: Any) -> np.dtype:
    if isinstance(given, np.dtype | type):
        given = np.dtype(given).name
    return np.dtype(validation.one_of("dtype", given or "float32", formats.DTYPES))


def _rows(rows: Any, n_z: int) -> range:
    """Read ``"A:B"``, a pair, a slice or a range. B is not included, and either can be left out."""
    given = rows
    if isinstance(rows, slice | range) and rows.step in (None, 1):
        rows = rows.start, rows.stop
    elif isinstance(rows, str):
        parts = [part.strip() for part in rows.split(":")]
        rows = [int(part) if part.isdecimal() else part or None for part in parts]
    elif rows is None:
        rows = None, None
    if isinstance(rows, tuple | list) and len(rows) == 2:
        start, stop = 0 if rows[0] is None else rows[0], n_z if rows[1] is None else rows[1]
        if all(isinstance(end, Integral) for end in (start, stop)) and 0 <= start < stop <= n_z:
            return range(start, stop)
    validation.refuse("rows", f"A:B with 0 <= A < B <= {n_z}", given)
