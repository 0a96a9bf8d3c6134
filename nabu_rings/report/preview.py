"""Rows of a finished job, before and after. Every "after" is read back from the output."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from ..io.opening import open_scan
from ..io.scan import Scan
from ..pipeline.files.flatfield import read_attenuation
from ..pipeline.files.job import Job
from ..pipeline.files.normalization import Normalization
from ..pipeline.files.timing import Timing
from ..pipeline.files.volumes import open_volume, read_slice
from .axis import find_geometry
from .fan import source_distance_of
from .scores import Scores, score
from .views import SMALLEST_SIDE, Panel, Row


@dataclass(frozen=True)
class Preview:
    """A quick look at the middle row: JPEG files by their captions, and a scan's scores."""

    pictures: dict[str, bytes] = field(default_factory=dict)
    scores: Scores | None = None

    def warnings(self) -> list[str]:
        return self.scores.warnings("the middle row") if self.scores else []


def preview(job: Job, size: int = 176) -> Preview:
    for row in written_rows(job, [0.5]):
        panels = row.panels(size)
        pictures = {
            f"{name} {when}": picture
            for name in ("slice", "centre")
            for when, picture in zip(("before", "after"), as_jpeg(panels[name]), strict=True)
        }
        return Preview(pictures, scores_of(row))
    return Preview()


def scores_of(row: Row) -> Scores | None:
    return row.geometry and score(row.versions[0], row.versions[1], row.geometry)


def as_jpeg(panel: Panel) -> list[bytes]:
    files = [io.BytesIO() for _ in panel.images]
    for image, file in zip(panel.images, files, strict=True):
        Image.fromarray(panel.scale.as_bytes(image)).save(file, "jpeg", quality=92)
    return [file.getvalue() for file in files]


def written_rows(job: Job, places: Sequence[float]) -> list[Row]:
    """Read the rows at these shares of the output's height. A tiny scan has none to show."""
    scan, rows = job.scan, job.output.rows
    indices = dict.fromkeys(rows[int(place * len(rows))] for place in places)
    if job.is_volume:
        both, axis = (scan, open_volume(job.output.path, job.output.dataset)), job.options["axis"]
        return [
            Row(z, [read_slice(each, z) for each in both], None, axis.centre(z)) for z in indices
        ]
    if min(scan.shape[0], scan.shape[2]) < SMALLEST_SIDE:
        return []
    shown = []
    for z in indices:
        before = read_attenuation(scan, job.normalization, range(z, z + 1))[:, 0]
        after = read_attenuation(*open_output(job), job.output.own_rows(range(z, z + 1)))[:, 0]
        fan = source_distance_of(scan)
        geometry = find_geometry(after, job.normalization.angles, source_distance=fan)
        shown.append(Row(z, [before, after], geometry))
    # A row of air has no axis of its own.
    doubts = [len(row.geometry.warnings) for row in shown if row.geometry]
    best = shown[np.argmin(doubts)].geometry
    return [replace(row, geometry=best) if n else row for row, n in zip(shown, doubts, strict=True)]


def open_output(job: Job) -> tuple[Scan, Normalization]:
    """Open the output, and return how to turn it back into the attenuation that the method gave."""
    output = job.output
    written = open_scan(output.path, dataset=output.dataset, layout=output.layout, angles="none")
    if output.writer.is_copy:  # it needs the flats and darks of the input
        frames = replace(job.scan.projections, images=written.projections.images)
        return replace(job.scan, projections=frames), job.normalization
    timing, level = Timing.without_references(job.scan.shape[0]), output.air_level or 1.0
    changes: dict[str, Any] = {"data_kind": output.data_kind, "timing": timing, "beam_level": level}
    return written, replace(job.normalization, **changes)
