"""Rows of a finished job, before and after. Every "after" is read back from the output."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from PIL import Image

from ..io.volumes.opening import open_volume
from ..pipeline.files.job import Job
from ..pipeline.files.processing import Processing
from ..pipeline.files.volumes import VolumeStep, read_slice
from ..threads import parallel_map
from .axis import geometry_of
from .scores import Scores, score
from .views import SMALLEST_SIDE, Panel, Row


@dataclass(frozen=True)
class Preview:
    """A quick look at the middle row: JPEG files by their captions, and a scan's scores."""

    pictures: dict[str, bytes] = field(default_factory=dict)
    scores: Scores | None = None

    def warnings(self) -> list[str]:
        return self.scores.warnings("the middle row") if self.scores else []


def preview(job: Job, size: int = 176, middle_row: Sequence[np.ndarray] = ()) -> Preview:
    for row in written_rows(job, [0.5], middle_row):
        panels = row.panels(size)
        pictures = {
            f"{name} {when}": picture
            for name in ("slice", "centre")
            for when, picture in zip(("before", "after"), as_jpeg(panels[name]), strict=True)
        }
        return Preview(pictures, scores_of(row))
    return Preview()


def scores_of(row: Row) -> Scores | None:
    return score(row.versions[0], row.versions[1], row.geometry) if row.geometry else None


def as_jpeg(panel: Panel) -> list[bytes]:
    files = [io.BytesIO() for _ in panel.images]
    for image, file in zip(panel.images, files, strict=True):
        Image.fromarray(panel.scale.as_bytes(image)).save(file, "jpeg", quality=92)
    return [file.getvalue() for file in files]


def written_rows(job: Job, places: Sequence[float], middle_row: Sequence[np.ndarray]) -> list[Row]:
    """Read the rows at these shares of the output's height. A tiny scan has none to show.

    `middle_row` is that of `Correction`, which saves unpacking a compressed scan for one row.
    """
    step, rows = job.step, job.output.rows
    indices = [*dict.fromkeys(rows[int(place * len(rows))] for place in places)]
    if isinstance(step, VolumeStep):
        both, axis = (
            (step.source, open_volume(job.output.path, job.output.dataset)),
            step.options["axis"],
        )
        return [Row(z, [read_slice(v, z) for v in both], centre=axis.centre(z)) for z in indices]
    assert isinstance(step, Processing)
    if min(len(step.order), step.frames.shape[2]) < SMALLEST_SIDE:
        return []
    written = cache(job.written)

    def read(z: int) -> Row:
        pair = (z == rows[len(rows) // 2] and middle_row) or [
            step.attenuation(range(z, z + 1))[:, 0],
            written().attenuation(job.output.own_rows(range(z, z + 1)))[:, 0],
        ]
        return Row(z, pair, geometry_of(step, pair[1]))

    shown = parallel_map(read, indices)
    # A row of air has no axis of its own.
    found = [row.geometry for row in shown if row.geometry and not row.geometry.warnings]
    return [
        replace(row, geometry=found[0]) if found and row.geometry not in found else row
        for row in shown
    ]
