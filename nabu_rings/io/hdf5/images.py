"""HDF5 datasets as images, with the checks that HDF5 leaves out.

HDF5 reads a virtual dataset whose source is missing as its fill value, with no error, and does not
say which file a broken link needs. So links and sources are followed here, before the work starts.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ...errors import InputError, one_line
from ..frames import Packing
from ..messages import naming_damage, warn
from ..stacks import Stack, StackImages, holes_among, stacks_of
from . import chunks

MAX_LINK_DEPTH = 16  # HDF5's own limit
# Without a chunk cache, HDF5 reads just the wanted rows of an uncompressed chunk. But if chunks are
# narrower than the image it does so a line at a time, and reading each whole is far quicker.
TILE_CACHE_BYTES = 2**22
# HDF5 opens a file a second time only with the same settings as the first time.
LOCKINGS = None, False, True, "best-effort"
OPEN_SETTINGS = [{"locking": own, "swmr": swmr} for swmr in (False, True) for own in LOCKINGS]


def open_file(path: Path, cache_bytes: int = 0) -> h5py.File:
    """Open a file for reading, even if this process has it open with other settings."""
    errors = []
    for settings in OPEN_SETTINGS:
        try:
            return h5py.File(path, "r", rdcc_nbytes=cache_bytes, **settings)
        except OSError as error:
            errors.append(error)
            if not re.search("locking flag|already open", str(error)):
                break
    raise InputError(f"{path} cannot be read as HDF5: {one_line(errors[0])}") from errors[0]


@contextmanager
def reading(path: Path) -> Iterator[h5py.File]:
    """Open a file, and turn HDF5's errors in the block into an `InputError`."""
    with open_file(path) as file, naming_damage(path, "HDF5"):
        yield file


def stack_of(node: Any) -> Stack:
    """Return the whole of a dataset that must be one image or one stack."""
    where = f"{node.name} in {node.file.filename}"
    if getattr(node, "ndim", 0) not in (2, 3) or node.dtype.kind not in "fiu":
        raise InputError(f"{where} is not a 2-D or 3-D array of numbers")
    if node.size == 0:
        raise InputError(f"{where} is empty: its shape is {node.shape}")
    return stacks_of(node.shape)[0]


class HdfImages(StackImages):
    """A stack of the dataset at `path`. Making it checks that all that it depends on is there."""

    def __init__(self, file: h5py.File, path: str, stack: Stack | None = None) -> None:
        dataset = follow(file, path)
        super().__init__(
            stack := stack or stack_of(dataset), dataset.dtype, Packing.of(dataset.attrs)
        )
        sources = Sources(dataset)
        self.path, self.dataset = Path(file.filename), path
        self.files = tuple(dict.fromkeys([self.path, *sources.files]))
        self.has_holes, self.is_tiled = sources.has_holes, sources.is_tiled
        if sources.compressed:
            padded = [((1,) * dataset.ndim + own)[-dataset.ndim :] for own in sources.compressed]
            self.compressed_chunk_shape = stack.of_axes(np.max(padded, axis=0).tolist())[:2]
        for warning in sources.warnings:
            warn(warning)

    def read_stored(self, images: range, lines: range, out: np.ndarray) -> None:
        wanted, view = self.stack.selection(images, lines), self.stack.as_stored(out)
        with open_file(self.path, TILE_CACHE_BYTES * self.is_tiled) as file:
            dataset = follow(file, self.dataset)
            try:
                if chunks.read(dataset, wanted, view):
                    return
                if view.flags.c_contiguous:
                    dataset.read_direct(view, wanted)
                else:
                    self.read_in_blocks(dataset, images, lines, out)
            except OSError as error:
                cause = f"reading {self.dataset} failed: {one_line(error)}"
                raise InputError(f"{_damaged_file(dataset, wanted)} is damaged: {cause}") from error


def _damaged_file(dataset: h5py.Dataset, wanted: tuple[slice, ...]) -> object:
    """Name the file in which reading fails. For a virtual dataset, try each source in turn."""
    for mapping in _mappings(dataset):
        bounds = zip(wanted, *mapping.vspace.get_select_bounds(), strict=True)
        try:
            dataset[tuple(slice(max(own.start, a), min(own.stop, b + 1)) for own, a, b in bounds)]
        except OSError:
            return _source_file(dataset, mapping)
    return dataset.file.filename


