"""`remove_rings` on a Dask array: a task for each block of rows, with the margin that it needs."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed
from dask.base import tokenize

from ...errors import InputError
from ...methods.auto import Summary
from ...methods.backend import Array, is_on_device, to_host
from ...preprocessing.attenuation import air_level, blank_frames, needs_log
from ...preprocessing.data_kind import guess_data_kind, sample_indices, sample_of
from ...threads import using_threads
from ...validation import stack_shape
from .. import table
from ..raw_chunks import as_model
from ..stage import RingsStage

# A method with a margin is given blocks of at least this many times that margin.
ROWS_PER_MARGIN_ROW = 6


def remove_rings_lazily(data: da.Array, stage: RingsStage) -> da.Array:
    """Build the graph of the correction. The result's chunks hold whole sinograms."""
    if any(map(math.isnan, data.shape)):
        raise InputError("the Dask array's chunk sizes are unknown: call compute_chunk_sizes()")
    if data.dtype.kind not in "fiu":
        raise InputError(f"the data must be integer or floating point, not {data.dtype}")
    n_z, n_angles, n_x = stack_shape(data.shape, stage.layout)
    if stage.entry is not None:
        # Options that do not suit this shape raise here, and not on a worker.
        planned = table.make_deringer(stage.entry, (1, n_angles, n_x), stage.cpu_options)
        planned.check_detector(n_z)
    z_axis = 1 if stage.layout == "projections" else 0
    if data.ndim == 2:
        return remove_rings_lazily(da.expand_dims(data, z_axis), stage).squeeze(z_axis)
    if n_z == 0:
        return data.astype(np.float32)

    of_data = _describe_data(data.swapaxes(0, z_axis), stage)
    whole = dict.fromkeys(range(3), -1)
    if data.numblocks[z_axis] != data.npartitions:  # otherwise the caller's blocks are kept
        data = data.rechunk(whole | {z_axis: "auto"})
    if stage.entry and hasattr(planned, "measure") and stage.options.get("defects_from") is None:
        of_data = _with_defects(data.swapaxes(0, z_axis), stage, of_data)
    meta = da.utils.meta_from_array(data, dtype=np.float32)

    def corrected(blocks: da.Array, kept: slice, first_row: int | None = None) -> da.Array:
        chunks = list(blocks.chunks)
        chunks[z_axis] = tuple(len(range(height)[kept]) for height in chunks[z_axis])
        index = (slice(None),) * z_axis + (kept,)
        work = partial(_correct_block, stage, index, first_row)
        name = f"remove_rings-{tokenize(stage.__getstate__(), blocks, of_data, index, first_row)}"
        return da.map_blocks(work, blocks, of_data, chunks=chunks, meta=meta, name=name)

    if not stage.margin:
        return corrected(data, slice(None))
    n_rows = max(ROWS_PER_MARGIN_ROW * stage.margin, *data.chunks[z_axis])
    pieces = [
        corrected(data[(slice(None),) * z_axis + (read,)].rechunk(whole), kept, read.start)
        for read, kept in stage.chunks(n_z, n_rows)
    ]
    return da.concatenate(pieces, z_axis)


def _describe_data(sinos: da.Array, stage: RingsStage) -> Any:
    """Return a task that judges the kind and level of the data once for all blocks, or None."""
    if stage.entry is None:
        return None
    own = table.full_options(stage.entry, {})
    kind = str(stage.options.get("data_kind") or own.get("data_kind")).lower()
    model = as_model(stage.options.get("defects_from"))
    needs_level = stage.options.get("air_level") is None and not (model and model.has_flats)
    if kind != "auto" and not (kind == "counts" and needs_level):
        return None
    return delayed(_judge, pure=True)(sample_of(sinos), kind, needs_level)


def _judge(sample: Array, kind: str, needs_level: bool) -> dict[str, Any]:
    values = to_host(sample)
    kind = guess_data_kind(values).kind if kind == "auto" else kind
    return {"data_kind": kind} | ({"air_level": air_level(kind, values)} if needs_level else {})


def _with_defects(sinos: da.Array, stage: RingsStage, of_data: Any) -> Any:
    """Return a task that adds to `of_data` the defects of the whole detector, for `auto`."""
    edges = np.cumsum([0, *sinos.chunks[0]]).tolist()
    some_rows = sinos[sample_indices(*sinos.shape[:2])[0]]
    planned = delayed(_planned, pure=True)(stage, sinos.shape, some_rows, of_data)
    parts = [
        delayed(_measure, pure=True)(planned, block, start, stop)
        for block, (start, stop) in zip(sinos.to_delayed().ravel(), pairwise(edges), strict=True)
    ]
    return delayed(_fit, pure=True)(planned, parts, of_data)


def _planned(stage: RingsStage, shape: Any, some_rows: Array, of_data: Any) -> Any:
    assert stage.entry
    deringer: Any = table.make_deringer(stage.entry, shape, stage.cpu_options | (of_data or {}))
    is_blank = blank_frames(to_host(some_rows), needs_log(deringer.data_kind))
    return deringer.with_blank_frames(is_blank)


def _measure(deringer: Any, block: Array, start: int, stop: int) -> Any:
    backend, rows = deringer.backend, range(start, stop)
    with _workers_threads():
        work = backend.load(to_host(block))
        if needs_log(deringer.data_kind):
            backend.take_log(work, deringer.air_level if deringer.data_kind == "counts" else 1.0)
        backend.fill(work)
        return deringer.measure(work, rows, rows)


def _fit(deringer: Any, parts: list[Any], of_data: Any) -> dict[str, Any]:
    summary = Summary(deringer)
    for part in parts:
        summary.add(part)
    with _workers_threads():
        return (of_data or {}) | {"defects_from": deringer.fit([summary])}


def _correct_block(
    stage: RingsStage,
    kept: tuple[slice, ...],
    first_row: int | None,
    block: Array,
    of_data: dict[str, Any] | None,
) -> Array:
    if of_data is not None:
        stage = RingsStage(stage.entry, stage.layout, stage.backend, **stage.options | of_data)
    block = block if is_on_device(block) else np.asarray(block)
    with _workers_threads():
        result = stage(block, stage.plan_for(block).backend.new_result(block), first_row)[kept]
    return result if result.shape == block.shape else result.copy()  # to free the margins


def _workers_threads() -> AbstractContextManager[Any]:
    try:
        from distributed import get_worker

        from .worker import thread_count

        return using_threads(thread_count(get_worker()))
    except (ImportError, ValueError):  # not on a cluster
        return nullcontext()
