"""The runner: one thread reads and another writes while a slab is computed."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeAlias

from ...io.frames import Frames
from ...io.raw import RawImages
from ...methods.base import Deringer
from .. import memory
from . import decompression
from .planning import Plan, plan_slabs
from .slabs import Pass, SlabWorker
from .step import AnyStep, SlabResult

# Called with the stage, such as "correcting", and the work done and in all.
Progress: TypeAlias = Callable[[str, int, int], object]


class Runner:
    """Passes over slabs on this machine, for any number of jobs in turn.

    `dask/runner.py` has the same for a cluster.
    """

    # Whether other machines write to the output.
    is_remote = False

    def __init__(self, max_memory: int | str | None = None) -> None:
        self.limit = memory.memory_limit(max_memory)
        self._plans: dict[str, Deringer] = {}

    def step_for(self, make: Callable[..., AnyStep], backend: str) -> AnyStep:
        """Return ``make(backend=...)``, for the back end that the runner's machines have."""
        return make(backend=backend)

    def plan(self, work: Pass, todo: list[range], max_rows: int | None = None) -> Plan:
        return plan_slabs(SlabWorker(work, self._plans), self.limit, todo, max_rows)

    def results(self, work: Pass, todo: list[range], folder: Path) -> Iterator[SlabResult]:
        """Yield the result of each slab of the rows `todo`, in any order.

        `folder` is for temporary files, on a file system that every machine has.
        """
        plan = self.plan(work, todo)
        while left := list(plan.slabs):
            try:
                with closing(self.run(work, plan, folder)) as results:
                    for result in results:
                        left = [slab for slab in left if slab.rows != result.rows]
                        yield result
                return
            except MemoryError:  # another program may have taken the GPU's memory since the plan
                if (most := max(len(slab.rows) for slab in left)) == 1:
                    raise
            plan = self.plan(work, [slab.rows for slab in left], most // 2)

    def run(self, work: Pass, plan: Plan, folder: Path) -> Generator[SlabResult, None, None]:
        worker, slabs = SlabWorker(work, self._plans), plan.slabs
        depth = 2 if plan.overlaps else 1
        buffers = [worker.buffers(plan.max_rows) for _ in range(depth)]
        writes: deque[Future[SlabResult]] = deque()
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:

            def read(i: int) -> Future[Any]:
                return reader.submit(worker.read, slabs[i], buffers[i % depth][0])

            reading = read(0)
            for i, slab in enumerate(slabs):
                loaded, has_more = reading.result(), i + 1 < len(slabs)
                if has_more and plan.overlaps:
                    reading = read(i + 1)
                while writes and (len(writes) >= depth or writes[0].done()):
                    yield writes.popleft().result()
                computed = worker.compute(slab, loaded, buffers[i % depth][1])
                if has_more and not plan.overlaps:
                    reading = read(i + 1)
                writes.append(writer.submit(worker.write, *computed))
            while writes:
                yield writes.popleft().result()

    def copy_frames(
        self, frames: Frames, rows: range, copy: RawImages, block_bytes: int
    ) -> Iterator[int]:
        return decompression.copy_frames(frames, rows, copy, block_bytes)
