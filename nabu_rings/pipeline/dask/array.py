"""`remove_rings` on a Dask array: a task for each block of rows, with the margin that it needs."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import dask.array as da
import numpy as np
from dask import delayed

from ...errors import InputError
from ...methods.backend import Array, CpuBackend, is_on_device, to_host
from ...methods.prepared import units_of
from ...preprocessing.data_kind import sample_indices
from ...threads import using_threads
from ...validation import stack_shape
from .. import table
from ..files.processing import summed
from ..stage import RingsStage

# A method with a margin is given blocks of at least this many times that margin.
ROWS_PER_MARGIN_ROW = 6


def remove_rings_lazily(data: da.Array, stage: RingsStage) -> da.Array:
    """Build the graph of the correction. The result's chunks hold whole sinograms."""
    if any(map(math.isnan, data.shape)):
        raise InputError("the Dask array's chunk sizes are unknown: call compute_chunk_sizes()")
    if data.dtype.kind not in "fiu":
        raise InputError(f"the data must be integer or floating point, not {data.dtype}")
    shape, z_axis = stack_shape(data.shape, stage.layout), int(stage.layout == "projections")
    _planned(stage, shape).check_detector(shape[0])  # wrong options raise here, not on a worker
    if data.ndim == 2:
        return remove_rings_lazily(da.expand_dims(data, z_axis), stage).squeeze(z_axis)
    if shape[0] == 0:
        return data.astype(np.float32)

    sinos = data.swapaxes(0, z_axis)
    some_rows, settled = sinos[sample_indices(*shape[:2])[0]], delayed(stage, traverse=False)
    if sinos.numblocks[0] != sinos.npartitions:  # otherwise the caller's blocks are kept
        sinos = sinos.rechunk(("auto", -1, -1))
    kind = stage.options.get("data_kind") or table.full_options(stage.entry, {}).get("data_kind")
    if (kind := str(kind).lower()) in ("auto", "counts"):
        settled = delayed(_with_units)(settled, kind, some_rows)
    if stage.entry.load("cpu").fits_detector and stage.options.get("defects_from") is None:
        deringer = delayed(_without_blank_frames)(settled, shape, some_rows)
        edges = pairwise(np.cumsum([0, *sinos.chunks[0]]).tolist())
        blocks = zip(sinos.to_delayed().ravel(), edges, strict=True)
        parts = [delayed(_measure)(deringer, block, *ends) for block, ends in blocks]
        settled = delayed(_with_defects)(settled, deringer, parts)

    pieces, meta = [], da.utils.meta_from_array(sinos, dtype=np.float32)
    n_rows = max(ROWS_PER_MARGIN_ROW * stage.margin, *sinos.chunks[0])
    for read, kept in stage.chunks(shape[0], n_rows):
        work, size = partial(_correct, read.start, kept), (kept.stop - kept.start, *shape[1:])
        pieces.append(da.map_blocks(work, sinos[read].rechunk(-1), settled, chunks=size, meta=meta))
    return da.concatenate(pieces).swapaxes(0, z_axis)


def _planned(stage: RingsStage, shape: tuple[int, ...]) -> Any:
    return table.make_deringer(stage.entry, shape, table.cpu_options(stage.entry, stage.options))


def _with(stage: RingsStage, **options: Any) -> RingsStage:
    return RingsStage(stage.entry, stage.layout, stage.backend, **stage.options | options)


def _with_units(stage: RingsStage, kind: str, some_rows: Array) -> RingsStage:
    """Judge the kind and the level of the data once, so that all blocks agree."""
    units = units_of(CpuBackend(), to_host(some_rows), kind, stage.options.get("air_level"))
    return _with(stage, data_kind=units.kind, air_level=units.level)


def _without_blank_frames(stage: RingsStage, shape: tuple[int, ...], some_rows: Array) -> Any:
    deringer, rows = _planned(stage, shape), to_host(some_rows)
    units = units_of(deringer.backend, rows, deringer.data_kind, deringer.air_level)
    return deringer.with_blank_frames(units.blank_frames(deringer.backend, rows))


def _measure(deringer: Any, block: Array, start: int, stop: int) -> Any:
    backend, rows = deringer.backend, range(start, stop)
    with _workers_threads():
        work = backend.load(to_host(block))
        if deringer.data_kind != "attenuation":
            backend.take_log(work, deringer.air_level if deringer.data_kind == "counts" else 1.0)
        backend.fill(work)
        return deringer.measure(work, rows, rows)


def _with_defects(stage: RingsStage, deringer: Any, parts: list[Any]) -> RingsStage:
    with _workers_threads():
        return _with(stage, defects_from=deringer.fit([summed(deringer, parts)]))


def _correct(first_row: int, kept: slice, sinos: Array, stage: RingsStage) -> Array:
    z_axis = int(stage.layout == "projections")
    block = (sinos if is_on_device(sinos) else np.asarray(sinos)).swapaxes(0, z_axis)
    with _workers_threads():
        result = stage(block, np.empty_like(block, np.float32), first_row).swapaxes(0, z_axis)[kept]
    return result if len(result) == len(sinos) else result.copy()  # to free the margins


def _workers_threads() -> AbstractContextManager[Any]:
    try:
        from distributed import get_worker

        from .worker import thread_count

        return using_threads(thread_count(get_worker()))
    except (ImportError, ValueError):  # not on a cluster
        return nullcontext()
