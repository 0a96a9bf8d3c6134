"""The page of ``--report``, for a scan or a volume."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from rich.filesize import decimal

from .. import __version__
from ..errors import without_python_names
from ..io.volumes.volume import Volume
from ..pictures.detector_map import maps_png
from ..pictures.drawing import data_uri
from ..pipeline.files.job import Job
from ..pipeline.files.run import Correction
from ..pipeline.files.runner import Progress
from ..pipeline.memory import memory_limit
from ..threads import parallel_map
from .preview import as_jpeg, scores_of, written_rows
from .saving import writing
from .views import Row
from .words import describe_shape, duration, printable

ROW_PLACES = (0.5, 0.25, 0.75)  # shares of the height. The page opens at the first
IMAGE_SIZE = 640
# The sample and its noise cancel in input minus output, so a few frames are enough for the map.
SAMPLED_FRAMES, BLOCK_BYTES = 16, 2**27
COUNTED_MAPS = {
    "dead_pixels": "dead pixel(s) in the flats, filled",
    "repaired": "faulty pixel(s) replaced by the method",
}


def save_report(
    job: Job,
    done: Correction,
    path: Path,
    max_memory: int | str | None = None,
    progress: Progress = lambda *_: None,
) -> None:
    progress("reporting", 0, 2)
    is_volume = isinstance(job.step.source, Volume)
    rows = written_rows(job, ROW_PLACES, done.middle_row)
    progress("reporting", 1, 2)
    parts = [
        lambda: None if is_volume else _detector_map(job, done, memory_limit(max_memory)),
        *(lambda row=row: _section(row) for row in rows),
    ]
    detector_map, *sections = parallel_map(lambda part: part(), parts)
    text = template("page.html").render(
        name=job.step.source.path.name,
        is_volume=is_volume,
        counts=_counts(job, done, rows, [each["scores"] for each in sections if each["scores"]]),
        warnings=[*done.warnings, *(line for section in sections for line in section["left"])],
        notes=done.notes,
        sections=sections,
        detector_map=detector_map,
        facts=_facts(job, done),
        version=__version__,
    )
    with writing(path) as unfinished:
        unfinished.write_text(text, encoding="utf-8")
    progress("reporting", 2, 2)


def _detector_map(job: Job, done: Correction, limit: int) -> str:
    """Draw the mean of input minus output."""
    step, written, rows, removed = job.step, job.written(), done.rows, []
    stride = max(len(written.order) // SAMPLED_FRAMES, 1)
    frames = slice(stride // 2, None, stride)
    is_picked = step.frames.layout == written.frames.layout == "projections"  # or read whole
    n_frames = len(step.frames) // (stride if is_picked else 1) + sum(map(len, step.all_frames[1:]))
    row_bytes = 16 * n_frames * step.frames.shape[2]
    height = max(min(limit // 2, BLOCK_BYTES) // row_bytes, 1)
    for block in (rows[start : start + height] for start in range(0, len(rows), height)):
        after = written.attenuation(job.output.own_rows(block), frames)
        removed.append((step.attenuation(block, frames) - after).mean(axis=0))
    return data_uri(maps_png(done.maps | {"offsets": np.concatenate(removed)}, rows.start))


def _section(row: Row) -> dict[str, Any]:
    scores, panels = scores_of(row), row.panels(IMAGE_SIZE)
    if row.geometry:  # it is below the slice and its centre
        panels = {name: panels[name] for name in ("slice", "centre", "removed", "sinogram")}
    return {
        "row": row.index,
        "geometry": row.geometry,
        "scores": scores,
        "left": scores.warnings(f"row {row.index}") if scores else [],
        "panels": [
            (panel, [data_uri(picture, "jpeg") for picture in as_jpeg(panel)])
            for panel in panels.values()
        ],
    }


def _counts(job: Job, done: Correction, rows: list[Row], scores: list) -> list[tuple[str, str]]:
    """Return the few figures at the top of the page, each with its caption."""
    size = f"{decimal(done.n_bytes)} in {duration(done.seconds)}"
    counts = [
        (done.method, f"on the {done.backend.upper()} back end"),
        (f"{decimal(int(done.throughput))}/s", size),
    ]
    if isinstance(job.step.source, Volume):
        y, x = rows[0].centre
        centre = f"{y:.1f}, {x:.1f}", "the centre of the rings (Y, X) in the middle slice"
        return [
            *counts,
            centre if job.step.options["axis"].is_found else ("no", "rings were found"),
        ]
    for name, pairs in zip(("fine stripes", "wide rings"), zip(*scores, strict=True), strict=False):
        if known := [pair for pair in pairs if pair]:
            before, after = np.max(known, axis=0)
            counts.append(
                (f"{after:.2%}", f"{name} left, from {before:.2%}, in the worst row shown")
            )
        else:
            counts.append(("unknown", f"{name}: that needs the axis and opposite views"))
    for name, caption in COUNTED_MAPS.items():
        counts += [(f"{done.maps[name].sum():,}", caption)] if name in done.maps else []
    return [*counts, (f"{done.n_filled:,}", "NaN, infinite or too dark values, filled")]


def _facts(job: Job, done: Correction) -> dict[str, str]:
    scan = job.step.source
    is_volume = isinstance(scan, Volume)
    shown = {"strength": done.options["strength"]} if is_volume else done.options
    kind = "" if is_volume else f" {job.output.data_kind}"
    return {
        "Input": f"{scan.path} ({', '.join(filter(None, [scan.format, scan.dataset]))})",
        "Size": f"{describe_shape(job.step.frames.shape, is_volume)}, {scan.dtype.name}",
        "Output": f"{done.output} ({done.format}, {job.output.dtype}{kind})",
        "Slices" if is_volume else "Rows": f"{done.rows[0]} to {done.rows[-1]}",
        "Method": done.method,
        "Options": ", ".join(f"{name}={value!r}" for name, value in shown.items()) or "none",
        "Date": job.date,
    }


def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if str(value).isprintable() else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = without_python_names
    return environment.get_template(name)
