"""Describing a Dask worker's machine, and running a task on its share of the threads and GPUs."""

import copy
import os
import pickle
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import distributed
import psutil

from ... import __version__
from ...cuda import runtime
from ...errors import BackendError
from ...threads import ENVIRONMENT_VARIABLE, get_num_threads, using_threads
from .. import memory
from ..backends import why_not_on


@dataclass(frozen=True)
class WorkerInfo:
    """The memory, GPUs and version that a worker reports.

    Attributes
    ----------
    own_memory, host_memory
        The bytes that a job may take of its Dask limit, and of what its machine has free.
    gpus
        By device number, a name that is the same for every worker that sees that GPU.
    gpu_faults
        Why each of its other GPUs cannot be used.
    unseen
        Those of the job's paths that do not exist for it.
    """

    version: str
    host: str
    n_threads: int
    own_memory: int
    host_memory: int
    unseen: list[Path]
    gpus: dict[int, str] = field(default_factory=dict)
    why_no_cuda: str | None = None
    gpu_faults: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class WorkerResources:
    """The threads, the memory limit in bytes and the GPU that are assigned to one worker.

    `gpu` identifies the GPU across the cluster, and `device` is its CUDA index on this worker. Both
    are None for a CPU worker.
    """

    n_threads: int
    limit: int
    device: int | None
    gpu: str | None

    @property
    def backend(self) -> str:
        return "cpu" if self.device is None else "cuda"


def describe(paths: list[Path], dask_worker: Any) -> WorkerInfo:
    """Describe this worker. It runs in the worker's event loop, so it must be quick."""
    host_memory = own_memory = memory.memory_limit(None)
    if dask_limit := dask_worker.memory_manager.memory_limit:
        # Dask pauses a worker at 80% of its limit, and kills it at 95%.
        unused = dask_limit - psutil.Process().memory_info().rss
        own_memory = max(1, int(memory.DEFAULT_SHARE * unused))
    unseen = [path for path in paths if not os.path.exists(path)]
    n_threads = thread_count(dask_worker)
    return WorkerInfo(__version__, socket.gethostname(), n_threads, own_memory, host_memory, unseen)


def check_gpus(sealed_info: Any, sealed_method: Any) -> WorkerInfo:
    """Add to a worker's description the GPUs on which a method passes its self-check."""
    info, why_no_cuda = sealed_info.value, runtime.why_no_gpu()
    gpus, faults = {}, []
    for device in range(0 if why_no_cuda else runtime.cp.cuda.runtime.getDeviceCount()):
        if why_no_cuda := why_not_on(device, sealed_method.value, for_files=True):
            faults.append(f"on {info.host}, {why_no_cuda}")
            continue
        found = runtime.cp.cuda.runtime.getDeviceProperties(device)
        names = map(found.get, ("name", "uuid", "pciDomainID", "pciBusID"))
        gpus[device] = repr([info.host, *names])
    return replace(info, gpus=gpus, why_no_cuda=why_no_cuda, gpu_faults=faults)


def thread_count(worker: Any) -> int:
    """Return the threads that Dask gave the worker, so that workers do not compete for cores."""
    is_set = os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    return get_num_threads() if is_set else int(worker.state.nthreads)


class Shared:
    """A value that all tasks of a run need. It is unpickled once on each worker, by a task.

    If Dask unpickled it, a plug-in that a worker lacks would look like a failure of that worker.
    """

    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    @cached_property
    def value(self) -> Any:
        try:
            return pickle.loads(self.pickled)
        except (ImportError, AttributeError) as error:
            raise BackendError(
                f"worker {distributed.get_worker().address} cannot load the job ({error}): install"
                " the package of the method or the format there"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return Shared, (self.pickled,)


def run_task(
    function: Callable[..., Any], shared: Shared, resources: WorkerResources, sealed: Any
) -> tuple[Any, Exception | None]:
    """Run a task on the assigned threads and GPU. Return its result and its error."""
    distributed.secede()  # so that even a worker of one thread reads while it corrects
    try:
        with ExitStack() as contexts:
            contexts.enter_context(using_threads(resources.n_threads))
            if resources.device is not None:
                contexts.enter_context(runtime.cp.cuda.Device(resources.device))
            return function(shared.value, resources, sealed.value), None
    except Exception as error:
        if isinstance(error, MemoryError):  # CuPy's own class for it does not survive pickling
            return None, MemoryError(str(error))
        # A copy has no traceback, whose frames would hold the slab until a garbage collection.
        return None, copy.copy(error)
