"""What every call on a scan opens: its input, and the runner that does the work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import BackendError, OptionError
from ..io.folders.parts import open_whole
from ..io.opening import open_scan
from ..io.scan import Scan
from .files.runner import Runner


def as_scan(input: Any, like_input: bool = False, **reading: Any) -> Scan:
    """Open `input` with these arguments of `open_scan`, unless it is open already.

    For a copy `like_input`, the parts of a connected scan are opened as one.
    """
    if isinstance(input, Scan):
        if given := [name for name, value in reading.items() if value is not None]:
            raise OptionError(f"the input is an open Scan: give {given[0]} to open_scan instead")
        return input
    if hasattr(input, "__cuda_array_interface__"):
        from ..cuda.runtime import cp

        input = cp.asarray(input).get()
    return (open_whole if like_input else open_scan)(input, **reading)


@contextmanager
def open_runner(max_memory: int | str | None = None, scheduler: Any = None) -> Iterator[Runner]:
    """Make the runner for this machine, or for the cluster of `scheduler`."""
    if scheduler is None:
        yield Runner(max_memory)
        return
    try:
        from .dask.cluster import ClusterRunner, connect
    except ModuleNotFoundError as error:
        raise BackendError(
            f"a scheduler needs Dask ({error}): install it with `pip install 'dask[distributed]'`"
        ) from error
    with connect(scheduler) as client:
        yield ClusterRunner(client, max_memory)
