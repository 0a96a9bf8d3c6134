"""The choice of output format, and what every writer is told."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import OptionError
from ..methods import options as checks
from . import tiff
from .scan import Scan

FORMATS = ("nxtomo", "dxchange", "hdf5", "tiff")
NEXUS_SUFFIXES = (".nx", ".nxs")
HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", *NEXUS_SUFFIXES)
OTHER_SUFFIXES = (".png", ".jpg", ".jpeg", ".html", ".npy", ".npz", ".edf", ".raw", ".zarr", ".txt")


@dataclass(frozen=True)
class Output:
    """An output to be made of the detector rows `rows` of `scan`."""

    path: Path
    format: str
    scan: Scan
    rows: range

    @property
    def layout(self) -> str:
        """Reconstruction programs read projections; the plain formats keep the input's order."""
        return self.scan.layout if self.format in ("hdf5", "tiff") else "projections"

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the corrected data, as stored."""
        n_angles, _, n_x = self.scan.shape
        if self.layout == "projections":
            return n_angles, len(self.rows), n_x
        return len(self.rows), n_angles, n_x

    @property
    def is_folder(self) -> bool:
        return self.format == "tiff" and self.path.suffix.lower() not in tiff.SUFFIXES

    @property
    def assumes_full_field(self) -> bool:
        return self.format == "nxtomo" and not self.scan.states_field_of_view

    @property
    def dataset(self) -> str | None:
        """Where the corrected data is in an HDF5 output."""
        if self.format == "nxtomo":
            return f"{self.entry}/instrument/detector/data"
        if self.format == "dxchange":
            return "/exchange/data"
        if self.format == "hdf5":
            return self.scan.dataset if self.scan.format == "hdf5" else "/data"
        return None

    @property
    def entry(self) -> str:
        """An NXtomo keeps its entry's name, so that nabu's configuration need not change."""
        own = self.scan.entry if self.scan.format == "nxtomo" else None
        return "/" + (own or "/entry0000").split("/")[1]


def choose_format(scan: Scan, path: Path, wanted: Any) -> str:
    """The input's format, unless the output's name says otherwise."""
    suffix = path.suffix.lower()
    if suffix in OTHER_SUFFIXES:
        raise OptionError(f"{suffix} files are not written: name the output .h5, .nx or .tif")
    if wanted is not None:
        wanted = checks.one_of("format", wanted, FORMATS)
        if suffix in (HDF5_SUFFIXES if wanted == "tiff" else tiff.SUFFIXES):
            raise OptionError(f"a {wanted} output cannot be named {path.name}")
        return wanted
    if suffix in tiff.SUFFIXES:
        return "tiff"
    if suffix in NEXUS_SUFFIXES and suffix != scan.path.suffix.lower():
        return "nxtomo"
    if suffix in HDF5_SUFFIXES and scan.format == "tiff":
        return "hdf5" if scan.angles is None else "dxchange"
    return scan.format
