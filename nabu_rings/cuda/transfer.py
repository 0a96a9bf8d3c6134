"""The way to and from the GPU: through pinned memory, and for large stacks in chunks."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from ..methods.backend import Array, convert
from .runtime import cp

# Large enough that the fixed cost of a call is small, and small enough to overlap early.
CHUNK_BYTES = 2**26
CHUNKS_IN_FLIGHT = 3

_chunk_bytes: ContextVar[int | None] = ContextVar("chunk_bytes", default=None)


def chunk_bytes() -> int:
    return _chunk_bytes.get() or CHUNK_BYTES


@contextmanager
def chunks_of(n_bytes: int) -> Iterator[None]:
    """Use smaller chunks in this thread, so that the self-check's small stacks have several."""
    token = _chunk_bytes.set(n_bytes)
    try:
        yield
    finally:
        _chunk_bytes.reset(token)


def empty_pinned(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Allocate a pinned host array, which the device can copy at full speed and asynchronously."""
    count = math.prod(shape)
    memory = cp.cuda.alloc_pinned_memory(max(1, count * np.dtype(dtype).itemsize))
    return np.frombuffer(memory, dtype, count).reshape(shape)


def is_direct(array: np.ndarray, dtype: Any = np.float32) -> bool:
    """Return whether the device can copy a host array as it is: pinned, dense and of `dtype`."""
    if array.dtype != dtype or not array.flags.c_contiguous:
        return False
    runtime = cp.cuda.runtime
    return bool(runtime.pointerGetAttributes(array.ctypes.data).type == runtime.memoryTypeHost)


def upload(stack: np.ndarray, dtype: Any = None) -> Array:
    """Return a contiguous device copy of a host stack, in `dtype` if that is given."""
    work = cp.empty(stack.shape, dtype or stack.dtype.newbyteorder("="))
    work.set(stage := _staged(stack, work.dtype))
    cp.cuda.get_current_stream().synchronize()
    del stage  # only now may it go back to its pool
    return work


def download(work: Array, out: np.ndarray | None = None) -> np.ndarray:
    """Copy a device stack to the host. It is rounded and clipped if `out` is integer."""
    out = np.empty(work.shape, work.dtype) if out is None else out
    if is_direct(out, work.dtype):
        cp.ascontiguousarray(work).get(out=out)
    else:
        _convert(cp.ascontiguousarray(work).get(out=empty_pinned(work.shape, work.dtype)), out)
    return out


def round_trip(
    process: Callable[[Array, slice], Array | None],
    source: np.ndarray,
    target: np.ndarray | None = None,
    dtype: Any = np.float32,
) -> None:
    """Pass a host stack through the GPU in chunks, with upload, computing and download overlapped.

    ``process(chunk, part)`` gets ``source[part]`` on the device, in `dtype`, and works on the
    current stream. It returns what to write to ``target[part]``, or None for the chunk itself.
    With no `target`, nothing is downloaded.
    """
    buffers = _device_buffers(source.shape, dtype)
    compute = cp.cuda.get_current_stream()
    up, down = _copy_streams(cp.cuda.runtime.getDevice())
    up.wait_event(compute.record())  # the pool's memory may still be in use by earlier work
    in_flight: deque[_Chunk] = deque()

    def start(part: slice, work: Array) -> None:
        in_flight.append(chunk := _Chunk(_staged(source[part], work.dtype)))
        work.set(chunk.sent, stream=up)
        compute.wait_event(up.record())
        result = process(work, part)
        chunk.result = work if result is None else cp.ascontiguousarray(result)
        down.wait_event(compute.record())
        if target is not None:
            chunk.fetch(target[part], down, is_staged=not np.may_share_memory(chunk.sent, source))
        chunk.arrived = down.record()

    try:
        for index, first in enumerate(range(0, len(source), len(buffers[0]))):
            if len(in_flight) == len(buffers):
                in_flight.popleft().finish()
            work = buffers[index % len(buffers)][: len(source) - first]
            start(slice(first, first + len(work)), work)
        while in_flight:
            in_flight.popleft().finish()
    finally:  # after an error too, no copy may outlive its buffers
        up.synchronize()
        down.synchronize()


class _Chunk:
    """A chunk on its way. It keeps the memory of its copies alive until they are done."""

    def __init__(self, sent: np.ndarray) -> None:
        self.sent = sent
        self.result: Array = None
        self.arrived: Any = None
        self.to_convert: tuple[np.ndarray, np.ndarray] | None = None

    def fetch(self, target: np.ndarray, stream: Any, is_staged: bool) -> None:
        """Start the download, into the upload's pinned buffer if that is ours and fits."""
        form, landing = (self.result.shape, self.result.dtype), target
        if not is_direct(target, self.result.dtype):
            fits = is_staged and (self.sent.shape, self.sent.dtype) == form
            landing = self.sent if fits else empty_pinned(*form)
            self.to_convert = landing, target
        self.result.get(stream=stream, out=landing, blocking=False)

    def finish(self) -> None:
        self.arrived.synchronize()
        if self.to_convert:
            _convert(*self.to_convert)


def _staged(stack: np.ndarray, dtype: Any) -> np.ndarray:
    """Return `stack` if the device can copy it as it is, and otherwise a pinned copy."""
    if is_direct(stack, dtype):
        return stack
    _convert(stack, stage := empty_pinned(stack.shape, dtype))
    return stage


def _convert(source: np.ndarray, target: np.ndarray) -> None:
    if source.ndim == 3 and "f" in (source.dtype.kind, target.dtype.kind):
        convert(source, target)
    else:
        np.copyto(target, source, casting="same_kind")


def _device_buffers(shape: tuple[int, ...], dtype: Any) -> list[Array]:
    """Allocate a buffer for each chunk in flight, or one for one plane if they do not fit."""
    n_planes, *plane = shape
    chunk = max(1, min(n_planes, chunk_bytes() // (4 * math.prod(plane))))
    count = max(1, min(CHUNKS_IN_FLIGHT, -(-n_planes // chunk)))
    try:
        return [cp.empty((chunk, *plane), dtype) for _ in range(count)]
    except MemoryError:
        return [cp.empty((1, *plane), dtype)]


@lru_cache(maxsize=64)
def _copy_streams(device_id: int) -> tuple[Any, Any]:
    return cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
