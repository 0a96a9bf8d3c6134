"""The HDF5 files of ALS beamline 8.3.2 that have one dataset for each frame."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np

from ...errors import InputError
from ..frames import Frames
from ..reader import Reader, Wanted
from ..scan import Scan, Series, Timeline
from . import images as hdf5
from . import metadata
from .reader import HdfReader

FORMAT = "als"
MAX_DEPTH = 3
# After the scan's name: bak for a flat or drk for a dark, and then one or two numbers. For those
# two, the second number is that of the projection at which they were taken.
FRAME_NAME = r"_?(bak|drk)?_(\d+)(?:_(\d+))?\.tiff?"
ROLES = {None: "projections", "bak": "flats", "drk": "darks"}


class AlsReader(HdfReader):
    formats = (FORMAT,)
    copy_writer = None

    def accepts(self, path: Path) -> bool:
        try:
            return super().accepts(path) and bool(self.datasets(path))
        except InputError:  # the next reader names the damage
            return False

    def datasets(self, path: Path) -> list[str | None]:
        with hdf5.reading(path) as file:
            return [*_find_groups(file)]

    def read(self, path: Path, wanted: Wanted) -> Scan:
        with hdf5.reading(path) as file:
            start = f"/{(wanted.dataset or '').strip('/')}".rstrip("/") + "/"
            groups = [name for name in _find_groups(file) if f"{name}/".startswith(start)]
            if len(groups) == 1:
                return _read(path, file[groups[0]])
        if groups:
            raise InputError(
                f"{path} has several scans: add ::{groups[0]} or another, or use batch"
            )
        return super().read(path, wanted)

    def read_references(
        self, path: Path, dataset: str | None, role: str, scan: Scan
    ) -> list[Series]:
        return Reader.read_references(self, path, dataset, role, scan)


def _frame_pattern(group: h5py.Group) -> re.Pattern[str]:
    return re.compile(re.escape(group.name.rpartition("/")[2].removesuffix("_")) + FRAME_NAME)


def _find_groups(group: h5py.Group, depth: int = 0) -> list[str]:
    """List the groups whose datasets are named after them, as frames are."""
    pattern, names = _frame_pattern(group), [name for name in group if isinstance(name, str)]
    if depth and any(pattern.fullmatch(name) for name in names):
        return [group.name]
    own = [name for name in names if type(group.get(name, getlink=True)) is h5py.HardLink]
    children = (group[name] for name in own if depth < MAX_DEPTH)
    groups = (child for child in children if isinstance(child, h5py.Group))
    return [name for child in groups for name in _find_groups(child, depth + 1)]


def _number(node: h5py.Group | h5py.Dataset, name: str) -> float:
    """Read an attribute, which is usually a number as text. NaN if it is absent."""
    try:
        return float(metadata.text(node.attrs.get(name)))
    except ValueError:
        return np.nan


def _read(path: Path, group: h5py.Group) -> Scan:
    found: dict[str, list[tuple[int, int, str]]] = {role: [] for role in ROLES.values()}
    for match in filter(None, map(_frame_pattern(group).fullmatch, group)):
        at = int(match[3]) if match[3] else -1 if match[1] else int(match[2])
        found[ROLES[match[1]]].append((at, int(match[2]), match[0]))
    if not found["projections"]:
        raise InputError(f"{group.name} in {path} has no projections")
    numbers, _, names = zip(*sorted(found["projections"]), strict=True)
    references: dict[str, list[Series]] = {"flats": [], "darks": []}
    for role, all_series in references.items():
        for at in sorted({at for at, _, _ in found[role]}):
            own = [name for position, _, name in sorted(found[role]) if position == at]
            all_series.append(Series(_frames(path, group, own), None if at < 0 else float(at)))

    count, span, size = (_number(group, name) for name in ("nangles", "arange", "pxsize"))
    n_missing = np.array(numbers) - np.arange(len(numbers))
    scan = Scan(
        path,
        FORMAT,
        _frames(path, group, list(names)),
        group.name,
        *references.values(),
        pixel_size=size * 1e-3 if size > 0 else None,
        expects_intensity=True,
        timeline=Timeline(np.array(numbers), n_missing, n_planned=int(np.nan_to_num(count))),
    )
    angles = np.array([_number(group[name], "rot_angle") for name in names])
    if np.isfinite(angles).all() and np.ptp(angles) > 0:
        return replace(scan, angles=angles)
    if count > 1 and abs(span) > 0:
        scan = replace(scan, angles=scan.steps * span / (count - 1))
        return scan.noting(f"the angles are even steps from 0 to {span:g} degrees, by its arange")
    return scan


def _frames(path: Path, group: h5py.Group, names: list[str]) -> Frames:
    shapes, dtypes, is_compressed = set(), set(), False
    for name in names:
        frame = hdf5.follow(group, name)
        if not hdf5.is_images(frame) or frame.shape[:-2] not in ((), (1,)) or not frame.size:
            raise InputError(f"{frame.name} in {path} is not one image")
        shapes.add(frame.shape[-2:])
        dtypes.add(frame.dtype)
        is_compressed |= frame.id.get_create_plist().get_nfilters() > 0
        if len(shapes) > 1:
            raise InputError(f"{frame.name} in {path} differs in shape from {names[0]}")
    height, width = shapes.pop()
    chunk, dtype = (1, height) if is_compressed else None, np.result_type(*dtypes)
    datasets = tuple(f"{group.name}/{name}" for name in names)
    return Frames.whole(AlsImages((path,), datasets, (len(names), height, width), dtype, chunk))


@dataclass(frozen=True)
class AlsImages:
    """Images that are one dataset each."""

    files: tuple[Path, ...]
    datasets: tuple[str, ...]
    shape: tuple[int, int, int]
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int] | None

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        with hdf5.reading(self.files[0]) as file:
            for name, piece in zip(self.datasets[images.start : images.stop], out, strict=True):
                piece[...] = file[name][..., lines.start : lines.stop, :]
