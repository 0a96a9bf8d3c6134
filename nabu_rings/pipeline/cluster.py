"""A running Dask cluster: reaching it, giving each worker its GPU, and keeping the workers fed."""

import json
import logging
import os
import pickle
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import distributed

from .. import __version__
from ..errors import BackendError, OptionError
from .cluster_worker import Facts, Seat, describe, take_turn

log = logging.getLogger("nabu_rings")

CONNECT_SECONDS = 3
# How long to go on with no worker: enough for Dask to restart one that died.
PATIENCE_SECONDS = 30
POLL_SECONDS = 0.25
# A worker reads or writes one slab while it corrects another.
TASKS_A_WORKER = 2
# A task that has seen this many workers die is probably what kills them.
MOST_DEATHS = 4


@contextmanager
def connect(scheduler: Any) -> Iterator[distributed.Client]:
    """From an address, a scheduler file, a cluster object, or a client, which is left open."""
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
            f"no Dask scheduler answers at {where} ({_gist(error)}): start one with"
            " `dask scheduler`, and give the address that it prints"
        ) from error
    try:
        yield client
    finally:
        client.close()


def _client_of(address: str, security: Any) -> distributed.Client:
    """Dask's own timeout does not cover a port that accepts the call and then says nothing."""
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
    """Dask would wait for ever for a file that is not there."""
    try:
        return str(json.loads(path.read_bytes())["address"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise BackendError(
            f"the scheduler file {path} gives no address ({_gist(error)}):"
            " `dask scheduler --scheduler-file` writes one"
        ) from error


class Cluster:
    """The workers that can do a job, as they come and go.

    Tasks are sent to named workers, because Dask knows neither whose GPU is whose nor how many
    slabs fit in a worker's memory.

    Parameters
    ----------
    paths
        What every worker must be able to see.
    limit
        The memory that each worker may use, or None for a share of what it has.
    """

    def __init__(
        self, client: distributed.Client, backend: str, paths: list[Path], limit: int | None
    ) -> None:
        self.client, self.backend, self.paths, self.limit = client, backend, paths, limit
        self.seats: dict[str, Seat] = {}
        self._facts: dict[str, Facts] = {}
        self._polled = -POLL_SECONDS
        self.wait_for_workers()

    def wait_for_workers(self) -> None:
        """Bring `seats` up to date. It is not empty afterwards."""
        if self.seats and time.monotonic() < self._polled + POLL_SECONDS:
            return
        self._poll()
        if not self._facts:
            log.info("waiting for a worker to join the cluster")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self._facts and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            self._poll()
        if not self._facts:
            raise BackendError(
                f"the Dask cluster has had no worker for {PATIENCE_SECONDS} s: start some with"
                " `dask worker ADDRESS`. What was already written is kept for --resume"
            )
        if not self.seats:
            reason = next(iter(self._facts.values())).why_no_cuda
            raise BackendError(f"no worker of the cluster can use a GPU: {reason}")

    def spread(
        self,
        function: Callable[..., Any],
        shared: Any,
        items: Iterable[Any],
        only: list[str] | None = None,
    ) -> Generator[Any, None, None]:
        """Yield ``function(shared, seat, item)`` for each item, in the order that they finish.

        `shared` is sent once. The task of a worker that dies goes to another. `only` names the
        worker to try first for each item.
        """
        with self._talking():
            sent = self.client.submit(pickle.loads, pickle.dumps(shared), pure=False)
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
                    if address not in self.seats:
                        address = min(self.seats, key=load.__getitem__)
                    if load[address] >= TASKS_A_WORKER:
                        break
                    item, deaths = waiting.popleft()
                    task = take_turn, function, sent, self.seats[address], _Sealed(item)
                    with self._talking():
                        future = self.client.submit(*task, workers=[address], pure=False)
                    future.add_done_callback(lambda _: news.set())
                    running[future] = address, item, deaths
                    load[address] += 1

                news.wait(POLL_SECONDS)
                news.clear()
                for future, (address, item, deaths) in list(running.items()):
                    if (answer := self._answer(future)) is not None:
                        del running[future]
                        result, error = answer
                        if error is not None:
                            raise error
                        yield result
                    elif address not in self.seats or future.status == "error":
                        del running[future]
                        future.release()
                        if deaths + 1 == MOST_DEATHS:
                            raise BackendError(
                                f"{MOST_DEATHS} workers died on the same rows, perhaps for lack of"
                                " memory: see their logs, lower --max-memory, and give --resume"
                            )
                        waiting.appendleft((item, deaths + 1))
        finally:
            for future in [*running, sent]:
                future.release()

    def _answer(self, future: distributed.Future) -> tuple[Any, BaseException | None] | None:
        """What `take_turn` returned. None if the task is not done, or its worker has died."""
        with self._talking():
            if not future.done():
                return None
            try:
                # A result is fetched from its worker, and Dask would wait for ever for a dead one.
                fetch = partial(self.client.gather, future, asynchronous=True)
                return self.client.sync(fetch, callback_timeout=CONNECT_SECONDS)
            except (distributed.TimeoutError, distributed.KilledWorker):
                return None

    def _poll(self) -> None:
        with self._talking():
            present = set(self.client.nthreads())
            new = sorted(present - self._facts.keys())
            found = {}
            if new:
                arguments = self.paths, self.backend != "cpu"
                found = self.client.run(describe, *arguments, workers=new, on_error="return")
        self._polled = time.monotonic()
        for address in self._facts.keys() - present:
            log.warning("worker %s has gone: its rows go to the others", address)
            del self._facts[address]
            self.seats.pop(address, None)
        for address, facts in sorted(found.items()):
            if not isinstance(facts, OSError):  # else it has just died
                self._facts[address] = _checked(address, facts)
        for address in sorted(self._facts.keys() - self.seats.keys()):
            self._seat(address)

    def _seat(self, address: str) -> None:
        """Give the worker the first of its GPUs that no other has."""
        facts = self._facts[address]
        taken = {seat.gpu for seat in self.seats.values()}
        free = [(device, gpu) for device, gpu in enumerate(facts.gpus) if gpu not in taken]
        if not free and self.backend == "cuda":
            return
        n_sharing = sum(other.host == facts.host for other in self._facts.values())
        limit = self.limit or min(facts.own_memory, facts.host_memory // n_sharing)
        self.seats[address] = Seat(facts.n_threads, limit, *(free[0] if free else (None, None)))

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """Errors of the cluster itself. Those of a task come back as its answer."""
        try:
            yield
        except Exception as error:
            raise BackendError(
                f"the Dask cluster failed ({_gist(error)}): check that its scheduler is running and"
                " has nabu_rings installed, then give --resume"
            ) from error


class _Sealed:
    """Keeps Dask from looking inside an argument for tasks and keys."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _checked(address: str, facts: Facts | Exception) -> Facts:
    if isinstance(facts, Exception):
        raise BackendError(
            f"worker {address} cannot run nabu_rings ({_gist(facts)}): install it there"
        ) from facts
    if facts.version != __version__:
        raise BackendError(
            f"worker {address} has nabu_rings {facts.version}, and this is {__version__}"
        )
    if facts.unseen:
        raise BackendError(
            f"worker {address} cannot see {facts.unseen[0]}: the input and the output must be on a"
            " file system that every worker has, at the same path"
        )
    return facts


def _gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:160] or type(error).__name__
