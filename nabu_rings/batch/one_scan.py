"""One scan's way through a batch: skipped, resumed or corrected, and noted in the ledger."""

import hashlib
import json
import os
import pickle
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError, RingsError, naming_failed_writes, one_line
from ..io import record
from ..io.opening import open_scan
from ..io.scan import Scan
from ..io.stamps import Stamps, stamps_of
from ..io.volumes.opening import open_volume
from ..io.volumes.raw import DATA_SUFFIXES
from ..io.volumes.volume import Volume
from ..pipeline.files import safety
from ..pipeline.files.job import VERSION_KEY, make_job
from ..pipeline.files.run import Correction, run_job
from ..pipeline.files.runner import Progress, Runner
from ..report.saving import REPORT_SUFFIXES, checked_place
from .format_1 import upgraded
from .found import Found
from .ledger import PICTURE_PREFIX, Entry, Ledger, ScanResult

# A finished output stays good if only these parts of the fingerprint change.
INCIDENTAL = (VERSION_KEY, "the back end")
KEPT = "the output has changed since it was written, and is left as it is"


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
        return open_scan(found.path, **found.references | self.reading | {"dataset": found.dataset})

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
        with suppress(OSError):  # the disk is full, which the error says already
            self._save(replace(entry, error=result.error), runner)
        return result

    def _run(
        self, item: Item, result: ScanResult, runner: Runner | None, progress: Progress
    ) -> ScanResult:
        found, stored = item.found, self.ledger.entry(item.name)
        entry = stored or Entry(result)
        inputs = stamps_of([*found.files, *entry.unwatched], found.path.parent)
        is_current = self._seen(inputs) == entry.seen and _is_same_place(entry.result, found)
        if is_current and self._is_done(entry):
            return self._skip(entry, stored, found, runner)

        source = self.open(found)
        job = make_job(source, result.output, runner, backend=self.backend, **self.choices)
        result.shape, result.is_volume = job.step.frames.shape, self.slices
        result.notes, result.warnings = list(job.step.notes), list(job.step.warnings)
        unwatched = sorted(set(map(str, source.files)) - set(map(str, found.files)))
        if unwatched != entry.unwatched:
            inputs = stamps_of([*found.files, *unwatched], found.path.parent)
        seen, there = self._seen(inputs), safety.Receipt.of(job.output)
        if entry.n_bytes is not None:
            entry = upgraded(entry, self.ledger.path_of(item.name), job, self.choices)
        current = replace(entry, fingerprint=job.fingerprint(), seen=seen, unwatched=unwatched)
        current.key = item.key
        is_current = is_current or _essence(entry.fingerprint) == _essence(current.fingerprint)
        if is_current and self._is_done(entry):
            return self._skip(current, stored, found, runner)
        # Nothing is new but the output: the user's work, or ours if a run was killed at its end.
        is_changed = not (entry.receipt and there.files.items() <= entry.receipt.files.items())
        date = self._date_if_whole(result.output) if is_changed and not self.overwrite else None
        if date and (is_current or entry.begun == [seen, date]):
            kept = entry.result if is_current else replace(result, status="corrected")
            current.result = replace(kept, notes=[*dict.fromkeys([*kept.notes, KEPT])])
            current.receipt = replace(there, files={})
            return self._skip(current, stored, found, runner)

        permission = self._permission(entry, there, result.output)
        if runner:
            result.output.parent.mkdir(parents=True, exist_ok=True)
        if result.output.parent.is_dir():
            safety.check_destination(job.output, permission)
            if self.report:
                is_ours = _report_stamps(result.output) == entry.report
                page = report_path(result.output)
                checked_place(page, REPORT_SUFFIXES, source, self.overwrite or is_ours)
        if runner is None:
            return replace(result, status="planned")
        entry.begun = [seen, job.date]
        begun = entry.result if entry.is_finished else replace(result, status="unfinished")
        self.ledger.save(replace(entry, result=begun, key=item.key, error=None))
        resume = False if self.starts_over else "if possible"
        done = run_job(job, runner, permission, resume, progress, logs=False)
        return self._finish(replace(current, result=result), done, runner, progress)

    def _finish(
        self, entry: Entry, done: Correction, runner: Runner, progress: Progress
    ) -> ScanResult:
        """Note a finished output at once, and again with its preview and its report."""
        from ..report.preview import preview

        result, job, bad_pixels = entry.result, done.job, _bad_pixels(done)
        result.status, result.notes, result.warnings = "corrected", done.notes, done.warnings
        result.n_repaired, result.seconds = len(bad_pixels), done.seconds
        if done.n_filled:
            result.notes.append(f"{done.n_filled} values had no logarithm, and were filled")
        if entry.report and entry.report == _report_stamps(result.output):
            report_path(result.output).unlink()  # it shows the output that has been replaced
        entry = replace(entry, receipt=safety.Receipt.of(job.output), report={}, error=None)
        entry.begun, entry.taken = [], max(map(os.path.getmtime, job.output.frames.images.files))
        self.ledger.save(entry, arrays := {"bad_pixels": bad_pixels})

        shown = preview(job, middle_row=done.middle_row)
        result.warnings += shown.warnings()
        if shown.scores:
            result.stripes_before, result.stripes_after = shown.scores.stripes
            result.rings_before, result.rings_after = shown.scores.rings or (None, None)
        for caption, jpeg in shown.pictures.items():
            arrays[PICTURE_PREFIX + caption] = np.frombuffer(jpeg, np.uint8)
        if self.report:
            from ..report.page import save_report  # Matplotlib is slow to import

            save_report(job, done, report_path(result.output), runner.limit, progress)
            entry.report = _report_stamps(result.output)
        self.ledger.save(entry, arrays)
        return result

    def _seen(self, inputs: Stamps) -> str:
        def as_text(value: Any) -> str:
            is_path = isinstance(value, os.PathLike)
            return str(value) if is_path else hashlib.sha256(pickle.dumps(value)).hexdigest()

        text = json.dumps([self.reading, self.choices, inputs], sort_keys=True, default=as_text)
        return hashlib.sha256(text.encode()).hexdigest()

    def _is_done(self, entry: Entry) -> bool:
        """Return whether all that this run would write is there, as an earlier one left it."""
        files, folder = entry.receipt.files if entry.receipt else {}, entry.result.output.parent
        if self.starts_over or not files:
            return False
        if self.report and not (entry.report and report_path(entry.result.output).exists()):
            return False
        return files == stamps_of((os.path.join(folder, name) for name in files), folder)

    def _date_if_whole(self, path: Path) -> str | None:
        """Return the date in an output's record, unless the output is absent or damaged."""
        with suppress(RingsError):
            if (own := record.read(path)) and all((path / n).exists() for n in own.files or []):
                (open_volume if self.slices else open_scan)(path, dataset=own.dataset or None)
                return own.items.get("date")
        return None

    def _permission(self, entry: Entry, there: safety.Receipt, path: Path) -> safety.Permission:
        if entry.receipt is None or not (self.overwrite and entry.receipt.objection(there)):
            return entry.receipt or self.overwrite
        try:
            record.find(path)
        except RingsError:  # it is too damaged to show that it is ours, but the ledger says so
            return there
        return True

    def _skip(
        self, entry: Entry, stored: Entry | None, found: Found, runner: Runner | None
    ) -> ScanResult:
        entry = replace(entry, result=replace(entry.result, source=found.source), error=None)
        if entry != stored:
            self._save(entry, runner)
        return replace(entry.result, status="skipped")

    def _save(self, entry: Entry, runner: Runner | None) -> None:
        if runner:
            self.ledger.save(entry)


def report_path(output: Path) -> Path:
    return output.with_name(f"{output.name}.html")


def _report_stamps(output: Path) -> Stamps:
    return stamps_of([report_path(output)], output.parent)


def _essence(fingerprint: dict[str, str] | None) -> dict[str, str]:
    return {key: value for key, value in (fingerprint or {}).items() if key not in INCIDENTAL}


def _is_same_place(earlier: ScanResult, found: Found) -> bool:
    """Return whether a scan with the same stamps is the earlier one, perhaps after a move."""
    path, _, dataset = earlier.source.partition("::")
    if earlier.source == found.source or dataset != (found.dataset or ""):
        return earlier.source == found.source
    return not os.path.exists(path) or os.path.realpath(path) == os.path.realpath(found.path)


def _bad_pixels(done: Correction) -> np.ndarray:
    """List the detector's (row, column) of the pixels that were dead or replaced."""
    maps = [done.maps[name] != 0 for name in ("dead_pixels", "repaired") if name in done.maps]
    places = np.argwhere(np.any(maps, axis=0)) if maps else np.zeros((0, 2))
    return (places + np.array([done.rows.start, 0])).astype(np.int32)
