"""Running a job: from the checks of its destination to the finished output."""

import logging
import math
import time
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from rich.filesize import decimal

from ...errors import OutputError, flag, naming_failed_writes, output_error
from ...io import record
from . import decompression, safety
from .fitting import made_ready, unpacked_rows
from .job import Job
from .planning import Plan
from .runner import Progress, Runner
from .slabs import Pass
from .step import Step, to_jsonable
from .workspace import Workspace

log = logging.getLogger("nabu_rings")

# More values than this without a logarithm point to wrong flats, darks or data kind.
SUSPICIOUS_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Correction:
    """The result of `correct_file`.

    Attributes
    ----------
    output, format
        Where the result is, and its format.
    rows
        The detector rows that it holds.
    method, options, backend
        As used: every option, and ``"cpu"``, ``"cuda"`` or, on a mixed cluster, ``"cpu+cuda"``.
    n_dead_pixels
        Detector pixels whose flat is no brighter than the dark. They were filled along x.
    n_filled
        Other values that were filled: NaN, infinite, or with no logarithm.
    maps
        Arrays whose first axis is the row of the output: ``dead_pixels`` after a flat-field, and
        what the method found.
    notes, warnings
        What was assumed and applied, and what looks wrong, as sentences.
    seconds, n_bytes
        The time of this run, and the size of the values that it corrected, as float32.
    n_clipped
        Values that were outside the range of an integer output.
    """

    output: Path
    format: str
    rows: range
    method: str
    options: dict[str, Any]
    backend: str
    n_dead_pixels: int
    n_filled: int
    maps: dict[str, np.ndarray]
    notes: list[str]
    warnings: list[str]
    seconds: float
    n_bytes: int
    n_clipped: int
    # For reports: the job as it ran, and `SlabResult.middle_row` if this run corrected that.
    job: Job = field(repr=False)
    middle_row: list[np.ndarray] = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        """Return what ``--json`` prints: everything but the maps."""
        names = [field.name for field in fields(self) if field.repr and field.name != "maps"]
        items = {name: getattr(self, name) for name in names}
        return dict(to_jsonable(items | {"rows": [self.rows.start, self.rows.stop]}))

    @property
    def throughput(self) -> float:
        """Bytes of output a second."""
        return self.n_bytes / self.seconds


class StepLog:
    """Logs each note and warning of a step or a model once, as it grows."""

    def __init__(self, is_on: bool = True) -> None:
        self.is_on, self.said = is_on, set[str]()

    def __call__(self, step: Any) -> None:
        for level, texts in [(logging.INFO, step.notes), (logging.WARNING, step.warnings)]:
            for text in (text for text in texts if self.is_on and text not in self.said):
                log.log(level, "%s", text)
                self.said.add(text)


def run_job(
    job: Job,
    runner: Runner,
    overwrite: safety.Permission = False,
    resume: bool | Literal["if possible"] = False,
    progress: Progress | None = None,
    logs: bool = True,
) -> Correction:
    """Write the output of `job`. Its notes and warnings are logged, and returned.

    ``resume="if possible"`` starts again, and does not refuse, if the interrupted run was another.
    """
    started, tell = time.perf_counter(), StepLog(logs)
    output, progress = job.output, progress or (lambda *_: None)
    if resume is True and not overwrite and (earlier := _finished(job)):
        job = replace(job, step=job.step.noting([f"{output.path} is finished already"]))
        tell(job.step)
        return _correction(job, *earlier, started, n_rows=0, middle_row=[])
    safety.check_destination(output, overwrite)
    tell(job.step)

    workspace = Workspace(job)
    try:
        with naming_failed_writes(output.path), workspace.locked():
            safety.check_destination(output, overwrite)  # another run may have just finished
            resume = workspace.is_this_job() if resume == "if possible" else resume
            if resume and workspace.has_work():
                workspace.reopen()
            n_resumed = int(workspace.is_written.sum())
            step = _fill(workspace, runner, overwrite, progress, tell)
            workspace.check_unchanged(workspace.fingerprint, "during the run")
            counts, maps = workspace.gather()
            step = step.noting(warnings=_findings(job, step, counts, maps))
            tell(step)
            job = replace(job, step=step)
            workspace.publish(job.description() | counts, maps, overwrite, runner.limit, progress)
    except OutputError as error:
        if not workspace.has_work():
            raise
        hint = f"; fix that, then give {flag('resume', True)}"
        raise output_error(f"{error}{hint}", error.errno) from error

    n_rows = len(output.rows) - n_resumed
    return _correction(job, counts, maps, started, n_rows, workspace.middle_row)


