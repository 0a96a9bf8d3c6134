"""Making large HDF5 datasets, and filling them with chunks that several threads compress."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from ..stacks import BLOCK_BYTES, Stack, cut
from ..writer import Corrected
from . import chunks
from .images import Sources
from .safe_file import SafeFile

# Reconstruction programs read a few rows of every frame, so a chunk should not hold a whole frame.
TARGET_CHUNK_BYTES = 2**18
FILTERS: dict[str, Any] = {
    "gzip": {"compression": "gzip", "compression_opts": 4},
    "lz4": hdf5plugin.LZ4(),
    "zstd": hdf5plugin.Zstd(),
}
# The filters that give back what they took. Others, such as SZ3 and ZFP, would change the values.
LOSSLESS = {h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32}
LOSSLESS |= {h5py.h5z.FILTER_SZIP, h5py.h5z.FILTER_NBIT, h5py.h5z.FILTER_LZF}
LOSSLESS |= {hdf5plugin.FILTERS[n] for n in ("blosc", "blosc2", "bshuf", "bzip2", "lz4", "zstd")}
SHUFFLE_AND_GZIP = [(h5py.h5z.FILTER_SHUFFLE, 1, ()), (h5py.h5z.FILTER_DEFLATE, 1, (4,))]


def create(file: h5py.File, path: str, shape: tuple[int, ...], dtype: Any, compression: str) -> Any:
    """Make a dataset of images. If it is uncompressed, its space is reserved in one piece."""
    if compression == "none":
        return file.create_dataset(path, shape, dtype, dcpl=_contiguous())
    n_lines = TARGET_CHUNK_BYTES // (shape[-1] * np.dtype(dtype).itemsize)
    chunk = (1, max(1, min(n_lines, shape[-2])), shape[-1])[-len(shape) :]
    options = {"chunks": chunk, "shuffle": True, **FILTERS[compression]}
    return file.create_dataset(path, shape, dtype, **options)


def create_like(file: h5py.File, path: str, source: h5py.Dataset, shape: tuple[int, ...]) -> Any:
    """Make a dataset with the type, the chunks and the filters of `source`, or of what it maps.

    A filter that may lose detail is replaced by gzip.
    """
    (_, chunk, filters), limits = Sources(source).largest, shape
    if not chunk or not math.prod(shape):
        # HDF5 needs its default fill value for text and lists of varying length.
        properties = None if source.dtype.hasobject else _contiguous()
    else:
        chunk = (*[1] * len(shape), *chunk)[-len(shape) :]
        if shape == source.shape and not source.is_virtual:
            limits = tuple(h5py.h5s.UNLIMITED if n is None else n for n in source.maxshape)
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk(tuple(map(min, chunk, limits)))
        if source.dtype.kind in "fiu":
            properties.set_fill_value(np.array(source.fillvalue, source.dtype))
        is_lossless = LOSSLESS.issuperset(code for code, _, _ in filters)
        for code, flags, options in filters if is_lossless else SHUFFLE_AND_GZIP:
            # Bitshuffle puts three values of its own before those that it is given.
            properties.set_filter(code, flags, options[3 * (code == hdf5plugin.BSHUF_ID) :])
    group_path, _, name = path.rpartition("/")
    group, space = file.require_group(group_path or "/"), h5py.h5s.create_simple(shape, limits)
    h5py.h5d.create(group.id, name.encode(), source.id.get_type().copy(), space, dcpl=properties)
    return group[name]


def _contiguous() -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return properties


def fill_frames(file: SafeFile, dataset: h5py.Dataset, frames: Iterable[int], values: Any) -> None:
    """Set some frames to a number, or to those of another dataset."""
    _, n_z, n_x = dataset.shape
    height = dataset.chunks[1] if dataset.chunks else max(1, TARGET_CHUNK_BYTES // (4 * n_x))
    for frame, lines in itertools.product(frames, cut(range(n_z), height)):
        where = np.s_[frame, lines.start : lines.stop]
        piece = np.full((len(lines), n_x), values) if np.isscalar(values) else values[where]
        dataset[where] = piece
        file.check()


def fill(file: SafeFile, dataset: Any, stack: Stack, corrected: Corrected, first: int = 0) -> None:
    """Write the images from number `first` on, in blocks of whole chunks."""
    chunk, encode = dataset.chunks or (1,) * dataset.ndim, chunks.encoder(dataset)
    (n_images, n_lines, n_x), (depth, height, _) = stack.shape, stack.of_axes(chunk)
    line_bytes = depth * n_x * dataset.dtype.itemsize
    height *= max(1, min(BLOCK_BYTES, corrected.limit // 8) // (height * line_bytes))
    blocks = [*itertools.product(cut(range(n_images - first), depth), cut(range(n_lines), height))]

    def prepare(block: tuple[range, range]) -> dict[Any, Any] | tuple[Any, Any]:
        where = stack.selection(range(first + block[0].start, first + block[0].stop), block[1])
        values = stack.as_stored(corrected.read(*block))
        if encode is None:
            return where, np.ascontiguousarray(values)
        return {corner: encode(values[place]) for corner, _, place in chunks.pieces(where, chunk)}

    for ready in corrected.map(prepare, blocks, min(height, n_lines) * line_bytes):
        if encode is None:
            dataset.write_direct(ready[1], dest_sel=ready[0])
        else:
            for corner, data in ready.items():
                dataset.id.write_direct_chunk(corner, data)
        file.check()
