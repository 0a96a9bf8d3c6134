"""HDF5 datasets as images, with the checks that HDF5 leaves out.

HDF5 reads a virtual dataset whose source is missing as its fill value, with no error, and does not
say which file a broken link needs. So links and sources are followed here, before the work starts.
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers the compression filters)
import numpy as np

from ...errors import InputError, one_line
from ..frames import Packing, leave_holes
from ..stacks import Stack
from . import chunks

MAX_LINK_DEPTH = 16  # HDF5's own limit
TRANSPOSED_BYTES = 2**22
# Without a chunk cache, HDF5 reads just the wanted rows of an uncompressed chunk. But if chunks are
# narrower than the image it does so a line at a time, and reading each whole is far quicker.
TILE_CACHE_BYTES = 2**22
# HDF5 opens a file a second time only with the same settings as the first time.
OPEN_SETTINGS: list[dict[str, Any]] = [
    {"locking": locking, "swmr": swmr}
    for swmr in (False, True)
    for locking in (None, False, True, "best-effort")
]


@contextmanager
def open_file(path: Path, cache_bytes: int = 0) -> Iterator[h5py.File]:
    """Open a file for reading, even if this process has it open with other settings."""
    errors = []
    for settings in OPEN_SETTINGS:
        try:
            file = h5py.File(path, "r", rdcc_nbytes=cache_bytes, **settings)
            break
        except OSError as error:
            errors.append(error)
            if not re.search("locking flag|already open", str(error)):
                raise InputError(f"{path} cannot be read as HDF5: {one_line(error)}") from error
    else:
        raise InputError(f"{path} cannot be read as HDF5: {one_line(errors[0])}") from errors[0]
    with file:
        yield file


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open a file, and turn HDF5's errors in the block into an `InputError`."""
    with open_file(path) as file:
        try:
            yield file
        except (OSError, KeyError, RuntimeError) as error:
            raise InputError(f"{path} is damaged: {one_line(error)}") from error


def stored_selection(
    images: range, lines: range, axes: tuple[int, int, int], ndim: int
) -> tuple[slice, ...]:
    """Return the slices of a dataset that hold some images and lines. See `HdfImages.axes`."""
    wanted = slice(images.start, images.stop), slice(lines.start, lines.stop), slice(None)
    return tuple(wanted[axes.index(axis)] for axis in range(3))[-ndim:]


