"""Scans among named arrays with attributes, as HDF5 files and Zarr stores hold them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, cast

import h5py
import numpy as np

from ..errors import InputError, flag
from . import guesses
from .frames import Frames, Images, Packing, check_size
from .messages import note
from .reader import Wanted
from .scan import Scan, Series
from .stacks import Stack, StackImages, stacks_of
from .units import DEGREES, factor

ANGLE_ARRAYS = re.compile(r"(rotation_?)?angles?|thetas?", re.IGNORECASE)
# EPICS calls the unit EGU. The last is CIL's.
UNIT_ATTRIBUTES = ("units", "unit", "egu", "angle_unit")
INTENSITY_UNITS = re.compile(r"counts?|adu|photons?|transmi\w+|intensity")
ATTENUATION_UNITS = re.compile(r"attenuation|absorbance|optical[ _]density|line[ _]integrals?|-log")
# Where Data Exchange, HDF5 and xarray name the axes.
AXES_ATTRIBUTES = ("axes", "DIMENSION_LABELS", "_ARRAY_DIMENSIONS")
MAX_COLOURS = 4  # a shorter last axis, of four or more, makes a colour picture
MAX_LISTED = 20

# Opens one stack of the array with a given name.
Opener = Callable[[str, Stack], Images]


def text(value: Any) -> str:
    """Return an attribute or a small dataset as text. The items of a list are joined by ":"."""
    if isinstance(value, h5py.Dataset):
        value = value[()] if value.size and value.size < 16 else None
    if value is None or isinstance(value, h5py.Empty | h5py.Group):
        return ""
    items = np.ravel(value).tolist()
    words = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return ":".join(map(str, words)).strip()


def units(array: Any) -> str:
    """Return the stated unit in lower case, or "" if there is none."""
    names = {name.lower(): name for name in array.attrs}
    stated = (text(array.attrs[names[name]]) for name in UNIT_ATTRIBUTES if name in names)
    # h5py keeps a byte that is not UTF-8 as a surrogate. Latin-1 files have these two.
    return next(stated, "").replace("\udcb5", "µ").replace("\udcb0", "°").lower()


def in_degrees(values: np.ndarray, array: Any, where: object) -> np.ndarray:
    """Convert values of an array of angles, by its unit or else by its description."""
    labels = (guesses.unit_in(text(array.attrs.get(n))) for n in ("long_name", "description"))
    unit = units(array) or next((unit for unit in labels if factor(unit, DEGREES)), "")
    start = float(array.attrs.get("initial_angle", 0)) * (factor(unit, DEGREES) or 1)  # CIL's
    return start + guesses.in_degrees(values, unit, where)


def axis_names(array: Any, parent: Any = None) -> list[str]:
    """Return the names of the axes, from the array or from the NXdata group that it is in."""

    def listed(node: Any) -> list[str]:
        stated = next((node.attrs[name] for name in AXES_ATTRIBUTES if name in node.attrs), None)
        return re.findall(r"[^\s:,\[\]()'\"]+", text(stated))

    if "dim0" in array.attrs:  # CIL's
        return [text(array.attrs.get(f"dim{axis}")) for axis in range(array.ndim)]
    if (names := listed(array)) or parent is None:
        return names
    own = enumerate(listed(parent))
    placed = {text(parent.attrs.get(f"{name}_indices", i)): name for i, name in own if name != "."}
    return [placed.get(str(axis), ".") for axis in range(array.ndim)]


def oriented(stack: Stack, names: list[str]) -> tuple[str | None, Stack]:
    """Return the layout that the names of an array's axes state, and its stack with x last."""
    if len(names) != len(stack.array_shape) or len(stack.axes) != 3:
        return None, stack
    layout, order = guesses.axes_by_name([names[axis] for axis in stack.axes])
    return layout, stack.reordered(order)


def is_images(array: Any) -> bool:
    return getattr(array, "ndim", 0) >= 2 and array.dtype.kind in "fiu"


def likely_scans(arrays: Mapping[str, Any]) -> list[str]:
    """List the arrays that could be a scan: the stacks, else the time series, else the images."""
    images = {n: a for n, a in arrays.items() if is_images(a)}
    images = {n: a for n, a in images.items() if a.ndim < 4 or a.shape[-1] > MAX_COLOURS}
    names = [name for name in images if not guesses.role_of_array(name)] or [*images]
    stacks, series = ([name for name in names if min(images[name].ndim, 4) == n] for n in (3, 4))
    return stacks or series or names


