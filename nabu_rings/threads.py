"""How many cores the CPU methods use, and the pool that spreads work over them."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import lru_cache
from itertools import pairwise
from numbers import Integral
from typing import TypeVar

from .errors import OptionError

T = TypeVar("T")

ENVIRONMENT_VARIABLE = "NABU_RINGS_THREADS"

_chosen: int | None = None
_this_thread = threading.local()


def set_num_threads(count: int | None) -> None:
    """Set how many threads the CPU methods use. ``None`` restores the default.

    The default is ``NABU_RINGS_THREADS`` if that is set, else every core that the process may use.
    """
    global _chosen
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise OptionError(f"the number of threads must be a whole number from 1, not {count!r}")
    _chosen = None if count is None else int(count)


def get_num_threads() -> int:
    """The number of threads that the CPU methods use."""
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
    """As `set_num_threads`, for this thread and this block alone. None changes nothing."""
    before = getattr(_this_thread, "count", None)
    _this_thread.count = before if count is None else count
    try:
        yield
    finally:
        _this_thread.count = before


def threads_at_hand() -> int:
    """How many threads `split` would use here: one inside another `split`."""
    return 1 if getattr(_this_thread, "is_worker", False) else get_num_threads()


def split(work: Callable[[int, int], T], count: int) -> list[T]:
    """Call ``work(start, stop)`` on even shares of ``range(count)``, one share a thread."""
    n_shares = min(threads_at_hand(), count)
    if n_shares <= 1:
        return [work(0, count)]
    pool = _pool(get_num_threads(), os.getpid())
    edges = [count * i // n_shares for i in range(n_shares + 1)]
    futures = [pool.submit(work, start, stop) for start, stop in pairwise(edges)]
    wait(futures)  # even after an error, nothing may still be writing once we return
    return [future.result() for future in futures]


def split_sinograms(work: Callable[[int, int], object], n_z: int) -> None:
    """`split` over whole sinograms, as many as share out evenly.

    The rest run here, so that a `split` inside `work` can give each of them every thread.
    """
    n_shared = n_z - n_z % threads_at_hand()
    if n_shared:
        split(work, n_shared)
    if n_shared < n_z:
        work(n_shared, n_z)


@lru_cache(maxsize=4)
def _pool(n_threads: int, process_id: int) -> ThreadPoolExecutor:
    """Keyed by process, because threads do not survive a fork."""
    return ThreadPoolExecutor(
        n_threads, "nabu_rings", initializer=setattr, initargs=(_this_thread, "is_worker", True)
    )
