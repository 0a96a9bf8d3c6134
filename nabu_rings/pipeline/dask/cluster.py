"""A running Dask cluster: connecting to it, assigning GPUs to its workers, and sending tasks."""

import json
import logging
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle  # it can send a class that is defined in the user's script
import distributed

from ... import __version__
from ...errors import BackendError, OptionError, flag, one_line
from ..table import Method
from .worker import Shared, WorkerInfo, WorkerResources, check_gpus, describe, run_task

log = logging.getLogger("nabu_rings")

CONNECT_SECONDS = 3
# How long to wait with no worker. It is enough for Dask to restart one that died.
WORKER_TIMEOUT_SECONDS = 30
POLL_SECONDS = 0.25
# A worker reads or writes one slab while it corrects another.
MAX_RUNNING_PER_WORKER = 2
# If this many workers die on one task, the task is probably the cause.
MAX_WORKER_FAILURES = 4


@contextmanager
def connect(scheduler: Any) -> Iterator[distributed.Client]:
    """Connect by an address, a scheduler file or a cluster object. A given client stays open."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    where = getattr(scheduler, "scheduler_address", scheduler)
    if not isinstance(where, str | os.PathLike) or not (where := os.fspath(where).strip()):
        raise OptionError(
            "scheduler must be an address such as tcp://node1:8786, a scheduler file, or a Dask"
            f" client or cluster, not {scheduler!r}"
        )
    if os.path.isfile(where) or where.endswith(".json"):
        where = _address_in(Path(where))
    try:
        client = _client_of(where, getattr(scheduler, "security", None))
    except (OSError, ValueError, TypeError, KeyError, AssertionError, RuntimeError) as error:
        raise BackendError(
            f"no Dask scheduler answers at {where} ({_short(error)}): start one with"
            " `dask scheduler`, and give the address that it prints"
        ) from error
    try:
        yield client
    finally:
        client.close()


def _client_of(address: str, security: Any) -> distributed.Client:
    """Connect with a timeout. Dask's own does not cover a port that accepts and stays silent."""
    connected: Future[distributed.Client] = Future()

    def call() -> None:
        try:
            settings = {"security": security, "timeout": CONNECT_SECONDS, "set_as_default": False}
            connected.set_result(distributed.Client(address, **settings))
        except Exception as error:
            connected.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    if not wait([connected], 2 * CONNECT_SECONDS).done:
        raise TimeoutError("something listens there, but does not reply")
    return connected.result()


