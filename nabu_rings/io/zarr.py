"""Zarr stores: one array, a group of arrays, or an OME-Zarr image."""

import itertools
import math
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np

from ..errors import BackendError, InputError, OptionError, flag
from ..validation import LAYOUTS
from . import arrays, guesses, ome, record, stacks
from .frames import Packing
from .messages import naming_damage, require, warn
from .reader import Reader, Wanted
from .scan import Scan
from .stacks import Stack, StackImages, cut, split_name, stacks_of
from .writer import AsStored, Corrected, Output, Writer

# In version 3 of the format, and in version 2.
METADATA_NAMES = ("zarr.json", ".zarray", ".zgroup")
RETAINED_BLOCKS = 5  # measured with glibc, which keeps freed memory for each thread
MAX_DEPTH = 6
TARGET_CHUNK_BYTES = 2**21
# An OME-Zarr image gets smaller levels until it is no wider or taller than this.
SMALLEST_LEVEL = 1024
SHUFFLE: dict[str, Any] = {"shuffle": "shuffle"}
CODECS = {
    "none": None,
    "gzip": {"name": "gzip", "configuration": {"level": 4}},
    "lz4": {"name": "blosc", "configuration": {"cname": "lz4"} | SHUFFLE},
    "zstd": {"name": "blosc", "configuration": {"cname": "zstd", "clevel": 3} | SHUFFLE},
}


class ZarrReader(Reader):
    has_datasets = True
    formats = ("zarr", "ome-zarr")
    copy_writer = "nabu_rings.io.zarr:ZarrCopyWriter"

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
        stack = stacks.choose_stack(path, name, array.shape, position)
        (layout, stack), attributes = arrays.oriented(stack, names), array.attrs
        layout = layout or ("projections" if name.endswith("/exchange/data") else None)
        layout = attributes["layout"] if attributes.get("layout") in LAYOUTS else layout
        format, group = self.formats[bool(pyramid)], name.rpartition("/")[0]
        images, size = store.images(name, stack), pyramid.pixel_size if pyramid else None
        scan = Scan.of(path, format, images, wanted.layout or layout, array.ndim == 2)
        scan = replace(scan, dataset=stack.name(name) or None, pixel_size=size)
        with naming_damage(path, "Zarr"):
            for key in filter(arrays.ANGLE_ARRAYS.fullmatch, attributes if wanted.angles else []):
                values, unit = np.array(attributes[key], float), attributes.get(f"{key}_units", "")
                scan = replace(scan, angles=guesses.in_degrees(values, str(unit), path))
            beside = {n: a for n, a in store.arrays.items() if n.rpartition("/")[0] == group}
            scan = arrays.with_stated_kind(scan, array)
            return arrays.with_neighbours(scan, beside, store.images, wanted)


def _library() -> Any:
    zarr = require("zarr", "zarr")
    if int(zarr.__version__.partition(".")[0]) < 3:
        raise BackendError("Zarr needs zarr 3: install it with `pip install 'nabu_rings[zarr]'`")
    return zarr


def _open_node(folder: Path, mode: str = "r") -> Any:
    """Open an array or a group."""
    zarr = _library()
    with naming_damage(folder, "Zarr"):
        return zarr.open(zarr.storage.LocalStore(folder, read_only=mode == "r"), mode=mode)


def _metadata_files(folder: Path) -> list[Path]:
    return [folder / name for name in METADATA_NAMES if (folder / name).is_file()]


