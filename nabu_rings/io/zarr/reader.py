"""The reader of Zarr stores: one array, a group of arrays, or an OME-Zarr image."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import BackendError, InputError
from ...validation import LAYOUTS
from .. import arrays, guesses
from ..frames import Packing
from ..messages import naming_damage, require, warn
from ..reader import Reader, Wanted
from ..scan import Scan
from ..stacks import (
    BLOCK_BYTES,
    Stack,
    StackImages,
    choose_stack,
    holes_among,
    split_name,
    stacks_of,
)
from .ome import Pyramid, find_pyramids

# In version 3 of the format, and in version 2.
METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")
RETAINED_BLOCKS = 5  # measured with glibc, which keeps freed memory for each thread
MAX_DEPTH = 6


class ZarrReader(Reader):
    has_datasets = True
    formats = ("zarr", "ome-zarr")
    copy_writer = "nabu_rings.io.zarr.writer:ZarrCopyWriter"

    def accepts(self, path: Path) -> bool:
        return path.is_dir() and bool(_metadata_files(path))

    def datasets(self, path: Path) -> list[str | None]:
        scans = Store(path).scans("").items()
        return [stack.name(name) or None for name, own in scans for stack in stacks_of(own.shape)]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        store, (name, position) = Store(path), split_name(wanted.dataset)
        array, pyramid = store.arrays[name := store.choose(name)], store.pyramids.get(name)
        # OME and Zarr 3 have their own places for the names of the axes.
        names = pyramid.axis_names if pyramid else getattr(array.metadata, "dimension_names", None)
        names = [*map(str, names or arrays.axis_names(array))]
        layout, stack = arrays.oriented(choose_stack(path, name, array.shape, position), names)
        layout = layout or ("projections" if name.endswith("/exchange/data") else None)
        layout = array.attrs["layout"] if array.attrs.get("layout") in LAYOUTS else layout
        format, images = self.formats[bool(pyramid)], store.images(name, stack)
        with naming_damage(path, "Zarr"):
            scan = arrays.new_scan(path, format, array, images, wanted.layout or layout)
            size = pyramid.pixel_size if pyramid else None
            scan = replace(scan, dataset=stack.name(name) or None, pixel_size=size)
            for key in filter(arrays.ANGLE_ARRAYS.fullmatch, array.attrs if wanted.angles else []):
                values, unit = (
                    np.array(array.attrs[key], float),
                    array.attrs.get(f"{key}_units", ""),
                )
                scan = replace(scan, angles=guesses.in_degrees(values, str(unit), path))
            group = name.rpartition("/")[0]
            beside = {
                n: a for n, a in store.arrays.items() if n != name and n.rpartition("/")[0] == group
            }
            return arrays.with_arrays_beside(scan, stack, beside, store.images, wanted)


def library() -> Any:
    zarr = require("zarr", "zarr")
    if int(zarr.__version__.partition(".")[0]) < 3:
        raise BackendError("Zarr needs zarr 3: install it with `pip install 'nabu_rings[zarr]'`")
    return zarr


def open_node(folder: Path, mode: str = "r") -> Any:
    """Open an array or a group."""
    zarr = library()
    with naming_damage(folder, "Zarr"):
        return zarr.open(zarr.storage.LocalStore(folder, read_only=mode == "r"), mode=mode)


def _metadata_files(folder: Path) -> list[Path]:
    return [folder / name for name in METADATA_NAMES if (folder / name).is_file()]


class Store:
    """The arrays of a store by name, such as ``/exchange/data``. The root's name is empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.arrays = path, dict[str, Any]()
        self.pyramids: dict[str, Pyramid] = {}  # the OME-Zarr images, by their largest array
        with naming_damage(path, "Zarr"):
            self._add("")
        for level in (level for own in self.pyramids.values() for level in own.levels):
            if level not in self.arrays:
                raise InputError(f"{path} describes the array {level}, which is missing")

    def _add(self, name: str) -> None:
        """Add what is at and below `name`. The library's own walk warns of each foreign file."""
        if hasattr(node := open_node(folder := self.path / name[1:]), "shape"):
            self.arrays[name] = node
        elif name.count("/") < MAX_DEPTH:
            self.pyramids |= {own.levels[0]: own for own in find_pyramids(name, dict(node.attrs))}
            for child in filter(_metadata_files, sorted(folder.iterdir())):
                self._add(f"{name}/{child.name}")

    def scans(self, group: str) -> dict[str, Any]:
        """Return the arrays in a group that could be a scan."""
        smaller = {level for own in self.pyramids.values() for level in own.levels[1:]}
        inside = {n: a for n, a in self.arrays.items() if f"{n}/".startswith(f"{group}/")}
        own = {n: a for n, a in inside.items() if n not in smaller and "/labels/" not in n}
        return {name: own[name] for name in arrays.likely_scans(own)}

    def choose(self, wanted: str) -> str:
        if arrays.is_images(self.arrays.get(wanted := f"/{wanted.strip('/')}".rstrip("/"))):
            return wanted
        if not (scans := self.scans(wanted)):
            present = arrays.listed(self.arrays)
            raise InputError(f"{self.path} has no images at {wanted or '/'}; it has {present}")
        return arrays.only_scan(self.path, scans)

    def images(self, name: str, stack: Stack) -> "ZarrImages":
        return ZarrImages(self.path / name[1:], self.arrays[name], stack)


