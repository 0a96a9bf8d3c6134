"""The reader of HDF5 files that hold a time series: a dataset with four axes or more."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError, flag, one_line
from ..array_scans import add_neighbours, new_scan, role_of_array, stated_layout
from ..scan import Scan
from ..stacks import Stack, choose_stack, split_name, stacks_of
from . import dxchange, metadata
from . import images as hdf5
from .reader import HdfReader, find_scans

FORMAT = "hdf5 time series"
MAX_COLOURS = 4  # a shorter last axis makes a colour picture


class TimeSeriesReader(HdfReader):
    """Each time point is a scan, named as in ``/exchange/data[2]``."""

    def accepts(self, path: Path) -> bool:
        if not super().accepts(path):
            return False
        try:
            with hdf5.reading(path) as file:
                return bool(_find_series(file))
        except InputError:  # the next reader names the damage
            return False

    def datasets(self, path: Path) -> list[str | None]:
        with hdf5.reading(path) as file:
            names = _find_series(file)
            return [stack.name(name) for name in names for stack in stacks_of(file[name].shape)]

    def read(self, path: Path, dataset: str | None, layout: str | None, needs_angles: bool) -> Scan:
        wanted, position = split_name(dataset)
        with hdf5.reading(path) as file:
            group = f"/{wanted.strip('/')}".rstrip("/")
            names = [name for name in _find_series(file) if f"{name}/".startswith(f"{group}/")]
            if len(names) > 1:
                raise InputError(
                    f"{path} has several time series; choose with {flag('dataset')}:"
                    f" {', '.join(names)}"
                )
            if names:
                return _read(file, names[0], position, layout, needs_angles)
        return super().read(path, dataset, layout, needs_angles)


def _find_series(file: h5py.File) -> list[str]:
    """List the datasets with over three axes, unless the file's scan is plainly another."""
    known = find_scans(file)
    nodes = [(path, hdf5.get(file, path)) for path in known] if known else hdf5.walk(file)
    found: dict[h5py.Dataset, str] = {}
    for path, node in nodes:
        if not isinstance(node, h5py.Dataset) or node.dtype.kind not in "fiu":
            continue
        if node.ndim == 3 and not known and not role_of_array(path):
            return []
        if node.ndim > 3 and node.shape[-1] > MAX_COLOURS and not role_of_array(path):
            found.setdefault(node, path)
    return list(found.values())


def _read(
    file: h5py.File, name: str, position: list[int] | None, layout: str | None, needs_angles: bool
) -> Scan:
    path, dataset, folder = Path(file.filename), file[name], name.rpartition("/")[0]
    group, warnings = file[folder or "/"], list[str]()
    if "image_key" in group:
        raise InputError(f"{name} in {path} has {dataset.ndim} axes, but NXtomo's frames have 3")
    stack = choose_stack(path, name, dataset.shape, position)

    def open_images(own_name: str, own: Stack) -> "StackImages":
        storage = hdf5.storage_of(file[own_name], warnings, path)
        chunks = storage.chunk and (*[1] * len(own.index), *storage.chunk)[-len(own.index) :]
        chunk: Any = own.of_axes(chunks)[:2] if chunks else None
        files = tuple(dict.fromkeys(storage.files))
        return StackImages(path, own_name, own, file[own_name].dtype, chunk, files)

    is_exchange = name in dxchange.find_exchanges(file)
    layout = layout or stated_layout(path, metadata.axis_names(dataset, group), stack)
    layout = layout or ("projections" if is_exchange else None)
    scan = new_scan(path, FORMAT, open_images(name, stack), stack, layout)
    scan.dataset, scan.warnings, scan.expects_intensity = stack.name(name), warnings, is_exchange
    metadata.read_stated_kind(dataset, scan)
    beside = {f"{folder}/{key}": hdf5.get(group, key) for key in group}
    arrays = {key: node for key, node in beside.items() if isinstance(node, h5py.Dataset)}
    add_neighbours(scan, stack, arrays, open_images, needs_angles)
    scan.pixel_size = metadata.length(file, dxchange.PIXEL_SIZES, warnings)
    scan.energy = metadata.energy(file, dxchange.ENERGIES, warnings)
    scan.distance = metadata.distance(file, dxchange.DISTANCES, warnings)
    return scan


@dataclass(frozen=True)
class StackImages:
    """One stack of a dataset with any number of axes."""

    path: Path
    dataset: str
    stack: Stack
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int] | None
    files: tuple[Path, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.stack.shape

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        with hdf5.open_file(self.path) as file:
            try:
                target = out if len(self.stack.axes) == 3 else out[0]
                file[self.dataset].read_direct(target, self.stack.selection(images, lines))
            except (OSError, KeyError) as error:
                raise InputError(f"{self.path} is damaged: {one_line(error)}") from error
