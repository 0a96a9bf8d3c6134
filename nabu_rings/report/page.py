"""The page of ``--report``, for a scan or a volume."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from rich.filesize import decimal

from .. import __version__
from ..errors import without_python_names
from ..io.volumes.opening import open_volume
from ..io.volumes.volume import Volume
from ..pictures.detector_map import maps_png
from ..pictures.drawing import data_uri
from ..pipeline.files.job import Job
from ..pipeline.files.run import Correction
from ..pipeline.files.safety import writing
from ..pipeline.files.volumes import read_slice
from ..threads import parallel_map
from . import words
from .views import SMALLEST_SIDE, Row

ROW_PLACES = (0.5, 0.25, 0.75)  # shares of the height. The page opens at the first
IMAGE_SIZE = 640
# The sample and its noise cancel in input minus output, so a few frames are enough for the map.
SAMPLED_FRAMES, BLOCK_BYTES = 16, 2**27
COUNTED_MAPS = {
    "dead_pixels": "dead pixel(s) in the flats, filled",
    "repaired": "faulty pixel(s) replaced by the method",
}


def save_report(done: Correction, path: Path, max_memory: int) -> None:
    source, rows = done.job.step.source, written_rows(done.job, ROW_PLACES, done.middle_row)
    is_volume = isinstance(source, Volume)
    parts = [
        lambda: None if is_volume else _detector_map(done, max_memory),
        *(lambda row=row: _section(row) for row in rows),
    ]
    detector_map, *sections = parallel_map(lambda part: part(), parts)
    scores = {each["row"]: each["scores"] for each in sections if each["scores"]}
    left = [line for row, its in scores.items() for line in its.warnings(f"row {row}")]
    with writing(path) as unfinished:
        save_page(
            unfinished,
            "page.html",
            name=source.path.name,
            is_volume=is_volume,
            counts=_counts(done, rows, [*scores.values()]),
            warnings=[*done.warnings, *left],
            notes=done.notes,
            sections=sections,
            detector_map=detector_map,
            facts=_facts(done),
        )


def written_rows(job: Job, places: Sequence[float], middle_row: Sequence[np.ndarray]) -> list[Row]:
    """Read the rows at these shares of the output's height. Every "after" is what was written.

    `middle_row` is that of `Correction`, which saves unpacking a compressed scan for one row.
    """
    step: Any = job.step
    rows, written = job.output.rows, cache(job.written)
    indices = [*dict.fromkeys(rows[int(place * len(rows))] for place in places)]
    if isinstance(step.source, Volume):
        both = step.source, open_volume(job.output.path, job.output.dataset)
        return [Row.of(step, z, [read_slice(volume, z) for volume in both]) for z in indices]
    if min(len(step.order), step.frames.shape[2]) < SMALLEST_SIDE:
        return []

    def read(z: int) -> Row:
        pair = (z == rows[len(rows) // 2] and middle_row) or [
            step.attenuation(range(z, z + 1))[:, 0],
            written().attenuation(job.output.own_rows(range(z, z + 1)))[:, 0],
        ]
        return Row.of(step, z, pair)

    shown: list[Any] = parallel_map(read, indices)
    # A row of air has no axis of its own.
    found = [row.geometry for row in shown if not row.geometry.warnings]
    return [replace(r, geometry=found[0]) if found and r.geometry.warnings else r for r in shown]


def _detector_map(done: Correction, limit: int) -> bytes:
    """Draw the mean of input minus output."""
    job, rows, removed = done.job, done.rows, []
    step, written = job.step, job.written()
    stride = max(len(written.order) // SAMPLED_FRAMES, 1)
    frames = slice(stride // 2, None, stride)
    is_picked = step.frames.layout == written.frames.layout == "projections"  # or read whole
    n_frames = len(step.frames) // (stride if is_picked else 1) + sum(map(len, step.all_frames[1:]))
    row_bytes = 16 * n_frames * step.frames.shape[2]
    height = max(min(limit // 2, BLOCK_BYTES) // row_bytes, 1)
    for block in (rows[start : start + height] for start in range(0, len(rows), height)):
        after = written.attenuation(job.output.own_rows(block), frames)
        removed.append((step.attenuation(block, frames) - after).mean(axis=0))
    return maps_png(done.maps | {"offsets": np.concatenate(removed)}, rows.start)


def _section(row: Row) -> dict[str, Any]:
    panels = [(panel, panel.jpegs()) for panel in row.panels(IMAGE_SIZE).values()]
    scores = row.scores(row.versions[1])
    return {"row": row.index, "geometry": row.geometry, "scores": scores, "panels": panels}


def _counts(done: Correction, rows: list[Row], scores: list) -> list[tuple[str, str]]:
    """Return the few figures at the top of the page, each with its caption."""
    size = f"{decimal(done.n_bytes)} in {words.duration(done.seconds)}"
    counts = [
        (done.method, f"on the {done.backend.upper()} back end"),
        (f"{decimal(int(done.throughput))}/s", size),
    ]
    if isinstance(done.job.step.source, Volume):
        if not done.options["axis"].is_found:
            return [*counts, ("no", "rings were found")]
        centre = "{:.1f}, {:.1f}".format(*rows[0].centre)
        return [*counts, (centre, "the centre of the rings (Y, X) in the middle slice")]
    for name, pairs in zip(("fine stripes", "wide rings"), zip(*scores, strict=True), strict=False):
        if known := [pair for pair in pairs if pair]:
            before, after = (f"{each:.2%}" for each in np.max(known, axis=0))
            counts.append((after, f"{name} left, from {before}, in the worst row shown"))
        else:
            counts.append(("unknown", f"{name}: that needs the axis and opposite views"))
    for name, caption in COUNTED_MAPS.items():
        counts += [(f"{done.maps[name].sum():,}", caption)] if name in done.maps else []
    return [*counts, (f"{done.n_filled:,}", "NaN, infinite or too dark values, filled")]


def _facts(done: Correction) -> dict[str, str]:
    job, scan = done.job, done.job.step.source
    is_volume = isinstance(scan, Volume)
    shown = {"strength": done.options["strength"]} if is_volume else done.options
    kind = "" if is_volume else f" {job.output.data_kind}"
    return {
        "Input": f"{scan.path} ({', '.join(filter(None, [scan.format, scan.dataset]))})",
        "Size": f"{words.describe_shape(job.step.frames.shape, is_volume)}, {scan.dtype.name}",
        "Output": f"{done.output} ({done.format}, {job.output.dtype}{kind})",
        "Slices" if is_volume else "Rows": f"{done.rows[0]} to {done.rows[-1]}",
        "Method": done.method,
        "Options": ", ".join(f"{name}={value!r}" for name, value in shown.items()) or "none",
        "Date": job.date,
    }


def save_page(path: Path, template: str, **values: Any) -> None:
    """Fill a template of this folder. Whatever the values hold stays text."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if str(value).isprintable() else words.printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plain": without_python_names, "uri": data_uri}
    stream = environment.get_template(template).stream(values, version=__version__, words=words)
    stream.dump(str(path), "utf-8")
