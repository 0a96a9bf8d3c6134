"""Making large HDF5 datasets, and filling them with chunks that several threads compress."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from ..writer import Corrected
from .chunks import encoder, filters
from .images import stored_selection
from .safe_file import SafeFile

# Reconstruction programs read a few rows of every frame, so a chunk should not hold a whole frame.
TARGET_CHUNK_BYTES = 2**18
TARGET_BLOCK_BYTES = 2**22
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


def create(
    file: h5py.File, path: str, shape: tuple[int, ...], dtype: Any, compression: str
) -> h5py.Dataset:
    """Make a dataset of images. If it is uncompressed, its space is reserved in one piece."""
    if compression == "none":
        return _create(file, path, h5py.h5t.py_create(dtype), shape, shape, _contiguous())
    n_lines = TARGET_CHUNK_BYTES // (shape[-1] * np.dtype(dtype).itemsize)
    chunks = (1, max(1, min(n_lines, shape[-2])), shape[-1])[-len(shape) :]
    options = {"chunks": chunks, "shuffle": True, **FILTERS[compression]}
    return file.create_dataset(path, shape, dtype, **options)


def create_like(
    file: h5py.File, path: str, source: h5py.Dataset, model: h5py.Dataset, shape: tuple[int, ...]
) -> h5py.Dataset:
    """Make a dataset with the type of `source`, and the chunks and filters of `model`.

    A filter that may lose detail is replaced by gzip.
    """
    stored_type = source.id.get_type().copy()
    if not model.chunks or not math.prod(shape):
        # HDF5 needs its default fill value for text and lists of varying length.
        properties = None if source.dtype.hasobject else _contiguous()
        return _create(file, path, stored_type, shape, shape, properties)
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    is_same = model == source and shape == source.shape
    chunks = (*[1] * len(shape), *model.chunks)[-len(shape) :]
    properties.set_chunk(chunks if is_same else tuple(map(min, chunks, shape)))
    if source.dtype.kind in "fiu":
        properties.set_fill_value(np.array(source.fillvalue, source.dtype))
    for code, flags, options in SHUFFLE_AND_GZIP if is_lossy(model) else filters(model):
        # Bitshuffle puts three values of its own before those that it is given.
        properties.set_filter(code, flags, options[3:] if code == hdf5plugin.BSHUF_ID else options)
    limits = tuple(h5py.h5s.UNLIMITED if n is None else n for n in source.maxshape)
    return _create(file, path, stored_type, shape, limits if is_same else shape, properties)


def is_lossy(dataset: h5py.Dataset) -> bool:
    return any(code not in LOSSLESS for code, _, _ in filters(dataset))


def _contiguous() -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return properties


def _create(
    file: h5py.File, path: str, stored_type: Any, shape: tuple, limits: tuple, properties: Any
) -> h5py.Dataset:
    group_path, _, name = path.rpartition("/")
    group = file.require_group(group_path or "/")
    space = h5py.h5s.create_simple(shape, limits)
    h5py.h5d.create(group.id, name.encode(), stored_type, space, dcpl=properties)
    return group[name]


def fill_frames(file: SafeFile, dataset: h5py.Dataset, frames: range, value: float) -> None:
    """Set every pixel of some frames to `value`."""
    _, n_z, n_x = dataset.shape
    step = dataset.chunks[1] if dataset.chunks else max(1, TARGET_CHUNK_BYTES // (4 * n_x))
    for frame, top in itertools.product(frames, range(0, n_z, step)):
        dataset[frame, top : top + step] = np.full(
            (min(step, n_z - top), n_x), value, dataset.dtype
        )
        file.check()


def fill(
    file: SafeFile,
    dataset: h5py.Dataset,
    read: Callable[[range, range], np.ndarray],
    corrected: Corrected,
    first: int = 0,
    axes: tuple[int, int, int] = (0, 1, 2),
) -> None:
    """Write the images of `dataset` from number `first` on, in blocks of whole chunks.

    ``read(images, lines)`` gives the values. `axes` is as for `HdfImages`.
    """
    n_images, n_lines, n_x = (((1, *dataset.shape)[-3:])[axis] for axis in axes)
    depth, height, _ = (((1, 1, 1, *(dataset.chunks or ()))[-3:])[axis] for axis in axes)
    line_bytes = depth * n_x * dataset.dtype.itemsize
    height *= max(1, min(TARGET_BLOCK_BYTES, corrected.limit // 8) // (height * line_bytes))
    blocks = [
        (range(image, min(image + depth, n_images)), range(top, min(top + height, n_lines)))
        for image in range(first, n_images, depth)
        for top in range(0, n_lines, height)
    ]
    encode = encoder(dataset)
    dtype, chunks, ndim = dataset.dtype, dataset.chunks, dataset.ndim

    def prepare(block: tuple[range, range]) -> tuple[tuple[slice, ...], Any]:
        where = stored_selection(*block, axes, ndim)
        values = read(*block).astype(dtype, copy=False).transpose(np.argsort(axes))
        values = values[0] if ndim == 2 else values
        if encode is None:
            return where, np.ascontiguousarray(values)
        corners = itertools.product(*map(range, [0] * ndim, values.shape, chunks))
        return where, {corner: encode(_chunk_at(values, corner, chunks)) for corner in corners}

    for where, ready in corrected.map(prepare, blocks, min(height, n_lines) * line_bytes):
        if encode is None:
            dataset.write_direct(ready, dest_sel=where)
        else:
            for corner, data in ready.items():
                offsets = [(part.start or 0) + at for part, at in zip(where, corner, strict=True)]
                dataset.id.write_direct_chunk(offsets, data)
        file.check()


def _chunk_at(values: np.ndarray, corner: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """Cut out one chunk. HDF5 stores those at the edges at full size too."""
    piece = values[tuple(slice(at, at + n) for at, n in zip(corner, shape, strict=True))]
    if piece.shape != shape:
        piece = np.pad(piece, [(0, n - size) for n, size in zip(shape, piece.shape, strict=True)])
    return np.ascontiguousarray(piece, values.dtype)
