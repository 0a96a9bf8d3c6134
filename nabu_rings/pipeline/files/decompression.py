"""Copying compressed frames to disk uncompressed, each chunk once.

A slab takes a few rows of every frame. If frames are compressed whole, each slab would decompress
the whole scan again.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from ...io.frames import Frames, runs
from ...io.raw import RawImages
from ...threads import get_num_threads
from .step import AnyStep, Step

BLOCK_BYTES_PER_THREAD = 2**24


def disk_bytes(step: Step, rows: range) -> int:
    return sum(_size(frames, rows) for frames in step.all_frames if frames.compressed_chunk_shape)


def decompress(
    step: AnyStep,
    rows: range,
    path: Path,
    limit: int,
    progress: Callable[[str, int, int], object],
    copier: Callable[[Frames, range, RawImages, int], Iterator[int]],
) -> AnyStep:
    """Copy `rows` of the compressed frames to the file `path`, and return a step that reads them.

    `copier` is `copy_frames`, or has the same done elsewhere.
    """
    path.write_bytes(b"")
    total, offset = disk_bytes(step, rows), 0
    os.truncate(path, total)
    block_bytes = min(BLOCK_BYTES_PER_THREAD * get_num_threads(), limit // 5)

    def decompressed(frames: Frames) -> Frames:
        nonlocal offset
        if frames.compressed_chunk_shape is None:
            return frames
        shape = len(frames), len(rows), frames.shape[2]
        copy = RawImages.in_a_row(path, offset, shape, frames.dtype)
        for n_bytes in copier(frames, rows, copy, block_bytes):
            offset += n_bytes
            progress("unpacking", offset, total)
        return Frames(copy, "projections", np.arange(len(frames)), (rows.start, frames.shape[1]))

    return step.with_frames([*map(decompressed, step.all_frames)])


def _size(frames: Frames, rows: range) -> int:
    return len(frames) * len(rows) * frames.shape[2] * frames.dtype.itemsize


def copy_frames(frames: Frames, rows: range, copy: RawImages, block_bytes: int) -> Iterator[int]:
    """Copy block by block, and yield each one's size. One is written while the next is read."""
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for which, part in blocks(frames, rows, block_bytes):
            values = frames[which].read(part)
            if writing is not None:
                writing.result()
            images = range(which.start, which.stop)
            writing = writer.submit(copy.write, images, part.start - rows.start, values)
            yield values.nbytes
        if writing is not None:
            writing.result()


def blocks(frames: Frames, rows: range, block_bytes: int) -> Iterator[tuple[slice, range]]:
    """Yield blocks of whole chunks: as tall as `block_bytes` allows, then with as many frames."""
    depth, height = frames.compressed_chunk_shape or (1, 1)
    n_lines = block_bytes // (frames.shape[2] * frames.dtype.itemsize)
    height *= max(1, n_lines // (depth * height))
    depth *= max(1, n_lines // (depth * min(height, len(rows))))
    for which in runs(frames.indices // depth, step=0):
        for top in range(rows.start // height * height, rows.stop, height):
            yield which, range(max(top, rows.start), min(top + height, rows.stop))
