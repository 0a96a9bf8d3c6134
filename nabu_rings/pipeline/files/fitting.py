"""What comes before the correction of any slab: unpacking, the survey, and `auto`'s fit."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...io.frames import Frames, runs
from ...io.raw import RawImages
from ...methods.flatfield import FlatField
from ...threads import get_num_threads
from .. import memory
from .planning import Pass, Plan, field_bytes, fit_bytes
from .processing import Processing, summed
from .runner import Progress, Runner, is_coherent
from .step import AnyStep, Step

BLOCK_BYTES_PER_THREAD = 2**24


class Measured(NamedTuple):
    """A scan after one pass, with the flat-field and the stuck pixels of its whole detector."""

    step: Processing
    summary: Any
    field: FlatField
    stuck: np.ndarray


def made_ready(step: Step, runner: Runner, plan: Plan, folder: Path, progress: Progress) -> Step:
    """Return the step that corrects slabs. It reads a copy in `folder`, if the `plan` has one."""
    step = unpacked(step, runner, plan.unpacked, folder, progress)
    if not (isinstance(step, Processing) and step.needs_fit):
        return step
    if defects := _own_defects(step):
        return replace(step, defects=defects)
    scan = measure(step, runner, folder, progress)
    if not runner.is_remote and plan.n_bytes + field_bytes(step, len(scan.stuck)) < runner.limit:
        step = replace(step, measured_field=scan.field)
    return replace(step, defects=fit([scan], runner, progress))


def unpacked(
    step: AnyStep, runner: Runner, rows: range, folder: Path, progress: Progress
) -> AnyStep:
    """Copy `rows` of the compressed frames to `folder`, each chunk once, and survey the step.

    A slab takes a few rows of every frame, so it could otherwise decompress the whole scan.
    """
    if len(rows) < step.frames.shape[1]:  # the copy will lack rows that the survey reads
        step = step.surveyed()
    if not rows:
        return step
    (path := folder / "unpacked").write_bytes(b"")
    os.truncate(path, total := unpacked_bytes(step, rows))
    block_bytes = min(BLOCK_BYTES_PER_THREAD * get_num_threads(), runner.limit // 5)
    copies, offset = [], 0
    for frames in step.all_frames:
        if frames.compressed_chunk_shape:
            shape = len(frames), len(rows), frames.shape[2]
            copy = RawImages.in_a_row(path, offset, shape, frames.dtype)
            work = partial(_copy_block, frames, replace(copy, is_shared=runner.is_remote), rows)
            for n_bytes in runner.map(work, _blocks(frames, rows, block_bytes)):
                progress("unpacking", offset := offset + n_bytes, total)
            frames = replace(Frames.whole(copy), window=(rows.start, frames.shape[1]))
        copies.append(frames)
    return step.with_frames(copies).surveyed()


def unpacked_bytes(step: Step, rows: range) -> int:
    packed = [frames for frames in step.all_frames if frames.compressed_chunk_shape]
    return len(rows) * sum(len(each) * each.shape[2] * each.dtype.itemsize for each in packed)


def _blocks(frames: Frames, rows: range, block_bytes: int) -> Iterator[tuple[slice, range]]:
    """Yield blocks of whole chunks: as tall as `block_bytes` allows, then with as many frames."""
    depth, height = frames.compressed_chunk_shape or (1, 1)
    n_lines = block_bytes // (frames.shape[2] * frames.dtype.itemsize)
    height *= max(1, n_lines // (depth * height))
    depth *= max(1, n_lines // (depth * min(height, len(rows))))
    for which in runs(frames.indices // depth, step=0):
        for top in range(rows.start // height * height, rows.stop, height):
            yield which, range(max(top, rows.start), min(top + height, rows.stop))


def _copy_block(frames: Frames, copy: RawImages, rows: range, block: tuple[slice, range]) -> int:
    which, part = block
    values = frames[which].read(part)
    if copy.is_shared and is_coherent(copy.files[0]):  # only the worker knows what it has mounted
        copy = replace(copy, is_shared=False)
    copy.write(range(which.start, which.stop), part.start - rows.start, values)
    return values.nbytes


def _own_defects(step: Processing) -> Any:
    """Return the option `defects_from` if it was fitted to this very scan, and needs no more."""
    from ...methods.auto.defects import read_defects

    if step.options["defects_from"] is None or step.options["bad_pixels"] is not None:
        return None
    defects, middle = read_defects(step.options["defects_from"]), step.frames.shape[1] // 2
    row = range(middle, middle + 1)
    as_taken = step.attenuation(row, np.argsort(step.normalization.order))
    return defects if defects.is_of(as_taken.swapaxes(0, 1), row) else None


def measure(
    step: Processing, runner: Runner, folder: Path, progress: Progress, n_scans: int = 1
) -> Measured:
    """Read a surveyed scan once. A summary that would crowd the memory is kept in `folder`."""
    deringer, n_z = step.make_deringer("cpu"), step.frames.shape[1]
    n_bytes = n_scans * deringer.summary_bytes(n_z)
    is_held = 4 * n_bytes + fit_bytes(step, deringer, n_scans) < runner.limit
    work, fields = Pass(step, n_scans=n_scans, held_bytes=n_bytes * is_held), {}
    stuck = np.zeros(step.frames.shape[1:], bool)

    def parts() -> Iterator[Any]:
        n_done = 0
        for result in runner.results(work, [range(n_z)], folder):
            part, fields[result.rows.start], stuck[result.rows] = result.measured
            yield part
            progress("measuring", n_done := n_done + len(result.rows), n_z)

    summary = summed(deringer, parts(), None if is_held else folder)
    return Measured(step, summary, FlatField.joined([fields[z] for z in sorted(fields)]), stuck)


def fit(scans: Sequence[Measured], runner: Runner, progress: Progress) -> Any:
    """Fit the defects that some scans share, on this machine, with the options of the first."""
    deringer = scans[0].step.make_deringer("cpu" if runner.is_remote else None)
    flats = [flat for step, _, field, _ in scans if (flat := step.flat_of(field)) is not None]
    summaries, flat = [scan.summary for scan in scans], np.mean(flats, axis=0) if flats else None
    memory.give_back()
    defects = deringer.fit(summaries, flat, 2 * runner.limit // 3, partial(progress, "fitting"))
    memory.give_back()
    stuck = np.any([scan.stuck for scan in scans], axis=0) & ~defects.repairs.mask(defects.shape)
    return defects.with_masks(np.zeros_like(stuck), stuck)
