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
from . import safety
from .fitting import made_ready, unpacked_bytes
from .job import Job
from .planning import Pass, Plan
from .runner import Progress, Runner
from .step import SlabResult, Step, to_jsonable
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
    if resume is True and not overwrite and (whole := _finished(job)):
        tell(step := job.step.noting([f"{output.path} is finished already"]))
        return _correction(replace(job, step=step), whole, started, n_rows=0)
    safety.check_destination(output, overwrite)
    tell(job.step)

    workspace = Workspace(job)
    try:
        with naming_failed_writes(output.path), workspace.locked():
            safety.check_destination(output, overwrite)  # another run may have just finished
            if resume is True or (resume and workspace.earlier_run() == workspace.fingerprint):
                workspace.reopen()
            n_rows = len(output.rows) - workspace.n_done
            step = _fill(workspace, runner, overwrite, progress, tell)
            workspace.check_unchanged(workspace.fingerprint, "during the run")
            whole = workspace.gather()
            tell(step := step.noting(warnings=_findings(job, step, whole)))
            job = replace(job, step=step)
            items = job.description() | _counts(whole)
            workspace.publish(items, whole.maps, overwrite, runner.limit, progress)
    except OutputError as error:
        if not workspace.earlier_run():
            raise
        hint = f"; fix that, then give {flag('resume', True)}"
        raise output_error(f"{error}{hint}", error.errno) from error
    return _correction(job, whole, started, n_rows)


def _finished(job: Job) -> SlabResult | None:
    """Return the counts and maps of the output, if this very job has written it whole."""
    own = record.read(path) if (path := job.output.path).exists() else None
    if not own or own.items.get("job") != job.identity():
        return None
    if not all((path / name).exists() for name in own.files or []):
        return None
    n_filled, n_clipped = int(own.items["n_filled"]), int(own.items["n_clipped"])
    return SlabResult(job.output.rows, n_filled, n_clipped, maps=record.read_maps(path)[0])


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
    if plan.n_bytes > runner.limit:
        step = step.noting([f"the smallest slab takes {decimal(plan.n_bytes)}, over the limit"])
    if workspace.done:
        step = step.noting([f"resuming: {workspace.n_done} of {len(output.rows)} rows are done"])
    else:
        if workspace.earlier_run():
            text = f"the interrupted run in {workspace.folder} is not resumed: starting again"
            step = step.noting(warnings=[text])
        workspace.clear()
    tell(step)
    has_room = sum(map(len, todo)) / len(output.rows) * bool(workspace.done and workspace.reserves)
    safety.check_disk(workspace.folder.parent, disk_bytes(job, plan) - has_room * output.n_bytes)
    if not workspace.done:
        workspace.create()

    workspace.scratch.mkdir(parents=True)
    tell(step := made_ready(step, runner, plan, workspace.scratch, progress))
    if step.n_blank:
        safety.check_destination(output, overwrite, step.n_blank)
    progress("correcting", workspace.n_done, len(output.rows))
    work = Pass(step, output, workspace.target(runner))
    for result in runner.results(work, todo, workspace.scratch):
        workspace.add(result)
        progress("correcting", workspace.n_done, len(output.rows))
    if runner.is_remote:  # a network file system can lose the ends of rows
        workspace.keep_intact_slabs()
    for lost in workspace.todo():
        rows = f"rows {lost.start}:{lost.stop}"
        raise output_error(f"{rows} of {output.path} did not reach the disk whole", None)
    return step.with_frames(job.step.all_frames)


def _counts(whole: SlabResult) -> dict[str, int]:
    n_dead = int(np.sum(whole.maps.get("dead_pixels", 0)))
    return {"n_filled": whole.n_filled, "n_clipped": whole.n_clipped, "n_dead_pixels": n_dead}


def _findings(job: Job, step: Step, whole: SlabResult) -> list[str]:
    found: list[str] = step.make_deringer("cpu").findings(whole.maps) if whole.maps else []
    n_filled = whole.n_filled + _counts(whole)["n_dead_pixels"] * len(step.frames)
    if (share := n_filled / math.prod(job.output.shape)) > SUSPICIOUS_SHARE:
        found.append(f"{share:.0%} of the values hold no signal, and were filled")
    if n_clipped := whole.n_clipped:
        found.append(f"{n_clipped} values were clipped to the range of {job.output.dtype.name}")
    return found


def _correction(job: Job, whole: SlabResult, started: float, n_rows: int) -> Correction:
    step, output = job.step, job.output
    return Correction(
        output=output.path,
        format=output.format,
        rows=output.rows,
        method=step.method,
        options=step.options,
        backend=step.backend,
        maps=whole.maps,
        notes=list(step.notes),
        warnings=list(step.warnings),
        seconds=time.perf_counter() - started,
        n_bytes=4 * len(step.frames) * n_rows * step.frames.shape[2],
        job=job,
        middle_row=whole.middle_row,
        **_counts(whole),
    )


def disk_bytes(job: Job, plan: Plan) -> int:
    """Return the most that running `plan` adds to the disk, even if nothing compresses."""
    output, (n_frames, _, n_x) = job.output, job.step.frames.shape
    n_rows = sum(len(slab.rows) for slab in plan.slabs)
    # The maps are stored twice: with each slab, and in the record.
    n_bytes = n_rows * n_x * (n_frames * output.dtype.itemsize + 48) + 2**16
    unpacked, extra = unpacked_bytes(job.step, plan.unpacked), output.writer.extra_bytes(output)
    if output.writer.takes_slabs(output):
        return n_bytes + unpacked + extra * n_rows // len(output.rows)
    # The unpacked input is deleted before the output is written from the collected slabs.
    return n_bytes + max(unpacked, output.n_bytes + extra)