@dataclass(frozen=True)
class HdfImages:
    """A 2-D or 3-D dataset, or one `stack` of a dataset with more axes. A 2-D one is one image.

    `axes` says which of the dataset's axes count the images, the lines and the columns. With a
    `packing`, `dtype` is that of the unpacked values.
    """

    path: Path
    dataset: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    compressed_chunk_shape: tuple[int, int] | None
    files: tuple[Path, ...]
    is_tiled: bool = False
    axes: tuple[int, int, int] = (0, 1, 2)
    stack: Stack | None = None
    packing: Packing | None = None
    has_holes: bool = False

    def read(self, images: range, lines: range, out: np.ndarray) -> None:
        self._read_stored(images, lines, out)
        if self.packing:
            self.packing.unpack(out)

    def _read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        with open_file(self.path, TILE_CACHE_BYTES if self.is_tiled else 0) as file:
            try:
                dataset = file[self.dataset]
                if self.stack:
                    dataset.read_direct(out, self.stack.selection(images, lines))
                    return
                wanted = stored_selection(images, lines, self.axes, dataset.ndim)
                if self.axes == (0, 1, 2):
                    out = out[0] if dataset.ndim == 2 else out
                    if not chunks.read(dataset, wanted, out):
                        dataset.read_direct(out, wanted)
                    return
                n_at_once = max(1, TRANSPOSED_BYTES // out[0].nbytes)
                for start in range(0, len(images), n_at_once):
                    part = slice(start, start + n_at_once)
                    wanted = stored_selection(images[part], lines, self.axes, 3)
                    out[part] = dataset[wanted].transpose(self.axes)
            except (OSError, KeyError) as error:
                raise InputError(self._damage_message(images, lines, error)) from error

    def _damage_message(self, images: range, lines: range, error: Exception) -> str:
        """Name the damaged file. For a virtual dataset, that takes reading each source in turn."""
        with open_file(self.path) as file:
            dataset = follow(file, self.dataset)
            culprit = dataset.file.filename
            for mapping in dataset.virtual_sources() if dataset.is_virtual else []:
                first, last = mapping.vspace.get_select_bounds()
                try:
                    if dataset.ndim == 3 and lines.start <= last[1] and first[1] < lines.stop:
                        for image in range(first[0], last[0] + 1):
                            if image in images:
                                dataset[image, max(first[1], lines.start) : lines.stop]
                except OSError:
                    culprit = _source_file(dataset, mapping.file_name)
                    break
        return f"{culprit} is damaged: reading {self.dataset} failed: {one_line(error)}"


def images_at(
    file: h5py.File,
    path: str,
    warnings: list[str],
    axes: tuple[int, int, int] = (0, 1, 2),
    stack: Stack | None = None,
) -> HdfImages:
    """Open the dataset at `path`, and check that everything that it depends on is there."""
    dataset, where = follow(file, path), f"{path} in {file.filename}"
    stack = stack if stack and dataset.ndim > 3 else None
    if not stack and not is_images(dataset):
        raise InputError(f"{where} is not a 2-D or 3-D array of numbers")
    if dataset.size == 0:
        raise InputError(f"{where} is empty: its shape is {dataset.shape}")
    _check_storage(dataset, found := _Storage([Path(file.filename)], warnings), depth=0)
    shape: Any = stack.shape if stack else tuple((1, *dataset.shape)[-3:][axis] for axis in axes)
    chunk: Any = found.chunk and (found.chunk[axes[0]], found.chunk[axes[1]])
    packing = Packing.of(dataset.attrs)
    dtype = np.dtype(np.float32) if packing else dataset.dtype
    storage = chunk, tuple(dict.fromkeys(found.files)), found.is_tiled, axes, stack, packing
    return HdfImages(Path(file.filename), path, shape, dtype, *storage, found.has_holes)


def check_sources(dataset: h5py.Dataset) -> None:
    """Raise an `InputError` if a virtual dataset has lost a source."""
    _check_storage(dataset, _Storage([], []), depth=0)


def is_images(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.ndim in (2, 3) and node.dtype.kind in "fiu"


def follow(group: h5py.Group, path: str, depth: int = 0) -> Any:
    """Return ``group[path]``, or raise an error that names the broken link and its file."""
    with suppress(KeyError, OSError, RuntimeError):
        return group[path]
    holder = group.file.filename
    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None or depth > MAX_LINK_DEPTH:
            break
        if isinstance(link, h5py.SoftLink):
            node = follow(node, link.path, depth + 1)
        elif isinstance(link, h5py.ExternalLink) and get(node, name) is None:
            linked = locate(link.filename, Path(node.file.filename), "HDF5_EXT_PREFIX")
            if linked is None:
                raise InputError(f"{holder} links {path} to {link.filename}, which is missing")
            with open_file(linked) as other:
                follow(other, link.path, depth + 1)
            break
        else:
            node = get(node, name)
    raise InputError(f"{holder} has nothing readable at {path}")


def get(group: h5py.Group, path: str) -> Any:
    """Return ``group[path]``, or None if it is absent or its link is broken."""
    try:
        return group[path]
    except (KeyError, OSError, RuntimeError, ValueError):
        return None


def has_link(group: h5py.Group, path: str) -> bool:
    """Return whether `path` is named in the file, though it may lead nowhere."""
    parent_path, _, name = path.rpartition("/")
    parent = get(group, parent_path) if parent_path else group
    return isinstance(parent, h5py.Group) and parent.get(name, getlink=True) is not None


def members(group: Any) -> list[str]:
    """List the names in a group, without those that are not UTF-8, which h5py gives as bytes."""
    names = group if isinstance(group, h5py.Group) else []
    return [name for name in names if isinstance(name, str)]


def walk(
    group: h5py.Group,
    path: str = "",
    above: tuple = (),
    leaves_out: Callable[[str, Any], bool] = lambda *_: False,
) -> Iterator[tuple[str, Any]]:
    """Yield every path under `group` with its object, or with None for a broken link."""
    for name in members(group):
        node = get(group, name)
        if node is not None and leaves_out(f"{path}/{name}", node):
            continue
        yield f"{path}/{name}", node
        if isinstance(node, h5py.Group) and node != group and node not in above:
            yield from walk(node, f"{path}/{name}", (*above, group), leaves_out)


def aliases(file: h5py.File, path: str) -> list[str]:
    """List `path`, and the virtual datasets of the file that show exactly the same frames."""
    frames = file[path]

    def sources(dataset: h5py.Dataset) -> set[tuple[Path | None, str]]:
        holder = Path(dataset.file.filename)
        mappings = dataset.virtual_sources() if dataset.is_virtual else []
        return {(locate(m.file_name, holder, "HDF5_VDS_PREFIX"), m.dset_name) for m in mappings}

    same = [sources(frames), {(Path(frames.file.filename), frames.name)}]
    return [path] + [
        other
        for other, node in walk(file)
        if is_images(node) and node.is_virtual and node.shape == frames.shape
        if node != frames and sources(node) in same
    ]


@contextmanager
def main_source(dataset: h5py.Dataset) -> Iterator[h5py.Dataset]:
    """Open the dataset that stores most of a virtual one. Any other dataset is its own source."""
    mappings = dataset.virtual_sources() if dataset.is_virtual else []
    mappings = [m for m in mappings if "%b" not in m.file_name + m.dset_name]
    if not mappings:
        yield dataset
        return
    largest = max(mappings, key=lambda m: _is_unlimited(m.vspace) or m.vspace.get_select_npoints())
    with (
        open_file(_source_file(dataset, largest.file_name)) as file,
        main_source(follow(file, largest.dset_name)) as source,
    ):
        yield source


def linked_files(path: Path) -> set[Path]:
    """Find every file that anything in the HDF5 file `path` links to or maps."""
    found = set()
    with open_file(path) as file:
        for _, node in walk(file):
            if isinstance(node, h5py.Group | h5py.Dataset):
                holder = Path(node.file.filename)
                found.add(holder)
                if isinstance(node, h5py.Dataset) and node.is_virtual:
                    names = {mapping.file_name for mapping in node.virtual_sources()}
                    found |= {locate(name, holder, "HDF5_VDS_PREFIX") or holder for name in names}
    return found


def locate(name: str, holder: Path, prefix_variable: str) -> Path | None:
    """Find the file that HDF5 would open for a link to `name`, by its order of search."""
    if name == ".":
        return holder
    wanted = Path(name)
    candidates = [wanted] if wanted.is_absolute() else []
    relative = wanted.name if wanted.is_absolute() else wanted
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", str(holder.parent))
    folders: list[str | Path] = [
        *filter(None, prefixes.split(os.pathsep)),
        holder.parent,
        ".",
        holder.resolve().parent,
    ]
    candidates += [Path(folder, relative) for folder in folders]
    return next((path.absolute() for path in candidates if os.path.isfile(path)), None)


@dataclass
class _Storage:
    files: list[Path]
    warnings: list[str]
    chunk: tuple[int, ...] | None = None  # the largest compressed one
    is_tiled: bool = False
    has_holes: bool = False
    checked: dict[tuple[str, str, str], tuple[int, ...]] = field(default_factory=dict)


def _check_storage(dataset: h5py.Dataset, found: _Storage, depth: int) -> None:
    holder = Path(dataset.file.filename).absolute()
    where = f"{dataset.name} in {holder}"
    found.files.append(holder)
    if depth > MAX_LINK_DEPTH:
        raise InputError(f"{where} is a virtual dataset that maps itself")
    if dataset.is_virtual:
        _check_sources(dataset, found, depth)
    elif dataset.external:
        _check_raw_files(dataset, found)
    elif dataset.size and dataset.id.get_storage_size() == 0:
        found.warnings.append(f"{where} was never written, and reads as {dataset.fillvalue}")
    elif dataset.chunks:
        grid = zip(dataset.shape, dataset.chunks, strict=True)
        n_chunks = math.prod(-(-length // chunk) for length, chunk in grid)
        if n_absent := n_chunks - dataset.id.get_num_chunks():
            present: list[tuple[int, ...]] = []
            dataset.id.chunk_iter(lambda chunk: present.append(chunk.chunk_offset))
            found.has_holes |= leave_holes(present)
            found.warnings.append(
                f"{n_absent} of the {n_chunks} chunks of {where} were never written,"
                f" and read as {dataset.fillvalue}"
            )
    if not dataset.chunks:
        return
    if not dataset.id.get_create_plist().get_nfilters():
        found.is_tiled |= dataset.chunks[-1] < dataset.shape[-1]
    else:
        _check_filters(dataset, where)
        found.chunk = tuple(map(max, found.chunk or (1, 1, 1), (1, 1, *dataset.chunks)[-3:]))


def _check_filters(dataset: h5py.Dataset, where: str) -> None:
    properties = dataset.id.get_create_plist()
    for code, *_ in map(properties.get_filter, range(properties.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{where} is compressed with HDF5 filter {code}, which is not installed:"
                " put its plug-in on HDF5_PLUGIN_PATH"
            )


def _check_raw_files(dataset: h5py.Dataset, found: _Storage) -> None:
    """Check pixels kept outside HDF5, as in EDF files. Past a file's end, HDF5 reads zeros."""
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    remaining = dataset.nbytes
    for name, offset, size in dataset.external:
        path, size = Path(prefix, name).absolute(), min(size, remaining)
        if not path.is_file() or path.stat().st_size < offset + size:
            state = "truncated" if path.is_file() else "missing"
            raise InputError(
                f"{dataset.file.filename} takes {dataset.name} from {path}, which is {state}"
            )
        found.files.append(path)
        remaining -= size


def _check_sources(dataset: h5py.Dataset, found: _Storage, depth: int) -> None:
    where = f"{dataset.name} in {dataset.file.filename}"
    n_mapped = 0
    for mapping in dataset.virtual_sources():
        if "%b" in mapping.file_name + mapping.dset_name:
            return  # a numbered pattern: HDF5 sizes the dataset by the files that it finds
        key = dataset.file.filename, mapping.file_name, mapping.dset_name
        if key not in found.checked:
            with open_file(_source_file(dataset, mapping.file_name)) as file:
                source = follow(file, mapping.dset_name)
                if not isinstance(source, h5py.Dataset):
                    raise InputError(f"{mapping.dset_name} in {file.filename} is not a dataset")
                found.files.append(Path(file.filename))
                _check_storage(source, found, depth + 1)
                found.checked[key] = source.shape
        if _is_unlimited(mapping.vspace):
            n_mapped = dataset.size
            continue
        n_wanted = mapping.vspace.get_select_npoints()
        n_mapped += n_wanted
        if not _covers(found.checked[key], mapping.src_space, n_wanted):
            raise InputError(
                f"{mapping.dset_name} in {mapping.file_name} has shape {found.checked[key]},"
                f" less than {where} takes from it"
            )
    if n_mapped < dataset.size:
        corners = [mapping.vspace.get_select_bounds()[0] for mapping in dataset.virtual_sources()]
        found.has_holes |= leave_holes(corners)
        share = 1 - n_mapped / dataset.size
        found.warnings.append(
            f"{share:.2%} of {where} is mapped to no file, and reads as {dataset.fillvalue}"
        )


def _source_file(dataset: h5py.Dataset, name: str) -> Path:
    holder = Path(dataset.file.filename)
    path = locate(name.replace("%%", "%"), holder, "HDF5_VDS_PREFIX")
    if path is None:
        raise InputError(f"{holder} takes {dataset.name} from {name}, which is missing")
    return path


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5py.h5s.UNLIMITED in (*count, *block)


def _covers(shape: tuple[int, ...], selection: Any, n_wanted: int) -> bool:
    if selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return math.prod(shape) >= n_wanted
    last = selection.get_select_bounds()[1]
    return len(last) == len(shape) and all(np.less(last, shape))
