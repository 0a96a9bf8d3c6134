"""The folder ``OUTPUT.partial``, where an output is made. It takes its name only when complete.

It holds a lock, the job's fingerprint, the unfinished output, and one small file a slab written.
"""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import h5py
import numpy as np

from ..errors import InputError, RingsError
from ..io import hdf5_writer, record, tiff_scans, tiff_writer
from ..io.frames import Frames, runs
from ..io.raw import RawImages
from .job import Job
from .slabs import SlabResult, checksum


class Workspace:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.output = output = job.output
        self.folder = output.path.with_name(f"{output.path.name}.partial")
        self.lock = self.folder / "lock"
        self.fingerprint = self.folder / "job.json"
        self.unfinished = self.folder / "unfinished"
        self.journal = self.folder / "slabs"
        self.unpacked = self.folder / "unpacked"
        self.permits = self.folder / "permits"  # of a cluster's workers
        self.replaced = self.folder / "replaced"
        self.side_record = self.folder / "record"
        self.record = self.unfinished
        if output.format == "tiff":
            inside = self.unfinished / tiff_scans.RECORD_NAME
            self.record = inside if output.is_folder else self.side_record
        self.is_written = np.zeros(len(output.rows), bool)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Work that is left unfinished stays for a later run, unless there is none."""
        self.folder.mkdir(exist_ok=True)
        if set(self.folder.iterdir()) - {self.lock, *self._contents()}:
            raise InputError(f"{self.folder} holds other files: move it, or choose another output")
        lock = filelock.FileLock(self.lock, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another run is writing {self.output.path}") from None
        try:
            yield
        finally:
            _remove(self.unpacked)
            if not self.has_work():
                self.clear()
                with suppress(OSError):  # Windows cannot remove a lock that is held
                    self.lock.unlink()
            lock.release()
            with suppress(OSError):  # it is not empty
                self.folder.rmdir()

    def has_work(self) -> bool:
        return self.fingerprint.exists() and any(self.journal.glob("*.npz"))

    def clear(self) -> None:
        for path in self._contents():
            _remove(path)

    def _contents(self) -> list[Path]:
        """The fingerprint is first: without it, the rest counts for nothing."""
        work = [self.journal, self.unfinished, self.side_record, self.unpacked, self.replaced]
        return [self.fingerprint, self.permits, *work]

    def create(self) -> RawImages:
        self.clear()
        description = self.job.description()
        if self.output.format == "tiff":
            tiff_writer.create(self.unfinished, self.record, self.output, description)
        else:
            hdf5_writer.create(self.unfinished, self.output, description)
        self.journal.mkdir()
        self.fingerprint.write_text(json.dumps(self.job.fingerprint()))
        return self._pixels()

    def reopen(self) -> RawImages | None:
        """Go on from an earlier run, taking the slabs that are intact. None if nothing is."""
        try:
            before = json.loads(self.fingerprint.read_text())
        except ValueError:
            return None
        self.check_unchanged(before, "since the interrupted run; leave out --resume to start again")
        try:
            target = self._pixels()
            h5py.File(self.record, "r").close()
        except (OSError, KeyError, RingsError):
            return None
        for path in self.journal.iterdir():
            try:
                result = _load(path)
                is_intact = self._checksum(target, result.rows) == result.checksum
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
                is_intact = False
            if is_intact:
                self.is_written[self._place(result.rows)] = True
            else:
                path.unlink()
        return target

    def check_unchanged(self, before: dict[str, str], since: str) -> None:
        for name, value in self.job.fingerprint().items():
            if before.get(name) != value:
                raise InputError(f"{name} changed {since}")

    def todo(self) -> list[range]:
        left = np.flatnonzero(~self.is_written) + self.output.rows.start
        return [range(int(left[run][0]), int(left[run][-1]) + 1) for run in runs(left)]

    def add(self, result: SlabResult) -> None:
        """Nothing waits for the disk here. After a crash, the checksums tell what reached it."""
        facts = [result.rows.start, result.rows.stop, result.n_filled, result.checksum]
        arrays = {f"map_{name}": values for name, values in result.maps.items()}
        arrays["facts"] = np.array(facts, np.int64)
        np.savez(self.journal / f"{result.rows.start}.npz", **arrays)  # type: ignore[arg-type]
        self.is_written[self._place(result.rows)] = True

    def gather(self) -> tuple[int, dict[str, np.ndarray]]:
        """The number of values filled, and the maps, of all the slabs."""
        n_filled, maps = 0, {}
        for result in map(_load, self.journal.iterdir()):
            n_filled += result.n_filled
            for name, values in result.maps.items():
                if name not in maps:
                    maps[name] = np.zeros((len(self.output.rows), *values.shape[1:]), values.dtype)
                maps[name][self._place(result.rows)] = values
        return n_filled, dict(sorted(maps.items()))

    def publish(self, counts: dict[str, int], maps: dict[str, np.ndarray]) -> None:
        with h5py.File(self.record, "r+") as file:
            record.write_results(file, counts, maps)
        # Else a crash of the machine could leave the name on a file that is partly zeros.
        for path in (
            self.unfinished.iterdir() if self.output.is_folder else {self.unfinished, self.record}
        ):
            with open(path, "r+b") as written:
                os.fsync(written.fileno())
        path = self.output.path
        if self.record == self.side_record:
            _remove(path)  # an old output must not be seen with the new record
            shutil.copyfile(self.record, self.replaced)
            os.replace(self.replaced, tiff_scans.record_path(path))
        elif self.output.is_folder and path.exists():
            os.replace(path, self.replaced)
        os.replace(self.unfinished, path)
        self.clear()

    def _pixels(self) -> RawImages:
        writer = tiff_writer if self.output.format == "tiff" else hdf5_writer
        return writer.pixels(self.unfinished, self.output)

    def _place(self, rows: range) -> slice:
        return slice(rows.start - self.output.rows.start, rows.stop - self.output.rows.start)

    def _checksum(self, target: RawImages, rows: range) -> int:
        written = Frames.whole(target, self.output.layout)
        place = range(len(self.output.rows))[self._place(rows)]
        # As many frames at a time as make one sinogram, which any memory limit has room for.
        step = max(1, len(written) // len(rows))
        pieces = (written[i : i + step].read(place) for i in range(0, len(written), step))
        return sum(map(checksum, pieces)) % 2**32


def _load(path: Path) -> SlabResult:
    with open(path, "rb") as file, np.load(file) as arrays:
        start, stop, n_filled, sum_of_bits = arrays["facts"].tolist()
        maps = {name[4:]: arrays[name] for name in arrays if name.startswith("map_")}
    return SlabResult(range(start, stop), n_filled, maps, sum_of_bits)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
