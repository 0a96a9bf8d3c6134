"""The record of an output: how it was made, and what the method found.

It is the HDF5 group ``/nabu_rings``, in the output itself or in a file of its own. This is a stored
format. Add to it freely, and raise `FORMAT_VERSION` only if a meaning changes.
"""

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ..errors import InputError, RingsError
from .hdf5 import images as hdf5
from .hdf5.safe_file import SafeFile

GROUP = "nabu_rings"
FILE_NAME = "nabu_rings.h5"
FORMAT_VERSION = 1
MODEL_FORMAT = "nabu_rings detector model"
FIRST_FOLDER_FILES = re.compile(r"(projection|sinogram)_\d+\.tif|angles\.txt")
TIMELINE = ("currents", "exposures", "n_missing", "n_planned")
QUANTITIES = {"pixel_size": "m", "energy": "keV", "distance": "m", "source_distance": "m"}


@dataclass(frozen=True, eq=False)
class Record:
    """What the record in `file` says. The manual's page on outputs describes each item."""

    file: Path
    items: dict[str, Any]  # all but the maps, as stored
    method: str
    dataset: str
    angles: np.ndarray | None
    source: dict[str, Any]
    files: list[str] | None


def own_file(output: Path, is_folder: bool) -> Path:
    """Return the record's file for an output that is not HDF5: in a folder, or beside a file."""
    return output / FILE_NAME if is_folder else output.with_name(f"{output.name}.{FILE_NAME}")


def has_own_file(output: Path) -> bool:
    """Return whether a record's file is in `output` or beside it. Nothing is opened."""
    return bool(output.name) and any(os.path.isfile(own_file(output, x)) for x in (True, False))


def is_model(path: Path) -> bool:
    """Return whether a file is a detector model, which has no record."""
    try:
        with h5py.File(path, "r") as file:
            return bool(file.attrs.get("format") == MODEL_FORMAT)
    except OSError:
        return False


def find(output: Path) -> Path | None:
    """Return the file that holds the record of `output`, or None if it has no record."""
    beside = [own_file(output, False)] if output.name else []
    for path in (output, own_file(output, True), *beside):
        if os.path.isfile(path) and h5py.is_hdf5(path):
            with hdf5.open_file(path) as file:
                return path if hdf5.get(file, f"{GROUP}/format_version") else None
    return None


def read(output: Path) -> Record | None:
    """Read the record of `output`, without its maps. Return None if it has no record."""
    if (path := find(output)) is None:
        return None
    with hdf5.open_file(path) as file:
        stored = {name: own for name, own in file[GROUP].items() if isinstance(own, h5py.Dataset)}
        items = {n: d.asstr()[()] if d.dtype.kind in "OS" else d[()] for n, d in stored.items()}
    if items["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} was written by a newer nabu_rings: please upgrade")
    source, files = json.loads(items.get("source", "{}")), json.loads(items.get("files", "null"))
    if files is None and output.is_dir():  # the first release listed none, and wrote only these
        files = [*filter(FIRST_FOLDER_FILES.fullmatch, os.listdir(output))]
    method, dataset = items.get("method", ""), items.get("dataset", "")
    return Record(path, items, method, dataset, items.get("angles"), source, files)


def added_to(output: Path) -> list[Path]:
    """List the files and folders that were put into an output folder after its record."""
    with suppress(OSError, RingsError):
        if output.stat().st_mtime_ns > (output / FILE_NAME).stat().st_mtime_ns:
            own = read(output)
            tops = {name.partition("/")[0] for name in (own and own.files) or []}
            names = set(os.listdir(output)) - tops - {FILE_NAME} if tops else ()
            return [output / name for name in sorted(names)]
    return []


def read_maps(output: Path) -> tuple[dict[str, np.ndarray], range, int]:
    """Return the maps that `output` recorded, their rows, and the number of rows of its scan."""
    if not output.exists():
        raise InputError(f"{output} does not exist")
    if (own := read(output)) is None:
        raise InputError(f"{output} has no record, so it is not an output of nabu_rings")
    with hdf5.open_file(own.file) as file:
        maps = {name: values[()] for name, values in file[GROUP].get("maps", {}).items()}
    return maps, range(*own.source["rows"]), own.source["shape"][1]


def write(path: Path, source: object, items: dict[str, Any], maps: dict[str, np.ndarray]) -> None:
    """Add the record to the HDF5 file `path`, or make that file. An earlier record is replaced.

    The angles, the geometry and the timeline are taken from `source`, if it has them.
    """
    timeline = getattr(source, "timeline", None)
    items = {name: getattr(timeline, name, None) for name in TIMELINE} | items
    with SafeFile(path, "r+" if path.exists() else "w") as file:
        if GROUP in file:
            del file[GROUP]
        group = file.create_group(GROUP)
        group.attrs["NX_class"] = "NXcollection"
        for name, value in items.items():
            if isinstance(value, np.ndarray | str | int | float):
                group[name] = value
            elif value is not None:
                group[name] = json.dumps(value)
        for name, values in maps.items():
            group[f"maps/{name}"] = values
        for name, unit in (QUANTITIES | {"angles": "degree"}).items():
            if (value := getattr(source, name, None)) is not None:
                group.create_dataset(name, data=value).attrs["units"] = unit
