"""What is done to each scan of a batch. To do something else, derive from `Task`."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..io.opening import open_scan
from ..io.scan import Scan
from ..pipeline.files.job import Job, make_job
from ..pipeline.files.run import Correction, Progress
from .found import Found

# Matplotlib's settings are global, so only one thread draws at a time.
drawing = threading.Lock()


@dataclass(frozen=True)
class Task:
    """Removing the stripes from scans. It pickles, and so reaches the workers of a cluster.

    Attributes
    ----------
    reading, choices
        The user's arguments of `open_scan` and of `make_job`.
    """

    reading: dict[str, Any]
    choices: dict[str, Any]

    # Whether the search passes over images that are named as reconstructed slices.
    skips_slices = True

    def open(self, found: Found) -> Scan:
        given = {name: value for name, value in self.reading.items() if value is not None}
        reading: dict[str, Any] = found.references | given | {"dataset": found.dataset}
        return open_scan(found.path, **reading)

    def make_job(self, scan: Scan, output: Path, backend: str) -> Job:
        return make_job(scan, output, backend=backend, **self.choices)

    def save_report(
        self, job: Job, done: Correction, path: Path, limit: int, progress: Progress
    ) -> None:
        from ..report.page import save_report

        with drawing:
            save_report(job, done, path, limit, progress)
