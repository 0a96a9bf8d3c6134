"""Running a batch: from the search to the summary, once or for as long as scans keep coming."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from .. import __version__, validation
from ..errors import InputError, OptionError, flag, naming_failed_writes
from ..io import formats
from ..io.paths import absolute
from ..io.search import Findings, Found, Search
from ..locks import holding
from ..pipeline import memory, table
from ..pipeline.backends import BACKENDS
from ..pipeline.choices import Choices, open_runner
from ..pipeline.files.runner import Progress
from ..report.words import printable
from .ledger import Ledger, ScanResult
from .naming import Item, name_outputs
from .one_scan import Work
from .summary import FILE_NAMES, save_summary
from .watching import Watcher

log = logging.getLogger("nabu_rings")

# While scans run, the summary is written at most this often, and for this share of the time.
SUMMARY_SECONDS, SUMMARY_SHARE = 20.0, 0.05
SETTLE_SECONDS = 30.0
STEPS_PER_SCAN = 100
MAX_LOGGED = 20
SEARCH_NAME = f"search_{__version__}"  # another version may see other scans in the same files


class Batch:
    """A run of `correct_files`, with its arguments. `results` has the latest for each output."""

    def __init__(
        self,
        inputs: Any,
        output_dir: str | os.PathLike[str],
        shard: Any = None,
        report: bool = False,
        overwrite: bool = False,
        resume: bool = False,
        max_memory: int | str | None = None,
        scheduler: Any = None,
        progress: Progress | None = None,
        on_result: Callable[[ScanResult], object] | None = None,
        **keywords: Any,
    ) -> None:
        given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
        if not given or len(paths := list(filter(None, _paths_in(given)))) != len(given):
            raise OptionError(f"the inputs must be one or more paths or patterns, not {inputs!r}")
        if not isinstance(report, bool | None):
            raise OptionError("in a batch, report is True or False: each is named after its output")
        memory.memory_limit(max_memory)
        self.ledger, choices = Ledger(absolute(output_dir)), _checked(Choices.of(**keywords))
        self.work = Work(self.ledger, choices, overwrite, overwrite and not resume, bool(report))
        sources = [choices.reading.get(name) for name in ("flats", "darks", "angles")]
        shared = _paths_in([*sources, *choices.options.values()])
        dataset, known = choices.reading.get("dataset"), self.ledger.recall(SEARCH_NAME)
        is_copy = bool(choices.planning.get("like_input"))
        self.search = Search(paths, dataset, shared, choices.slices, is_copy, known)
        self.shard, self._open_runner = _shard(shard), partial(open_runner, max_memory, scheduler)
        self.progress, self.on_result = progress or (lambda *_: None), on_result or (lambda _: None)
        self.results: dict[str, ScanResult] = {}
        self.left_out: dict[Path, str] = {}
        self._said: set[str] = set()

    def run(self, dry_run: bool, watch: bool, settle: float, stop: Any = None) -> list[ScanResult]:
        if dry_run and watch:
            raise OptionError(f"give either {flag('dry_run', True)} or {flag('watch', True)}")
        if watch:
            watcher = Watcher(self.search, self.work.open, validation.positive("settle", settle))
            self._check_places(findings := watcher.poll())
            self._correct_all(watcher.polls(findings, stop or threading.Event()), watcher.is_due)
        elif dry_run:
            for item in self._own(self._items(self._find_some(None))):
                self._add(self.work.run(item, self.progress))
        else:
            self._correct_all([self._find_some(MAX_LOGGED)], lambda _: True)
        return [result for _, result in sorted(self.results.items())]

    def _find_some(self, max_logged: int | None) -> Findings:
        self._check_places(findings := self.search.run())
        self._tell(findings, max_logged)
        if not any(found.files for found in findings.scans):
            errors = [found.error for found in findings.scans if found.error]
            kind = "volume" if self.search.slices else "scan"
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
        entries = sorted(self.ledger.entries(), key=lambda entry: entry.taken)
        earlier = {entry.key: entry.result.name for entry in entries}
        is_copy = self.search.slices or self.search.joins_parts
        return name_outputs(findings, self.work.choices.planning.get("format"), is_copy, earlier)

    def _own(self, items: list[Item]) -> list[Item]:
        """Deal the scans to the shards in turn.

        The ledger keeps their order, so that a shard that starts after more scans have arrived
        still agrees with the others.
        """
        (number, count), places = self.shard, self.ledger.recall("order")
        for item in items:
            places.setdefault(item.name, len(places))
        if self.work.runner and count > 1:
            self.ledger.remember("order", places)
        return [item for item in items if places[item.name] % count == number - 1]

    def _correct_all(self, searches: Iterable[Findings], is_due: Callable[[Found], bool]) -> None:
        """Hold this shard's place in the output folder, and correct what each search finds."""
        folder, (number, count) = self.ledger.output_dir, self.shard
        lock = self.ledger.folder / ("lock" if count == 1 else f"lock_{number}_of_{count}")
        with self._open_runner() as self.work.runner, naming_failed_writes(folder):
            self.ledger.folder.mkdir(parents=True, exist_ok=True)
            with holding(lock, f"another batch is writing to {folder}"):
                for findings in searches:
                    self._tell(findings, MAX_LOGGED)
                    self.ledger.remember(SEARCH_NAME, self.search.known)
                    items = self._items(findings)
                    try:
                        self._correct(items, is_due)
                    finally:
                        self._save_summary(items)

    def _correct(self, items: list[Item], is_due: Callable[[Found], bool]) -> None:
        own, summary_due = self._own(items), time.monotonic() + SUMMARY_SECONDS

        def show(n_done: int, stage: str, done: int, total: int) -> None:
            if stage == "correcting":
                share = n_done + done / total
                self.progress(stage, int(STEPS_PER_SCAN * share), STEPS_PER_SCAN * len(own))

        for n_done, item in enumerate(own):
            if not is_due(item.found):
                continue
            self._add(result := self.work.run(item, partial(show, n_done)))
            if result.status != "skipped" or item is own[-1]:
                show(n_done, "correcting", 1, 1)
            if (started := time.monotonic()) > summary_due:
                self._save_summary(items)
                taken = time.monotonic() - started
                summary_due = time.monotonic() + max(SUMMARY_SECONDS, taken / SUMMARY_SHARE)

    def _add(self, result: ScanResult) -> None:
        self.results[result.name] = result
        self.on_result(result)
        if result.error:
            log.error("%s", printable(f"{result.name}: {result.error}"))
        for warning in result.warnings if result.status != "skipped" else []:
            log.warning("%s", printable(f"{result.name}: {warning}"))

    def _save_summary(self, items: list[Item]) -> None:
        failures = [result for result in self.results.values() if result.error]
        for path in save_summary(self.ledger, items, failures, self.left_out, self.work.overwrite):
            if (text := f"{path} was edited, and is left as it is: move it away") not in self._said:
                self._said.add(text)
                log.warning("%s, and the next run writes a new one", printable(text))


