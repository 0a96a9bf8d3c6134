"""The number of threads that the CPU methods use, and the pool that runs work on them."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache, partial
from numbers import Integral
from queue import SimpleQueue
from typing import Any, TypeVar

from .errors import OptionError

T = TypeVar("T")

ENVIRONMENT_VARIABLE = "NABU_RINGS_THREADS"

_chosen: int | None = None
_this_thread = threading.local()

# Held during late imports and compilation. A fork waits for it, because the child would inherit
# the locks of Python's importer and of Numba, but not the thread that releases them.
first_use_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    _take, _give = first_use_lock.acquire, first_use_lock.release
    os.register_at_fork(before=_take, after_in_parent=_give, after_in_child=_give)


def set_num_threads(count: int | None) -> None:
    """Set how many threads the CPU methods use. ``None`` restores the default.

    The default is ``NABU_RINGS_THREADS`` if that is set, else every core that the process may use.
    """
    global _chosen
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise OptionError(f"the number of threads must be a whole number from 1, not {count!r}")
    _chosen = None if count is None else int(count)


def get_num_threads() -> int:
    """Return the number of threads that the CPU methods use."""
    if (count := getattr(_this_thread, "count", None)) is not None:
        return count
    if _chosen is not None:
        return _chosen
    if text := os.environ.get(ENVIRONMENT_VARIABLE, "").strip():
        if not text.isdecimal() or int(text) < 1:
            raise OptionError(f"{ENVIRONMENT_VARIABLE} must be a whole number from 1, not {text!r}")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Set the number of threads for this thread and this block only. None changes nothing."""
    before = getattr(_this_thread, "count", None)
    _this_thread.count = before if count is None else count
    try:
        yield
    finally:
        _this_thread.count = before


def available_threads() -> int:
    """Return how many threads `parallel_for` would use: one inside another `parallel_for`."""
    return 1 if getattr(_this_thread, "is_worker", False) else get_num_threads()


def parallel_for(work: Callable[[int, int], T], count: int) -> list[T]:
    """Call ``work(start, stop)`` on even shares of ``range(count)``, one share a thread."""
    n_shares = min(available_threads(), count)
    if n_shares <= 1:
        return [work(0, count)]
    tasks, workers = _pool(os.getpid())
    while len(workers) < n_shares:
        worker = threading.Thread(target=_serve, args=[tasks], name="nabu_rings", daemon=True)
        worker.start()
        workers.append(worker)
    futures: list[Future[T]] = [Future() for _ in range(n_shares)]
    for i, future in enumerate(futures):
        tasks.put((future, partial(work, count * i // n_shares, count * (i + 1) // n_shares)))
    wait(futures)  # even after an error, nothing may still be writing once we return
    return [future.result() for future in futures]


def parallel_map(work: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return ``work(item)`` for each item, computed as in `parallel_for`."""
    shares = parallel_for(lambda start, stop: [work(i) for i in items[start:stop]], len(items))
    return [result for share in shares for result in share]


@cache
def _pool(process_id: int) -> tuple[SimpleQueue[Any], list[threading.Thread]]:
    """Return this process's queue of tasks and its workers. Threads do not survive a fork.

    A ThreadPoolExecutor would take no more work once the main thread has ended.
    """
    return SimpleQueue(), []


def _serve(tasks: SimpleQueue[Any]) -> None:
    _this_thread.is_worker = True
    while True:
        future, task = tasks.get()
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
        del future, task  # which may hold large arrays