def follow(group: h5py.Group, path: str, depth: int = 0) -> Any:
    """Return ``group[path]``, or raise an error that names the broken link and its file."""
    if (found := get(group, path)) is not None:
        return found
    holder = group.file.filename
    node = group.file if path.startswith("/") else group
    for name in filter(None, path.split("/")):
        link = node.get(name, getlink=True) if isinstance(node, h5py.Group) else None
        if link is None or depth > MAX_LINK_DEPTH:
            break
        if isinstance(link, h5py.SoftLink):
            node = follow(node, link.path, depth + 1)
        elif isinstance(link, h5py.ExternalLink) and get(node, name) is None:
            linked = _locate(link.filename, Path(node.file.filename), "HDF5_EXT_PREFIX")
            if linked is None:
                raise InputError(f"{holder} links {path} to {link.filename}, which is missing")
            with open_file(linked) as other:
                follow(other, link.path, depth + 1)
            break
        else:
            node = get(node, name)
    raise InputError(f"{holder} has nothing readable at {path}")


def get(group: h5py.Group, path: Any) -> Any:
    """Return ``group[path]``, or None if it is absent or its link is broken."""
    with suppress(KeyError, OSError, RuntimeError, ValueError):
        return group[path]


def has_link(group: h5py.Group, path: str) -> bool:
    """Return whether `path` is named in the file, though it may lead nowhere."""
    parent_path, _, name = path.rpartition("/")
    parent = get(group, parent_path) if parent_path else group
    return isinstance(parent, h5py.Group) and parent.get(name, getlink=True) is not None


def members(group: Any) -> list[str]:
    """List the names in a group, without those that are not UTF-8, which h5py gives as bytes."""
    names = group if isinstance(group, h5py.Group) else []
    return [name for name in names if isinstance(name, str)]


def distinct(file: h5py.File, paths: list[str]) -> list[str]:
    """Keep the paths that are named in the file, and of several to one object the first."""
    found: dict[Any, str] = {}
    for path in filter(lambda own: has_link(file, own), paths):
        found.setdefault(get(file, path) or path, path)
    return list(found.values())


def walk(group: Any, path: str = "", *above: Any) -> Iterator[tuple[str, Any]]:
    """Yield every path under `group` with its object, or with None for a broken link."""
    for name in members(group):
        yield f"{path}/{name}", (node := get(group, name))
        if isinstance(node, h5py.Group) and node not in (*above, group):
            yield from walk(node, f"{path}/{name}", *above, group)


def aliases(file: h5py.File, path: str) -> list[str]:
    """List `path`, and the virtual datasets of the file that show exactly the same frames."""

    def sources(dataset: Any) -> set[tuple[Path | None, str]]:
        return {(_source_file(dataset, own), own.dset_name) for own in _mappings(dataset)}

    frames = file[path]
    same = [sources(frames), {(Path(frames.file.filename), frames.name)}]
    alike = {own: node for own, node in walk(file) if getattr(node, "shape", 0) == frames.shape}
    others = [own for own, node in alike.items() if node != frames and node.is_virtual]
    return [path, *(own for own in others if sources(alike[own]) in same)]


def linked_files(path: Path) -> set[Path]:
    """Find every file that anything in the HDF5 file `path` links to or maps."""
    with open_file(path) as file:
        nodes = [node for _, node in walk(file) if node is not None]
        mapped = {_source_file(node, mapping) for node in nodes for mapping in _mappings(node)}
        return {*filter(None, mapped), *(Path(node.file.filename) for node in nodes)}


def _locate(name: str, holder: Path, prefix_variable: str) -> Path | None:
    """Find the file that HDF5 would open for a link to `name`, by its order of search."""
    if name == ".":
        return holder
    wanted = Path(name)
    candidates = [wanted] if wanted.is_absolute() else []
    relative = wanted.name if wanted.is_absolute() else wanted
    prefixes = os.environ.get(prefix_variable, "").replace("${ORIGIN}", str(holder.parent))
    folders = *filter(None, prefixes.split(os.pathsep)), holder.parent, ".", holder.resolve().parent
    candidates += [Path(str(folder), relative) for folder in folders]
    return next((path.absolute() for path in candidates if os.path.isfile(path)), None)


def _mappings(node: Any) -> list[Any]:
    return node.virtual_sources() if getattr(node, "is_virtual", False) else []


def _source_file(dataset: h5py.Dataset, mapping: Any) -> Path | None:
    name = mapping.file_name.replace("%%", "%")
    return _locate(name, Path(dataset.file.filename), "HDF5_VDS_PREFIX")


