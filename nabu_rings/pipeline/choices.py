"""The keywords of a call on files, sorted, and the input and the runner that they name."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import BackendError, OptionError, flag
from ..io.folders.parts import open_whole
from ..io.opening import open_scan
from ..io.scan import Scan
from ..io.volumes.opening import open_volume
from ..io.volumes.volume import Volume
from . import table
from .files.job import Job, make_job
from .files.runner import Runner

# The arguments of `open_scan`, `open_volume` and `make_job`. Any other is an option of the method.
SCAN_READING = ("dataset", "layout", "flats", "darks", "angles", "pixel_size")
VOLUME_READING = ("dataset", "shape", "dtype")
PLANNING = ("method", "data_kind", "rows", "format", "like_input", "dtype", "compression")


@dataclass(frozen=True)
class Choices:
    """What a user asks for a scan or, with `slices`, a volume. What is unset is left out."""

    slices: bool
    backend: str
    reading: dict[str, Any]
    planning: dict[str, Any]
    options: dict[str, Any]

    @classmethod
    def of(
        cls, slices: bool = False, backend: str = "auto", options: Any = (), **keywords: Any
    ) -> "Choices":
        """Sort the `keywords`. `options` are known to be the method's."""

        def take(names: tuple[str, ...]) -> dict[str, Any]:
            taken = {name: keywords.pop(name, None) for name in names}
            return {name: v for name, v in taken.items() if v is not None and v is not False}

        if not slices:
            return cls(False, backend, take(SCAN_READING), take(PLANNING), keywords | dict(options))
        keywords |= dict(options)  # a batch takes the shape and the type as options
        reading = take(VOLUME_READING)
        for name, value in take(SCAN_READING + PLANNING).items():
            if name != "like_input" and (name != "method" or value != table.DEFAULT_METHOD):
                raise OptionError(f"{flag(name)} is for scans, and not for reconstructed slices")
        return cls(True, backend, reading, {}, keywords)

    def open(self, input: Any) -> Scan | Volume:
        if self.slices:
            return open_volume(input, **self.reading)
        return as_scan(input, bool(self.planning.get("like_input")), **self.reading)

    def job(
        self, source: Scan | Volume, output: str | os.PathLike[str], runner: Runner | None = None
    ) -> Job:
        return make_job(
            source, output, runner, options=self.options, backend=self.backend, **self.planning
        )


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
