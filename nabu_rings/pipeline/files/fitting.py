"""What comes before the correction of any slab: unpacking, the survey, and `auto`'s fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import InputError
from ...methods.flatfield import FlatField
from .. import memory
from .decompression import decompress
from .planning import Plan
from .processing import Processing
from .runner import Progress, Runner
from .slabs import Pass
from .step import AnyStep, Step


class Measured(NamedTuple):
    """A scan after one pass. `fields` has the flat-field of each slab, from the top, if wanted."""

    step: Processing
    summary: Any
    flat: np.ndarray | None
    fields: list[FlatField]


def made_ready(step: Step, runner: Runner, plan: Plan, folder: Path, progress: Progress) -> Step:
    """Return the step for the slabs of `plan`. It may read a copy of the frames in `folder`."""
    step = unpacked(step, runner, plan, folder, progress)
    if not (isinstance(step, Processing) and step.needs_fit):
        return step
    if (known := own_defects(step)) is not None:
        return replace(step, defects=known)
    return replace(step, defects=fit([measure(step, runner, folder, progress)], runner, progress))


def unpacked(
    step: AnyStep, runner: Runner, plan: Plan, folder: Path, progress: Progress
) -> AnyStep:
    """Survey the step, after copying its frames to `folder` if the `plan` says so."""
    folder.mkdir(exist_ok=True)
    if plan.decompresses:
        rows = unpacked_rows(step, plan)
        if len(rows) < step.frames.shape[1]:  # the copy will lack rows that the survey reads
            step = step.surveyed()
        step = decompress(step, rows, folder / "unpacked", plan.limit, progress, runner.copy_frames)
    return step.surveyed()


def unpacked_rows(step: Step, plan: Plan) -> range:
    """Return the rows that a copy must hold. A fit reads all, whichever are corrected."""
    return range(step.frames.shape[1]) if step.needs_fit else plan.loaded


def own_defects(step: Processing) -> Any:
    """Return the option `defects_from` if it was fitted to this very scan, and needs no more."""
    from ...methods.auto.defects import read_defects

    if step.options["defects_from"] is None or step.options["bad_pixels"] is not None:
        return None
    defects, middle = read_defects(step.options["defects_from"]), step.frames.shape[1] // 2
    row = range(middle, middle + 1)
    as_taken = step.attenuation(row, np.argsort(step.normalization.order))
    return defects if defects.is_of(as_taken.swapaxes(0, 1), row) else None


def measure(
    step: Processing,
    runner: Runner,
    folder: Path,
    progress: Progress,
    n_scans: int = 1,
    keeps_fields: bool = False,
) -> Measured:
    """Read a surveyed scan once. A summary that would crowd the memory is kept in `folder`."""
    from ...methods.auto import Summary

    deringer: Any = step.make_deringer("cpu")
    _, n_z, n_x = step.frames.shape
    n_bytes = deringer.summary_bytes(n_z)
    is_held = 4 * n_scans * n_bytes + step.fit_bytes(deringer, n_scans) < runner.limit
    summary, flat = Summary(deringer, None if is_held else folder), np.ones((n_z, n_x), np.float32)
    work, n_done = Pass(step, n_scans=n_scans, held_bytes=n_scans * n_bytes * is_held), 0
    fields: dict[int, FlatField] = {}
    for result in runner.results(work, [range(n_z)], folder):
        part, field = result.measured
        if not part.is_finite:
            raise InputError(f"{step.source.path} holds values too large to filter in float32")
        summary.add(part)
        flat[result.rows.start : result.rows.stop] = field.beams.mean(axis=0)
        fields |= {result.rows.start: field} if keeps_fields else {}
        progress("measuring", n_done := n_done + len(result.rows), n_z)
    in_order = [fields[start] for start in sorted(fields)]
    return Measured(step, summary, flat if step.normalization.use_flats else None, in_order)


def fit(scans: Sequence[Measured], runner: Runner, progress: Progress) -> Any:
    """Fit the defects that some scans share, on this machine, with the options of the first."""
    step, flats = scans[0].step, [scan.flat for scan in scans if scan.flat is not None]
    deringer: Any = step.make_deringer("cpu" if runner.is_remote else None)
    flat = np.mean(flats, axis=0) if flats else None
    summaries = [scan.summary for scan in scans]
    memory.give_back()
    defects = deringer.fit(summaries, flat, 2 * runner.limit // 3, partial(progress, "fitting"))
    memory.give_back()
    return defects