class Sources:
    """Where and how a dataset's values are stored. Raises an `InputError` if any are lost."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self.files: list[Path] = []
        self.warnings: list[str] = []
        self.compressed: list[tuple[int, ...]] = []  # the shapes of the compressed chunks
        self.is_tiled = self.has_holes = False
        # The size, the chunks and the filters of the dataset that stores the most.
        self.largest: tuple[int, Any, Any] = -1, None, []
        self._shapes: dict[tuple[Path, str], tuple[int, ...]] = {}
        self._add(dataset, 0)

    def _add(self, dataset: h5py.Dataset, depth: int) -> None:
        holder = Path(dataset.file.filename).absolute()
        where = f"{dataset.name} in {holder}"
        self.files.append(holder)
        if depth > MAX_LINK_DEPTH:
            raise InputError(f"{where} is a virtual dataset that maps itself")
        if dataset.is_virtual:
            return self._add_virtual(dataset, where, depth)
        if dataset.external:
            self._add_raw_files(dataset, where)
        elif dataset.size and dataset.id.get_storage_size() == 0:
            self.warnings.append(f"{where} was never written, and reads as {dataset.fillvalue}")
        elif dataset.chunks:
            n_chunks = math.prod(map(math.ceil, np.divide(dataset.shape, dataset.chunks)))
            if n_absent := n_chunks - dataset.id.get_num_chunks():
                present: set[tuple[int, ...]] = set()
                dataset.id.chunk_iter(lambda chunk: present.add(chunk.chunk_offset))
                self.has_holes |= any(holes_among(present))
                count, blank = f"{n_absent} of the {n_chunks} chunks", dataset.fillvalue
                self.warnings.append(f"{count} of {where} were never written, and read as {blank}")
        for code, _, _ in (filters := chunks.filters(dataset)):
            if not h5py.h5z.filter_avail(code):
                raise InputError(
                    f"{where} is compressed with HDF5 filter {code}, which is not installed:"
                    " put its plug-in on HDF5_PLUGIN_PATH"
                )
        if filters:
            self.compressed.append(dataset.chunks)
        elif dataset.chunks:
            self.is_tiled |= dataset.chunks[-1] < dataset.shape[-1]
        if dataset.size > self.largest[0]:
            self.largest = dataset.size, dataset.chunks, filters

    def _add_raw_files(self, dataset: h5py.Dataset, where: str) -> None:
        """Check pixels kept outside HDF5, as in EDF files. Past a file's end, HDF5 reads zeros."""
        prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
        remaining = dataset.nbytes
        for name, offset, size in dataset.external:
            path, size = Path(prefix, name).absolute(), min(size, remaining)
            if not path.is_file() or path.stat().st_size < offset + size:
                state = "truncated" if path.is_file() else "missing"
                raise InputError(f"{where} is taken from {path}, which is {state}")
            self.files.append(path)
            remaining -= size

    def _add_virtual(self, dataset: h5py.Dataset, where: str, depth: int) -> None:
        n_mapped, mappings = 0, _mappings(dataset)
        for mapping in mappings:
            name, file_name = mapping.dset_name, mapping.file_name
            if "%b" in file_name + name:
                return  # a numbered pattern: HDF5 sizes the dataset by the files that it finds
            if (path := _source_file(dataset, mapping)) is None:
                raise InputError(f"{where} is taken from {file_name}, which is missing")
            if (path, name) not in self._shapes:
                with reading(path) as file:
                    self.files.append(path)
                    if not isinstance(source := follow(file, name), h5py.Dataset):
                        raise InputError(f"{name} in {path} is not a dataset")
                    self._add(source, depth + 1)
                    self._shapes[path, name] = source.shape
            if _is_unlimited(mapping.vspace):
                n_mapped = dataset.size
                continue
            n_mapped += (n_wanted := mapping.vspace.get_select_npoints())
            if not _covers(shape := self._shapes[path, name], mapping.src_space, n_wanted):
                raise InputError(f"{name} in {path} has shape {shape}, less than {where} takes")
        if n_mapped < dataset.size:
            corners = {mapping.vspace.get_select_bounds()[0] for mapping in mappings}
            self.has_holes |= any(holes_among(corners))
            share, blank = f"{1 - n_mapped / dataset.size:.2%}", dataset.fillvalue
            self.warnings.append(f"{share} of {where} is mapped to no file, and reads as {blank}")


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
