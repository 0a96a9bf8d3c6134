"""The reader of HDF5 files that hold a time series: a dataset with four axes or more."""

from dataclasses import replace
from pathlib import Path

import h5py

from ...errors import InputError, flag
from ..guesses import role_of_array
from ..reader import Wanted
from ..scan import Scan
from ..stacks import choose_stack, split_name, stacks_of
from . import dxchange, plain
from . import images as hdf5
from .reader import HdfReader, find_scans

FORMAT = "hdf5 time series"
MAX_COLOURS = 4  # a shorter last axis makes a colour picture


class TimeSeriesReader(HdfReader):
    """Each time point is a scan, named as in ``/exchange/data[2]``."""

    formats = (FORMAT,)
    copy_writer = None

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

    def read(self, path: Path, wanted: Wanted) -> Scan:
        group, position = split_name(wanted.dataset)
        with hdf5.reading(path) as file:
            group = f"/{group.strip('/')}".rstrip("/")
            names = [name for name in _find_series(file) if f"{name}/".startswith(f"{group}/")]
            if len(names) > 1:
                raise InputError(
                    f"{path} has several time series; choose with {flag('dataset')}:"
                    f" {', '.join(names)}"
                )
            if names:
                return _read(file, names[0], position, wanted)
        return super().read(path, wanted)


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


def _read(file: h5py.File, name: str, position: list[int] | None, wanted: Wanted) -> Scan:
    path, dataset = Path(file.filename), file[name]
    if "image_key" in dataset.parent:
        raise InputError(f"{name} in {path} has {dataset.ndim} axes, but NXtomo's frames have 3")
    stack = choose_stack(path, name, dataset.shape, position)
    scan = dxchange.with_geometry(plain.read(file, name, wanted, stack), file)
    return replace(scan, format=FORMAT, dataset=stack.name(name))
