"""The runner for one machine: one thread reads and another writes while a slab is corrected."""

from collections import deque
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor

from ..io.raw import RawImages
from .job import Job
from .planning import Plan, plan_slabs
from .slabs import SlabResult, SlabWorker
from .unpacking import copy_frames


class LocalRunner:
    """A runner plans the rows that are left, and then yields a result for each slab written."""

    copy_frames = staticmethod(copy_frames)

    def __init__(self, job: Job, limit: int) -> None:
        self.worker = SlabWorker(job)
        self.limit = limit

    def plan(self, todo: list[range], most_rows: int | None = None) -> Plan:
        return plan_slabs(self.worker, self.limit, todo, most_rows)

    def run(self, job: Job, plan: Plan, target: RawImages) -> Generator[SlabResult, None, None]:
        """`job` is the one planned for, but its scan may have been unpacked since."""
        worker, slabs = self.worker, plan.slabs
        worker.job = job
        depth = 2 if plan.overlaps else 1
        raw_buffers, buffers = zip(
            *(worker.buffers(plan.most_rows) for _ in range(depth)), strict=True
        )
        writes: deque[Future[SlabResult]] = deque()
        with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
            reading = reader.submit(worker.read, slabs[0], raw_buffers[0])
            for i, slab in enumerate(slabs):
                loaded = reading.result()
                following = slabs[i + 1] if i + 1 < len(slabs) else None
                if following and plan.overlaps:
                    reading = reader.submit(worker.read, following, raw_buffers[(i + 1) % 2])
                while writes and (len(writes) >= depth or writes[0].done()):
                    yield writes.popleft().result()
                corrected = worker.correct(slab, *loaded, buffers[i % depth])
                writes.append(writer.submit(worker.write, *corrected, target))
                if following and not plan.overlaps:
                    reading = reader.submit(worker.read, following, raw_buffers[0])
            while writes:
                yield writes.popleft().result()
