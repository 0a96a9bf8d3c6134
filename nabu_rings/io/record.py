"""The ``/nabu_rings`` group of an output: how it was made, and what the method found.

This is a stored format. Add to it freely; raise `FORMAT_VERSION` only if a meaning changes.
"""

import json
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from . import hdf5, metadata
from .scan import Scan

GROUP = "nabu_rings"
FORMAT_VERSION = 1
QUANTITIES = {"pixel_size": "m", "energy": "keV", "distance": "m"}
ASSUMED_PIXEL_SIZE = 1e-6  # for NXtomo, whose readers insist on one


def write(file: h5py.File, scan: Scan, description: dict[str, Any]) -> None:
    group = file.create_group(GROUP)
    group.attrs["NX_class"] = "NXcollection"
    for name, value in description.items():
        group[name] = value if isinstance(value, str | int) else json.dumps(value)
    if scan.angles is not None:
        group.create_dataset("angles", data=scan.angles).attrs["units"] = "degree"
    for name, unit in QUANTITIES.items():
        write_quantity(group, name, getattr(scan, name), unit)


def write_quantity(group: h5py.Group, path: str, value: float | None, unit: str) -> None:
    if value is not None and path not in group:
        group.create_dataset(path, data=value).attrs["units"] = unit


def write_results(file: h5py.File, counts: dict[str, int], maps: dict[str, np.ndarray]) -> None:
    group = file[GROUP]
    for name, value in (counts | {f"maps/{name}": map_ for name, map_ in maps.items()}).items():
        if name in group:  # from a run that was killed while finishing
            del group[name]
        group[name] = value


def restore(file: h5py.File, scan: Scan) -> None:
    """If `file` is the record of `scan`, take from it what the scan's own format cannot hold."""
    group = hdf5.get(file, GROUP)
    version = metadata.number(group, "format_version") if isinstance(group, h5py.Group) else None
    if version is None:
        return
    if version > FORMAT_VERSION:
        raise InputError(f"{file.filename} was written by a newer nabu_rings: please upgrade")
    if metadata.text(group.get("dataset")) != (scan.dataset or ""):
        return
    method = metadata.text(group.get("method"))
    scan.notes.append(f"its rings were already removed once, with {method}")
    scan.data_kind = metadata.text(group.get("data_kind")) or None
    if not scan.layout_is_known:
        scan.set_layout(metadata.text(group.get("layout")))
    if scan.angles is None and "angles" in group and len(group["angles"]) == scan.shape[0]:
        scan.angles = group["angles"][()]
    for name in QUANTITIES:
        setattr(scan, name, metadata.number(group, name))
