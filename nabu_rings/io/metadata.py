"""Small values in HDF5 files: text, numbers with units, and angles."""

import math
from typing import Any

import h5py
import numpy as np

from ..errors import InputError
from . import hdf5
from .angles import in_degrees

METRES = {"m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "µm": 1e-6, "μm": 1e-6, "nm": 1e-9}
METRES |= {"micron": 1e-6}
METRES |= {
    prefix + spelling: size
    for prefix, size in [
        ("", 1.0),
        ("centi", 1e-2),
        ("milli", 1e-3),
        ("micro", 1e-6),
        ("nano", 1e-9),
    ]
    for spelling in ("meter", "metre")
}
KEV = {"kev": 1.0, "ev": 1e-3, "kiloelectron_volt": 1.0, "electron_volt": 1e-3}


def text(value: Any) -> str:
    """An attribute or a small dataset as text, however it is stored. Arrays are joined by ":"."""
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size and value.size < 16 else None
    if value is None or isinstance(value, h5py.Empty | h5py.Group):
        return ""
    items = np.ravel(value).tolist()
    words = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return ":".join(map(str, words)).strip()


def units(dataset: h5py.Dataset) -> str:
    return text(dataset.attrs.get("units", dataset.attrs.get("unit"))).lower()


def number(group: h5py.Group, path: str) -> float | None:
    """The value at `path`, or the median of one a frame. None unless it is a finite number."""
    dataset = hdf5.get(group, path)
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "fiu":
        return None
    if not dataset.size or dataset.ndim > 1:
        return None
    value = float(np.median(dataset[()]))
    return value if math.isfinite(value) else None


def quantity(
    group: h5py.Group, paths: list[str], scale: dict[str, float], usual_unit: str
) -> float | None:
    """The first positive value among `paths` that has a known unit, converted by `scale`."""
    for path in paths:
        value = number(group, path)
        if value is not None and value > 0:
            unit = (units(group[path]) or usual_unit).removesuffix("s")
            if unit in scale:
                return value * scale[unit]
    return None


def vector(group: h5py.Group, path: str) -> np.ndarray:
    """The list of numbers at `path`."""
    dataset = hdf5.follow(group, path)
    is_numeric = isinstance(dataset, h5py.Dataset) and dataset.dtype.kind in "fiu"
    if not is_numeric or not dataset.size or dataset.size != max(dataset.shape, default=1):
        raise InputError(f"{path} in {group.file.filename} is not a list of numbers")
    hdf5.check_sources(dataset)
    return np.ravel(dataset[()]).astype(np.float64)


def angles_at(group: h5py.Group, path: str, notes: list[str]) -> np.ndarray:
    """The angles at `path`, in degrees."""
    return in_degrees(vector(group, path), units(group[path]), notes)


def layout_from_axes(dataset: h5py.Dataset) -> str | None:
    """The layout that an ``axes`` attribute such as ``theta:y:x`` states."""
    axes = text(dataset.attrs.get("axes")).lower().replace(",", ":").split(":")
    for axis, layout in zip(axes, ("projections", "sinograms"), strict=False):
        if len(axes) == 3 and ("theta" in axis or "angle" in axis):
            return layout
    return None
