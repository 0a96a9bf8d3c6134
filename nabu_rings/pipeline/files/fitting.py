"""What comes before the correction of any slab: unpacking, the survey and the fit."""

from pathlib import Path

from .decompression import decompress
from .planning import Plan
from .runner import Progress, Runner
from .step import AnyStep


def made_ready(
    step: AnyStep, runner: Runner, plan: Plan, folder: Path, progress: Progress
) -> AnyStep:
    """Return the step for the slabs of `plan`. It may read a copy of the frames in `folder`."""
    folder.mkdir(exist_ok=True)
    if plan.decompresses:
        all_rows = range(step.frames.shape[1])
        rows = all_rows if step.needs_fit else plan.loaded
        step = step if rows == all_rows else step.surveyed()  # the copy will lack its rows
        step = decompress(step, rows, folder / "unpacked", plan.limit, progress, runner.copy_frames)
    return step.surveyed()
