"""The lists of readers and writers, and the choice of a reader. A new format is one line here.

An entry is a class, or its name as ``"module:Class"``, which is imported on first use. Importing
this module is cheap, because the command line lists the formats in its help.
"""

import glob
import pkgutil
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, IsVolumeError

if TYPE_CHECKING:
    from .folders.grouping import ImageFolders
    from .reader import Reader
    from .scan import Scan
    from .writer import Writer

# The first reader that accepts a file reads it. A folder of images goes to the reader whose
# suffixes are commonest in it, and else to the last.
READERS: "dict[str, str | type[Reader]]" = {
    "HDF5": "nabu_rings.io.hdf5.reader:HdfReader",
    "Zarr": "nabu_rings.io.zarr:ZarrReader",
    "NumPy": "nabu_rings.io.npy:NpyReader",
    "Zeiss": "nabu_rings.io.zeiss:ZeissReader",
    "a scanner's settings": "nabu_rings.io.tiff:ScannerReader",
    "FITS": "nabu_rings.io.fits:FitsReader",
    "EDF": "nabu_rings.io.edf:EdfReader",
    "TIFF": "nabu_rings.io.tiff:TiffReader",
}

# The names are those of `--format`.
WRITERS: "dict[str, str | type[Writer]]" = {
    "nxtomo": "nabu_rings.io.hdf5.nxtomo:NxtomoWriter",
    "dxchange": "nabu_rings.io.hdf5.dxchange:DxchangeWriter",
    "hdf5": "nabu_rings.io.hdf5.writer:HdfWriter",
    "tiff": "nabu_rings.io.tiff:TiffWriter",
    "zarr": "nabu_rings.io.zarr:ZarrWriter",
    "ome-zarr": "nabu_rings.io.zarr:OmeZarrWriter",
    "npy": "nabu_rings.io.npy:NpyWriter",
}

# The format of an output if neither the input nor the output's name decides.
FORMAT_WITH_ANGLES, FORMAT_WITHOUT_ANGLES = "dxchange", "hdf5"

DTYPES = ("float32", "uint16")
COMPRESSIONS = ("none", "gzip", "lz4", "zstd")


def readers() -> "list[Reader]":
    """Make one reader of each format, in the order in which they are tried."""
    return [_resolved(entry)(name) for name, entry in READERS.items()]


def reader_of(scan: "Scan") -> "Reader":
    """Return the reader that gave `scan`. That of an array in memory reads nothing."""
    from .reader import Reader

    return next((own for own in readers() if scan.format in own.formats), Reader(scan.format))


def image_folders() -> "ImageFolders":
    """Return a new, empty memory of folders, for all formats of numbered images."""
    from .folders.grouping import ImageFolders

    return ImageFolders([reader for reader in readers() if reader.suffixes])


def accepting_reader(path: Path) -> "Reader | None":
    """Return the reader of a file, a store, a folder of images or a pattern, or else None."""
    found = next((reader for reader in readers() if reader.accepts(path)), None)
    return found or (None if path.is_file() else image_folders().commonest_reader(path))


def find_reader(path: Path) -> "Reader":
    """Return the reader for `path`, or raise an `InputError` that says why there is none."""
    from .volumes.formats import is_dicom, module_for

    if path.exists() and not path.is_file() and not path.is_dir():
        raise InputError(f"{path} is not a file or a folder")
    is_pattern = not path.exists() and glob.has_magic(str(path))
    if is_pattern and any(path.suffix.lower() in reader.file_suffixes for reader in readers()):
        raise InputError(
            f"{path} is a pattern for whole scans, and matches {len(glob.glob(str(path)))}: name"
            " one, or use batch for them all"
        )
    try:
        if path.is_dir():
            next(path.iterdir(), None)
        elif not is_pattern and not path.stat().st_size:
            raise InputError(f"{path} is empty")
        reader = accepting_reader(path)
        # A DICOM file can begin as a TIFF does.
        if (reader is None or (path.is_file() and is_dicom(path))) and (own := module_for(path)):
            raise IsVolumeError(
                f"{path} is in a format of reconstructed slices ({own}), and not of scans: use"
                " `nabu-rings slices`"
            )
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error
    if reader is None and path.is_file():
        *others, last = READERS
        raise InputError(f"{path} is neither {', '.join(others)} nor {last}")
    return reader or readers()[-1]  # which says that it finds no projections


def writers() -> "dict[str, Writer]":
    """Make one writer of each format, by name."""
    return {name: _resolved(entry)(name) for name, entry in WRITERS.items()}


def _resolved(entry: str | type) -> type:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