class Store:
    """The arrays of a store by name, such as ``/exchange/data``. The root's name is empty."""

    def __init__(self, path: Path) -> None:
        self.path, self.arrays = path, dict[str, Any]()
        self.pyramids: dict[str, ome.Pyramid] = {}  # the OME-Zarr images, by their largest array
        with naming_damage(path, "Zarr"):
            self._add("")
        for level in (level for own in self.pyramids.values() for level in own.levels):
            if level not in self.arrays:
                raise InputError(f"{path} describes the array {level}, which is missing")

    def _add(self, name: str) -> None:
        """Add what is at and below `name`. The library's own walk warns of each foreign file."""
        if hasattr(node := _open_node(folder := self.path / name[1:]), "shape"):
            self.arrays[name] = node
        elif name.count("/") < MAX_DEPTH:
            self.pyramids |= {
                own.levels[0]: own for own in ome.find_pyramids(name, dict(node.attrs))
            }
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
        size = self.dtype.itemsize
        # The memory that the library's threads go on holding after they have decoded chunks.
        band = max(stacks.BLOCK_BYTES, depth * height * self.shape[2] * size)
        self.retained_bytes = min(RETAINED_BLOCKS * band, math.prod(self.shape) * size)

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
        depth, height, width = self.stack.of_axes(array.shards or array.chunks)
        depths, blank = range(-(-self.shape[0] // depth)), array.fill_value or 0
        for at, y, x in stacks.holes_among(present):
            near = min((i for i in depths if (i, y, x) in present), key=lambda i: abs(i - at))
            image = near * depth if near > at else (near + 1) * depth - 1
            lines = self.values(range(image, image + 1), cut(range(self.shape[1]), height)[y])
            values = lines[..., x * width : (x + 1) * width]
            yield array.dtype.kind != "f" or np.isclose(values, blank, 0, 0, True).mean() < 0.5

    def read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        with naming_damage(self.folder, "Zarr"):
            self.read_in_blocks(_open_node(self.folder), images, lines, out)


class ZarrWriter(Writer):
    """One array at the root of the store, in the input's layout and units."""

    suffixes = (".zarr",)
    can_be_folder = is_always_folder = True  # zarr warns of other files in a store
    compressions = tuple(CODECS)

    def check(self, output: Output) -> list[str]:
        _library()
        return []

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        attributes = {"layout": output.layout, "nabu_rings": description}
        if (angles := output.scan.angles) is not None:
            attributes |= {"theta": angles.tolist(), "theta_units": "degree"}
        array = self.create_array(path, output.shape[output.scan.is_2d :], output, attributes)
        _fill(array, stacks_of(array.shape)[0], corrected)

    def axis_names(self, output: Output) -> list[str]:
        return ["theta", "y", "x"] if output.layout == "projections" else ["y", "theta", "x"]

    def create_array(self, path: Path, shape: tuple, output: Output, attributes: dict) -> Any:
        """Make an array whose chunks span several images and lines, so either is quick to read."""
        n_lines = max(1, TARGET_CHUNK_BYTES // (shape[-1] * output.dtype.itemsize))
        height = min(shape[-2], 2 ** math.ceil(math.log2(n_lines) / 2))
        chunks = min(shape[0], max(1, n_lines // height)), height, shape[-1]
        return _library().create_array(
            path,
            shape=shape,
            dtype=output.dtype,
            chunks=chunks[-len(shape) :],
            compressors=CODECS[output.compression],
            dimension_names=self.axis_names(output)[-len(shape) :],
            attributes=attributes,
            config={"write_empty_chunks": True},  # so that a missing chunk always means damage
        )


class OmeZarrWriter(ZarrWriter):
    """An OME-Zarr image. The format has no axis of angles, so the axes are named z, y and x."""

    preferred_suffixes = (".ome.zarr",)

    def dataset(self, output: Output) -> str | None:
        return "/0"

    def extra_bytes(self, output: Output) -> int:
        return output.n_bytes // 2

    def axis_names(self, output: Output) -> list[str]:
        return ["z", "y", "x"]

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        scan, sizes = output.scan, [output.scan.pixel_size] * 3
        sizes[output.layout == "sinograms"] = None
        n_levels = 1 + max(0, math.ceil(math.log2(max(output.shape[1:]) / SMALLEST_LEVEL)))
        attributes = ome.describe("zyx"[scan.is_2d :], n_levels, sizes[scan.is_2d :])
        _library().create_group(path, attributes=attributes)
        super().write(path / "0", output, description, corrected)
        levels = [_open_node(path / "0")]
        for level in range(1, n_levels):
            *leading, height, width = levels[-1].shape
            shape = *leading, -(-height // 2), -(-width // 2)
            levels.append(self.create_array(path / str(level), shape, output, {}))
        ome.fill_levels(levels)


class ZarrCopyWriter(ZarrWriter):
    """A copy of a store. The smaller copies of an OME-Zarr image are made anew."""

    is_copy = True

    def check(self, output: Output) -> list[str]:
        if split_name(output.source.dataset)[1]:
            raise OptionError(f"{flag('like_input', True)} cannot copy one part of a time series")
        return []

    def dataset(self, output: Output) -> str | None:
        return output.source.dataset

    def write(self, path: Path, output: Output, description: dict, corrected: Corrected) -> None:
        store, images = output.source.path, cast(ZarrImages, output.frames.images)
        left_out = {*images.files[1:], store / record.FILE_NAME}
        for file in set(filter(Path.is_file, store.rglob("*"))) - left_out:
            (path / file.relative_to(store)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, path / file.relative_to(store))
        pyramid = Store(store).pyramids.get(own := output.source.dataset or "")
        levels = [_open_node(path / n[1:], "r+") for n in (pyramid.levels if pyramid else [own])]
        stored = replace(corrected, images=AsStored(output, corrected.images, levels[0].dtype))
        _fill(levels[0], images.stack, stored)
        ome.fill_levels(levels)


def _fill(array: Any, stack: Stack, corrected: Corrected) -> None:
    """Write the images into the stack, whole files at a time."""
    n_images, n_lines, n_x = stack.shape
    depth, height, _ = stack.of_axes(array.shards or array.chunks)
    blocks = itertools.product(cut(range(n_images), depth), cut(range(n_lines), height))

    def write(block: tuple[range, range]) -> None:
        array[stack.selection(*block)] = stack.as_stored(corrected.read(*block))

    list(corrected.map(write, list(blocks), depth * height * n_x * array.dtype.itemsize))