class ZarrImages(StackImages):
    """One stack of the array in `folder`. A chunk is read whole, even if it is not compressed."""

    def __init__(self, folder: Path, array: Any, stack: Stack) -> None:
        super().__init__(stack, array.dtype, Packing.of(array.attrs))
        depth, height, _ = map(min, stack.of_axes(array.chunks), stack.shape)
        self.folder, self.compressed_chunk_shape = folder, (depth, height)
        # The memory that the library's threads go on holding after they have decoded chunks.
        band, whole = (
            n * self.dtype.itemsize for n in (depth * height * self.shape[2], math.prod(self.shape))
        )
        self.retained_bytes = min(whole, RETAINED_BLOCKS * max(band, BLOCK_BYTES))

        sizes, key = array.shards or array.chunks, array.metadata.encode_chunk_key
        bounds = zip(stack.selection(*map(range, self.shape[:2])), sizes, strict=True)
        grid = itertools.product(*(range(own.start // n, -(-own.stop // n)) for own, n in bounds))
        wanted = {stack.of_axes(place): folder / key(place) for place in grid}
        present = {place: file for place, file in wanted.items() if file.is_file()}
        self.files = (*_metadata_files(folder)[:1], *present.values())
        # Zarr leaves out chunks that hold only the fill value, as darks of zero do.
        if len(present) < len(wanted) and guesses.role_of_array(folder.name) != "darks":
            count = f"{len(wanted) - len(present)} of the {len(wanted)} chunks"
            warn(f"{count} of {folder} were never written, and read as {array.fill_value or 0}")
            self.has_holes = any(self._lost(array, set(present)))

    def _lost(self, array: Any, present: set[tuple[int, ...]]) -> Iterator[bool]:
        """Tell for each chunk that only some images lack whether it must have held other values.

        Floats can be all of the fill value, as in air with no noise. The nearest image that has
        that chunk then mostly has that value too.
        """
        sizes, blank = self.stack.of_axes(array.shards or array.chunks), array.fill_value or 0
        depths = range(max(present, default=[0])[0] + 1)
        for at, *part in holes_among(present):
            near = min((i for i in depths if (i, *part) in present), key=lambda i: abs(i - at))
            image = near * sizes[0] if near > at else (near + 1) * sizes[0] - 1
            lines, columns = (
                slice(i * n, (i + 1) * n) for i, n in zip(part, sizes[1:], strict=True)
            )
            values = self.values(range(image, image + 1), range(self.shape[1])[lines])[..., columns]
            is_blank = np.isclose(values, blank, 0, 0, equal_nan=True)
            yield array.dtype.kind != "f" or is_blank.mean() < 0.5

    def read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        with naming_damage(self.folder, "Zarr"):
            self.read_in_blocks(open_node(self.folder), images, lines, out)
