"""Telling the scans that are complete from those that are still being written."""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import psutil

from ..io.hdf5.in_use import is_in_use
from ..io.scan import Scan
from ..io.search import Findings, Found, Search
from ..io.stamps import stamps_of

log = logging.getLogger("nabu_rings")

MAX_POLL_SECONDS = 5.0


class Watcher:
    """Repeats a search, and hands out each scan once it is complete, and again if it changes.

    No format says reliably that a scan has ended. So a scan counts as complete when its files have
    not changed for `settle` seconds, no program has one open for writing, and its last frame is
    there. The seconds are counted here, since the file server's clock may be wrong.
    """

    def __init__(self, search: Search, open_found: Callable[[Found], Any], settle: float) -> None:
        self.search, self.open_found, self.settle = search, open_found, settle
        self._states: dict[Path, tuple[int, float]] = {}  # each file's, and since when
        self._first_seen: dict[Path, float] = {}
        self._handled: dict[str, list[int]] = {}

    def polls(self, findings: Findings, stop: threading.Event) -> Iterator[Findings]:
        """Yield the findings of each search in which a scan is due, until `stop` is set."""
        for found in findings.scans:
            if not found.files:
                log.warning("%s, so far", found.error)
        log.info("watching: a scan is taken when it has not changed for %g s", self.settle)
        searching = 0.0
        while not stop.wait(max(min(self.settle / 3, MAX_POLL_SECONDS), searching)):
            findings = self.poll()
            searching = monotonic() - self._now
            if self.due:
                yield findings
        self.due.clear()
        yield findings  # for the summary

    def poll(self) -> Findings:
        """Search again, and note the sources of the scans that are `due`."""
        self._now, self.due = monotonic(), set[str]()
        self._open_files: set[str] | None = None
        findings = self.search.run(self._is_ready)
        for found in findings.scans:
            # One with no files is an input that is not there yet.
            if not found.files or not all([self._is_quiet(file) for file in found.files]):
                continue
            state = [self._states[file][0] for file in found.files]
            if state == self._handled.get(found.source) or self._may_be_part(found, findings):
                continue
            if any(map(self._is_open, found.files)):
                continue
            self._handled[found.source] = state
            if self._has_last_frame(found):
                self.due.add(found.source)
            else:
                log.warning("%s waits for its last frame, which is missing or blank", found.source)
        return findings

    def is_due(self, found: Found) -> bool:
        """Return whether a scan was due, and has stayed as it was while it waited for its turn."""
        source = found.source
        return source in self.due and [*map(_state_of, found.files)] == self._handled[source]

    def _is_ready(self, path: Path) -> bool:
        """Return whether a file may be opened. Our lock could make its writer fail."""
        self._first_seen.setdefault(path, self._now)
        return self._is_quiet(path) and not self._is_open(path)

    def _is_quiet(self, path: Path) -> bool:
        state = _state_of(path)
        if state != self._states.get(path, (None,))[0]:
            self._states[path] = state, monotonic()
        return self._now - self._states[path][1] >= self.settle

    def _is_open(self, place: Path) -> bool:
        """Return whether a program has the file, or one in the folder, open for writing."""
        if self._open_files is None:
            self._open_files = _files_open_for_writing()
        return os.path.realpath(place) in self._open_files or is_in_use(place)

    def _may_be_part(self, found: Found, findings: Findings) -> bool:
        """Return whether an older file that is still open may turn out to be this one's master."""
        return found.path in findings.only_frames and any(
            found.path.is_relative_to(other.parent)
            and self._first_seen.get(other, self._now) <= self._first_seen[found.path]
            for other in findings.unread
        )

    def _has_last_frame(self, found: Found) -> bool:
        """Return False if the last projection is missing, or blank because it is not written."""
        try:
            if not isinstance(scan := self.open_found(found), Scan):
                return True  # the last slice of a volume can be empty
            frames, (n_frames, n_z, _) = scan.projections, scan.shape
            lines = (frames[n_frames - 1 :].read(range(z, z + 1)) for z in (n_z // 2, n_z - 1))
            is_written = any(np.isfinite(line).any() and np.ptp(line) != 0 for line in lines)
            return scan.is_complete and is_written
        except Exception:  # it fails again when its turn comes, and is reported then
            return True


def _state_of(path: Path) -> int:
    return hash(str(stamps_of([path], path)))


def _files_open_for_writing() -> set[str]:
    """List what programs on this machine are writing, with the folders that hold those files."""
    paths = set()
    for process in psutil.process_iter(["open_files"]):
        for file in process.info["open_files"] or []:
            if getattr(file, "mode", "r") != "r":  # only Linux tells the mode
                paths.update([file.path, *map(str, Path(file.path).parents)])
    return paths
