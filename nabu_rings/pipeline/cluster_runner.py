"""The runner for a Dask cluster. Workers read, correct and write their own slabs.

Only this process opens the output as HDF5: to lay it out, and at the end to record the result. In
between, workers fill in its pixels as plain bytes, each in its own rows.
"""

import os
import queue
import shutil
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import get_worker

from ..errors import BackendError
from ..io.frames import Frames
from ..io.raw import RawImages
from ..io.scan import Scan
from ..methods import options as checks
from . import table, unpacking
from .cluster import Cluster, connect
from .cluster_worker import Seat
from .job import Job, make_job
from .planning import Plan, plan_slabs
from .slabs import Slab, SlabResult, SlabWorker
from .workspace import Workspace

# With fewer, some workers wait at the end for the others.
TASKS_EACH = 8
# Cutting finer than this spends more on the halo than even shares gain.
ROWS_A_HALO_ROW = 4
MOST_BLOCKS_A_TASK = 8


@contextmanager
def job_on_cluster(
    scheduler: Any, limit: int | None, scan: Scan, output: str | os.PathLike[str], **choices: Any
) -> Iterator[tuple[Job, "ClusterRunner"]]:
    """As `make_job`, with its runner. The workers' GPUs count, and not this machine's."""
    backend = checks.one_of("backend", choices.pop("backend", "auto"), table.BACKENDS)
    job = make_job(scan, output, backend="cpu", **choices)
    job.make_deringer()  # a bad option is refused before the cluster is troubled
    paths = [*scan.files[:1], *scan.files[-1:], *filter(Path.exists, [job.output.path.parent])]
    with connect(scheduler) as client:
        cluster = Cluster(client, backend, paths, limit)
        counts = Counter(seat.backend for seat in cluster.seats.values())
        note = f"Dask workers: {counts['cuda']} with a GPU and {counts['cpu']} without"
        job = replace(job, backend="+".join(sorted(counts)), notes=[*job.notes, note])
        yield job, ClusterRunner(job, cluster)


class ClusterRunner:
    """See `LocalRunner`."""

    def __init__(self, job: Job, cluster: Cluster) -> None:
        self.job, self.cluster = job, cluster

    def plan(self, todo: list[range], most_rows: int | None = None) -> Plan:
        """One worker of each kind plans, and the smallest slabs win."""
        self.cluster.wait_for_workers()
        seats = self.cluster.seats
        # GPUs differ in their free memory. Limits that differ by little are of one kind.
        kinds = {
            (seat.gpu, seat.n_threads): address
            for address, seat in sorted(seats.items(), key=lambda pair: -pair[1].limit)
        }
        asked = [(todo, most_rows, len(seats))] * len(kinds)
        plans = self.cluster.spread(_plan, self.job, asked, list(kinds.values()))
        return min(plans, key=lambda plan: (plan.most_rows, plan.overlaps))

    def run(self, job: Job, plan: Plan, target: RawImages) -> Generator[SlabResult, None, None]:
        with self._permit() as permit:
            order = _Order(job, target, permit, plan.most_rows, plan.overlaps)
            yield from self.cluster.spread(_correct, order, plan.slabs)

    def copy_frames(
        self, frames: Frames, rows: range, copy: RawImages, block_bytes: int
    ) -> Iterator[int]:
        blocks = list(unpacking.blocks(frames, rows, block_bytes))
        size = len(blocks) // (TASKS_EACH * len(self.cluster.seats))
        size = max(1, min(size, MOST_BLOCKS_A_TASK))
        shares = [blocks[start : start + size] for start in range(0, len(blocks), size)]
        with self._permit() as permit:
            yield from self.cluster.spread(_unpack, (frames, rows, copy, permit), shares)

    @contextmanager
    def _permit(self) -> Iterator[Path]:
        """A file that workers must see before they write.

        It proves that they share our folder. And since Dask cannot stop a running task, it keeps
        one that outlives an interrupted run from writing into the next.
        """
        folder = Workspace(self.job).permits
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        (permit := folder / uuid.uuid4().hex).touch()
        try:
            yield permit
        finally:
            shutil.rmtree(folder, ignore_errors=True)


# The rest runs on the workers.


class _Bench:
    """A worker's plan and buffers for one run. It corrects one slab at a time."""

    def __init__(self, order: "_Order", seat: Seat) -> None:
        self.worker = SlabWorker(replace(order.job, backend=seat.backend))
        self.correcting = threading.Lock()
        self.buffers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(2 if order.overlaps else 1):
            self.buffers.put(self.worker.buffers(order.most_rows))


# The orders keep these alive, so a bench goes when Dask drops its order: even if the client dies.
_benches: "weakref.WeakValueDictionary[tuple[Path, str], _Bench]" = weakref.WeakValueDictionary()
_making_bench = threading.Lock()


@dataclass
class _Order:
    job: Job
    target: RawImages
    permit: Path
    most_rows: int
    overlaps: bool
    held: set[_Bench] = field(default_factory=set)

    def bench(self, seat: Seat) -> _Bench:
        key = self.permit, get_worker().address
        with _making_bench:
            bench = _benches[key] = _benches.get(key) or _Bench(self, seat)
            self.held.add(bench)
        return bench

    def __reduce__(self) -> tuple[Any, ...]:
        return _Order, (self.job, self.target, self.permit, self.most_rows, self.overlaps)


def _plan(job: Job, seat: Seat, asked: tuple[list[range], int | None, int]) -> Plan:
    todo, most_rows, n_workers = asked
    worker = SlabWorker(replace(job, backend=seat.backend))
    n_rows, n_z = sum(map(len, todo)), job.scan.shape[1]
    halo = len(worker.slab(n_z // 2, n_z // 2 + 1).loaded) - 1
    one_each = -(-n_rows // n_workers)
    height = max(
        one_each // TASKS_EACH, seat.n_threads, ROWS_A_HALO_ROW * (halo + 1) if halo else 1
    )
    return plan_slabs(worker, seat.limit, todo, max(1, min(height, one_each, most_rows or n_rows)))


def _correct(order: _Order, seat: Seat, slab: Slab) -> SlabResult:
    _check(order.permit)
    bench = order.bench(seat)
    raw_buffer, buffer = buffers = bench.buffers.get()
    try:
        loaded = bench.worker.read(slab, raw_buffer)
        with bench.correcting:
            corrected = bench.worker.correct(slab, *loaded, buffer)
        _check(order.permit)
        result = bench.worker.write(*corrected, order.target)
    finally:
        bench.buffers.put(buffers)
    order.target.sync(_images_of(order.job, slab))
    return result


def _images_of(job: Job, slab: Slab) -> range:
    if job.output.layout == "projections":
        return range(job.output.shape[0])
    return range(slab.rows.start - job.output.rows.start, slab.rows.stop - job.output.rows.start)


def _unpack(
    shared: tuple[Frames, range, RawImages, Path], seat: Seat, blocks: list[tuple[slice, range]]
) -> int:
    frames, rows, copy, permit = shared
    n_bytes = 0
    for which, part in blocks:
        values = frames[which].read(part)
        _check(permit)
        copy.write(range(which.start, which.stop), part.start - rows.start, values)
        n_bytes += values.nbytes
    copy.sync(range(1))  # all its images are in one file
    return n_bytes


def _check(permit: Path) -> None:
    try:
        permit.read_bytes()  # NFS may answer a mere look from its cache
    except FileNotFoundError:
        raise BackendError(
            f"worker {get_worker().address} cannot see {permit.parent.parent}: the output must be"
            " on a file system that every worker has, at the same path"
        ) from None
