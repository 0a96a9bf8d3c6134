"""The page and the tables of a batch. They show all that the output folder holds, from any run."""

import base64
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
from ..report.saving import writing
from ..report.words import counted, describe_shape, duration, printable
from .bad_pixels import Detector, draw_detector, find_detectors
from .ledger import PICTURE_PREFIX, Entry, Ledger, ScanResult
from .one_scan import report_path

FILE_NAMES = PAGE_NAME, TABLE_NAME, PIXELS_NAME = "index.html", "summary.csv", "bad_pixels.csv"
MAX_LISTED_PIXELS = 10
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
        shown = ascii([__version__, [(each.result, each.report) for each in entries], left_out])
        state = hashlib.sha256(shown.encode()).hexdigest()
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
    from ..report.page import template

    counts = Counter(_state(entry.result) for entry in entries)
    pieces = template("batch.html").generate(
        name=ledger.output_dir.name,
        counts=[(state, counts[state]) for state in STATES if counts[state]],
        time=duration(sum(entry.result.seconds for entry in entries)),
        scans=(_scan_section(ledger, entry) for entry in entries),  # one scan's pictures at a time
        detectors=map(_detector_section, detectors),
        left_out=left_out,
        table_name=TABLE_NAME,
        pixels_name=PIXELS_NAME,
        date=f"{datetime.now():%Y-%m-%d %H:%M}",
        version=__version__,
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
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(FORMULA_STARTS) else text


def _scan_section(ledger: Ledger, entry: Entry) -> dict[str, Any]:
    result, jpegs = entry.result, {}
    if entry.is_finished:
        jpegs = ledger.arrays(result.name, PICTURE_PREFIX)
    pictures = {
        name.removeprefix(PICTURE_PREFIX): "data:image/jpeg;base64,"
        + base64.b64encode(jpeg.tobytes()).decode()
        for name, jpeg in jpegs.items()
    }
    facts = {"Size": describe_shape(result.shape, result.is_volume)} if result.shape else {}
    if result.stripes_before is not None:
        facts["Stripes"] = f"{result.stripes_before:.2%} before, {result.stripes_after:.2%} after"
    if result.rings_before is not None:
        facts["Wide rings"] = f"{result.rings_before:.1%} before, {result.rings_after:.1%} after"
    if entry.is_finished:
        facts |= {"Repaired": counted(result.n_repaired, "pixel"), "Time": duration(result.seconds)}
    report = "./" + quote(os.fsencode(report_path(Path(result.name)).as_posix()))
    return {
        "name": result.name,
        "state": _state(result),
        "source": result.source,
        "facts": facts,
        "error": without_python_names(result.error or ""),
        "warnings": [*map(without_python_names, result.warnings)],
        "notes": [*map(without_python_names, result.notes)],
        "pictures": pictures,
        "report": report if entry.report or entry.has_report else None,
    }


def _detector_section(detector: Detector) -> dict[str, Any]:
    picture = None
    if any(entry.result.n_repaired for entry in detector.entries):
        from ..pictures.drawing import data_uri

        picture = data_uri(draw_detector(detector))
    return {
        "title": f"Frames of {detector.shape[0]} \N{MULTIPLICATION SIGN} {detector.shape[1]}",
        "n_scans": len(detector.entries),
        "count": counted(len(detector.counts), "pixel"),
        "picture": picture,
        "worst": [row for row, _ in zip(detector.rows(), range(MAX_LISTED_PIXELS), strict=False)],
    }
