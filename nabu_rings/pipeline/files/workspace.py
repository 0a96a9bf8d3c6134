"""The folder ``OUTPUT.partial``, where an output is made. It takes its name only when complete.

It holds a lock, the job's fingerprint, the unfinished output, and one small file a slab written.
"""

import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, RingsError, flag, output_error
from ...io.frames import runs
from ...io.raw import RawImages
from ...io.stamps import is_litter
from ...io.writer import Corrected, Target
from ...locks import holding
from . import safety
from .job import VERSION_KEY, Job
from .slabs import checksum
from .step import SlabResult

MIN_FLUSHED_BYTES = 2**26
LOCKS = ("lock", "lock.held")
# What this and earlier releases keep in the folder. The first validates the rest, so it goes first.
CONTENTS = "job.json slabs unfinished collected scratch replaced unpacked permits record side_file"


class Workspace:
    """The unfinished output of one job."""

    def __init__(self, job: Job) -> None:
        self.job, self.fingerprint = job, job.fingerprint()
        self.output = output = job.output
        self.folder = output.path.with_name(f"{output.path.name}.partial")
        self.stored_fingerprint = self.folder / "job.json"
        self.unfinished = self.folder / "unfinished" / output.path.name
        self.collected = self.folder / "collected"  # slabs, for a writer that does not take them
        self.journal = self.folder / "slabs"
        self.scratch = self.folder / "scratch"
        self.takes_slabs = output.writer.takes_slabs(output)
        self.is_written = np.zeros(len(output.rows), bool)
        self.middle_row: list[np.ndarray] = []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for this run. Afterwards it is removed, unless it has unfinished work."""
        self.folder.mkdir(exist_ok=True)
        if not all(map(is_litter, set(os.listdir(self.folder)) - {*LOCKS, *CONTENTS.split()})):
            raise InputError(f"{self.folder} holds other files: move it, or choose another output")
        try:
            with holding(self.folder / LOCKS[0], f"another run is writing {self.output.path}"):
                try:
                    _remove(self.scratch)
                    yield
                finally:
                    _remove(self.scratch)
                    if not self.has_work():
                        self.clear()
                        with suppress(OSError):  # Windows cannot remove a lock that is held
                            (self.folder / LOCKS[0]).unlink()
        finally:
            with suppress(OSError):  # it is not empty
                self.folder.rmdir()

    def has_work(self) -> bool:
        return self.stored_fingerprint.exists() and any(self.journal.glob("*.npz"))

    def is_this_job(self) -> bool:
        return self._earlier_fingerprint() == self.fingerprint

    def _earlier_fingerprint(self) -> dict[str, str]:
        with suppress(OSError, ValueError):
            return dict(json.loads(self.stored_fingerprint.read_text()))
        return {}

    def clear(self) -> None:
        for name in [*CONTENTS.split(), *filter(is_litter, os.listdir(self.folder))]:
            _remove(self.folder / name)

    def create(self) -> None:
        self.unfinished.parent.mkdir()
        if self.takes_slabs:
            self.output.writer.create(self.unfinished, self.output, self.job.description())
        else:
            with open(self.collected, "wb") as file:
                file.truncate(self.output.n_bytes)
        self.journal.mkdir()
        self.stored_fingerprint.write_text(json.dumps(self.fingerprint))

    def reopen(self) -> None:
        """Keep the intact slabs of an earlier run, unless another version computed them."""
        before = self._earlier_fingerprint()
        if before.get(VERSION_KEY) != self.fingerprint[VERSION_KEY]:
            return
        hint = f"to start again, leave out {flag('resume', True)}"
        self.check_unchanged(before, f"since the interrupted run; {hint}")
        with suppress(OSError, KeyError, RuntimeError, RingsError):  # the output is damaged
            self._keep_intact_slabs()

    def check_slabs(self) -> None:
        """Read back what other machines wrote. A network file system can lose the ends of rows."""
        self._keep_intact_slabs()
        if lost := self.todo():
            rows = f"rows {lost[0].start}:{lost[0].stop}"
            raise output_error(f"{rows} of {self.output.path} did not reach the disk whole", None)

    def _keep_intact_slabs(self) -> None:
        self.is_written[:] = False
        target = self._target()
        for path in self.journal.glob("[0-9]*.npz"):
            try:
                result = _load(path)
                is_intact = self._checksum(target, result.rows) == result.checksum
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                is_intact = False
            if is_intact:
                self.is_written[self._place(result.rows)] = True
            else:
                path.unlink()

    def target(self, limit: int) -> Target:
        """Return where the slabs go. A large output is sent to the disk while it is computed.

        One that is larger than `limit` also leaves the file cache, where it would only push other
        files out. Collected slabs stay there, since they are read again.
        """
        target, n_bytes = self._target(), self.output.n_bytes
        is_large = n_bytes > min(limit, MIN_FLUSHED_BYTES)
        if not (is_large and self.takes_slabs):
            return target
        images = replace(target.images, flushes=True, drop_page_cache=n_bytes > limit)
        return replace(target, images=images)

    def check_unchanged(self, before: dict[str, str], since: str) -> None:
        now = self.job.fingerprint()
        for name in now | before:
            if before.get(name) != now.get(name):
                raise InputError(f"{name} changed {since}")

    def todo(self) -> list[range]:
        left = np.flatnonzero(~self.is_written) + self.output.rows.start
        return [range(int(left[run][0]), int(left[run][-1]) + 1) for run in runs(left)]

    def add(self, result: SlabResult) -> None:
        """Record a written slab. It may not be on the disk yet: `reopen` tests its checksum."""
        rows = result.rows
        facts = [rows.start, rows.stop, result.n_filled, result.checksum, result.n_clipped]
        arrays = {f"map_{name}": values for name, values in result.maps.items()}
        arrays["facts"] = np.array(facts, np.int64)
        np.savez(self.journal / f"{rows.start}.npz", **arrays)  # type: ignore[arg-type]
        self.is_written[self._place(rows)] = True
        self.middle_row += result.middle_row

    def gather(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        """Add up the counts of all the slabs, and join their maps."""
        counts, maps = {"n_filled": 0, "n_clipped": 0}, {}
        for result in map(_load, self.journal.glob("[0-9]*.npz")):
            counts = {name: count + getattr(result, name) for name, count in counts.items()}
            for name, values in result.maps.items():
                if name not in maps:
                    maps[name] = np.zeros((len(self.output.rows), *values.shape[1:]), values.dtype)
                maps[name][self._place(result.rows)] = values
        counts["n_dead_pixels"] = int(np.sum(maps.get("dead_pixels", 0)))
        return counts, dict(sorted(maps.items()))

    def publish(
        self,
        items: dict[str, Any],
        maps: dict[str, np.ndarray],
        overwrite: safety.Permission,
        limit: int,
        progress: Callable[[str, int, int], object],
    ) -> None:
        """Finish the output, add its record, and give it its name. This can be run again."""
        output, made = self.output, self.unfinished.parent
        _remove(self.scratch)
        if not self.takes_slabs:
            _remove(made)
            made.mkdir()
            corrected = Corrected(self._collected_images(), limit, partial(progress, "writing"))
            output.writer.write(self.unfinished, output, items, corrected)
        output.finish(self.unfinished, items, maps)
        # Otherwise a crash of the machine could leave the name on a file that is partly zeros.
        for path in filter(Path.is_file, made.rglob("*")):
            _sync(path)

        safety.check_destination(output, overwrite)
        for path in safety.stale_files(output, overwrite):
            path.unlink()
        beside = [path for path in made.iterdir() if path != self.unfinished]
        # An old output must not be seen with the new record, and a folder cannot be replaced.
        if (beside or output.is_folder) and output.path.exists():
            _remove(self.folder / "replaced")
            os.replace(output.path, self.folder / "replaced")
        for path in [*beside, self.unfinished]:
            os.replace(path, output.path.with_name(path.name))
        self.clear()

    def _target(self) -> Target:
        if self.takes_slabs:
            return self.output.writer.open(self.unfinished, self.output)
        if self.collected.stat().st_size != self.output.n_bytes:
            raise OSError(f"{self.collected} is truncated")
        return Target(self._collected_images(), self.output.layout)

    def _collected_images(self) -> RawImages:
        return RawImages.in_a_row(self.collected, 0, self.output.shape, self.output.dtype)

    def _place(self, rows: range) -> slice:
        own = self.output.own_rows(rows)
        return slice(own.start, own.stop)

    def _checksum(self, target: Target, rows: range) -> int:
        frames, own = range(len(self.output.frames)), self.output.own_rows(rows)
        # As many frames at a time as make one sinogram, which any memory limit has room for.
        step = max(1, len(frames) // len(rows))
        pieces = (target.read(frames[i : i + step], own) for i in frames[::step])
        return sum(map(checksum, pieces)) % 2**32


def _load(path: Path) -> SlabResult:
    with open(path, "rb") as file, np.load(file) as arrays:
        start, stop, n_filled, *rest = arrays["facts"].tolist()
        maps = {name[4:]: arrays[name] for name in arrays if name.startswith("map_")}
    return SlabResult(range(start, stop), n_filled, maps, *rest)


def _sync(path: Path) -> None:
    with open(path, "r+b") as written:
        os.fsync(written.fileno())


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
