"""Cutting the rows into slabs that fit the memory, follow the file's chunks and waste little."""

import math
from dataclasses import dataclass
from itertools import pairwise

from ..errors import OptionError
from ..io.frames import Frames
from ..threads import get_num_threads
from . import memory
from .slabs import Slab, SlabWorker

# Larger slabs gain nothing, and leave less to overlap.
AMPLE_SLAB_BYTES = 2**29
AMPLE_ROWS_A_HALO_ROW = 8
# The model of time, in units of the time to correct one row.
NO_OVERLAP_FACTOR = 1.5
UNPACKING_COST = 3.0
# A slab costs as much as this many more pixels in each frame (a read and a write), and overall.
PIXELS_A_FRAME, PIXELS_A_SLAB = 4000, 2_000_000
# Up to this many times, unpacking a chunk again is cheaper than a copy on disk.
MOST_UNPACKINGS = 2
# A limit below this is met as nearly as one slab allows: the interpreter itself varies by as much.
SMALL_MEMORY = 32 * 10**6
DEVICE_SHARE = 0.8


@dataclass(frozen=True)
class Plan:
    """How a job is run. It has no bearing on the values.

    Attributes
    ----------
    overlaps
        Whether one slab is read and another written while a third is corrected.
    unpacks
        Whether compressed frames are first copied to disk uncompressed.
    n_bytes, limit
        The host memory that it needs, and that it may use.
    """

    slabs: list[Slab]
    overlaps: bool
    unpacks: bool
    n_bytes: int
    limit: int

    @property
    def most_rows(self) -> int:
        """That any slab loads."""
        return max((len(slab.loaded) for slab in self.slabs), default=0)

    @property
    def loaded(self) -> range:
        """The span of the rows that are read."""
        return range(self.slabs[0].loaded.start, self.slabs[-1].loaded.stop)


def plan_slabs(
    worker: SlabWorker,
    limit: int,
    todo: list[range] | None = None,
    most_rows: int | None = None,
    may_overlap: bool = True,
) -> Plan:
    """The quickest plan for the rows `todo` (by default all) within `limit` bytes.

    `most_rows` bounds the rows that a slab corrects.
    """
    job = worker.job
    todo = [job.output.rows] if todo is None else todo
    if not todo:
        return Plan([], False, False, 0, limit)
    device_limit = math.inf
    if job.backend == "cuda":
        device_limit = DEVICE_SHARE * worker.preparation.free_bytes()
    longest = min(max(map(len, todo)), _ample_rows(worker), most_rows or math.inf)

    plans = []
    for n_rows in range(1, int(longest) + 1):
        slabs = [worker.slab(*ends) for rows in todo for ends in _cut(rows, n_rows)]
        n_loaded = max(len(slab.loaded) for slab in slabs)
        if n_rows > 1 and _device_bytes(worker, n_loaded) > device_limit:
            continue
        unpacks = any(_unpackings(frames, slabs) > MOST_UNPACKINGS for frames in _used(worker))
        for overlaps in {False, may_overlap and len(slabs) > 1}:
            n_bytes = _host_bytes(worker, n_loaded, overlaps, unpacks)
            plans.append(Plan(slabs, overlaps, unpacks, n_bytes, limit))

    least = min(plan.n_bytes for plan in plans)
    if least > max(limit, SMALL_MEMORY):
        raise OptionError(
            f"{job.method} needs at least {memory.in_words(1.01 * least)} of memory for this scan,"
            f" and the limit is {memory.in_words(limit)}: raise --max-memory"
        )
    fitting = [plan for plan in plans if plan.n_bytes <= max(limit, least)]
    return min(fitting, key=lambda plan: _time(worker, plan))


