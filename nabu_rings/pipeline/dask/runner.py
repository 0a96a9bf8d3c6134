"""The runner for a Dask cluster. Workers read, compute and write their own slabs.

Only this process lays out and finishes the output. In between, each worker writes its own rows.
"""

import queue
import threading
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from distributed import Client, get_worker

from ... import validation
from ...errors import BackendError
from ...io.frames import Frames
from ...io.raw import RawImages
from ..backends import BACKENDS, choose_backend, wants_gpu
from ..files import decompression
from ..files.planning import Plan, plan_slabs
from ..files.runner import Runner
from ..files.slabs import Pass, SlabWorker
from ..files.step import AnyStep, Slab, SlabResult
from .cluster import Cluster
from .worker import WorkerResources

# With fewer tasks, some workers are idle at the end of a run.
TARGET_TASKS_PER_WORKER = 8
# Smaller slabs lose more time on their margins than they gain by an even load.
ROWS_PER_MARGIN_ROW = 4
MAX_BLOCKS_PER_TASK = 8


class ClusterRunner(Runner):
    """Passes over slabs on the workers of a cluster. `max_memory` is for each of them."""

    is_remote = True

    def __init__(self, client: Client, max_memory: int | str | None) -> None:
        super().__init__(max_memory)
        self.client, self.limit_of_each = client, None if max_memory is None else self.limit

    def step_for(self, make: Callable[..., AnyStep], backend: str) -> AnyStep:
        """Let the workers' GPUs decide the back end, and not this machine's."""
        backend, step = validation.one_of("backend", backend, BACKENDS), make(backend="cpu")
        if step.entry.cuda is None or not wants_gpu(backend, step.entry):
            backend = choose_backend(backend, step.entry)
        paths = [*step.source.files[:1], *step.source.files[-1:]]
        self.cluster = cluster = Cluster(
            self.client, backend, paths, self.limit_of_each, step.entry
        )
        counts = Counter(resources.backend for resources in cluster.assigned.values())
        return replace(step, backend="+".join(sorted(counts))).noting(
            [f"Dask workers: {counts['cuda']} with a GPU and {counts['cpu']} without"],
            [f"a GPU is not used: {fault}" for fault in cluster.gpu_faults],
        )

    def plan(self, work: Pass, todo: list[range], max_rows: int | None = None) -> Plan:
        """Let one worker of each kind plan, and take the plan with the smallest slabs."""
        self.cluster.wait_for_workers()
        assigned = self.cluster.assigned
        # GPUs differ in their free memory. Limits that differ by little are of one kind.
        kinds = {
            (resources.gpu, resources.n_threads): address
            for address, resources in sorted(assigned.items(), key=lambda pair: -pair[1].limit)
        }
        asked = [(todo, max_rows, len(assigned))] * len(kinds)
        plans = self.cluster.map_unordered(_plan, work, asked, list(kinds.values()))
        return min(plans, key=lambda plan: (plan.max_rows, plan.overlaps))

    def run(self, work: Pass, plan: Plan, folder: Path) -> Generator[SlabResult, None, None]:
        with _run_token(folder) as run_token:
            spec = _RunSpec(work, run_token, plan.max_rows, plan.overlaps)
            yield from self.cluster.map_unordered(_compute, spec, plan.slabs)

    def copy_frames(
        self, frames: Frames, rows: range, copy: RawImages, block_bytes: int
    ) -> Iterator[int]:
        blocks = list(decompression.blocks(frames, rows, block_bytes))
        size = len(blocks) // (TARGET_TASKS_PER_WORKER * len(self.cluster.assigned))
        size = max(1, min(size, MAX_BLOCKS_PER_TASK))
        shares = [blocks[start : start + size] for start in range(0, len(blocks), size)]
        with _run_token(copy.files[0].parent) as run_token:
            shared = frames, rows, replace(copy, is_shared=True), run_token
            yield from self.cluster.map_unordered(_decompress, shared, shares)


@contextmanager
def _run_token(folder: Path) -> Iterator[Path]:
    """Make a file that workers must see before they write.

    It proves that they share our folder. And since Dask cannot stop a running task, it keeps one
    that outlives an interrupted run from writing into the next.
    """
    (run_token := folder / uuid.uuid4().hex).touch()
    try:
        yield run_token
    finally:
        run_token.unlink(missing_ok=True)


# The rest runs on the workers.


class _WorkerState:
    """A worker's plan and buffers for one run. It computes one slab at a time."""

    def __init__(self, spec: "_RunSpec", resources: WorkerResources) -> None:
        self.worker = _worker(spec.work, resources)
        self.computing = threading.Lock()
        self.buffers: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(2 if spec.overlaps else 1):
            self.buffers.put(self.worker.buffers(spec.max_rows))


# Only a `_RunSpec` keeps a state alive, so it goes when Dask drops that, even if the client dies.
_states: "weakref.WeakValueDictionary[tuple[Path, str], _WorkerState]" = (
    weakref.WeakValueDictionary()
)
_making_state = threading.Lock()


@dataclass
class _RunSpec:
    work: Pass
    run_token: Path
    max_rows: int
    overlaps: bool
    held: set[_WorkerState] = field(default_factory=set)

    def state(self, resources: WorkerResources) -> _WorkerState:
        key = self.run_token, get_worker().address
        with _making_state:
            state = _states[key] = _states.get(key) or _WorkerState(self, resources)
            self.held.add(state)
        return state

    def __reduce__(self) -> tuple[Any, ...]:
        return _RunSpec, (self.work, self.run_token, self.max_rows, self.overlaps)


def _worker(work: Pass, resources: WorkerResources) -> SlabWorker:
    return SlabWorker(replace(work, step=replace(work.step, backend=resources.backend)))


def _plan(
    work: Pass, resources: WorkerResources, asked: tuple[list[range], int | None, int]
) -> Plan:
    todo, max_rows, n_workers = asked
    worker = _worker(work, resources)
    n_rows, margin = sum(map(len, todo)), 2 * worker.margin
    one_each = -(-n_rows // n_workers)
    height = max(
        one_each // TARGET_TASKS_PER_WORKER,
        resources.n_threads,
        ROWS_PER_MARGIN_ROW * (margin + 1) if margin else 1,
    )
    return plan_slabs(
        worker, resources.limit, todo, max(1, min(height, one_each, max_rows or n_rows))
    )


def _compute(spec: _RunSpec, resources: WorkerResources, slab: Slab) -> SlabResult:
    _check(spec.run_token)
    state = spec.state(resources)
    raw_buffer, buffer = buffers = state.buffers.get()
    try:
        loaded = state.worker.read(slab, raw_buffer)
        with state.computing:
            computed = state.worker.compute(slab, loaded, buffer)
        _check(spec.run_token)
        return state.worker.write(*computed)
    finally:
        state.buffers.put(buffers)


def _decompress(
    shared: tuple[Frames, range, RawImages, Path],
    resources: WorkerResources,
    blocks: list[tuple[slice, range]],
) -> int:
    frames, rows, copy, run_token = shared
    n_bytes = 0
    for which, part in blocks:
        values = frames[which].read(part)
        _check(run_token)
        copy.write(range(which.start, which.stop), part.start - rows.start, values)
        n_bytes += values.nbytes
    return n_bytes


def _check(run_token: Path) -> None:
    try:
        run_token.read_bytes()  # NFS may answer a plain stat from its cache
    except FileNotFoundError:
        raise BackendError(
            f"worker {get_worker().address} cannot see {run_token.parent.parent}: the output must"
            " be on a file system that every worker has, at the same path"
        ) from None
