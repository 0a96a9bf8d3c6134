"""The runner for a Dask cluster. Workers read, compute and write their own rows.

Only this process lays out and finishes the output.
"""

import json
import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle  # it can send a class that is defined in the user's script
import distributed

from ... import __version__, validation
from ...errors import BackendError, flag, one_line
from ..backends import BACKENDS, choose_backend, wants_gpu
from ..files.planning import Pass, Plan, cut, plan_slabs
from ..files.runner import Runner
from ..files.step import AnyStep, SlabResult
from .worker import Worker, describe, run_rows, run_task

log = logging.getLogger("nabu_rings")

CONNECT_SECONDS = 3
# How long to wait with no worker. It is enough for Dask to restart one that died.
WORKER_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.25
# If this many workers die on one task, the task is probably the cause.
MAX_WORKER_FAILURES = 4
# With fewer tasks, or larger ones, some workers are idle at the end of a run.
TASKS_PER_WORKER, MAX_TASK_BYTES = 4, 2**32


@contextmanager
def connect(scheduler: Any) -> Iterator[distributed.Client]:
    """Connect by an address, a scheduler file or a cluster object. A given client stays open."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    where = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(where, str | os.PathLike) or not (where := os.fspath(where).strip()):
        accepted = "an address such as tcp://node1:8786, a scheduler file, or a client or cluster"
        validation.refuse("scheduler", accepted, scheduler)
    if os.path.isfile(where) or where.endswith(".json"):  # Dask would wait for ever for that
        advice = "`dask scheduler --scheduler-file` writes one"
        with _failing_as(f"the scheduler file {where} gives no address", advice):
            where = json.loads(Path(where).read_bytes())["address"]
    connected: Future[distributed.Client] = Future()

    def call() -> None:  # Dask's own timeout does not cover a port that accepts and stays silent
        try:
            settings = {"security": getattr(scheduler, "security", None), "set_as_default": False}
            connected.set_result(distributed.Client(where, timeout=CONNECT_SECONDS, **settings))
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    advice = "start one with `dask scheduler`, and give the address that it prints"
    with _failing_as(f"no Dask scheduler answers at {where}", advice):
        if not wait([connected], 2 * CONNECT_SECONDS).done:
            raise TimeoutError("something listens there, but does not reply")
        client = connected.result()
    try:
        yield client
    finally:
        client.close()


@contextmanager
def _failing_as(
    problem: str = "the Dask cluster failed",
    advice: str = f"its scheduler must run, and have nabu_rings. Then give {flag('resume', True)}",
) -> Iterator[None]:
    """Turn Dask's many errors into `BackendError`. A task returns its own errors."""
    try:
        yield
    except Exception as error:
        raise BackendError(f"{problem} ({one_line(error)[:160]}): {advice}") from error


