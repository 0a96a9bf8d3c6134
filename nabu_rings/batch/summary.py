"""The page and the tables of a batch. They show all that the output folder holds, from any run."""

import base64
import csv
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .. import __version__
from ..errors import without_python_names
from ..report.drawing import plain_style
from ..report.page import data_uri, template
from ..report.saving import writing
from ..report.words import counted, describe_shape, duration, printable
from .bad_pixels import Detector, draw_detector, find_detectors
from .one_scan import PICTURE_PREFIX, report_path
from .results import PAGE_NAME, PIXELS_NAME, TABLE_NAME, Entry, Ledger, ScanResult
from .task import drawing

MAX_LISTED_PIXELS = 10
# Spreadsheets take a cell that starts with one of these for a formula.
FORMULA_STARTS = ("=", "+", "-", "@")
STATES = ("failed", "unfinished", "doubtful", "corrected")  # in the order of the page


def save_summary(
    ledger: Ledger, failures: Iterable[ScanResult], passed_over: list[tuple[Path, str]]
) -> None:
    """Write the page and the tables. `failures` are those of this run."""
    by_name = {entry.result.name: entry for entry in ledger.entries() if _still_counts(entry)}
    by_name |= {result.name: Entry(result) for result in failures}
    entries = sorted(by_name.values(), key=_place_on_page)
    detectors = list(find_detectors(ledger, entries))
    _save_table(ledger.output_dir / TABLE_NAME, _scan_rows(entries))
    _save_table(ledger.output_dir / PIXELS_NAME, _pixel_rows(detectors))
    counts = Counter(_state(entry.result) for entry in entries)
    pieces = template("batch.html").generate(
        name=ledger.output_dir.name,
        counts=[(state, counts[state]) for state in STATES if counts[state]],
        time=duration(sum(entry.result.seconds for entry in entries)),
        scans=(_scan_section(ledger, entry) for entry in entries),  # one scan's pictures at a time
        detectors=map(_detector_section, detectors),
        passed_over=passed_over,
        table_name=TABLE_NAME,
        pixels_name=PIXELS_NAME,
        date=f"{datetime.now():%Y-%m-%d %H:%M}",
        version=__version__,
    )
    with writing(ledger.output_dir / PAGE_NAME) as path, open(path, "w", encoding="utf-8") as page:
        page.writelines(pieces)


def _still_counts(entry: Entry) -> bool:
    """Return False for an output that was deleted, or for the failure of a scan that was."""
    result = entry.result
    if entry.n_bytes is not None:
        return result.output.exists()
    return os.path.exists(result.source) or os.path.exists(result.source.partition("::")[0])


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
        *("warnings", "error", "input"),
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
            result.source,
        ]


def _pixel_rows(detectors: list[Detector]) -> Iterator[list[Any]]:
    yield ["detector_rows", "detector_columns", "row", "column", "bad_in", "of_scans", "first_in"]
    for detector in detectors:
        for z, x, count, name in detector.rows():
            yield [*detector.shape, z, x, count, len(detector.entries), name]


def _save_table(path: Path, rows: Iterable[list[Any]]) -> None:
    # Without the byte order mark, Excel does not read UTF-8.
    with (
        writing(path) as unfinished,
        open(unfinished, "w", encoding="utf-8-sig", newline="") as file,
    ):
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
    if entry.n_bytes is not None:
        jpegs = ledger.arrays(result.name, PICTURE_PREFIX)
    pictures = {
        name.removeprefix(PICTURE_PREFIX): "data:image/jpeg;base64,"
        + base64.b64encode(jpeg.tobytes()).decode()
        for name, jpeg in jpegs.items()
    }
    facts = {"Size": describe_shape(result.shape, result.is_volume)} if result.shape else {}
    if result.stripes_before is not None and result.stripes_after is not None:
        facts["Stripes"] = f"{result.stripes_before:.2%} before, {result.stripes_after:.2%} after"
    if entry.n_bytes is not None:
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
        "report": report if entry.has_report else None,
    }


def _detector_section(detector: Detector) -> dict[str, Any]:
    picture = None
    if any(entry.result.n_repaired for entry in detector.entries):
        with drawing, plain_style():
            picture = data_uri(draw_detector(detector).as_bytes())
    return {
        "title": f"Frames of {detector.shape[0]} \N{MULTIPLICATION SIGN} {detector.shape[1]}",
        "n_scans": len(detector.entries),
        "count": counted(len(detector.counts), "pixel"),
        "picture": picture,
        "worst": [row for row, _ in zip(detector.rows(), range(MAX_LISTED_PIXELS), strict=False)],
    }
