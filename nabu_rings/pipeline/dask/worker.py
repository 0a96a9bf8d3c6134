"""What runs on a Dask worker: describing its machine, and tasks on its threads and its GPU."""

import asyncio
import copy
import os
import pickle
import socket
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from ... import __version__
from ...cuda import runtime
from ...errors import BackendError
from ...io.writer import Target
from ...threads import ENVIRONMENT_VARIABLE, get_num_threads, using_threads
from .. import memory
from ..backends import why_not_on
from ..files.planning import Pass
from ..files.runner import Runner, is_coherent
from ..files.step import SlabResult

SAME_FILES = "the input and the output must be on a file system that every worker has, at one path"


class Worker(NamedTuple):
    """What a worker has for a job."""

    host: str
    n_threads: int
    limit: int  # the bytes that a job may take of its Dask limit
    host_limit: int  # and of what its machine has free
    gpus: dict[int, str]  # by device number, a name that is the same for all who see that GPU
    gpu_faults: list[str]  # why each of its other GPUs cannot be used
    device: int | None = None  # the one of `gpus` that the client has given it

    @property
    def backend(self) -> str:
        return "cpu" if self.device is None else "cuda"


async def describe(version: str, paths: list[Path], method: Any, dask_worker: Any) -> Worker:
    """Check that this worker can run a job, and describe it. A `method` is tried on its GPUs."""
    if version != __version__:
        raise BackendError(f"it has nabu_rings {__version__}, and the client has {version}")
    if unseen := [path for path in paths if not os.path.exists(path)]:
        raise BackendError(f"it cannot see {unseen[0]}: {SAME_FILES}")
    host_limit = limit = memory.memory_limit(None)
    if dask_limit := dask_worker.memory_manager.memory_limit:
        # Dask pauses a worker at 80% of its limit, and kills it at 95%.
        limit = max(
            1, int(memory.DEFAULT_SHARE * (dask_limit - psutil.Process().memory_info().rss))
        )
    # The self-check is long, and the worker's event loop must keep running.
    gpus = await asyncio.to_thread(_working_gpus, method) if method else ({}, [])
    return Worker(socket.gethostname(), thread_count(dask_worker), limit, host_limit, *gpus)


def _working_gpus(method: Any) -> tuple[dict[int, str], list[str]]:
    gpus, faults, host = {}, [], socket.gethostname()
    for device in range(0 if runtime.why_no_gpu() else runtime.cp.cuda.runtime.getDeviceCount()):
        if fault := why_not_on(device, method, for_files=True):
            faults.append(f"on {host}, {fault}")
        else:
            found = runtime.cp.cuda.runtime.getDeviceProperties(device)
            gpus[device] = repr(
                [host, *map(found.get, ("name", "uuid", "pciDomainID", "pciBusID"))]
            )
    return gpus, faults


def thread_count(dask_worker: Any) -> int:
    """Return the threads that Dask gave the worker, so that workers do not compete for cores."""
    is_set = os.environ.get(ENVIRONMENT_VARIABLE, "").strip()
    return get_num_threads() if is_set else int(dask_worker.state.nthreads)


def run_task(pickled_function: bytes, pickled_arguments: bytes) -> tuple[Any, Exception | None]:
    """Return the result of ``function(worker, item)``, and its error.

    Both come pickled, so that neither a missing plug-in nor an error looks like a failed worker.
    """
    try:
        function, (worker, item) = pickle.loads(pickled_function), pickle.loads(pickled_arguments)
    except (ImportError, AttributeError) as error:
        advice = "install the package of the method or the format there"
        return None, BackendError(f"a worker cannot load the job ({error}): {advice}")
    try:
        device = nullcontext() if worker.device is None else runtime.cp.cuda.Device(worker.device)
        with using_threads(worker.n_threads), device:
            return function(worker, item), None
    except MemoryError as error:  # CuPy's own class for it does not survive pickling
        return None, MemoryError(str(error))
    except Exception as error:  # a copy has no traceback, whose frames would hold the slabs
        return None, copy.copy(error)


def run_rows(work: Pass, folder: Path, worker: Worker, rows: range) -> list[SlabResult]:
    """Do some rows of a pass, as a run on this machine alone would. The client does any fit."""
    step = replace(work.step, backend=worker.backend)
    if target := work.target:
        target = _TargetOfRun(target if is_coherent(folder) else target.shared(), folder)
    held_bytes = 0 if work.output else step.make_deringer("cpu").summary_bytes(len(rows))
    work = Pass(step, work.output, target, 0, held_bytes)
    return list(Runner(worker.limit).results(work, [rows], folder))


class _TargetOfRun(NamedTuple):
    """A target that is written only while the run's own `folder` is seen.

    That proves that the output is shared. And since Dask cannot stop a running task, it keeps one
    that outlives an interrupted run from writing into the next.
    """

    target: Target
    folder: Path

    def write(self, rows: range, slab: np.ndarray) -> None:
        try:
            os.listdir(self.folder)  # NFS may answer a plain stat from its cache
        except FileNotFoundError:
            host = socket.gethostname()
            raise BackendError(f"{host} cannot see {self.folder}: {SAME_FILES}") from None
        self.target.write(rows, slab)