class ClusterRunner(Runner):
    """Shares out passes to workers, which may join and leave. `max_memory` is for each of them.

    Tasks go to named workers, one at a time, because Dask knows neither which GPU each has nor
    how much memory a task takes.
    """

    is_remote = True

    def __init__(self, client: distributed.Client, max_memory: int | str | None) -> None:
        super().__init__(max_memory)
        self.client, self.limit_of_each = client, None if max_memory is None else self.limit

    def step_for(self, make: Callable[..., AnyStep], backend: str) -> AnyStep:
        """Let the workers' GPUs decide the back end, and not this machine's."""
        backend, step = validation.one_of("backend", backend, BACKENDS), make(backend="cpu")
        if step.entry.cuda is None or not wants_gpu(backend, step.entry):
            backend = choose_backend(backend, step.entry)
        paths = [*step.source.files[:1], *step.source.files[-1:]]
        self.needs = __version__, paths, None if backend == "cpu" else step.entry
        self.needs_gpu, self.known = backend == "cuda", dict[str, Worker]()
        counts = Counter(worker.backend for worker in self.workers().values())
        faults = {fault for worker in self.known.values() for fault in worker.gpu_faults}
        return replace(step, backend="+".join(sorted(counts))).noting(
            [f"Dask workers: {counts['cuda']} with a GPU and {counts['cpu']} without"],
            [f"a GPU is not used: {fault}" for fault in sorted(faults)],
        )

    def plan(self, work: Pass, todo: list[range]) -> Plan:
        work = replace(work, step=replace(work.step, backend="cpu"))
        deringer = work.step.make_deringer("cpu")
        return plan_slabs(work, deringer, self.limit, todo, self._task_rows(work, todo))

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        return self._share_out(lambda _, item: function(item), items)

    def results(self, work: Pass, todo: list[range], folder: Path) -> Iterator[SlabResult]:
        tasks = cut(todo, self._task_rows(work, todo))
        for results in self._share_out(partial(run_rows, work, folder), tasks):
            yield from results

    def _task_rows(self, work: Pass, todo: list[range]) -> int:
        """Choose a height that keeps all workers and their threads busy, and wastes little."""
        workers, (n_frames, _, n_x) = self.workers().values(), work.step.frames.shape
        one_each = -(-sum(map(len, todo)) // len(workers))
        most_bytes = min(MAX_TASK_BYTES, *(worker.limit for worker in workers))
        deringer = work.step.make_deringer("cpu")
        results = 4 * deringer.summary_bytes(1) if work.step.needs_fit else 0  # which it holds
        even = min(one_each // TASKS_PER_WORKER, most_bytes // max(4 * n_frames * n_x, results))
        efficient = work.efficient_rows(deringer)
        n_rows = min(max(even, efficient, *(worker.n_threads for worker in workers)), one_each)
        chunk_rows = (work.step.frames.compressed_chunk_shape or (1, 1))[1]
        return max(1, n_rows - n_rows % chunk_rows * (n_rows > chunk_rows))

    def _share_out(self, function: Callable[..., Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield ``function(worker, item)`` as each is done. Others redo a dead worker's item."""
        with _failing_as():  # it can be large, so it is sent once
            sent = self.client.submit(bytes, cloudpickle.dumps(function), pure=False)
        waiting, news = deque((item, 0) for item in items), threading.Event()
        running: dict[str, tuple[distributed.Future, Any, int]] = {}
        try:
            while waiting or running:
                workers = self.workers()
                for address in sorted(workers.keys() - running.keys())[: len(waiting)]:
                    item, n_deaths = waiting.popleft()
                    task = run_task, sent, cloudpickle.dumps((workers[address], item))
                    with _failing_as():
                        future = self.client.submit(*task, workers=[address], pure=False)
                    future.add_done_callback(lambda _: news.set())
                    running[address] = future, item, n_deaths
                news.wait(POLL_SECONDS)
                news.clear()
                for address, (future, item, n_deaths) in list(running.items()):
                    if answer := self._answer(future):
                        del running[address]
                        if answer[1] is not None:
                            raise answer[1]
                        yield answer[0]
                    elif address not in workers or future.status == "error":
                        running.pop(address)[0].release()
                        if n_deaths + 1 == MAX_WORKER_FAILURES:
                            raise BackendError(
                                f"{MAX_WORKER_FAILURES} workers died on the same rows, perhaps"
                                f" for lack of memory: see their logs, lower {flag('max_memory')},"
                                f" and give {flag('resume', True)}"
                            )
                        waiting.appendleft((item, n_deaths + 1))
        finally:
            for future in [sent, *(future for future, _, _ in running.values())]:
                future.release()

    def _answer(self, future: distributed.Future) -> Any:
        """Fetch what a task returned. None if the task is not done, or its worker has died."""
        with _failing_as(), suppress(distributed.TimeoutError, distributed.KilledWorker):
            # A result is fetched from its worker, and Dask would wait for ever for a dead one.
            fetch = partial(self.client.gather, future, asynchronous=True)
            if future.done():
                return self.client.sync(fetch, callback_timeout=WORKER_TIMEOUT_SECONDS)
        return None

    def workers(self) -> dict[str, Worker]:
        """Return the workers that can run the job now, by address. Wait for one to join."""
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        if not self._poll():
            log.info("waiting for a worker to join the cluster")
        while not self.known and time.monotonic() < deadline and not self._poll():
            time.sleep(POLL_SECONDS)
        if not self.known:
            raise BackendError(
                f"the Dask cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s: start some"
                f" with `dask worker ADDRESS`. What was written is kept for {flag('resume', True)}"
            )
        usable, n_on = {}, Counter(worker.host for worker in self.known.values())
        for address, worker in self.known.items():
            limit = self.limit_of_each or min(worker.limit, worker.host_limit // n_on[worker.host])
            if worker.device is not None or not self.needs_gpu:
                usable[address] = worker._replace(limit=limit)
        if not usable:
            reason = next(iter(worker.gpu_faults), "`nabu-rings doctor` on one of them says why")
            raise BackendError(f"no worker of the cluster can use a GPU: {reason}")
        return usable

    def _poll(self) -> bool:
        """Update `known`, and return whether there is any worker."""
        with _failing_as():
            present, found = self.client.nthreads().keys(), {}
            if new := list(present - self.known.keys()):
                found = self.client.run(describe, *self.needs, workers=new, on_error="return")
        for address in self.known.keys() - present:
            log.warning("worker %s has gone: its rows go to the others", address)
            del self.known[address]
        for address, worker in sorted(found.items()):
            if isinstance(worker, Worker):
                self.known[address] = worker
            elif not isinstance(worker, OSError):  # else it has just died
                advice = "" if isinstance(worker, BackendError) else ": install what it lacks"
                raise BackendError(f"worker {address} cannot run the job: {worker}{advice}")
        for address, worker in self.known.items():  # each takes the first GPU that no other uses
            taken = {w.gpus[w.device] for w in self.known.values() if w.device is not None}
            free = [device for device, gpu in worker.gpus.items() if gpu not in taken]
            if free and worker.device is None:
                self.known[address] = worker._replace(device=free[0])
        return bool(self.known)
