"""The runner: one thread reads and another writes while a slab is computed."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import psutil

from ...methods.base import Deringer
from ...threads import get_num_threads, using_threads
from .. import memory
from .planning import Pass, Plan, plan_slabs
from .step import AnyStep, SlabResult

# Called with the stage, such as "correcting", and the work done and in all.
Progress: TypeAlias = Callable[[str, int, int], object]
# File systems that keep each byte of all who write to one file: those of one machine, and those
# that lock pages across a cluster.
COHERENT = "apfs btrfs ext2 ext3 ext4 f2fs gpfs lustre ntfs overlay tmpfs xfs zfs"


class Runner:
    """Runs passes on this machine. `dask/cluster.py` shares them out to a runner on each worker."""

    # Whether other machines write to the output.
    is_remote = False

    def __init__(self, max_memory: int | str | None = None) -> None:
        self.limit = memory.memory_limit(max_memory)

    def step_for(self, make: Callable[..., AnyStep], backend: str) -> AnyStep:
        """Return ``make(backend=...)``, for the back end that the runner's machines have."""
        return make(backend=backend)

    def plan(self, work: Pass, todo: list[range]) -> Plan:
        """Foresee what a pass needs. That comes before the survey and the fit, which change it."""
        return plan_slabs(work, work.step.make_deringer(), self.limit, todo)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield ``function(item)`` for each item, in any order. Two overlap their waits."""
        with ThreadPoolExecutor(2) as pool:
            yield from pool.map(function, items)

    def results(self, work: Pass, todo: list[range], folder: Path) -> Iterator[SlabResult]:
        """Yield the result of each slab of the rows `todo`, in any order.

        `folder` exists for this run only, on a file system that every machine has.
        """
        deringer, max_rows = work.step.make_deringer(), None
        while todo:
            plan = plan_slabs(work, deringer, self.limit, todo, max_rows)
            todo = [slab.rows for slab in plan.slabs]
            try:
                with closing(_run(work, deringer, plan)) as results:
                    for result in results:
                        todo.remove(result.rows)
                        yield result
            except MemoryError:  # another program may have taken the GPU's memory since the plan
                if not (max_rows := max(map(len, todo)) // 2):
                    raise


def file_system(path: Path) -> str:
    """Return the type of the file system that holds `path`, or "" if it is not known."""
    place, mounts = path.resolve(), psutil.disk_partitions(all=True)
    kinds = {Path(mount.mountpoint): mount.fstype.lower() for mount in mounts}
    return next(filter(None, map(kinds.get, [place, *place.parents])), "")


def is_coherent(path: Path) -> bool:
    """Return whether workers can write to one file there without waiting for the disk each time."""
    return file_system(path) in COHERENT.split()


def _run(work: Pass, deringer: Deringer, plan: Plan) -> Generator[SlabResult, None, None]:
    slabs, frames, backend = plan.slabs, work.step.frames, deringer.backend
    size = len(frames) * max(len(slab.loaded) for slab in slabs) * frames.shape[2]
    depth = min(1 + plan.overlaps, len(slabs))
    with backend.activate():
        raws = [backend.host_buffer(size, frames.dtype) for _ in range(depth)]
        outs = [backend.host_buffer(size, np.float32) for _ in range(depth if work.output else 1)]
    writes: deque[Future[SlabResult]] = deque()
    with_our_threads = using_threads(get_num_threads())  # a Dask worker has only some of the cores
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:

        def read(i: int) -> Future[Any]:
            return reader.submit(with_our_threads(work.step.read), slabs[i].loaded, raws[i % depth])

        reads = deque(read(i) for i in range(depth))
        for i, slab in enumerate(slabs):
            loaded = reads.popleft().result()
            while writes and (len(writes) >= depth or writes[0].done()):
                yield writes.popleft().result()
            computed = work.compute(slab, deringer, loaded, outs[i % len(outs)])
            writes.append(writer.submit(work.write, *computed))
            if i + depth < len(slabs):
                reads.append(read(i + depth))
        while writes:
            yield writes.popleft().result()
