"""Compressing and decompressing the chunks of a dataset in several threads.

HDF5 uses one thread for this. The codecs here read and write the same streams, and are faster too.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import h5py
import hdf5plugin  # which also registers its filters with HDF5
import imagecodecs
import numpy as np

from ...threads import parallel_for
from ..stacks import cut, within

# With smaller chunks, HDF5's own loop over them is faster than Python's.
MIN_DECODED_BYTES = 2**16
# A thread holds 3 copies of a chunk. With this many chunks for each, all hold less than they read.
MIN_CHUNKS_PER_THREAD = 4
CODECS = {
    h5py.h5z.FILTER_DEFLATE: (imagecodecs.deflate_encode, imagecodecs.deflate_decode),
    hdf5plugin.ZSTD_ID: (imagecodecs.zstd_encode, imagecodecs.zstd_decode),
}


def filters(dataset: h5py.Dataset) -> list[tuple[int, int, tuple[int, ...]]]:
    """List the code, the flags and the parameters of each filter."""
    properties = dataset.id.get_create_plist()
    return [properties.get_filter(i)[:3] for i in range(properties.get_nfilters())]


def _codec(dataset: h5py.Dataset) -> tuple[Any, Any, int, bool] | None:
    """Return how to encode and decode, the level, and whether to shuffle. None if HDF5 must."""
    used = filters(dataset)
    shuffles = bool(used) and used[0][0] == h5py.h5z.FILTER_SHUFFLE
    is_usual_type = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    if len(used) != 1 + shuffles or used[-1][0] not in CODECS or not is_usual_type:
        return None
    return *CODECS[used[-1][0]], (*used[-1][2], 3)[0], shuffles


def encoder(dataset: h5py.Dataset) -> Callable[[np.ndarray], Any] | None:
    """Return a function that applies the dataset's filters to a chunk, or None if HDF5 must."""
    if (found := _codec(dataset)) is None:
        return None
    (compress, _, level, shuffles), shape, dtype = found, dataset.chunks, dataset.dtype

    def encode(values: np.ndarray) -> Any:
        if values.shape != shape:  # HDF5 stores those at the edges at full size too
            values = np.pad(values, [(0, lack) for lack in np.subtract(shape, values.shape)])
        data = np.ascontiguousarray(values, dtype).reshape(-1, 1).view(np.uint8)
        return compress(np.ascontiguousarray(data.T if shuffles else data).ravel(), level)

    return encode


def pieces(wanted: tuple[slice, ...], shape: tuple[int, ...]) -> list[tuple[Any, Any, Any]]:
    """Cut a selection into chunks: each one's corner, its slices, and the selection's."""
    axes = []
    for part, n in zip(wanted, shape, strict=True):
        whole = range(part.start, part.stop)
        parts = [(own.start // n * n, own) for own in cut(whole, n)]
        axes.append([(at, within(own, range(at, at + n)), within(own, whole)) for at, own in parts])
    return [(*zip(*piece, strict=True),) for piece in itertools.product(*axes)]


def read(dataset: h5py.Dataset, wanted: tuple[slice, ...], out: np.ndarray) -> bool:
    """Fill `out` with ``dataset[wanted]``. Return False if HDF5 must do it.

    HDF5 must for other filters, and for a chunk that is absent or damaged.
    """
    shape, dtype = dataset.chunks, dataset.dtype
    n_bytes = math.prod(shape or [0]) * dtype.itemsize
    if n_bytes < MIN_DECODED_BYTES or (found := _codec(dataset)) is None:
        return False
    (_, decompress, _, shuffles), todo = found, pieces(wanted, shape)
    n_shares = max(1, out.nbytes // (MIN_CHUNKS_PER_THREAD * n_bytes))

    def copy(start: int, stop: int) -> None:
        first, last = (len(todo) * share // n_shares for share in (start, stop))
        for corner, inside, place in todo[first:last]:
            skipped_filters, stream = dataset.id.read_direct_chunk(corner)
            if skipped_filters:
                raise ValueError("the chunk is stored without its filters")
            data = np.frombuffer(decompress(stream, out=n_bytes), np.uint8)
            if shuffles:
                planes, data = data.reshape(dtype.itemsize, -1), np.empty_like(data)
                for byte, plane in enumerate(planes):
                    data[byte :: dtype.itemsize] = plane
            with np.errstate(over="ignore"):
                out[place] = data.view(dtype).reshape(shape)[inside]

    try:
        parallel_for(copy, n_shares)
    except (OSError, RuntimeError, ValueError):
        return False
    return True
