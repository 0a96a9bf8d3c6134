"""`open_volume`: choosing the format of a reconstructed volume."""

import os
from contextlib import suppress
from pathlib import Path

from ...errors import InputError, RingsError
from ..opening import open_scan
from .volume import Volume

SUFFIXES: tuple[str, ...] = ()


def is_volume(path: Path) -> bool:
    """Return whether a file is in a format that holds only volumes."""
    return path.name.lower().endswith(SUFFIXES)


def open_volume(path: str | os.PathLike[str], dataset: str | None = None) -> Volume:
    """Open reconstructed slices, with the axes ``(z, y, x)``."""
    has_flats = False
    with suppress(RingsError):  # slices need not make sense as a scan
        scan = open_scan(path, dataset=dataset)
        files = [file for series in scan.flats for file in series.frames.images.files]
        has_flats = any(file.is_relative_to(scan.path) for file in files)
        # Flats from elsewhere may be those of the scan beside the slices. Its angles would not fit.
        has_flats |= bool(scan.flats) and scan.angles is not None
    if has_flats:
        raise InputError(
            f"{path} has flats, so it holds projections and not slices: use `nabu-rings correct`"
        )
    none = dict.fromkeys(("flats", "darks", "angles"), "none")
    scan = open_scan(path, dataset=dataset, layout="sinograms", **none)
    return Volume(
        scan.path,
        scan.format,
        scan.projections.images,
        scan.reader and scan.reader.copy_writer,
        scan.dataset,
        (None, scan.pixel_size, scan.pixel_size),
        headers=tuple(scan.other_files),
        is_2d=scan.is_2d,
        warnings=tuple(scan.warnings),
    )
