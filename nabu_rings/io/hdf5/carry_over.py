"""Copying the content of an input HDF5 file into an output, at the same paths.

Linked and virtual data is copied by value, so that the output can be moved on its own.
"""

import logging
import math
import os
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from ...errors import one_line
from ..stacks import BLOCK_BYTES
from . import datasets
from . import images as hdf5
from .safe_file import SafeFile

log = logging.getLogger("nabu_rings")

# HDF5's bookkeeping of dimension scales, which is made again for the copies.
SCALE_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST")

# The indices to keep along the first axis of a dataset, and a slice of the second. None keeps all.
Selection = tuple[np.ndarray, slice] | None


def identity(node: Any) -> tuple[str, int]:
    """Return a key that is the same for every link to an HDF5 object."""
    return os.path.realpath(node.file.filename), h5py.h5o.get_info(node.id).addr


@dataclass
class TreeCopy:
    """A copy of one file into another. What the target has already is kept."""

    source: h5py.File
    target: SafeFile
    leaves_out: Callable[[str, Any], bool]  # of a path and its object
    # Tells which part of a dataset to copy. With None all is copied, and so are broken links.
    select: Callable[[str, h5py.Dataset], Selection] | None = None

    def __post_init__(self) -> None:
        # The path in the target of each object of the source, and the other way round.
        self.copies: dict[tuple[str, int], str] = {}
        self.originals: dict[str, str] = {}
        self.soft_links: list[tuple[str, str]] = []

    def substitute(self, path: str, new: h5py.Dataset, stale: Collection[str] = ()) -> None:
        """Make every link to the source's `path` lead to `new`, which also gets its attributes."""
        if isinstance(original := hdf5.get(self.source, path), h5py.Dataset):
            self.copies[identity(original)] = new.name
            self.originals.setdefault(new.name, path)
            copy_attributes(original, new, stale)

    def run(self) -> None:
        self._copy_group(self.source, "")
        # A soft link is kept if its path leads to the copy of the same object.
        for path, destination in self.soft_links:
            copy = self.copies.get(identity(self.source[path]))
            if copy and self.target.get(path, getlink=True) is None:
                parent = self.target[path.rpartition("/")[0] or "/"]
                is_valid = hdf5.get(parent, destination) == self.target[copy]
                self.target[path] = h5py.SoftLink(destination if is_valid else copy)
        for copy, path in self.originals.items():
            self._copy_references(self.source[path], self.target[copy])

    def _copy_group(self, group: h5py.Group, path: str) -> None:
        copy = self.target.require_group(path or "/")
        self.copies[identity(group)], self.originals[copy.name] = copy.name, copy.name
        copy_attributes(group, copy)
        for name in set(group) - set(hdf5.members(group)):  # no path can name these
            with suppress(KeyError, RuntimeError, ValueError):
                h5py.h5o.copy(group.id, name, copy.id, name)
        for name in hdf5.members(group):
            child, link = f"{path}/{name}", group.get(name, getlink=True)
            node, present = hdf5.get(group, name), hdf5.get(copy, name)
            if node is None:
                if not self.select and present is None:
                    copy[name] = link
            elif present is not None:
                if isinstance(node, h5py.Group) and isinstance(present, h5py.Group):
                    self._copy_group(node, child)
            elif isinstance(link, h5py.SoftLink) and self._is_copied_elsewhere(group, link):
                self.soft_links.append((child, link.path))
            elif identity(node) in self.copies:
                copy[name] = self.target[self.copies[identity(node)]]
            elif not self.leaves_out(child, node):
                copy_node = self._copy_group if isinstance(node, h5py.Group) else self._copy_dataset
                copy_node(node, child)
            self.target.check()

    def _is_copied_elsewhere(self, group: h5py.Group, link: h5py.SoftLink) -> bool:
        """Return whether a soft link leads to a part of this file that the copy will reach."""
        top = "/" + os.path.normpath(os.path.join(group.name, link.path)).split("/")[1]
        return group.file == self.source and not self.leaves_out(top, hdf5.get(self.source, top))

    def _copy_dataset(self, dataset: Any, path: str) -> None:
        is_array = isinstance(dataset, h5py.Dataset) and bool(dataset.shape)
        selection = self.select(path, dataset) if is_array and self.select else None
        try:
            if is_array and (selection or dataset.is_virtual or dataset.external):
                self._copy_values(dataset, path, selection)
            else:
                self.target.copy(dataset, path, without_attrs=True)
        except (OSError, RuntimeError, TypeError, ValueError) as error:
            self.target.check()
            log.warning("%s of the input is left out: %s", path, one_line(error))
            self.target.pop(path, None)
            return
        self.copies[identity(dataset)] = self.originals[path] = path
        copy_attributes(dataset, self.target[path])

    def _copy_values(self, dataset: h5py.Dataset, path: str, selection: Selection) -> None:
        indices, second = selection or (np.arange(len(dataset)), slice(None))
        rest = (second,)[: dataset.ndim - 1]
        widths = [len(range(n)[second]) for n in dataset.shape[1:2]]
        shape = len(indices), *widths, *dataset.shape[2:]
        copy = datasets.create_like(self.target, path, dataset, shape)
        depth = copy.chunks[0] if copy.chunks else 1
        item_bytes = max(1, math.prod(shape[1:]) * dataset.dtype.itemsize)
        step = depth * max(1, BLOCK_BYTES // (depth * item_bytes))
        for start in range(0, len(indices), step):
            wanted = indices[start : start + step]
            block = dataset[(slice(wanted.min(), wanted.max() + 1), *rest)]
            copy.write_direct(block[wanted - wanted.min()], dest_sel=np.s_[start : start + step])
            self.target.check()

    def _copy_references(self, original: Any, copy: Any) -> None:
        """Point object references and dimension scales at the copies."""

        def translated(references: Any) -> np.ndarray:
            def one(reference: Any) -> Any:
                node = hdf5.get(original.file, reference) if reference else None
                path = None if node is None else self.copies.get(identity(node))
                return self.target[path].ref if path else h5py.Reference()

            return np.array(np.frompyfunc(one, 1, 1)(references), h5py.ref_dtype)

        for name in original.attrs:
            if h5py.check_ref_dtype(original.attrs.get_id(name).dtype) is h5py.Reference:
                copy.attrs.create(name, translated(original.attrs[name]), dtype=h5py.ref_dtype)
        if not isinstance(original, h5py.Dataset) or original.ndim != copy.ndim:
            return
        if h5py.check_ref_dtype(original.dtype) is h5py.Reference and original.shape == copy.shape:
            copy[...] = translated(original[()])
        for axis, scales in enumerate(original.attrs.get(SCALE_ATTRIBUTES[0], ())):
            for reference in filter(None, translated(scales)):
                if (scale := self.target[reference]).shape == (copy.shape[axis],):
                    copy.dims[axis].attach_scale(scale)


def copy_attributes(original: Any, copy: Any, left_out: Collection[str] = ()) -> None:
    """Copy the attributes that `copy` lacks, with their exact types. References are left out."""
    for name in original.attrs:
        if name in copy.attrs or name in left_out or name in SCALE_ATTRIBUTES:
            continue
        try:
            old = original.attrs.get_id(name)
            stored_type = old.get_type().copy()
            if stored_type.detect_class(h5py.h5t.REFERENCE):
                continue
            new = h5py.h5a.create(copy.id, old.name, stored_type, old.get_space())
            if old.shape is not None:
                values = np.zeros(old.shape, old.dtype)
                memory_type = h5py.h5t.py_create(old.dtype) if old.dtype.hasobject else stored_type
                old.read(values, memory_type)
                new.write(values, memory_type)
        except (OSError, RuntimeError, TypeError) as error:
            where = f"{original.name}@{name}"
            log.warning("the attribute %s of the input is left out: %s", where, one_line(error))


def replace_value(group: h5py.Group, path: str, value: Any, **attributes: Any) -> None:
    """Put `value` at `path`, unless it is None. What was there stays as ``NAME_original``."""
    original = hdf5.get(group, path)
    if original is not None and f"{path}_original" not in group:
        group[f"{path}_original"] = original
    if hdf5.has_link(group, path):
        del group[path]
    if value is not None:
        group.create_dataset(path, data=value).attrs.update(attributes)
        if original is not None:
            copy_attributes(original, group[path], ["target", "CLASS", "NAME"])
