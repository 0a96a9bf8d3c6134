"""The page and the tables of a batch. They show all that the output folder holds, from any run."""

import csv
import glob
import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import __version__
from ..errors import without_python_names
from ..io.stamps import hash_of
from ..report import words
from ..report.saving import writing
from .bad_pixels import Detector, draw_detector, find_detectors
from .ledger import PICTURE_PREFIX, Entry, Ledger, ScanResult
from .one_scan import report_path

FILE_NAMES = PAGE_NAME, TABLE_NAME, PIXELS_NAME = "index.html", "summary.csv", "bad_pixels.csv"
# Spreadsheets take a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@")
STATES = ("failed", "unfinished", "doubtful", "corrected", "waiting")  # in the order of the page


def save_summary(
    ledger: Ledger,
    found: list[ScanResult],
    failures: list[ScanResult],
    left_out: dict[Path, str],
    overwrite: bool,
) -> list[Path]:
    """Bring the page and the tables up to date. Return those that stay, since they were edited.

    `found` has every scan of the search, and `failures` those that failed in this run.
    """
    paths, marks = [ledger.output_dir / name for name in FILE_NAMES], ledger.folder / "summaries"
    # Each version that we write leaves a mark, named by its content, that says what it shows.
    is_marked = marks.exists()
    marks.mkdir(exist_ok=True)
    while True:  # until it holds what other shards have finished in the meantime
        entries = _entries(ledger, found, failures, left_out)
        state = hash_of(ascii([__version__, [(e.result, e.report) for e in entries], left_out]))
        states = {path: _read(marks / _hash(path)) if path.exists() else "" for path in paths}
        edited = [path for path in paths if states[path] is None and is_marked and not overwrite]
        due = [path for path in paths if states[path] != state and path not in edited]
        if not due:
            return edited
        detectors = list(find_detectors(ledger, entries))
        savers = {
            PAGE_NAME: partial(_save_page, ledger, entries, detectors, left_out),
            TABLE_NAME: partial(_save_table, _scan_rows(entries)),
            PIXELS_NAME: partial(_save_table, _pixel_rows(detectors)),
        }
        for path in due:
            with writing(path) as unfinished:
                savers[path.name](unfinished)
                (marks / _hash(unfinished)).write_text(state)
        if _entries(ledger, found, failures, left_out) == entries:
            return edited


def _hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:32]


def _read(path: Path) -> str | None:
    return path.read_text() if path.exists() else None


def _entries(
    ledger: Ledger, found: list[ScanResult], failures: list[ScanResult], left_out: dict[Path, str]
) -> list[Entry]:
    """List what the summary shows. An output or a failed scan that was deleted is not among it."""
    by_name = {result.name: Entry(result) for result in found}
    for entry in ledger.entries():
        result = entry.result
        is_there = result.name in by_name or _exists(result.source)
        reason = left_out.get(Path(result.source.partition("::")[0]), "")
        if reason.startswith("part of"):  # its master file came later
            result.warnings.append(f"its input has turned out to be {reason}: use that output")
        if entry.error and is_there:
            by_name[result.name] = Entry(replace(result, status="failed", error=entry.error))
        elif result.output.exists() if entry.is_finished else is_there:
            by_name[result.name] = entry
    by_name |= {result.name: Entry(result) for result in failures}
    return sorted(by_name.values(), key=_place_on_page)


def _exists(source: str) -> bool:
    return any(map(os.path.exists, (source, source.partition("::")[0]))) or bool(glob.glob(source))


def _save_page(
    ledger: Ledger,
    entries: list[Entry],
    detectors: list[Detector],
    left_out: dict[Path, str],
    path: Path,
) -> None:
    from ..pictures.drawing import data_uri
    from ..report.page import template

    def pictures_of(name: str) -> dict[str, str]:
        """Read one scan's pictures, only when the page has come to it."""
        jpegs = ledger.arrays(name, PICTURE_PREFIX).items()
        return {
            key.removeprefix(PICTURE_PREFIX): data_uri(jpeg.tobytes(), "jpeg")
            for key, jpeg in jpegs
        }

    counts = Counter(_state(entry.result) for entry in entries)
    pieces = template("batch.html").generate(
        name=ledger.output_dir.name,
        counts=[(state, counts[state]) for state in STATES if counts[state]],
        entries=entries,
        detectors=detectors,
        left_out=left_out,
        date=f"{datetime.now():%Y-%m-%d %H:%M}",
        version=__version__,
        words=words,
        plain=without_python_names,
        state_of=_state,
        pictures_of=pictures_of,
        link_to=lambda name: "./" + quote(os.fsencode(report_path(Path(name)).as_posix())),
        draw=lambda detector: data_uri(draw_detector(detector)),
    )
    with open(path, "w", encoding="utf-8") as page:
        page.writelines(pieces)


def _state(result: ScanResult) -> str:
    return "doubtful" if result.status == "corrected" and result.warnings else result.status


def _place_on_page(entry: Entry) -> tuple[int, int, str]:
    result = entry.result
    return STATES.index(_state(result)), -len(result.warnings), result.name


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
            *(
                without_python_names(text)
                for text in (" | ".join(result.warnings), result.error or "")
            ),
            *(result.source, _percent(result.rings_before), _percent(result.rings_after)),
        ]


def _pixel_rows(detectors: list[Detector]) -> Iterator[list[Any]]:
    yield ["detector_rows", "detector_columns", "row", "column", "bad_in", "of_scans", "first_in"]
    for detector in detectors:
        for z, x, count, name in detector.rows():
            yield [*detector.shape, z, x, count, len(detector.entries), name]


def _save_table(rows: Iterable[list[Any]], path: Path) -> None:
    # Without the byte order mark, Excel does not read UTF-8.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        # Quotes keep a name whole in a spreadsheet that splits at semicolons too.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows([_cell(value) for value in row] for row in rows)


def _cell(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = words.printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text
