"""`remove_rings` on a Dask array: a task for each block of rows, with the margin that it needs."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.base import tokenize

from ..errors import InputError
from ..methods.backend import Array, is_on_device
from ..methods.base import stack_shape
from ..methods.data_kind import guess_data_kind, sample_of
from ..threads import using_threads
from . import table
from .stage import RingsStage

# A method with a margin is given blocks of at least this many times that margin.
ROWS_A_MARGIN_ROW = 2


def remove_rings_lazily(data: da.Array, stage: RingsStage) -> da.Array:
    """Nothing is computed here. The result's chunks hold whole sinograms."""
    if any(map(math.isnan, data.shape)):
        raise InputError("the Dask array's chunk sizes are unknown: call compute_chunk_sizes()")
    if data.dtype.kind not in "fiu":
        raise InputError(f"the data must be integer or floating point, not {data.dtype}")
    n_z, n_angles, n_x = stack_shape(data.shape, stage.layout)
    if stage.method is not None:
        # Options that do not suit this shape are refused now, and not on a worker.
        table.make_deringer(stage.method, (1, n_angles, n_x), stage.cpu_options)
    z_axis = 1 if stage.layout == "projections" else 0
    if data.ndim == 2:
        return remove_rings_lazily(da.expand_dims(data, z_axis), stage).squeeze(z_axis)
    if n_z == 0:
        return data.astype(np.float32)

    kind = _data_kind(data.swapaxes(0, z_axis), stage)
    meta = da.utils.meta_from_array(data, dtype=np.float32)

    def corrected(blocks: da.Array, kept: slice) -> da.Array:
        chunks = list(blocks.chunks)
        chunks[z_axis] = tuple(len(range(height)[kept]) for height in chunks[z_axis])
        index = (slice(None),) * z_axis + (kept,)
        work = partial(_correct_block, stage, index)
        name = f"remove_rings-{tokenize(stage.__getstate__(), blocks, kind, index)}"
        return da.map_blocks(work, blocks, kind, chunks=chunks, meta=meta, name=name)

    whole = dict.fromkeys(range(3), -1)
    if data.numblocks[z_axis] != data.npartitions:  # else the caller's blocks will do
        data = data.rechunk(whole | {z_axis: "auto"})
    if not stage.margin:
        return corrected(data, slice(None))
    # Blocks start on multiples of a power of two, as a method's tiles do.
    step = 1 << stage.margin.bit_length()
    n_rows = step * max(ROWS_A_MARGIN_ROW, max(data.chunks[z_axis]) // step)
    pieces = [
        corrected(data[(slice(None),) * z_axis + (read,)].rechunk(whole), kept)
        for read, kept in stage.chunks(n_z, n_rows)
    ]
    return da.concatenate(pieces, z_axis)


def _data_kind(sinos: da.Array, stage: RingsStage) -> Any:
    """A task that makes one guess for every block, if the method needs one. Else None."""
    if stage.method is None:
        return None
    if table.full_options(stage.method, stage.cpu_options).get("data_kind") != "auto":
        return None
    return delayed(_guess, pure=True)(sample_of(sinos))


def _guess(sample: Array) -> str:
    return guess_data_kind(sample.get() if is_on_device(sample) else np.asarray(sample))


def _correct_block(
    stage: RingsStage, kept: tuple[slice, ...], block: Array, data_kind: str | None
) -> Array:
    if data_kind is not None:
        options = stage.options | {"data_kind": data_kind}
        stage = RingsStage(stage.method, stage.layout, stage.backend, **options)
    block = block if is_on_device(block) else np.asarray(block)
    with _workers_threads():
        result = stage(block, stage.plan_for(block).backend.new_result(block))[kept]
    return result if result.shape == block.shape else result.copy()  # let go of the margins


def _workers_threads() -> AbstractContextManager[Any]:
    try:
        from distributed import get_worker

        from .cluster_worker import thread_count

        return using_threads(thread_count(get_worker()))
    except (ImportError, ValueError):  # not on a cluster
        return nullcontext()
