"""Making a scan of one array among others, whichever library holds them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from . import guesses
from .frames import UNSTATED, Frames, Images
from .hdf5 import metadata
from .reader import Wanted
from .scan import Scan, Series, Storage
from .stacks import Stack, stacks_of

ANGLE_ARRAYS = re.compile(r"(rotation_?)?angles?|thetas?", re.IGNORECASE)


def new_scan(path: Path, format: str, images: Images, is_2d: bool, layout: str | None) -> Scan:
    """Make a scan with no flats or angles yet. A 2-D array is one sinogram."""
    frames = Frames.whole(images, "sinograms" if is_2d else layout or UNSTATED)
    return Scan(path, format, frames, storage=Storage(is_2d=is_2d))


def stated_layout(path: Path, axis_names: list[str], stack: Stack) -> str | None:
    """Return the layout that the names of an array's axes state, if they do."""
    if len(axis_names) != len(stack.array_shape) or len(stack.axes) != 3:
        return None
    names = [axis_names[axis] for axis in stack.axes]
    layout, order = guesses.axes_by_name(names)
    if order != (0, 1, 2):
        raise InputError(f"{path} has the axes {', '.join(names)}, but x must be the last")
    return layout


def with_references(
    scan: Scan,
    position: list[int],
    arrays: Mapping[str, Any],
    open_images: Callable[[str, Stack], Images],
    wanted: Wanted,
) -> Scan:
    """Take flats and darks from `arrays`, which are in the group of the projections.

    In a time series, each is either for all time points or has a part for each `position`.
    """
    n_images, n_lines, n_x = scan.projections.images.shape
    for role in (role for role in ("flats", "darks") if getattr(wanted, role)):
        names = {
            name: guesses.tokens_of(name.rpartition("/")[2])
            for name, array in sorted(arrays.items())
            if guesses.role_of_array(name) == role and array.dtype.kind in "fiu"
            if len(array.shape) >= 2 and all(array.shape) and array.shape[-1] == n_x
        }
        singles = [name for name in names if guesses.AVERAGES.isdisjoint(names[name])]
        found = []
        for name in singles or names:
            shape = arrays[name].shape
            fitting = [own for own in stacks_of(shape) if own.position in ([], position)]
            if not fitting:
                raise InputError(f"{name} in {scan.path} has no {role} for {scan.dataset}")
            images = open_images(name, fitting[0])
            may_be_rows = len(shape) > 2 and images.shape[0] == n_images
            as_rows = may_be_rows and (scan.layout == "sinograms" or images.shape[1] != n_lines)
            frames = Frames.whole(images, "sinograms" if as_rows else "projections")
            said = guesses.read_name(names[name])
            guesses.refuse_a_scan_as(
                role, said, name, len(frames), n_lines if as_rows else n_images
            )
            guesses.refuse_turning(role, said, frames, name)
            at = (scan.after if said.when > 0 else scan.before)(len(frames))
            found.append(Series(frames, at if said.when or len(singles) > 1 else None))
            scan = scan.noting(f"the {role} are taken from {name}")
        scan = scan.changed(**{role: found})
    return scan


def with_angles(scan: Scan, position: list[int], arrays: Mapping[str, Any]) -> Scan:
    """Take the angles from the first of `arrays` that is named so.

    It is one list, or in a time series it has a list for each `position`.
    """
    for name, array in arrays.items():
        if scan.angles is None and ANGLE_ARRAYS.fullmatch(name.rpartition("/")[2]):
            values, notes = np.asarray(array[...]).squeeze(), list(scan.notes)
            if values.ndim == len(position) + 1 and all(np.less(position, values.shape[:-1])):
                values = values[tuple(position)]
            if values.dtype.kind in "fiu" and values.size > 1:
                notes.append(f"the angles are taken from {name}")
                angles = metadata.in_degrees(values.astype(float).ravel(), array, scan.path, notes)
                scan = replace(scan, angles=angles, notes=notes)
    return scan
