"""The keywords of a call on files, sorted by the part of the work that takes each."""

import os
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError, flag
from ..io.scan import Scan
from ..io.volumes.opening import open_volume
from ..io.volumes.volume import Volume
from . import table
from .files.job import Job, make_job
from .files.runner import Runner
from .inputs import as_scan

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