def listed(arrays: Mapping[str, Any]) -> str:
    """Name some arrays with their shapes, for a message."""
    names = [f"{name or '/'} {getattr(own, 'shape', '')}".strip() for name, own in arrays.items()]
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more or "no images"


def only_scan(path: object, scans: Mapping[str, Any]) -> str:
    """Return the name of the one scan. Raise an `InputError` if there are several."""
    if len(scans) > 1:
        choice = f"choose with {flag('dataset')}, or as FILE::/path"
        raise InputError(f"{path} has several scans; {choice}: {listed(scans)}")
    return next(iter(scans))


def with_stated_kind(scan: Scan, array: Any) -> Scan:
    """Return the scan with what the attributes of its array say of the values."""
    if packing := Packing.of(array.attrs):
        note(f"the values are {packing.zero:g} + {packing.scale:g} times those stored")
    if INTENSITY_UNITS.fullmatch(unit := units(array)):
        return replace(scan, expects_intensity=True)
    if any(map(ATTENUATION_UNITS.fullmatch, [unit, text(array.attrs.get("long_name"))])):
        return replace(scan, data_kind="attenuation")
    return scan


def reference_frames(scan: Scan, name: str, array: Any, open_images: Opener) -> Frames:
    """Open an array of flats or darks. If its axes have no names, its shape tells them.

    In a time series, it is either for all time points or has a part for each.
    """
    own, stacks = scan.projections.images, stacks_of(array.shape)
    like = getattr(own, "stack", stacks_of(own.shape)[0])
    if not (fitting := [stack for stack in stacks if stack.position in ([], like.position)]):
        raise InputError(f"{name} in {scan.path} has no part for {scan.dataset}")
    layout, stack = oriented(fitting[0], axis_names(array))
    if layout is None and array.ndim == len(like.array_shape) and stack.shape[2] != own.shape[2]:
        stack = replace(stack, axes=like.axes)
    fits_as_rows = stack.shape[0] == own.shape[scan.layout == "projections"]
    as_rows = fits_as_rows and (scan.layout == "sinograms" or stack.shape[1] != own.shape[1])
    layout = layout or ("sinograms" if as_rows else "projections")
    frames = Frames.whole(open_images(name, stack), layout)
    check_size(frames.shape, scan.path)  # before anything reads it
    return frames


def with_neighbours(scan: Scan, arrays: Mapping, open_images: Opener, wanted: Wanted) -> Scan:
    """Take flats, darks and angles from the arrays beside a scan that are named so."""
    stack = cast(StackImages, scan.projections.images).stack
    arrays = {n: a for n, a in arrays.items() if getattr(a, "size", 0) and a.dtype.kind in "fiu"}
    said = {name: guesses.tokens_of(name.rpartition("/")[2]) for name in sorted(arrays)}
    fitting = [name for name in said if arrays[name].shape[1:][-1:] == stack.array_shape[-1:]]
    # Beside one sinogram, whole frames are those of another scan.
    fitting = [n for n in fitting if not scan.is_2d or arrays[n].shape[1:-1] in [(), (1,)]]
    for role in [] if guesses.role_of_array(scan.dataset or "") else wanted.roles:
        names = [name for name in fitting if guesses.role_of_array(name) == role]
        singles, found = [name for name in names if guesses.AVERAGES.isdisjoint(said[name])], []
        for name in singles or names:
            frames = reference_frames(scan, name, arrays[name], open_images)
            meaning = guesses.read_name(said[name])
            n_projections = stack.shape[frames.layout == "sinograms"]
            guesses.refuse_a_scan_as(meaning, name, frames, (len(frames), n_projections))
            at = scan.position_at(scan.shape[0] * (meaning.when > 0), len(frames))
            found.append(Series(frames, at if meaning.when or len(singles) > 1 else None))
            note(f"the {role} are taken from {name}")
        scan = scan.changed(**{role: found})
    for name, array in arrays.items() if wanted.angles and scan.angles is None else ():
        if ANGLE_ARRAYS.fullmatch(name.rpartition("/")[2]) and array.size > 1:
            values, position = np.squeeze(array[...]).astype(float), tuple(stack.position)
            if values.ndim == len(position) + 1 and all(np.less(position, values.shape[:-1])):
                values = values[position]
            if scan.lengths_that_fit() & set(array.shape):
                note(f"the angles are taken from {name}")
                return replace(scan, angles=in_degrees(values.ravel(), array, scan.path))
    return scan
