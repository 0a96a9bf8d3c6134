"""`correct_file`: a scan on disk to a corrected one, within a memory limit."""

import logging
import math
import os
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..errors import BackendError, InputError, OptionError
from ..io.frames import Frames
from ..io.opening import Source, open_scan
from ..io.raw import RawImages
from ..io.scan import Scan
from ..methods.base import Outcome
from . import memory, safety, unpacking
from .job import Job, make_job
from .local import LocalRunner
from .planning import Plan
from .slabs import SlabResult
from .workspace import Workspace

log = logging.getLogger("nabu_rings")

# Called with the stage ("unpacking" or "correcting"), and the work done and in all.
Progress: TypeAlias = Callable[[str, int, int], object]

# More values than this without a logarithm point to wrong flats, darks or data kind.
SUSPICIOUS_SHARE = 0.1


class Runner(Protocol):
    """See `LocalRunner`. Results may come in any order."""

    def plan(self, todo: list[range], most_rows: int | None = None) -> Plan: ...

    def run(self, job: Job, plan: Plan, target: RawImages) -> Generator[SlabResult, None, None]: ...

    def copy_frames(
        self, frames: Frames, rows: range, copy: RawImages, block_bytes: int
    ) -> Iterator[int]: ...


@dataclass(frozen=True, eq=False)
class Correction:
    """What `correct_file` did.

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
        The time of this run, and the size of the float32 values that it corrected.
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

    @property
    def throughput(self) -> float:
        """Bytes of output a second."""
        return self.n_bytes / self.seconds


def correct_file(
    input: str | os.PathLike[str] | Scan,
    output: str | os.PathLike[str],
    method: str | None = None,
    *,
    backend: str = "auto",
    dataset: str | None = None,
    layout: str | None = None,
    flats: Source = None,
    darks: Source = None,
    angles: Source = None,
    data_kind: str | None = None,
    rows: str | tuple[int, int] | slice | range | None = None,
    format: str | None = None,
    max_memory: int | str | None = None,
    scheduler: Any = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Correction:
    """Remove the rings from a scan on disk, of any size, and write it ready to reconstruct.

    The input is never changed, and the output appears only when it is complete. What is assumed
    about the scan is logged to the ``nabu_rings`` logger, and returned.

    Parameters
    ----------
    input
        A path that `open_scan` takes, or a `Scan`.
    output
        A file; for TIFF, a name that does not end in ``.tif`` makes a folder of numbered images.
    method, backend, **options
        As for `remove_rings`.
    dataset, layout, flats, darks, angles
        As for `open_scan`.
    data_kind
        ``"counts"``, ``"transmission"`` or ``"attenuation"``. By default the values decide.
    rows
        ``(start, stop)``: write these detector rows only, with the values that a whole run gives.
    format
        ``"nxtomo"``, ``"dxchange"``, ``"hdf5"`` or ``"tiff"``. By default the input's, unless the
        name of the output says otherwise.
    max_memory
        Bytes, or a text such as ``"2GB"``. By default half of what is free.
    scheduler
        A running Dask cluster to do the work: its address, scheduler file, client or cluster
        object. `max_memory` is then for each worker.
    overwrite
        Replace an existing output.
    resume
        Finish an interrupted run, if there is one.
    progress
        Called as ``progress(stage, done, total)``. The stage is ``"correcting"``, counted in rows,
        after ``"unpacking"``, in bytes, if a compressed scan needs that.

    Returns
    -------
    Correction
        Counts, maps, notes and timing.

    Examples
    --------
    >>> done = correct_file("scan.nx", "fixed.nx", max_memory="4GB")    # doctest: +SKIP
    >>> print(*done.notes, sep="\\n")                                    # doctest: +SKIP
    """
    reading: dict[str, Any] = {"dataset": dataset, "layout": layout}
    reading |= {"flats": flats, "darks": darks, "angles": angles}
    if not isinstance(input, Scan):
        input = open_scan(input, **reading)
    elif given := [name for name, value in reading.items() if value is not None]:
        raise OptionError(f"the input is an open Scan: give {given[0]} to open_scan instead")
    with job_and_runner(
        input,
        output,
        max_memory,
        scheduler,
        method=method,
        options=options,
        backend=backend,
        rows=rows,
        format=format,
        data_kind=data_kind,
    ) as (job, runner):
        done = run_job(job, runner, overwrite, resume, progress)
    Outcome(done.n_filled).warn(stacklevel=2)
    return done


@contextmanager
def job_and_runner(
    scan: Scan,
    output: str | os.PathLike[str],
    max_memory: int | str | None,
    scheduler: Any,
    **choices: Any,
) -> Iterator[tuple[Job, Runner]]:
    """`make_job`, and what runs it: this machine, or the Dask cluster of `scheduler`."""
    limit = memory.memory_limit(max_memory)
    if scheduler is None:
        job = make_job(scan, output, **choices)
        yield job, LocalRunner(job, limit)
        return
    try:
        from .cluster_runner import job_on_cluster
    except ModuleNotFoundError as error:
        raise BackendError(
            f"a scheduler needs Dask ({error}): install it with `pip install 'dask[distributed]'`"
        ) from error
    each = None if max_memory is None else limit
    with job_on_cluster(scheduler, each, scan, output, **choices) as planned:
        yield planned


def run_job(
    job: Job,
    runner: Runner,
    overwrite: bool = False,
    resume: bool = False,
    progress: Progress | None = None,
) -> Correction:
    started = time.perf_counter()
    output, notes, warnings = job.output, list(job.notes), list(job.warnings)
    safety.check_destination(output, overwrite)
    for note in notes:
        log.info("%s", note)
    for warning in warnings:
        log.warning("%s", warning)

    def warn(warning: str) -> None:
        warnings.append(warning)
        log.warning("%s", warning)

    workspace = Workspace(job)
    try:
        with workspace.locked():
            safety.check_destination(output, overwrite)  # another run may have just finished
            fingerprint = job.fingerprint()
            target = workspace.reopen() if resume and workspace.has_work() else None
            n_resumed = int(workspace.is_written.sum())
            if n_resumed:
                notes.append(f"resuming: {n_resumed} of {len(output.rows)} rows are done")
                log.info("%s", notes[-1])
            _fill(workspace, runner, target, progress or (lambda *_: None), warn)
            workspace.check_unchanged(fingerprint, "during the run")

            n_filled, maps = workspace.gather()
            n_dead = int(maps["dead_pixels"].sum()) if "dead_pixels" in maps else 0
            share = (n_filled + n_dead * job.scan.shape[0]) / math.prod(output.shape)
            if share > SUSPICIOUS_SHARE:
                warn(f"{share:.0%} of the values were filled: check the flats, darks and data kind")
            workspace.publish({"n_dead_pixels": n_dead, "n_filled": n_filled}, maps)
    except OSError as error:
        hint = "; mend that, then give --resume" if workspace.has_work() else ""
        reason = os.strerror(error.errno) if error.errno else " ".join(str(error).split())
        where = f" ({error.filename})" if error.filename else ""
        raise InputError(f"writing {output.path} failed: {reason}{where}{hint}") from error

    n_bytes = 4 * math.prod(output.shape) // len(output.rows) * (len(output.rows) - n_resumed)
    return Correction(
        output=output.path,
        format=output.format,
        rows=output.rows,
        method=job.method,
        options=job.options,
        backend=job.backend,
        n_dead_pixels=n_dead,
        n_filled=n_filled,
        maps=maps,
        notes=notes,
        warnings=warnings,
        seconds=time.perf_counter() - started,
        n_bytes=n_bytes,
    )


def _fill(
    workspace: Workspace,
    runner: Runner,
    target: RawImages | None,
    progress: Progress,
    warn: Callable[[str], None],
) -> None:
    """Correct and write the rows that are not yet in the workspace."""
    job, n_rows = workspace.job, len(workspace.output.rows)
    plan = runner.plan(workspace.todo())
    if plan.n_bytes > plan.limit:
        warn(f"the smallest slab takes {memory.in_words(plan.n_bytes)}, which is over the limit")
    if target is None and workspace.has_work():
        warn(f"the interrupted run in {workspace.folder} is not resumed: starting again")
    if target is None:
        workspace.clear()
    safety.check_disk(workspace.folder.parent, disk_bytes(job, plan))
    target = target or workspace.create()
    # An output that is larger than the memory allowed would only push other files out of the cache.
    target = replace(target, spares_cache=4 * math.prod(target.shape) > plan.limit)

    while plan.slabs:
        if plan.unpacks:
            scan = unpacking.unpack(
                job.scan,
                plan.loaded,
                workspace.unpacked,
                plan.limit,
                lambda done, total: progress("unpacking", done, total),
                runner.copy_frames,
            )
            job = replace(job, scan=scan)
        progress("correcting", int(workspace.is_written.sum()), n_rows)
        most_rows = max(len(slab.rows) for slab in plan.slabs)
        try:
            with closing(runner.run(job, plan, target)) as results:
                for result in results:
                    workspace.add(result)
                    progress("correcting", int(workspace.is_written.sum()), n_rows)
            break
        except MemoryError:  # another program may have taken the GPU's memory since the plan
            if most_rows == 1:
                raise
        log.info("out of memory: going on with smaller slabs")
        plan = runner.plan(workspace.todo(), most_rows // 2)
    if workspace.todo():
        raise RuntimeError(f"the runner left out rows {workspace.todo()}")


def disk_bytes(job: Job, plan: Plan) -> int:
    """What running `plan` adds to the disk, at most."""
    n_angles, _, n_x = job.scan.shape
    n_rows = sum(len(slab.rows) for slab in plan.slabs)
    # Beside the frames: a flat, a dark, and the maps twice. Beside each TIFF image: its header.
    n_bytes = 4 * (n_angles + 8) * n_rows * n_x + 2**16
    n_bytes += 2**13 * job.output.shape[0] if job.output.format == "tiff" else 0
    return n_bytes + (unpacking.disk_bytes(job.scan, plan.loaded) if plan.unpacks else 0)