def _finished(job: Job) -> tuple[dict[str, int], dict[str, np.ndarray]] | None:
    """Return the counts and maps of the output, if this very job has written it whole."""
    path = job.output.path
    if (
        not path.exists()
        or not (own := record.read(path))
        or own.items.get("job") != job.identity()
    ):
        return None
    if not all((path / name).exists() for name in own.files or []):
        return None
    counts = {name: int(own.items[name]) for name in ("n_filled", "n_clipped", "n_dead_pixels")}
    return counts, record.read_maps(path)[0]


def _correction(
    job: Job,
    counts: dict[str, int],
    maps: dict[str, np.ndarray],
    started: float,
    n_rows: int,
    middle_row: list[np.ndarray],
) -> Correction:
    step, output = job.step, job.output
    return Correction(
        output=output.path,
        format=output.format,
        rows=output.rows,
        method=step.method,
        options=step.options,
        backend=step.backend,
        maps=maps,
        notes=list(step.notes),
        warnings=list(step.warnings),
        seconds=time.perf_counter() - started,
        n_bytes=4 * len(step.frames) * n_rows * step.frames.shape[2],
        job=job,
        middle_row=middle_row,
        **counts,
    )


def _fill(
    workspace: Workspace,
    runner: Runner,
    overwrite: safety.Permission,
    progress: Progress,
    tell: StepLog,
) -> Step:
    """Correct and write the rows that are not yet in the workspace. Return the step as it ran."""
    job, todo = workspace.job, workspace.todo()
    step, output = job.step, job.output
    plan = runner.plan(Pass(step, output), todo)
    if plan.n_bytes > plan.limit:
        step = step.noting([f"the smallest slab takes {decimal(plan.n_bytes)}, over the limit"])
    if n_done := int(workspace.is_written.sum()):
        step = step.noting([f"resuming: {n_done} of {len(output.rows)} rows are done"])
    else:
        if workspace.has_work():
            text = f"the interrupted run in {workspace.folder} is not resumed: starting again"
            step = step.noting(warnings=[text])
        workspace.clear()
    tell(step)
    safety.check_disk(workspace.folder.parent, disk_bytes(job, plan))
    if not n_done:
        workspace.create()

    step = made_ready(step, runner, plan, workspace.scratch, progress)
    tell(step)
    if step.n_blank:
        safety.check_destination(output, overwrite, step.n_blank)
    target = workspace.target(plan.limit)
    work = Pass(step, output, target.shared() if runner.is_remote else target)
    progress("correcting", n_done, len(output.rows))
    for result in runner.results(work, todo, workspace.scratch):
        workspace.add(result)
        progress("correcting", int(workspace.is_written.sum()), len(output.rows))
    if runner.is_remote:
        workspace.check_slabs()
    return step.with_frames(job.step.all_frames)


def _findings(job: Job, step: Step, counts: dict[str, int], maps: dict[str, Any]) -> list[str]:
    found = step.make_deringer("cpu").findings(maps) if maps else []
    n_filled = counts["n_filled"] + counts["n_dead_pixels"] * len(step.frames)
    if (share := n_filled / math.prod(job.output.shape)) > SUSPICIOUS_SHARE:
        found.append(f"{share:.0%} of the values hold no signal, and were filled")
    if n_clipped := counts["n_clipped"]:
        found.append(f"{n_clipped} values were clipped to the range of {job.output.dtype.name}")
    return found


def disk_bytes(job: Job, plan: Plan) -> int:
    """Return the most that running `plan` adds to the disk, even if nothing compresses."""
    output, (n_frames, _, n_x) = job.output, job.step.frames.shape
    row_bytes = n_frames * n_x * output.dtype.itemsize
    n_rows = sum(len(slab.rows) for slab in plan.slabs)
    # The maps are stored twice: with each slab, and in the record.
    n_bytes = n_rows * (row_bytes + 48 * n_x) + 2**16
    decompressed = 0
    if plan.decompresses:
        decompressed = decompression.disk_bytes(job.step, unpacked_rows(job.step, plan))
    extra = output.writer.extra_bytes(output)
    if output.writer.takes_slabs(output):
        return n_bytes + decompressed + extra * n_rows // len(output.rows)
    # The decompressed input is deleted before the output is written from the collected slabs.
    return n_bytes + max(decompressed, len(output.rows) * row_bytes + extra)
