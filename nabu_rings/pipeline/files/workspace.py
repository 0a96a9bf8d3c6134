"""The folder ``OUTPUT.partial``, where an output is made. It takes its name only when complete.

It holds a lock, the job's fingerprint, the unfinished output, and one small file a slab written.
"""

import json
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, RingsError, flag
from ...io.frames import runs
from ...io.raw import RawImages
from ...io.stamps import is_litter
from ...io.writer import Corrected, Target
from ...locks import holding
from . import safety
from .job import VERSION_KEY, Job
from .planning import checksum
from .runner import Progress, Runner, file_system
from .step import SlabResult

MIN_FLUSHED_BYTES = 2**26
# Elsewhere, reserving room may mean writing it.
RESERVING = ("ext4", "xfs")
LOCKS = ("lock", "lock.held")
# What this and earlier releases keep in the folder. The first validates the rest, so it goes first.
CONTENTS = "job.json slabs unfinished collected scratch replaced unpacked permits record side_file"


class Workspace:
    """The unfinished output of one job. `done` has the results of the slabs that it holds."""

    def __init__(self, job: Job) -> None:
        self.job, self.fingerprint = job, job.fingerprint()
        self.output = output = job.output
        self.folder = output.path.with_name(f"{output.path.name}.partial")
        self.unfinished = self.folder / "unfinished" / output.path.name
        self.collected = self.folder / "collected"  # slabs, for a writer that does not take them
        self.journal = self.folder / "slabs"
        self.scratch = self.folder / "scratch" / uuid.uuid4().hex
        self.takes_slabs = output.writer.takes_slabs(output)
        self.done: list[SlabResult] = []
        # Otherwise the disk finds room for each piece as it comes, which is slow and scatters them.
        is_large = self.takes_slabs and output.n_bytes > MIN_FLUSHED_BYTES
        self.reserves = is_large and file_system(self.folder) in RESERVING

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this run. Afterwards it is removed, unless it has unfinished work."""
        self.folder.mkdir(exist_ok=True)
        if not all(map(is_litter, set(os.listdir(self.folder)) - {*LOCKS, *CONTENTS.split()})):
            raise InputError(f"{self.folder} holds other files: move it, or choose another output")
        try:
            with holding(self.folder / LOCKS[0], f"another run is writing {self.output.path}"):
                try:
                    _remove(self.scratch.parent)
                    yield
                finally:
                    _remove(self.scratch.parent)
                    if not self.earlier_run():
                        self.clear()
                        with suppress(OSError):  # Windows cannot remove a lock that is held
                            (self.folder / LOCKS[0]).unlink()
        finally:
            with suppress(OSError):  # it is not empty
                self.folder.rmdir()

    def earlier_run(self) -> dict[str, str]:
        """Return the fingerprint of the run whose slabs are in the folder, if there are any."""
        with suppress(OSError, ValueError):
            if any(self.journal.glob("*.npz")):
                return dict(json.loads((self.folder / "job.json").read_text()))
        return {}

    def clear(self) -> None:
        for name in [*CONTENTS.split(), *filter(is_litter, os.listdir(self.folder))]:
            _remove(self.folder / name)

    def create(self) -> None:
        self.unfinished.parent.mkdir()
        if self.takes_slabs:
            self.output.writer.create(self.unfinished, self.output, self.job.description())
        else:
            self.collected.touch()
            os.truncate(self.collected, self.output.n_bytes)
        self.journal.mkdir()
        (self.folder / "job.json").write_text(json.dumps(self.fingerprint))

    def reopen(self) -> None:
        """Keep the intact slabs of an earlier run, unless another version computed them."""
        if (before := self.earlier_run()).get(VERSION_KEY) == self.fingerprint[VERSION_KEY]:
            hint = f"to start again, leave out {flag('resume', True)}"
            self.check_unchanged(before, f"since the interrupted run; {hint}")
            with suppress(OSError, KeyError, RuntimeError, RingsError):  # the output is damaged
                self.keep_intact_slabs()

    def keep_intact_slabs(self) -> None:
        """Read back what the journal lists. What does not have its checksum is `todo` again."""
        target, frames = self._target(), range(len(self.output.frames))
        known, self.done = {result.rows: result for result in self.done}, []
        for path in self.journal.glob("[0-9]*.npz"):
            with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                result = _load(path)
                # As many frames at a time as make one sinogram, which any limit has room for.
                rows, n = self.output.own_rows(result.rows), max(1, len(frames) // len(result.rows))
                pieces = (target.read(frames[i : i + n], rows) for i in frames[::n])
                if sum(map(checksum, pieces)) % 2**32 == result.checksum:
                    self.done.append(known.get(result.rows, result))
                    continue
            path.unlink()

    def check_unchanged(self, before: dict[str, str], since: str) -> None:
        now = self.job.fingerprint()
        for name in now | before:
            if before.get(name) != now.get(name):
                raise InputError(f"{name} changed {since}")

    @property
    def n_done(self) -> int:
        return sum(len(result.rows) for result in self.done)

    def todo(self) -> list[range]:
        left = sorted(set(self.output.rows).difference(*(result.rows for result in self.done)))
        return [range(left[run][0], left[run][-1] + 1) for run in runs(np.array(left))]

    def target(self, runner: Runner) -> Target:
        """Return where the slabs go. A large output is sent to the disk while it is computed.

        It also leaves the file cache, so that the same few pages serve for all of it. What will
        be read again stays there: collected slabs, and those of a cluster if they fit.
        """
        target, n_bytes = self._target(), self.output.n_bytes
        if n_bytes <= min(runner.limit, MIN_FLUSHED_BYTES) or not self.takes_slabs:
            return target
        for path in target.images.files if self.reserves else ():
            with open(path, "r+b") as file:
                os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
        drops = n_bytes > runner.limit or not runner.is_remote
        return replace(target, images=replace(target.images, flushes=True, drop_page_cache=drops))

    def _target(self) -> Target:
        output = self.output
        if self.takes_slabs:
            return output.writer.open(self.unfinished, output)
        if self.collected.stat().st_size != output.n_bytes:
            raise OSError(f"{self.collected} is truncated")
        images = RawImages.in_a_row(self.collected, 0, output.shape, output.dtype)
        return Target(images, output.layout)

    def add(self, result: SlabResult) -> None:
        """Record a written slab. It may not be on the disk yet: `reopen` tests its checksum."""
        rows = result.rows
        facts = [rows.start, rows.stop, result.n_filled, result.n_clipped, result.checksum]
        arrays: dict[str, Any] = {f"map_{name}": values for name, values in result.maps.items()}
        np.savez(self.journal / f"{rows.start}.npz", facts=np.array(facts, np.int64), **arrays)
        self.done.append(result)

    def gather(self) -> SlabResult:
        """Add up the counts of all the slabs, and join their maps."""
        done, whole = sorted(self.done, key=lambda r: r.rows.start), SlabResult(self.output.rows)
        for result in done:
            whole.n_filled += result.n_filled
            whole.n_clipped += result.n_clipped
            whole.middle_row += result.middle_row
        for name in sorted(done[0].maps):
            whole.maps[name] = np.concatenate([result.maps.pop(name) for result in done])
        return whole

    def publish(
        self,
        items: dict[str, Any],
        maps: dict[str, np.ndarray],
        overwrite: safety.Permission,
        limit: int,
        progress: Progress,
    ) -> None:
        """Finish the output, add its record, and give it its name. This can be run again."""
        output, made = self.output, self.unfinished.parent
        _remove(self.scratch)
        if not self.takes_slabs:
            _remove(made)
            made.mkdir()
            corrected = Corrected(self._target().images, limit, partial(progress, "writing"))
            output.writer.write(self.unfinished, output, items, corrected)
        output.finish(self.unfinished, items, maps)
        # Otherwise a crash of the machine could leave the name on a file that is partly zeros.
        for path in filter(Path.is_file, made.rglob("*")):
            with open(path, "r+b") as written:
                os.fsync(written.fileno())

        for path in safety.check_destination(output, overwrite):
            path.unlink()
        beside = [path for path in made.iterdir() if path != self.unfinished]
        # An old output must not be seen with the new record, and a folder cannot be replaced.
        if (beside or output.is_folder) and output.path.exists():
            _remove(self.folder / "replaced")
            os.replace(output.path, self.folder / "replaced")
        for path in [*beside, self.unfinished]:
            os.replace(path, output.path.with_name(path.name))
        self.clear()


def _load(path: Path) -> SlabResult:
    with open(path, "rb") as file, np.load(file) as arrays:
        start, stop, *counts = arrays["facts"].tolist()
        maps = {name[4:]: arrays[name] for name in arrays if name.startswith("map_")}
    return replace(SlabResult(range(start, stop), *counts), maps=maps)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
