"""One scan's way through a batch: skipped, resumed or corrected, and noted in the ledger."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, RingsError, naming_failed_writes, one_line
from ..io import record
from ..io.folders.parts import open_whole
from ..io.scan import Scan
from ..io.search import Found
from ..io.stamps import Stamps, hash_of, stamps_of
from ..io.volumes.opening import open_volume
from ..io.volumes.raw import DATA_SUFFIXES
from ..io.volumes.volume import Volume
from ..pipeline.files import safety
from ..pipeline.files.job import Job, make_job
from ..pipeline.files.run import Correction, run_job
from ..pipeline.files.runner import Progress, Runner
from ..pipeline.files.safety import Receipt
from ..pipeline.inputs import as_scan
from ..report.saving import REPORT_SUFFIXES, checked_place
from .format_1 import upgraded
from .ledger import PICTURE_PREFIX, Entry, Ledger, ScanResult

KEPT = "finished before, and changed since by something else: it is left as it is"


@dataclass(frozen=True)
class Item:
    """A scan, the name of its output in the output folder, and its `naming.key_of`."""

    found: Found
    name: str
    key: str


@dataclass(frozen=True)
class Work:
    """What is done to every scan of a batch.

    Attributes
    ----------
    reading, choices
        The user's arguments of `open_scan` and of `make_job`.
    overwrite
        Whether to replace outputs that no receipt allows to replace.
    starts_over
        Whether to correct finished scans again.
    """

    ledger: Ledger
    reading: dict[str, Any]
    choices: dict[str, Any]
    backend: str
    slices: bool
    overwrite: bool
    starts_over: bool
    report: bool

    def open(self, found: Found) -> Scan | Volume:
        if found.error:
            raise InputError(found.error)
        if self.slices:
            is_bare = found.path.suffix.lower() in DATA_SUFFIXES and "shape" in self.reading
            stated = {name: self.reading.get(name) for name in ("shape", "dtype") if is_bare}
            return open_volume(found.path, found.dataset, **stated)
        return as_scan(found.path, found.is_joined, **self.reading | {"dataset": found.dataset})

    def run(self, item: Item, runner: Runner | None, progress: Progress) -> ScanResult:
        """Correct one scan, unless that is done. With no runner, only say what would be done.

        A failure is returned, and not raised: no scan may stop the others.
        """
        result = ScanResult(item.name, item.found.source, self.ledger.output_dir / item.name, "")
        try:
            with naming_failed_writes(result.output):
                return self._run(item, result, runner, progress)
        except Exception as error:
            kind = "" if isinstance(error, RingsError) else f"{type(error).__name__}: "
            result.status, result.error = "failed", kind + one_line(error)
        entry = self.ledger.entry(item.name) or Entry(result)
        entry = replace(entry, result=entry.result if entry.is_finished else result)
        with suppress(OSError, RingsError):  # the disk is full, which the error says already
            if runner:
                self.ledger.save(replace(entry, error=result.error))
        return result

    def _run(
        self, item: Item, result: ScanResult, runner: Runner | None, progress: Progress
    ) -> ScanResult:
        found, stored = item.found, self.ledger.entry(item.name)
        entry = stored or Entry(result)
        seen = self._seen(found, entry.unwatched)
        is_current = seen == entry.seen and _is_same_place(entry.result.source, found)
        if is_current and self._is_done(entry):
            return self._skip(_moved(entry, found), stored, runner)

        source = self.open(found)
        job = make_job(source, result.output, runner, backend=self.backend, **self.choices)
        result.shape, result.is_volume = job.step.frames.shape, self.slices
        result.notes, result.warnings = list(job.step.notes), list(job.step.warnings)
        if entry.n_bytes is not None:
            entry = upgraded(entry, self.ledger.path_of(item.name), job, self.choices)
        unwatched = sorted(set(map(str, source.files)) - set(map(str, found.files)))
        seen = seen if unwatched == entry.unwatched else self._seen(found, unwatched)
        current = replace(entry, job=job.identity(), seen=seen, unwatched=unwatched, key=item.key)
        is_current = is_current or entry.job == current.job
        if is_current and self._is_done(entry):
            current.result = replace(entry.result, source=found.source)
            if runner and not self.ledger.arrays(item.name, PICTURE_PREFIX):  # it was interrupted
                self._add_preview(current, job, [])
            return self._skip(current, stored, runner)

        there = Receipt.of(job.output)
        is_ours = entry.receipt and there.files.items() <= entry.receipt.files.items()
        own = None if is_ours or self.overwrite else self._record_if_whole(result.output)
        if own and (is_current or own.items.get("job") == current.job):
            # Nothing is new but the output: the user's work, or that of a run that was killed.
            kept = entry.result if is_current else replace(result, status="corrected")
            current.result = replace(kept, notes=[*dict.fromkeys([*kept.notes, KEPT])])
            current.receipt = replace(there, files={})
            return self._skip(current, stored, runner)

        if runner:
            result.output.parent.mkdir(parents=True, exist_ok=True)
        permission = self._permission(entry.receipt, there, result.output)
        if result.output.parent.is_dir():
            safety.check_destination(job.output, permission)
            if self.report:
                may_replace = self.overwrite or _report_stamps(result.output) == entry.report
                checked_place(report_path(result.output), REPORT_SUFFIXES, source, may_replace)
        if runner is None:
            return replace(result, status="planned")
        begun = entry.result if entry.is_finished else replace(result, status="unfinished")
        self.ledger.save(replace(entry, result=begun, key=item.key, error=None))
        resume: Any = False if self.starts_over else "if possible"
        done = run_job(job, runner, permission, resume, progress, logs=False)
        return self._finish(replace(current, result=result), done, runner, progress)

    def _finish(
        self, entry: Entry, done: Correction, runner: Runner, progress: Progress
    ) -> ScanResult:
        """Note a finished output at once, and again with its preview and its report."""
        result, job, bad_pixels = entry.result, done.job, _bad_pixels(done)
        result.status, result.notes, result.warnings = "corrected", done.notes, done.warnings
        result.n_repaired, result.seconds = len(bad_pixels), done.seconds
        if done.n_filled:
            result.notes.append(f"{done.n_filled} values had no logarithm, and were filled")
        if entry.report and entry.report == _report_stamps(result.output):
            report_path(result.output).unlink()  # it shows the output that has been replaced
        entry = replace(
            entry, receipt=Receipt.of(job.output, job.step.n_blank), report={}, error=None
        )
        entry.taken = max(map(os.path.getmtime, job.output.frames.images.files))
        self.ledger.save(replace(entry, seen=""), {"bad_pixels": bad_pixels})
        self._add_preview(entry, job, done.middle_row)
        if self.report:
            from ..report.page import save_report

            save_report(job, done, report_path(result.output), runner.limit, progress)
            self.ledger.save(replace(entry, report=_report_stamps(result.output)))
        return result

    def _add_preview(self, entry: Entry, job: Job, middle_row: list[np.ndarray]) -> None:
        from ..report.preview import preview

        result, shown = entry.result, preview(job, middle_row=middle_row)
        result.warnings += shown.warnings()
        if shown.scores:
            result.stripes_before, result.stripes_after = shown.scores.stripes
            result.rings_before, result.rings_after = shown.scores.rings or (None, None)
        arrays = self.ledger.arrays(result.name)
        for caption, jpeg in shown.pictures.items():
            arrays[PICTURE_PREFIX + caption] = np.frombuffer(jpeg, np.uint8)
        self.ledger.save(entry, arrays)

    def _seen(self, found: Found, unwatched: list[str]) -> str:
        inputs = stamps_of([*found.files, *unwatched], found.path.parent)
        return hash_of([self._settings, found.dataset, inputs])

    @cached_property
    def _settings(self) -> str:
        return hash_of([self.reading, self.choices])

    def _is_done(self, entry: Entry) -> bool:
        """Return whether all that this run would write is there, as an earlier one left it."""
        files, folder = entry.receipt.files if entry.receipt else {}, entry.result.output.parent
        if self.starts_over or not files:
            return False
        if self.report and not (entry.report and report_path(entry.result.output).exists()):
            return False
        return files == stamps_of((os.path.join(folder, name) for name in files), folder)

    def _record_if_whole(self, path: Path) -> record.Record | None:
        """Return the record of an output, unless the output is absent or damaged."""
        with suppress(RingsError):
            if (own := record.read(path)) and all((path / n).exists() for n in own.files or []):
                (open_volume if self.slices else open_whole)(path, dataset=own.dataset or None)
                return own
        return None

    def _permission(self, receipt: Receipt | None, there: Receipt, path: Path) -> safety.Permission:
        if receipt is None or not (self.overwrite and receipt.objection(there)):
            return receipt or self.overwrite
        try:
            record.find(path)
        except RingsError:  # it is too damaged to show that it is ours, but the ledger says so
            return there
        return True

    def _skip(self, entry: Entry, stored: Entry | None, runner: Runner | None) -> ScanResult:
        if runner and (entry := replace(entry, error=None)) != stored:
            self.ledger.save(entry)
        return replace(entry.result, status="skipped")


def report_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.html")


def _report_stamps(output: Path) -> Stamps:
    return stamps_of([report_path(output)], output.parent)


def _is_same_place(source: str, found: Found) -> bool:
    """Return whether a scan with the same stamps is the earlier one, perhaps after a move."""
    if source == found.source or not os.path.exists(path := source.partition("::")[0]):
        return True
    return os.path.realpath(path) == os.path.realpath(found.path)


def _moved(entry: Entry, found: Found) -> Entry:
    """Return the entry with the paths that its scan has now."""
    if entry.result.source == found.source or entry.receipt is None:
        return entry
    old, new = (str(Path(s.partition("::")[0]).parent) for s in (entry.result.source, found.source))
    sources = [source.replace(old, new, 1) for source in entry.receipt.sources]
    result = replace(entry.result, source=found.source)
    return replace(entry, result=result, receipt=replace(entry.receipt, sources=sources))


def _bad_pixels(done: Correction) -> np.ndarray:
    """List the detector's (row, column) of the pixels that were dead or replaced."""
    maps = [done.maps[name] != 0 for name in ("dead_pixels", "repaired") if name in done.maps]
    places = np.argwhere(np.any(maps, axis=0)) if maps else np.zeros((0, 2))
    return (places + np.array([done.rows.start, 0])).astype(np.int32)
