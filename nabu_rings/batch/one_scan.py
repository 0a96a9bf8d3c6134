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
from ..io.search import Found
from ..io.stamps import Stamps, hash_of, stamps_of
from ..io.volumes.opening import open_volume
from ..io.volumes.raw import DATA_SUFFIXES
from ..pipeline.choices import Choices, as_scan
from ..pipeline.files import safety
from ..pipeline.files.job import Job
from ..pipeline.files.run import Correction, run_job
from ..pipeline.files.runner import Progress, Runner
from ..pipeline.files.safety import REPORT_SUFFIXES, Receipt, checked_place
from .format_1 import upgraded
from .ledger import PICTURE_PREFIX, Entry, Ledger, ScanResult
from .naming import Item

KEPT = "finished before, and changed since by something else: it is left as it is"
PICTURE_SIZE = 176


@dataclass
class Work:
    """What is done to every scan of a batch. With no `runner`, it is only planned.

    `overwrite` replaces outputs that no receipt allows to replace, and `starts_over` corrects
    finished scans again.
    """

    ledger: Ledger
    choices: Choices
    overwrite: bool
    starts_over: bool
    report: bool
    runner: Runner | None = None

    def open(self, found: Found) -> Any:
        if found.error:
            raise InputError(found.error)
        reading = self.choices.reading | {"dataset": found.dataset}
        if not self.choices.slices:
            return as_scan(found.path, found.is_joined, **reading)
        if found.path.suffix.lower() in DATA_SUFFIXES:  # only those need the shape and the type
            return open_volume(found.path, **reading)
        return open_volume(found.path, found.dataset)

    def run(self, item: Item, progress: Progress) -> ScanResult:
        """Correct one scan, unless that is done. A failure is returned: it must stop no other."""
        result = ScanResult(item.name, item.found.source, self.ledger.output_dir / item.name, "")
        try:
            with naming_failed_writes(result.output):
                return self._run(item, result, progress)
        except Exception as error:
            kind = "" if isinstance(error, RingsError) else f"{type(error).__name__}: "
            result.status, result.error = "failed", kind + one_line(error)
        with suppress(OSError, RingsError):  # the disk is full, which the error says already
            self._note_unfinished(self.ledger.entry(item.name) or Entry(result), result)
        return result

    def _run(self, item: Item, result: ScanResult, progress: Progress) -> ScanResult:
        found, path, stored = item.found, result.output, self.ledger.entry(item.name)
        entry = stored or Entry(result)
        seen = self._seen(found, entry.unwatched)
        is_current = seen == entry.seen and _is_same_place(entry.result.source, found)
        if is_current and self._is_done(entry):  # the scan need not be opened
            return self._skip(_moved(entry, found), stored)

        source = self.open(found)
        job = self.choices.job(source, path, self.runner)
        result.shape, result.is_volume = job.step.frames.shape, self.choices.slices
        result.notes, result.warnings = list(job.step.notes), list(job.step.warnings)
        if entry.n_bytes is not None:
            entry = upgraded(entry, self.ledger.path_of(item.name), job, self.choices.options)
        unwatched = sorted(set(map(str, source.files)) - set(map(str, found.files)))
        seen = seen if unwatched == entry.unwatched else self._seen(found, unwatched)
        current = replace(entry, job=job.identity(), seen=seen, unwatched=unwatched, key=item.key)
        is_current = is_current or entry.job == current.job
        if is_current and self._is_done(entry):
            current.result = replace(entry.result, source=found.source)
            if self.runner and not self.ledger.pictures(item.name):  # it was interrupted
                self._add_preview(current, job, [])
            return self._skip(current, stored)

        there = Receipt.of(job.output)
        is_ours = entry.receipt and there.files.items() <= entry.receipt.files.items()
        own = None if is_ours or self.overwrite else self._record_if_whole(path)
        if own and (is_current or own.items.get("job") == current.job):
            # Nothing is new but the output: the user's work, or that of a run that was killed.
            kept = entry.result if is_current else replace(result, status="corrected")
            current.result = replace(kept, notes=[*dict.fromkeys([*kept.notes, KEPT])])
            return self._skip(replace(current, receipt=replace(there, files={})), stored)

        if self.runner:
            path.parent.mkdir(parents=True, exist_ok=True)
        permission = self._permission(entry.receipt, there, path)
        if path.parent.is_dir():
            safety.check_destination(job.output, permission)
            if self.report:
                may_replace = self.overwrite or _report_stamps(path) == entry.report
                checked_place(report_path(path), REPORT_SUFFIXES, source, may_replace)
        if self.runner is None:
            return replace(result, status="planned")
        self._note_unfinished(replace(entry, key=item.key), replace(result, status="unfinished"))
        resume: Any = False if self.starts_over else "if possible"
        done = run_job(job, self.runner, permission, resume, progress, logs=False)
        self._finish(replace(current, result=result, error=None), done, self.runner.limit)
        return result

    def _note_unfinished(self, entry: Entry, result: ScanResult) -> None:
        """Note a run that has begun or failed. What is known of an earlier output is kept."""
        if self.runner:
            shown = entry.result if entry.is_finished else result
            self.ledger.save(replace(entry, result=shown, error=result.error))

    def _finish(self, entry: Entry, done: Correction, max_memory: int) -> None:
        """Note a finished output at once, and again with its preview and its report."""
        from ..report.page import save_report

        result, job, bad_pixels = entry.result, done.job, _bad_pixels(done)
        result.status, result.notes, result.warnings = "corrected", done.notes, done.warnings
        result.n_repaired, result.seconds = len(bad_pixels), done.seconds
        if done.n_filled:
            result.notes.append(f"{done.n_filled} values had no logarithm, and were filled")
        if entry.report and entry.report == _report_stamps(result.output):
            report_path(result.output).unlink()  # it shows the output that has been replaced
        entry.receipt, entry.report = Receipt.of(job.output, job.step.n_blank), {}
        entry.taken = max(map(os.path.getmtime, job.output.frames.images.files))
        self.ledger.save(replace(entry, seen=""), {"bad_pixels": bad_pixels})
        self._add_preview(entry, job, done.middle_row)
        if self.report:
            save_report(done, report_path(result.output), max_memory)
            self.ledger.save(replace(entry, report=_report_stamps(result.output)))

    def _add_preview(self, entry: Entry, job: Job, middle_row: list[np.ndarray]) -> None:
        """Store the scores of the middle row, and small pictures of its slice."""
        from ..report.page import written_rows

        result, arrays = entry.result, self.ledger.arrays(entry.result.name)
        for row in written_rows(job, [0.5], middle_row):
            if scores := row.scores(row.versions[1]):
                result.warnings += scores.warnings("the middle row")
                result.stripes_before, result.stripes_after = scores.stripes
                result.rings_before, result.rings_after = scores.rings or (None, None)
            panels = row.panels(PICTURE_SIZE)
            for name in ("slice", "centre"):
                for when, jpeg in zip(("before", "after"), panels[name].jpegs(), strict=True):
                    arrays[f"{PICTURE_PREFIX}{name} {when}"] = np.frombuffer(jpeg, np.uint8)
        self.ledger.save(entry, arrays)

    def _seen(self, found: Found, unwatched: list[str]) -> str:
        inputs = stamps_of([*found.files, *unwatched], found.path.parent)
        return hash_of([self._settings, found.dataset, inputs])

    @cached_property
    def _settings(self) -> str:
        return hash_of([self.choices.reading, self.choices.planning, self.choices.options])

    def _is_done(self, entry: Entry) -> bool:
        """Return whether all that this run would write is there, as an earlier one left it."""
        files, folder = entry.receipt.files if entry.receipt else {}, entry.result.output.parent
        if self.report and not (entry.report and report_path(entry.result.output).exists()):
            return False
        paths = (os.path.join(folder, name) for name in files)
        return bool(files) and not self.starts_over and files == stamps_of(paths, folder)

    def _record_if_whole(self, path: Path) -> record.Record | None:
        """Return the record of an output, unless the output is absent or damaged."""
        with suppress(RingsError):
            if (own := record.read(path)) and all((path / n).exists() for n in own.files or []):
                open_output = open_volume if self.choices.slices else open_whole
                open_output(path, dataset=own.dataset or None)
                return own
        return None

    def _permission(self, receipt: Receipt | None, there: Receipt, path: Path) -> safety.Permission:
        if receipt is None or not (self.overwrite and receipt.objection(there)):
            return receipt or self.overwrite
        with suppress(RingsError):
            record.find(path)
            return True
        return there  # it is too damaged to show that it is ours, but the ledger says so

    def _skip(self, entry: Entry, stored: Entry | None) -> ScanResult:
        if self.runner and (entry := replace(entry, error=None)) != stored:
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