def _checked(choices: Choices) -> Choices:
    """Refuse now what would make every scan fail."""
    planning, options = choices.planning, choices.options
    backend = validation.one_of("backend", choices.backend, BACKENDS)
    if choices.slices:
        validation.known_names("slices", options, ("centre", "strength", "protect"))
        if "dtype" in choices.reading and "shape" not in choices.reading:
            raise OptionError(f"{flag('dtype')} is for scans, and for raw volumes with a shape")
        return choices
    if "format" in planning:
        planning["format"] = validation.one_of("format", planning["format"], formats.WRITERS)
    method = table.find_method(planning.setdefault("method", table.DEFAULT_METHOD))
    for name in _paths_in(options.get("defects_from")):
        if not absolute(name).exists():
            raise InputError(f"{name}, which {flag('defects_from')} names, does not exist")
    if backend != "cuda":
        table.full_options(method, table.cpu_options(method, options))
    return choices


def _shard(given: Any) -> tuple[int, int]:
    text = "/".join(map(str, given)) if isinstance(given, tuple | list) else str(given)
    match = re.fullmatch(r" *(\d+) */ *(\d+) *", "1/1" if given is None else text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        validation.refuse("shard", "I/N with 1 <= I <= N, such as 3/16", given)
    return int(match[1]), int(match[2])


def _paths_in(source: Any) -> list[str]:
    """List the paths and patterns in a value, or in lists of them."""
    if isinstance(source, list | tuple):
        return [name for each in source for name in _paths_in(each)]
    return [os.fspath(source)] if isinstance(source, str | os.PathLike) else []
