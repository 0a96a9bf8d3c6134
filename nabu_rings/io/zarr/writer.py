"""Writing Zarr: one array, an OME-Zarr image, or a copy of a store with new projections."""

import itertools
import math
import shutil
from pathlib import Path
from typing import Any, cast

import numpy as np

from ...errors import OptionError, flag
from .. import record
from ..stacks import Stack, cut, split_name, stacks_of
from ..writer import Corrected, Output, Writer
from . import ome
from .reader import Store, ZarrImages, library, open_node

TARGET_CHUNK_BYTES = 2**21
# An OME-Zarr image gets smaller levels until it is no wider or taller than this.
SMALLEST_LEVEL = 1024
CODECS = {
    "none": None,
    "gzip": {"name": "gzip", "configuration": {"level": 4}},
    "lz4": {"name": "blosc", "configuration": {"cname": "lz4", "shuffle": "shuffle"}},
    "zstd": {
        "name": "blosc",
        "configuration": {"cname": "zstd", "clevel": 3, "shuffle": "shuffle"},
    },
}


class ZarrWriter(Writer):
    """One array at the root of the store, in the input's layout and units."""

    suffixes = (".zarr",)
    can_be_folder = is_always_folder = True  # zarr warns of other files in a store
    compressions = tuple(CODECS)

    def check(self, output: Output) -> list[str]:
        library()
        return []

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        names = ["theta", "y", "x"] if output.layout == "projections" else ["y", "theta", "x"]
        _create_filled(path, output, description, corrected, names[output.scan.is_2d :])


class OmeZarrWriter(ZarrWriter):
    """An OME-Zarr image. The format has no axis of angles, so the axes are named z, y and x."""

    preferred_suffixes = (".ome.zarr",)

    def dataset(self, output: Output) -> str | None:
        return "/0"

    def extra_bytes(self, output: Output) -> int:
        return output.n_bytes // 2

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        scan = output.scan
        names, sizes = "zyx"[scan.is_2d :], [scan.pixel_size] * 3
        sizes[output.layout == "sinograms"] = None
        n_levels = 1 + max(0, math.ceil(math.log2(max(output.shape[1:]) / SMALLEST_LEVEL)))
        attributes = ome.describe(names, n_levels, sizes[scan.is_2d :])
        library().create_group(path, attributes=attributes)
        levels = [_create_filled(path / "0", output, description, corrected, list(names))]
        for level in range(1, n_levels):
            *leading, height, width = levels[-1].shape
            shape = *leading, -(-height // 2), -(-width // 2)
            levels.append(_create(path / str(level), shape, output, list(names), {}))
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

    def extra_bytes(self, output: Output) -> int:
        own = set(output.frames.images.files)
        return sum(file.stat().st_size for file in _files(output.source.path) if file not in own)

    def write(
        self, path: Path, output: Output, description: dict[str, Any], corrected: Corrected
    ) -> None:
        store, images = output.source.path, cast(ZarrImages, output.frames.images)
        for file in _files(store) - set(images.files[1:]):
            (path / file.relative_to(store)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, path / file.relative_to(store))
        pyramid = Store(store).pyramids.get(own := output.source.dataset or "")
        levels = [
            open_node(path / name[1:], "r+") for name in (pyramid.levels if pyramid else [own])
        ]
        read = output.stored_values(corrected, images.packing, levels[0].dtype)
        _fill(levels[0], images.stack, read, corrected)
        ome.fill_levels(levels)


def _files(store: Path) -> set[Path]:
    return {path for path in store.rglob("*") if path.is_file() and path.name != record.FILE_NAME}


def _create_filled(
    path: Path, output: Output, description: dict[str, Any], corrected: Corrected, names: list[str]
) -> Any:
    attributes = {"layout": output.layout, "nabu_rings": description}
    if (angles := output.scan.angles) is not None and np.isfinite(angles).all():
        attributes |= {"theta": angles.tolist(), "theta_units": "degree"}
    array = _create(path, output.shape[output.scan.is_2d :], output, names, attributes)
    _fill(array, stacks_of(array.shape)[0], corrected.read, corrected)
    return array


def _create(
    path: Path, shape: tuple[int, ...], output: Output, names: list[str], attributes: dict[str, Any]
) -> Any:
    """Make an array whose chunks span several images and lines, so either is quick to read."""
    n_lines = max(1, TARGET_CHUNK_BYTES // (shape[-1] * output.dtype.itemsize))
    height = min(shape[-2], 2 ** math.ceil(math.log2(n_lines) / 2))
    chunks = min(shape[0], max(1, n_lines // height)), height, shape[-1]
    return library().create_array(
        path,
        shape=shape,
        dtype=output.dtype,
        chunks=chunks[-len(shape) :],
        compressors=CODECS[output.compression],
        dimension_names=names,
        attributes=attributes,
        config={"write_empty_chunks": True},  # so that a missing chunk always means damage
    )


def _fill(array: Any, stack: Stack, read: Any, corrected: Corrected) -> None:
    """Write ``read(images, lines)`` into the stack, whole files at a time."""
    (n_images, n_lines, n_x), (depth, height, _) = (
        stack.shape,
        stack.of_axes(array.shards or array.chunks),
    )
    blocks = itertools.product(cut(range(n_images), depth), cut(range(n_lines), height))

    def write(block: tuple[range, range]) -> None:
        array[stack.selection(*block)] = stack.as_stored(read(*block))

    list(corrected.map(write, list(blocks), depth * height * n_x * array.dtype.itemsize))
