"""The way to and from the GPU: through pinned memory, and for large stacks in chunks."""

import math
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from ..methods.backend import Array, convert
from .runtime import cp

# Large enough that the fixed cost of a call is small, and small enough to overlap early.
CHUNK_BYTES = 2**26
CHUNKS_IN_FLIGHT = 3
chunk_bytes: ContextVar[int] = ContextVar("chunk_bytes")  # replaces `CHUNK_BYTES` in a self-check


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
    if not is_direct(stack, work.dtype):
        given, stack = stack, empty_pinned(stack.shape, work.dtype)
        convert(given, stack)
    work.set(stack)
    cp.cuda.get_current_stream().synchronize()  # before the pinned copy goes back to its pool
    return work


def download(work: Array, out: np.ndarray | None = None) -> np.ndarray:
    """Copy a device stack to the host. It is rounded and clipped if `out` is integer."""
    out = np.empty(work.shape, work.dtype) if out is None else out
    if is_direct(out, work.dtype):
        cp.ascontiguousarray(work).get(out=out)
    else:
        convert(cp.ascontiguousarray(work).get(out=empty_pinned(work.shape, work.dtype)), out)
    return out


def round_trip(process: Callable[[Array], object], source: np.ndarray, target: np.ndarray) -> None:
    """Upload `source` in float32 chunks, `process` each in place, and download it to `target`.

    The copies have streams of their own, so they overlap the work on the current stream.
    """
    buffers = _device_buffers(source.shape)
    compute = cp.cuda.get_current_stream()
    up, down = _copy_streams(cp.cuda.runtime.getDevice())
    up.wait_event(compute.record())  # the pool's memory may still be in use by earlier work
    in_flight: deque[tuple[Any, np.ndarray, np.ndarray]] = deque()
    stage_in, stage_out = not is_direct(source), not is_direct(target)
    stages = [empty_pinned(buffer.shape) for buffer in buffers] if stage_in or stage_out else []

    def finish_oldest() -> None:
        arrived, result, rows = in_flight.popleft()
        arrived.synchronize()
        if stage_out:
            convert(result, rows)

    try:
        for index, start in enumerate(range(0, len(source), len(buffers[0]))):
            if len(in_flight) == len(buffers):
                finish_oldest()
            slot = index % len(buffers)
            work = buffers[slot][: len(source) - start]
            rows = slice(start, start + len(work))
            sent = stages[slot][: len(work)] if stage_in else source[rows]
            result = stages[slot][: len(work)] if stage_out else target[rows]
            if stage_in:
                convert(source[rows], sent)
            work.set(sent, stream=up)
            compute.wait_event(up.record())
            process(work)
            down.wait_event(compute.record())
            work.get(stream=down, out=result, blocking=False)
            in_flight.append((down.record(), result, target[rows]))
        while in_flight:
            finish_oldest()
    finally:  # after an error too, no copy may outlive its buffers
        up.synchronize()
        down.synchronize()


def _device_buffers(shape: tuple[int, ...]) -> list[Array]:
    """Allocate a buffer for each chunk in flight, or one for one plane if they do not fit."""
    n_planes, *plane = shape
    chunk = max(1, min(n_planes, chunk_bytes.get(CHUNK_BYTES) // (4 * math.prod(plane))))
    count = max(1, min(CHUNKS_IN_FLIGHT, -(-n_planes // chunk)))
    try:
        return [cp.empty((chunk, *plane), np.float32) for _ in range(count)]
    except MemoryError:
        return [cp.empty((1, *plane), np.float32)]


@lru_cache(maxsize=64)
def _copy_streams(device_id: int) -> tuple[Any, Any]:
    return cp.cuda.Stream(non_blocking=True), cp.cuda.Stream(non_blocking=True)
