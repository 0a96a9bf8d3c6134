"""What any task of ours needs on a Dask worker: knowing its machine, and using its share of it."""

import os
import socket
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import distributed
import psutil

from .. import __version__
from ..cuda import runtime
from ..threads import ENVIRONMENT_VARIABLE, get_num_threads, using_threads
from . import memory


@dataclass(frozen=True)
class Facts:
    """What a worker says of itself.

    Attributes
    ----------
    own_memory, host_memory
        The bytes that a job may take of its Dask limit, and of what its machine has free.
    gpus
        By device number, a name that is the same for every worker that sees that GPU.
    unseen
        Those of the job's paths that do not exist for it.
    """

    version: str
    host: str
    n_threads: int
    own_memory: int
    host_memory: int
    gpus: list[str]
    why_no_cuda: str | None
    unseen: list[Path]


@dataclass(frozen=True)
class Seat:
    """What a worker may use. `device` is its own number for `gpu`; both are None on the CPU."""

    n_threads: int
    limit: int
    device: int | None
    gpu: str | None

    @property
    def backend(self) -> str:
        return "cpu" if self.device is None else "cuda"


def describe(paths: list[Path], wants_gpu: bool, dask_worker: Any) -> Facts:
    host = socket.gethostname()
    why_no_cuda = runtime.why_no_cuda() if wants_gpu else "it was not asked for"
    gpus = []
    for device in range(0 if why_no_cuda else runtime.cp.cuda.runtime.getDeviceCount()):
        found = runtime.cp.cuda.runtime.getDeviceProperties(device)
        gpus.append(repr([host, *map(found.get, ("name", "uuid", "pciDomainID", "pciBusID"))]))
    host_memory = own_memory = memory.memory_limit(None)
    if dask_limit := dask_worker.memory_manager.memory_limit:
        # Dask pauses a worker at 80% of its limit, and kills it at 95%.
        unused = dask_limit - psutil.Process().memory_info().rss
        own_memory = max(1, int(memory.DEFAULT_SHARE * unused))
    unseen = [path for path in paths if not os.path.exists(path)]
    n_threads = thread_count(dask_worker)
    return Facts(__version__, host, n_threads, own_memory, host_memory, gpus, why_no_cuda, unseen)


def thread_count(worker: Any) -> int:
    """As many as Dask gave the worker, so that workers on one machine do not fight for cores."""
    is_set = os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    return get_num_threads() if is_set else int(worker.state.nthreads)


def take_turn(
    function: Callable[..., Any], shared: Any, seat: Seat, sealed: Any
) -> tuple[Any, Exception | None]:
    """Run a task on the seat's threads and GPU. Its error is returned, unlike Dask's own."""
    distributed.secede()  # so that even a worker of one thread reads while it corrects
    try:
        with ExitStack() as contexts:
            contexts.enter_context(using_threads(seat.n_threads))
            if seat.device is not None:
                contexts.enter_context(runtime.cp.cuda.Device(seat.device))
            return function(shared, seat, sealed.value), None
    except Exception as error:
        traceback.clear_frames(error.__traceback__)  # they hold the slab
        # CuPy's own class for it does not survive pickling.
        return None, MemoryError(str(error)) if isinstance(error, MemoryError) else error
