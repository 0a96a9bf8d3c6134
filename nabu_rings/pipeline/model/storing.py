"""The file of a detector model. It is a stored format, which docs/model.md describes."""

import json
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError, one_line
from ...io.hdf5.safe_file import SafeFile
from ...io.paths import absolute
from ...io.record import MODEL_FORMAT, is_model
from ...methods.auto import Defects
from ...methods.auto.defects import MODEL_VERSION, check_model_version
from ...methods.flatfield import FlatField
from ..files.safety import check_place, writing

ARRAYS = {"beams": "f4", "darks": "f4", "eigen_flats": "f2", "per_frame": "f4", "is_blank": "?"}
ABOUT = {"air_level", "strength", "has_flats", "scans", "scan_id", "notes", "warnings"}


def checked_path(given: str | os.PathLike[str], overwrite: bool) -> Path:
    """Return the path of a model to write. Nothing but a model is ever replaced."""
    path = absolute(given)
    if os.path.lexists(path) and not is_model(path):
        raise InputError(f"{path} exists and is not a detector model: choose another name for it")
    check_place(path, None, overwrite)
    return path


def save(path: Path, defects: Defects, field: FlatField | None, about: dict[str, Any]) -> None:
    arrays = {f"defects/{name}": values for name, values in defects.arrays().items()}
    for name, dtype in ARRAYS.items() if field else ():
        arrays[f"flat_field/{name}"] = getattr(field, name).astype(dtype)
    with writing(path) as unfinished:
        with SafeFile(unfinished, "w", libver=("v110", "v110")) as file:
            file.attrs.update(format=MODEL_FORMAT, format_version=MODEL_VERSION)
            file.attrs["about"] = json.dumps(about)
            for name, values in arrays.items():
                file.create_dataset(name, data=values, **_checksummed(values))
            if field:
                file["flat_field"].attrs.update(take_log=field.take_log, faint=field.faint)
        with open(unfinished, "r+b") as written:
            os.fsync(written.fileno())


def _checksummed(values: np.ndarray) -> dict[str, Any]:
    """Return the storage with which HDF5 notices damage to an array, unless that is small."""
    if values.nbytes < 2**12:
        return {}
    n_chunks = 1 + values.nbytes // 2**28
    return {"fletcher32": True, "chunks": (-(-len(values) // n_chunks), *values.shape[1:])}


def load(given: str | os.PathLike[str]) -> tuple[Defects, FlatField | None, dict[str, Any]]:
    if not (path := absolute(given)).is_file():
        raise InputError(f"the model {path} does not exist")
    try:
        with h5py.File(path, "r") as file:
            if file.attrs.get("format") != MODEL_FORMAT:
                raise InputError(f"{path} is not a detector model: `nabu-rings fit` writes those")
            check_model_version(file, path)
            defects, about = Defects.from_arrays(file["defects"]), json.loads(file.attrs["about"])
            field = _flat_field(file["flat_field"], defects) if "flat_field" in file else None
            return defects, field, {name: about[name] for name in ABOUT} | about
    except InputError:
        raise
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} is cut short or damaged, or is not a detector model: {one_line(error)}"
        ) from error


def _flat_field(group: h5py.Group, defects: Defects) -> FlatField:
    """Read a flat-field, and check all that the compiled code relies on."""
    *planes, per_frame = (np.asarray(group[name], np.float32) for name in list(ARRAYS)[:-1])
    is_blank, scan = np.asarray(group["is_blank"], bool), defects.scan
    last = np.array([len(planes[0]), len(planes[1])]) - 1
    if not (
        all(each.shape[1:] == defects.shape for each in planes)
        and per_frame.shape == (len(is_blank), 3 + len(planes[2]))
        and np.all((per_frame[:, :2] >= 0) & (per_frame[:, :2] <= last))
        and (len(scan.times) == np.sum(~is_blank) if scan else len(is_blank) > 0)
    ):
        raise ValueError("its arrays do not fit together")
    settings = bool(group.attrs["take_log"]), float(group.attrs["faint"])
    return FlatField(planes[0], planes[1], planes[2], per_frame, is_blank, *settings)