def _cut(rows: range, n_rows: int) -> list[tuple[int, int]]:
    """Cuts fall on multiples of `n_rows`, as do those of chunks and of a method's tiles."""
    cuts = range((rows.start // n_rows + 1) * n_rows, rows.stop, n_rows)
    return list(pairwise([rows.start, *(cuts if len(rows) > n_rows else []), rows.stop]))


def _ample_rows(worker: SlabWorker) -> int:
    n_angles, n_z, n_x = worker.job.scan.shape
    halo = len(worker.slab(n_z // 2, n_z // 2 + 1).loaded) - 1
    packed = worker.job.scan.projections.packed
    by_size = min(AMPLE_SLAB_BYTES // (4 * n_angles * n_x), 512)
    by_chunk = packed[1] if packed and packed[1] <= 8 * by_size else 1
    return max(by_size, by_chunk, get_num_threads(), AMPLE_ROWS_A_HALO_ROW * halo)


def _used(worker: SlabWorker) -> list[Frames]:
    scan, recipe = worker.job.scan, worker.job.recipe
    all_series = scan.flats * recipe.use_flats + scan.darks * recipe.use_darks
    return [scan.projections, *(series.frames for series in all_series)]


def _unpackings(frames: Frames, slabs: list[Slab]) -> float:
    """How many times a compressed chunk of `frames` would be unpacked, on average."""
    if frames.packed is None:
        return 0
    height = frames.packed[1]
    touched = [range(s.loaded.start // height, (s.loaded.stop - 1) // height + 1) for s in slabs]
    return sum(map(len, touched)) / len(set().union(*touched))


def _time(worker: SlabWorker, plan: Plan) -> float:
    n_threads = get_num_threads()
    n_angles, _, n_x = worker.job.scan.shape
    slab_cost = (PIXELS_A_FRAME + PIXELS_A_SLAB / n_angles) / n_x
    # Rows that do not share out evenly among the threads are slower.
    work = sum(len(s.loaded) + 0.25 * (len(s.loaded) % n_threads) for s in plan.slabs)
    # The last slab counts as a fraction, so that the choice does not depend on the scan's height.
    heights = [len(slab.rows) for slab in plan.slabs]
    work += slab_cost * sum(heights) / max(heights)
    if len(plan.slabs) > 1 and not plan.overlaps:
        work *= NO_OVERLAP_FACTOR
    projections = worker.job.scan.projections
    if projections.packed:
        times = 1.3 if plan.unpacks else _unpackings(projections, plan.slabs)
        work += UNPACKING_COST * times * len(plan.loaded)
    return work


def _slab_bytes(worker: SlabWorker, n_rows: int) -> tuple[int, int, int]:
    """Of the raw values, of the float32 ones, and of the medians of the flats and darks."""
    n_angles, _, n_x = worker.job.scan.shape
    n_values = n_angles * n_rows * n_x
    n_series = len(_used(worker)) + 2
    raw_bytes = n_values * worker.job.scan.projections.dtype.itemsize
    return raw_bytes, 4 * n_values, 6 * n_series * n_rows * n_x


def _device_bytes(worker: SlabWorker, n_rows: int) -> int:
    if worker.job.backend != "cuda":
        return 0
    return sum(_slab_bytes(worker, n_rows)) + worker.deringer.scratch_bytes(n_rows)


def _host_bytes(worker: SlabWorker, n_rows: int, overlaps: bool, unpacks: bool) -> int:
    job = worker.job
    n_angles, _, n_x = job.scan.shape
    used = _used(worker)
    *buffers, medians = _slab_bytes(worker, n_rows)
    total = (1 + overlaps) * (sum(map(worker.preparation.buffer_bytes, buffers)) + medians)
    if job.backend == "cpu":
        total += worker.deringer.scratch_bytes(n_rows)
    # One series of flats as read, and one row of it being sorted.
    total += max((len(f) * n_x * (n_rows * f.dtype.itemsize + 8) for f in used[1:]), default=0)
    if job.output.layout == "sinograms":
        total += 4 * n_angles * n_x  # a sinogram put back in the input's order
    blocks = max(unpacking_bytes(frames) for frames in used)
    return max(total, blocks) if unpacks else total + blocks // 2


def unpacking_bytes(frames: Frames) -> int:
    """The least memory to unpack `frames`: two blocks of whole chunks, and the library's copies."""
    if frames.packed is None:
        return 0
    n_frames, n_rows = frames.packed
    itemsize = max(frames.dtype.itemsize, frames.images.dtype.itemsize)
    return 5 * n_frames * n_rows * frames.shape[2] * itemsize
