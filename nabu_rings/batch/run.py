"""Running a batch: from the search to the summary, once or for as long as scans keep coming."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__
from ..errors import InputError, flag, naming_failed_writes
from ..io.search import Findings, Search
from ..locks import holding
from ..pipeline.files.runner import Progress, Runner
from ..pipeline.runners import open_runner
from ..report.words import printable
from .ledger import ScanResult
from .naming import key_of, output_names
from .one_scan import Item, Work
from .summary import FILE_NAMES, save_summary

log = logging.getLogger("nabu_rings")

# While scans run, the summary is written at most this often, and for this share of the time.
SUMMARY_SECONDS, SUMMARY_SHARE = 20.0, 0.05
MAX_POLL_SECONDS = 5.0
STEPS_PER_SCAN = 100
MAX_LOGGED = 20
SEARCH_NAME = f"search_{__version__}"  # another version may see other scans in the same files


@dataclass
class Batch:
    """One run, or the shard ``(i, n)`` of one. `results` has the latest for each output's name."""

    search: Search
    work: Work
    shard: tuple[int, int] = (1, 1)
    max_memory: Any = None
    scheduler: Any = None
    progress: Progress = lambda *_: None
    on_result: Callable[[ScanResult], object] = lambda _: None
    results: dict[str, ScanResult] = field(default_factory=dict)
    left_out: dict[Path, str] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.ledger = self.work.ledger
        self.search.known = self.ledger.recall(SEARCH_NAME)

    def dry_run(self) -> None:
        for item in self._own(self._items(self._find_some(None)), is_dry=True):
            self._add(self.work.run(item, None, self.progress))

    def run(self) -> None:
        findings = self._find_some(MAX_LOGGED)
        with self._running() as runner:
            self._correct(runner, findings, lambda _: True)

    def watch(self, settle: float, stop: threading.Event) -> None:
        """Correct scans as they are completed, until `stop` is set."""
        from .watching import Watcher

        watcher = Watcher(self.search, self.work.open, settle)
        findings, due = watcher.poll()
        self._check_places(findings)
        for found in findings.scans:
            if not found.files:
                log.warning("%s, so far", found.error)

        def is_due(item: Item) -> bool:
            return item.found.source in due and watcher.is_unchanged(item.found)

        with self._running() as runner:
            log.info("watching: a scan is taken when it has not changed for %g s", settle)
            searching = 0.0
            while True:
                if due:
                    self._tell(findings, MAX_LOGGED)
                    self._correct(runner, findings, is_due)
                if stop.wait(max(min(settle / 3, MAX_POLL_SECONDS), searching)):
                    return self._tell(findings, MAX_LOGGED)
                started = time.monotonic()
                findings, due = watcher.poll()
                searching = time.monotonic() - started

    def _find_some(self, max_logged: int | None) -> Findings:
        findings = self.search.run()
        self._check_places(findings)
        self._tell(findings, max_logged)
        if not any(found.files for found in findings.scans):
            errors = [found.error for found in findings.scans if found.error]
            kind = "volume" if self.work.slices else "scan"
            raise InputError(errors[0] if errors else f"no {kind} was found in {findings.root}")
        return findings

    def _check_places(self, findings: Findings) -> None:
        folder = self.ledger.output_dir
        if os.path.lexists(folder) and not folder.is_dir():
            raise InputError(f"{folder} exists and is not a folder: choose another name")
        if folder.is_dir() and folder.samefile(findings.root):
            raise InputError(f"{folder} holds the inputs: choose another folder for the outputs")
        for path in (folder / name for name in FILE_NAMES):
            if path.exists() and not self.ledger.folder.exists() and not self.work.overwrite:
                raise InputError(f"{path} exists: give {flag('overwrite', True)} to replace it")

    def _tell(self, findings: Findings, max_logged: int | None) -> None:
        """Log what the search left out, unless that has been said already."""
        own = {path for path in findings.explained if path.is_relative_to(self.ledger.output_dir)}
        self.left_out = {path: why for path, why in findings.left_out.items() if path not in own}
        lines = [
            (logging.INFO if path in findings.explained else logging.WARNING, f"{path}: {reason}")
            for path, reason in self.left_out.items()
        ]
        new = sorted((line for line in lines if line[1] not in self._said), key=lambda x: -x[0])
        self._said.update(text for _, text in new)
        for level, text in new[:max_logged]:
            log.log(level, "left out: %s", printable(text))
        if rest := new[max_logged or len(new) :]:
            log.log(rest[0][0], "left out: %d more, which the page lists", len(rest))

    def _items(self, findings: Findings) -> list[Item]:
        scans, root, choices = findings.scans, findings.root, self.work.choices
        entries = sorted(self.ledger.entries(), key=lambda entry: entry.taken)
        earlier = {entry.key: entry.result.name for entry in entries}
        format, like_input = choices.get("format"), choices.get("like_input", self.work.slices)
        names = output_names(scans, root, format, like_input, earlier)
        return [Item(f, name, key_of(f, root)) for f, name in zip(scans, names, strict=True)]

    def _own(self, items: list[Item], is_dry: bool = False) -> list[Item]:
        """Deal the scans to the shards in turn.

        The ledger keeps their order, so that a shard that starts after more scans have arrived
        still agrees with the others.
        """
        number, count = self.shard
        if count == 1:
            return items
        places = self.ledger.recall("order")
        for item in items:
            places.setdefault(item.name, len(places))
        if not is_dry:
            self.ledger.remember("order", places)
        return [item for item in items if places[item.name] % count == number - 1]

    @contextmanager
    def _running(self) -> Iterator[Runner]:
        """Hold this shard's place in the output folder, and give the runner."""
        folder, (number, count) = self.ledger.output_dir, self.shard
        lock = self.ledger.folder / ("lock" if count == 1 else f"lock_{number}_of_{count}")
        with open_runner(self.max_memory, self.scheduler) as runner, naming_failed_writes(folder):
            self.ledger.folder.mkdir(parents=True, exist_ok=True)
            with holding(lock, f"another batch is writing to {folder}"):
                yield runner

    def _correct(self, runner: Runner, findings: Findings, is_due: Callable[[Item], bool]) -> None:
        self.ledger.remember(SEARCH_NAME, self.search.known)
        items = self._items(findings)
        own, summary_due = self._own(items), time.monotonic() + SUMMARY_SECONDS

        def show(n_done: int, stage: str, done: int, total: int) -> None:
            if stage == "correcting":
                share = n_done + done / total
                self.progress(stage, int(STEPS_PER_SCAN * share), STEPS_PER_SCAN * len(own))

        try:
            for n_done, item in enumerate(own):
                if not is_due(item):
                    continue
                self._add(result := self.work.run(item, runner, partial(show, n_done)))
                if result.status != "skipped" or item is own[-1]:
                    show(n_done, "correcting", 1, 1)
                if (started := time.monotonic()) > summary_due:
                    self._save_summary(items)
                    taken = time.monotonic() - started
                    summary_due = time.monotonic() + max(SUMMARY_SECONDS, taken / SUMMARY_SHARE)
        finally:
            self._save_summary(items)

    def _add(self, result: ScanResult) -> None:
        self.results[result.name] = result
        self.on_result(result)
        if result.error:
            log.error("%s", printable(f"{result.name}: {result.error}"))
        for warning in result.warnings if result.status != "skipped" else []:
            log.warning("%s", printable(f"{result.name}: {warning}"))

    def _save_summary(self, items: list[Item]) -> None:
        folder = self.ledger.output_dir
        found = [ScanResult(i.name, i.found.source, folder / i.name, "waiting") for i in items]
        failures = [result for result in self.results.values() if result.error]
        for path in save_summary(self.ledger, found, failures, self.left_out, self.work.overwrite):
            if (text := f"{path} was edited, and is left as it is: move it away") not in self._said:
                self._said.add(text)
                log.warning("%s, and the next run writes a new one", printable(text))
