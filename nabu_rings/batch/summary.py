"""The page and the tables of a batch. They show all that the output folder holds, from any run."""

import csv
import glob
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import __version__
from ..errors import without_python_names
from ..io.stamps import hash_of
from ..pipeline.files.safety import writing
from ..report.words import printable
from .bad_pixels import Detector, find_detectors
from .ledger import Entry, Ledger, ScanResult
from .naming import Item
from .one_scan import report_path

FILE_NAMES = PAGE_NAME, TABLE_NAME, _ = "index.html", "summary.csv", "bad_pixels.csv"
# Spreadsheets take a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@")
STATES = ("failed", "unfinished", "doubtful", "corrected", "waiting")  # in the order of the page


def save_summary(
    ledger: Ledger, items: list[Item], failures: list[ScanResult], left_out: dict, overwrite: bool
) -> list[Path]:
    """Bring the page and the tables up to date. Return those that stay, since they were edited.

    `items` has every scan of the search, and `failures` those that failed in this run.
    """
    paths, marks = [ledger.output_dir / name for name in FILE_NAMES], ledger.folder / "summaries"

    def mark_of(path: Path) -> Path:
        """Each version that we write leaves a mark, named by its content: what state it shows."""
        return marks / hashlib.sha256(path.read_bytes()).hexdigest()[:32]

    is_guarded, shown = marks.exists() and not overwrite, None
    marks.mkdir(exist_ok=True)
    # Repeat until it holds what other shards have finished in the meantime.
    while (entries := _entries(ledger, items, failures, left_out)) != shown:
        state = hash_of(ascii([__version__, [(e.result, e.report) for e in entries], left_out]))
        shown, edited, detectors = entries, [], cache(partial(find_detectors, ledger, entries))
        for path in paths:
            mark = mark_of(path) if path.exists() else None
            if mark and is_guarded and not mark.exists():
                edited.append(path)
            elif not (mark and mark.exists() and mark.read_text() == state):
                with writing(path) as new:
                    if path.name == PAGE_NAME:
                        _save_page(new, ledger, entries, detectors(), left_out)
                    elif path.name == TABLE_NAME:
                        _save_table(new, _scan_rows(entries))
                    else:
                        _save_table(new, _pixel_rows(detectors()))
                    mark_of(new).write_text(state)
    return edited


def _entries(ledger: Ledger, items: list[Item], failures: list, left_out: dict) -> list[Entry]:
    """List what the summary shows. An output or a failed scan that was deleted is not among it."""
    by_name = {
        name: Entry(ScanResult(name, found.source, ledger.output_dir / name, "waiting"))
        for found, name, _ in items
    }
    for entry in ledger.entries():
        result, path = entry.result, Path(entry.result.source.partition("::")[0])
        is_there = result.name in by_name or os.path.exists(path) or glob.glob(result.source)
        if (reason := left_out.get(path, "")).startswith("part of"):  # its master file came later
            result.warnings.append(f"its input has turned out to be {reason}: use that output")
        if entry.error and is_there:
            by_name[result.name] = Entry(replace(result, status="failed", error=entry.error))
        elif result.output.exists() if entry.is_finished else is_there:
            by_name[result.name] = entry
    by_name |= {result.name: Entry(result) for result in failures}
    return sorted(by_name.values(), key=_place_on_page)


def _save_page(path: Path, ledger: Ledger, entries: list, detectors: list, left_out: dict) -> None:
    from ..report.page import save_page

    counts = Counter(_state(entry.result) for entry in entries)  # they are in the order of STATES
    save_page(
        path,
        "batch.html",
        name=ledger.output_dir.name,
        counts=counts.items(),
        entries=entries,
        detectors=detectors,
        left_out=left_out,
        date=f"{datetime.now():%Y-%m-%d %H:%M}",
        state_of=_state,
        pictures_of=ledger.pictures,  # each is read only when the page has come to it
        link_to=lambda name: "./" + quote(os.fsencode(report_path(Path(name)).as_posix())),
    )


def _state(result: ScanResult) -> str:
    return "doubtful" if result.status == "corrected" and result.warnings else result.status


def _place_on_page(entry: Entry) -> tuple[int, int, str]:
    return STATES.index(_state(entry.result)), -len(entry.result.warnings), entry.result.name


def _percent(strength: float | None) -> float | None:
    return None if strength is None else round(100 * strength, 3)


def _scan_rows(entries: list[Entry]) -> Iterator[list[Any]]:
    yield [
        *("name", "status", "angles", "rows", "columns"),
        *("stripes_before_percent", "stripes_after_percent", "repaired_pixels", "seconds"),
        *("warnings", "error", "input", "wide_rings_before_percent", "wide_rings_after_percent"),
    ]
    for result in (entry.result for entry in entries):
        yield [
            *(result.name, _state(result), *(result.shape or [None] * 3)),
            *(_percent(result.stripes_before), _percent(result.stripes_after)),
            *((result.n_repaired, round(result.seconds, 3)) if result.seconds else (None, None)),
            *(" | ".join(result.warnings), result.error or "", result.source),
            *(_percent(result.rings_before), _percent(result.rings_after)),
        ]


def _pixel_rows(detectors: list[Detector]) -> Iterator[list[Any]]:
    yield ["detector_rows", "detector_columns", "row", "column", "bad_in", "of_scans", "first_in"]
    for detector in detectors:
        for z, x, count, name in detector.rows():
            yield [*detector.shape, z, x, count, len(detector.entries), name]


def _save_table(path: Path, rows: Iterable[list[Any]]) -> None:
    # Without the byte order mark, Excel does not read UTF-8.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        # Quotes keep a name whole in a spreadsheet that splits at semicolons too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = printable(without_python_names(value))
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
