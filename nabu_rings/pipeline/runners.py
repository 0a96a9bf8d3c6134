"""Choosing where the work on a file runs: here, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import BackendError
from .files.runner import Runner


@contextmanager
def open_runner(max_memory: int | str | None = None, scheduler: Any = None) -> Iterator[Runner]:
    """Make the runner for this machine, or for the cluster of `scheduler`."""
    if scheduler is None:
        yield Runner(max_memory)
        return
    try:
        from .dask.cluster import connect
        from .dask.runner import ClusterRunner
    except ModuleNotFoundError as error:
        raise BackendError(
            f"a scheduler needs Dask ({error}): install it with `pip install 'dask[distributed]'`"
        ) from error
    with connect(scheduler) as client:
        yield ClusterRunner(client, max_memory)
