"""The reader of Zarr stores: one array, a group of arrays, or an OME-Zarr image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, flag
from ...validation import LAYOUTS
from .. import array_scans, guesses
from ..guesses import role_of_array
from ..hdf5 import metadata
from ..reader import Reader, Wanted
from ..scan import Scan
from ..stacks import Stack, choose_stack, split_name, stacks_of
from . import images as zarr
from .ome import Pyramid, find_pyramids

MAX_LISTED = 20


class ZarrReader(Reader):
    has_datasets = True
    formats = ("zarr", "ome-zarr")
    copy_writer = "nabu_rings.io.zarr.writer:ZarrCopyWriter"

    def accepts(self, path: Path) -> bool:
        return path.is_dir() and zarr.metadata_file(path) is not None

    def datasets(self, path: Path) -> list[str | None]:
        store = Store(path)
        return [
            stack.name(name) or None
            for name in store.scans("")
            for stack in stacks_of(store.arrays[name].shape)
        ]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        store, (name, position) = Store(path), split_name(wanted.dataset)
        name = store.choose(name)
        array, pyramid = store.arrays[name], store.pyramid_of(name)
        stack = choose_stack(path, name, array.shape, position)
        attributes, warnings = dict(array.attrs), list[str]()

        def open_images(own: str, part: Stack) -> zarr.ZarrImages:
            # Zarr leaves out chunks that hold only the fill value, as darks of zero do.
            lacks = [] if role_of_array(own) == "darks" else warnings
            return zarr.ZarrImages.of(zarr.folder_of(path, own), store.arrays[own], part, lacks)

        layout = wanted.layout or (attributes.get("layout") in LAYOUTS and attributes["layout"])
        layout = layout or array_scans.stated_layout(path, _axis_names(array, pyramid), stack)
        layout = layout or ("projections" if name.endswith("/exchange/data") else None)
        format, images = self.formats[bool(pyramid)], open_images(name, stack)
        scan = array_scans.new_scan(path, format, images, array.ndim == 2, layout)
        scan = replace(
            scan,
            dataset=stack.name(name) or None,
            pixel_size=pyramid.pixel_size if pyramid else None,
        )
        with zarr.naming_damage(path):
            scan, notes = metadata.with_stated_kind(scan, array), list[str]()
            for key in filter(
                array_scans.ANGLE_ARRAYS.fullmatch, attributes if wanted.angles else []
            ):
                values, unit = np.array(attributes[key], float), attributes.get(f"{key}_units", "")
                scan = replace(scan, angles=guesses.in_degrees(values, str(unit), path, notes))
            if not role_of_array(name):
                beside = store.beside(name)
                scan = array_scans.with_references(
                    scan, stack.position, beside, open_images, wanted
                )
                scan = array_scans.with_angles(
                    scan, stack.position, beside if wanted.angles else {}
                )
        return replace(scan, notes=scan.notes + notes, warnings=warnings)


class Store:
    """The arrays of a store by name, and the OME-Zarr images that some of them make."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.arrays: dict[str, Any] = {}
        self.pyramids: list[Pyramid] = []
        with zarr.naming_damage(path):
            for name, node in zarr.walk(path):
                if zarr.is_array(node):
                    self.arrays[name] = node
                else:
                    self.pyramids += find_pyramids(name, dict(node.attrs))
        for level in (level for pyramid in self.pyramids for level in pyramid.levels):
            if level not in self.arrays:
                raise InputError(f"{path} describes the array {level}, which is missing")

    def pyramid_of(self, name: str) -> Pyramid | None:
        return next((pyramid for pyramid in self.pyramids if pyramid.levels[0] == name), None)

    def beside(self, name: str) -> dict[str, Any]:
        group = name.rpartition("/")[0]
        return {n: a for n, a in self.arrays.items() if n != name and n.rpartition("/")[0] == group}

    def scans(self, group: str) -> list[str]:
        """List the arrays in a group that could be a scan. Stacks come before single images."""
        smaller = {level for pyramid in self.pyramids for level in pyramid.levels[1:]}
        names = [
            name
            for name, array in self.arrays.items()
            if f"{name}/".startswith(f"{group}/") and _is_images(array)
            if name not in smaller and "/labels/" not in name and not role_of_array(name)
        ]
        return [name for name in names if self.arrays[name].ndim > 2] or names

    def choose(self, wanted: str) -> str:
        wanted = f"/{wanted.strip('/')}".rstrip("/")
        if wanted in self.arrays and _is_images(self.arrays[wanted]):
            return wanted
        if len(names := self.scans(wanted)) == 1:
            return names[0]
        listed = ", ".join(
            f"{name or '/'} {self.arrays[name].shape}"
            for name in (names or list(self.arrays))[:MAX_LISTED]
        )
        if names:
            raise InputError(
                f"{self.path} has several scans; choose with {flag('dataset')}: {listed}"
            )
        raise InputError(f"{self.path} has no images at {wanted or '/'}; it has {listed or 'none'}")


def _is_images(array: Any) -> bool:
    return array.ndim >= 2 and array.dtype.kind in "fiu"


def _axis_names(array: Any, pyramid: Pyramid | None) -> list[str]:
    """Return the names of the axes as OME, Zarr 3, xarray or Data Exchange gives them."""
    names = (pyramid and pyramid.axis_names) or getattr(array.metadata, "dimension_names", None)
    names = names or array.attrs.get("_ARRAY_DIMENSIONS") or array.attrs.get("axes") or []
    return names.split(":") if isinstance(names, str) else [str(name) for name in names]