def _address_in(path: Path) -> str:
    """Read the address in a scheduler file. Dask itself would wait for ever for a missing one."""
    try:
        return str(json.loads(path.read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BackendError(
            f"the scheduler file {path} gives no address ({_short(error)}):"
            " `dask scheduler --scheduler-file` writes one"
        ) from error


class Cluster:
    """The workers that can run a job. Workers can join and leave at any time.

    Tasks are sent to named workers, because Dask knows neither which GPU each has nor how many
    slabs fit in a worker's memory.

    Parameters
    ----------
    paths
        What every worker must be able to see.
    limit
        The memory that each worker may use, or None for a share of what it has.
    """

    def __init__(
        self,
        client: distributed.Client,
        backend: str,
        paths: list[Path],
        limit: int | None,
        method: Method,
    ) -> None:
        self.client, self.backend, self.paths, self.limit = client, backend, paths, limit
        self.method = method
        self.assigned: dict[str, WorkerResources] = {}
        self._infos: dict[str, WorkerInfo] = {}
        self._polled = -POLL_SECONDS
        self.wait_for_workers()

    @property
    def gpu_faults(self) -> list[str]:
        return sorted({fault for info in self._infos.values() for fault in info.gpu_faults})

    def wait_for_workers(self) -> None:
        """Wait for at least one worker, and update `assigned`."""
        if self.assigned and time.monotonic() < self._polled + POLL_SECONDS:
            return
        self._poll()
        if not self._infos:
            log.info("waiting for a worker to join the cluster")
        deadline = time.monotonic() + WORKER_TIMEOUT_SECONDS
        while not self._infos and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._poll()
        if not self._infos:
            raise BackendError(
                f"the Dask cluster has had no worker for {WORKER_TIMEOUT_SECONDS} s: start some"
                f" with `dask worker ADDRESS`. What was written is kept for {flag('resume', True)}"
            )
        if not self.assigned:
            reason = next(iter(self._infos.values())).why_no_cuda
            raise BackendError(f"no worker of the cluster can use a GPU: {reason}")

    def map_unordered(
        self,
        function: Callable[..., Any],
        shared: Any,
        items: Iterable[Any],
        only: list[str] | None = None,
        give_up: Callable[[Any], Any] | None = None,
    ) -> Generator[Any, None, None]:
        """Yield ``function(shared, resources, item)`` for each item, in the order that they finish.

        `shared` is sent once. The task of a worker that dies goes to another. `only` names the
        worker to try first for each item. `give_up` makes the result of an item on which workers
        keep dying; without it, that is an error.
        """
        with self._translate_errors():
            sent = self.client.submit(Shared, cloudpickle.dumps(shared), pure=False)
        waiting = deque((item, 0) for item in items)
        preferred = deque(only or [])
        running: dict[distributed.Future, tuple[str, Any, int]] = {}
        news = threading.Event()
        try:
            while waiting or running:
                self.wait_for_workers()
                load = Counter(address for address, _, _ in running.values())
                while waiting:
                    address = preferred.popleft() if preferred else None
                    if address not in self.assigned:
                        address = min(self.assigned, key=load.__getitem__)
                    if load[address] >= MAX_RUNNING_PER_WORKER:
                        break
                    item, n_failures = waiting.popleft()
                    task = run_task, function, sent, self.assigned[address], _Sealed(item)
                    with self._translate_errors():
                        future = self.client.submit(*task, workers=[address], pure=False)
                    future.add_done_callback(lambda _: news.set())
                    running[future] = address, item, n_failures
                    load[address] += 1

                news.wait(POLL_SECONDS)
                news.clear()
                for future, (address, item, n_failures) in list(running.items()):
                    if (answer := self._answer(future)) is not None:
                        del running[future]
                        result, error = answer
                        if error is not None:
                            raise error
                        yield result
                    elif address not in self.assigned or future.status == "error":
                        del running[future]
                        future.release()
                        if n_failures + 1 == MAX_WORKER_FAILURES and give_up:
                            yield give_up(item)
                            continue
                        if n_failures + 1 == MAX_WORKER_FAILURES:
                            raise BackendError(
                                f"{MAX_WORKER_FAILURES} workers died on the same rows, perhaps"
                                f" for lack of memory: see their logs, lower {flag('max_memory')},"
                                f" and give {flag('resume', True)}"
                            )
                        waiting.appendleft((item, n_failures + 1))
        finally:
            for future in [*running, sent]:
                future.release()

    def _answer(self, future: distributed.Future) -> Any:
        """Fetch what a task returned. None if the task is not done, or its worker has died."""
        with self._translate_errors():
            if not future.done():
                return None
            try:
                # A result is fetched from its worker, and Dask would wait for ever for a dead one.
                fetch = partial(self.client.gather, future, asynchronous=True)
                return self.client.sync(fetch, callback_timeout=CONNECT_SECONDS)
            except (distributed.TimeoutError, distributed.KilledWorker):
                return None

    def _poll(self) -> None:
        with self._translate_errors():
            present = set(self.client.nthreads())
            new = sorted(present - self._infos.keys())
            found = self._describe(new) if new else {}
        self._polled = time.monotonic()
        for address in self._infos.keys() - present:
            log.warning("worker %s has gone: its rows go to the others", address)
            del self._infos[address]
            self.assigned.pop(address, None)
        for address, info in sorted(found.items()):
            if not isinstance(info, OSError):  # else it has just died
                self._infos[address] = _checked(address, info)
        for address in sorted(self._infos.keys() - self.assigned.keys()):
            self._assign(address)

    def _describe(self, addresses: list[str]) -> dict[str, Any]:
        """Ask workers about themselves. The self-check of a GPU is long, so that is a task."""
        found = self.client.run(describe, self.paths, workers=addresses, on_error="return")
        for address, info in found.items():
            if (
                isinstance(info, WorkerInfo)
                and info.version == __version__
                and self.backend != "cpu"
            ):
                task = check_gpus, _Sealed(info), _Sealed(self.method)
                future = self.client.submit(*task, workers=[address], pure=False)
                while (
                    answer := self._answer(future)
                ) is None and address in self.client.nthreads():
                    time.sleep(POLL_SECONDS / 10)
                found[address] = answer or OSError()
        return dict(found)

    def _assign(self, address: str) -> None:
        """Assign to the worker the first of its GPUs that no other worker uses."""
        info = self._infos[address]
        taken = {resources.gpu for resources in self.assigned.values()}
        free = [(device, gpu) for device, gpu in info.gpus.items() if gpu not in taken]
        if not free and self.backend == "cuda":
            return
        n_sharing = sum(other.host == info.host for other in self._infos.values())
        limit = self.limit or min(info.own_memory, info.host_memory // n_sharing)
        self.assigned[address] = WorkerResources(
            info.n_threads, limit, *(free[0] if free else (None, None))
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        """Turn errors of the cluster into `BackendError`. A task returns its own errors."""
        try:
            yield
        except Exception as error:
            raise BackendError(
                f"the Dask cluster failed ({_short(error)}): check that its scheduler is running"
                f" and has nabu_rings installed, then give {flag('resume', True)}"
            ) from error


class _Sealed:
    """A wrapper that keeps Dask from looking inside an argument for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _checked(address: str, info: WorkerInfo | Exception) -> WorkerInfo:
    if isinstance(info, Exception):
        raise BackendError(
            f"worker {address} cannot run nabu_rings ({_short(info)}): install it there"
        ) from info
    if info.version != __version__:
        raise BackendError(
            f"worker {address} has nabu_rings {info.version}, and this is {__version__}"
        )
    if info.unseen:
        raise BackendError(
            f"worker {address} cannot see {info.unseen[0]}: the input and the output must be on a"
            " file system that every worker has, at the same path"
        )
    return info


def _short(error: BaseException) -> str:
    return one_line(error)[:160]
