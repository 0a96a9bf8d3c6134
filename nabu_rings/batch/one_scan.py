"""One scan's way through a batch: skipped, resumed or corrected, and noted in the ledger."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import InputError, RingsError, flag, naming_failed_writes, one_line
from ..pipeline.files import safety
from ..pipeline.files.job import VERSION_KEY, Job
from ..pipeline.files.run import Correction, Progress, run_job
from ..pipeline.files.workspace import Workspace
from ..report.preview import preview as preview_of
from ..report.saving import REPORT_SUFFIXES, checked_place
from .bad_pixels import bad_pixels_of
from .found import Found, state_of
from .lanes import Lanes
from .results import Entry, Ledger, ScanResult, size_on_disk
from .task import Task

# A finished output stays good if only these parts of the fingerprint change.
INCIDENTAL = (VERSION_KEY, "the back end")
PICTURE_PREFIX = "picture "

# A job logs without its scan's name. In a batch that is held back, and logged with the result.
_is_in_scan = ContextVar("is_in_scan", default=False)
logging.getLogger("nabu_rings").addFilter(lambda _: not _is_in_scan.get())


@dataclass(frozen=True)
class Item:
    """A scan, and the name of its output in the output folder.

    `state` is that of its files when a watcher took it for complete.
    """

    found: Found
    name: str
    state: list[str] | None = None


@dataclass(frozen=True)
class Work:
    """What is the same for all scans of a batch. It pickles.

    Attributes
    ----------
    overwrite
        Whether to replace outputs that the ledger does not list for the same scan.
    starts_over
        Whether to correct finished scans again.
    """

    task: Task
    ledger: Ledger
    backend: str
    overwrite: bool
    starts_over: bool
    report: bool

    def plan(self, item: Item) -> ScanResult:
        """Say what `run` would do, and write nothing."""
        result = self._new_result(item, "planned")
        with _noting_failure(result):
            job, earlier = self._prepare(item, result)
            if earlier and self._is_finished(job, earlier):
                return replace(earlier.result, status="skipped")
            if job.output.path.parent.is_dir():
                safety.check_destination(job.output, self.overwrite or earlier is not None)
        return result

    def run(self, item: Item, lanes: Lanes, progress: Progress = lambda *_: None) -> ScanResult:
        """Correct one scan, unless that is done. A failure is returned, and not raised."""
        if item.state and item.state != list(map(state_of, item.found.watched)):
            return self._new_result(item, "waiting")  # it has grown while it was in the queue
        result = self._new_result(item, "corrected")
        with _noting_failure(result):
            job, earlier = self._prepare(item, result)
            if earlier and self._is_finished(job, earlier):
                return replace(earlier.result, status="skipped")
            with naming_failed_writes(result.output):
                self._correct(job, earlier, result, lanes, progress)
        return self.fail(item, result.error, result) if result.error else result

    def fail(self, item: Item, error: str, result: ScanResult | None = None) -> ScanResult:
        """Note a failure in the ledger."""
        result = replace(result or self._new_result(item, ""), status="failed", error=error)
        earlier = self.ledger.entry(item.name)
        # The entry of another scan's output stays, and so does the right to replace our own.
        if earlier is None or earlier.result.source == result.source or not earlier.fingerprint:
            with suppress(OSError):  # the disk is full, which the error says already
                self.ledger.save(Entry(result, earlier.fingerprint if earlier else None))
        return result

    def _new_result(self, item: Item, status: str) -> ScanResult:
        return ScanResult(item.name, item.found.source, self.ledger.output_dir / item.name, status)

    def _prepare(self, item: Item, result: ScanResult) -> tuple[Job, Entry | None]:
        """Make the job. Also return the entry of an earlier run of this scan, if there was one."""
        if item.found.error:
            raise InputError(item.found.error)
        scan = self.task.open(item.found)
        result.shape = scan.shape
        job = self.task.make_job(scan, result.output, self.backend)
        result.is_volume = job.is_volume
        result.notes, result.warnings = list(job.notes), list(job.warnings)
        earlier = self.ledger.entry(item.name)
        if earlier is None or earlier.fingerprint is None:
            return job, None
        if earlier.result.source == result.source:
            return job, earlier
        if result.output.exists() and not self.overwrite:
            raise InputError(
                f"{result.output} was made from {earlier.result.source}: give"
                f" {flag('overwrite', True)} to replace it"
            )
        return job, None

    def _is_finished(self, job: Job, earlier: Entry) -> bool:
        before, now = earlier.fingerprint or {}, job.fingerprint()
        return (
            not self.starts_over
            and all(
                before.get(key) == now.get(key) for key in before | now if key not in INCIDENTAL
            )
            and earlier.n_bytes == size_on_disk(job.output.path)
            and (earlier.has_report or not self.report)
        )

    def _correct(
        self, job: Job, earlier: Entry | None, result: ScanResult, lanes: Lanes, progress: Progress
    ) -> None:
        output, fingerprint = job.output.path, job.fingerprint()
        overwrite = self.overwrite or earlier is not None
        resume = not self.starts_over and Workspace(job).holds(fingerprint)
        output.parent.mkdir(parents=True, exist_ok=True)
        safety.check_destination(job.output, overwrite)
        if self.report:
            checked_place(report_path(output), REPORT_SUFFIXES, job.scan, overwrite)
        # From here on, whatever has the output's name is this scan's.
        self.ledger.save(Entry(replace(result, status="unfinished"), fingerprint))
        with lanes.runner(job) as runner:
            done = run_job(job, runner, overwrite, resume, progress)
            done = replace(done, seconds=done.seconds - runner.worker.seconds_waited)
            if self.report:
                self.task.save_report(job, done, report_path(output), runner.limit, progress)
            else:
                _remove_old_report(output, earlier)
            preview = preview_of(job)
        bad_pixels = bad_pixels_of(done)
        result.notes, result.warnings = done.notes + _filled(done), done.warnings
        result.warnings += preview.warnings()
        result.stripes_before, result.stripes_after = (
            preview.scores.stripes if preview.scores else (None, None)
        )
        result.n_repaired, result.seconds = len(bad_pixels), done.seconds
        pictures = {
            PICTURE_PREFIX + caption: np.frombuffer(jpeg, np.uint8)
            for caption, jpeg in preview.pictures.items()
        }
        taken = max(map(os.path.getmtime, job.scan.projections.images.files))
        entry = Entry(result, fingerprint, size_on_disk(output), taken, self.report)
        self.ledger.save(entry, bad_pixels=bad_pixels, **pictures)


def report_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.html")


def _remove_old_report(output: Path, earlier: Entry | None) -> None:
    """Remove the report of an output that has been replaced."""
    if earlier and earlier.has_report:
        report_path(output).unlink(missing_ok=True)


def _filled(done: Correction) -> list[str]:
    note = f"{done.n_filled} values were NaN, infinite or not above the dark, and were filled"
    return [note] if done.n_filled else []


@contextmanager
def _noting_failure(result: ScanResult) -> Iterator[None]:
    """Put any error into `result`: no scan may stop the others."""
    token = _is_in_scan.set(True)
    try:
        yield
    except Exception as error:
        kind = "" if isinstance(error, RingsError) else f"{type(error).__name__}: "
        result.status, result.error = "failed", kind + one_line(error)
    finally:
        _is_in_scan.reset(token)
