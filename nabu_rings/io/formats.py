"""The lists of readers and writers. A new format is one module and one line here.

An entry is a class, or its name as ``"module:Class"``, which is imported on first use. Importing
this module is cheap, because the command line lists the formats in its help.
"""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .reader import Reader
    from .writer import Writer

# The first reader that accepts a path reads it. The TIFF reader accepts every folder and pattern,
# so it is the last.
READERS: "dict[str, str | type[Reader]]" = {
    "ALS HDF5": "nabu_rings.io.hdf5.als:AlsReader",
    "HDF5 time series": "nabu_rings.io.hdf5.time_series:TimeSeriesReader",
    "HDF5": "nabu_rings.io.hdf5.reader:HdfReader",
    "Zarr": "nabu_rings.io.zarr.reader:ZarrReader",
    "NumPy": "nabu_rings.io.npy:NpyReader",
    "Zeiss": "nabu_rings.io.zeiss:ZeissReader",
    "Nikon": "nabu_rings.io.tiff.lab:NikonReader",
    "Bruker": "nabu_rings.io.tiff.lab:BrukerReader",
    "FITS": "nabu_rings.io.fits:FitsReader",
    "EDF": "nabu_rings.io.edf:EdfReader",
    "TIFF": "nabu_rings.io.tiff.reader:TiffReader",
}

# The names are those of `--format`.
WRITERS: "dict[str, str | type[Writer]]" = {
    "nxtomo": "nabu_rings.io.hdf5.nxtomo_writer:NxtomoWriter",
    "dxchange": "nabu_rings.io.hdf5.dxchange_writer:DxchangeWriter",
    "hdf5": "nabu_rings.io.hdf5.plain_writer:PlainWriter",
    "tiff": "nabu_rings.io.tiff.writer:TiffWriter",
    "zarr": "nabu_rings.io.zarr.writer:ZarrWriter",
    "ome-zarr": "nabu_rings.io.zarr.writer:OmeZarrWriter",
    "npy": "nabu_rings.io.npy_writer:NpyWriter",
}

# The format of an output if neither the input nor the output's name decides.
FORMAT_WITH_ANGLES, FORMAT_WITHOUT_ANGLES = "dxchange", "hdf5"

DTYPES = ("float32", "uint16")
COMPRESSIONS = ("none", "gzip", "lz4", "zstd")


def readers() -> "list[Reader]":
    """Make one reader of each format, in the order in which they are tried."""
    return [_resolved(entry)(name) for name, entry in READERS.items()]


def writers() -> "dict[str, Writer]":
    """Make one writer of each format, by name."""
    return {name: _resolved(entry)(name) for name, entry in WRITERS.items()}


def _resolved(entry: str | type) -> type:
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry
