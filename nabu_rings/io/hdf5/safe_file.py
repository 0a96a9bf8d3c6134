"""Writing HDF5 so that a full disk or Ctrl-C is an ordinary exception.

HDF5 does not recover from a failed write: the file cannot be closed, and the process can crash. So
HDF5 writes through a Python file object that never fails. The object notes the first error, and
`SafeFile` raises it where that is safe.
"""

import io
import os
import signal
import threading
from pathlib import Path
from typing import Any

import h5py

# After an error, writes are kept in memory up to this size, since HDF5 may read its metadata back.
MAX_HELD_BYTES = 2**24
MAX_METADATA_BYTES = 2**17


class SafeFile(h5py.File):
    """An HDF5 file for a ``with`` block. Call `check` between large writes.

    In the mode ``"r+"``, the old part of the file changes only after the new part is on the disk.
    So a failed write leaves the file as it was.
    """

    def __init__(self, path: Path, mode: str, **settings: Any) -> None:
        self.disk, self.is_interrupted = _Disk(path, mode), False
        # Inside a method of `_Disk`, Ctrl-C would be a failed write. So it is only noted.
        self.handler: Any = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is threading.main_thread() and callable(self.handler):
            signal.signal(signal.SIGINT, self._note_interrupt)
        try:
            super().__init__(self.disk, mode, **settings)
        except BaseException:
            self._release(keep=False)
            raise

    def check(self) -> None:
        """Handle a Ctrl-C, or raise the first error of the disk, if there has been one."""
        if self.is_interrupted:
            self.is_interrupted = False
            self.handler(signal.SIGINT, None)
        if self.disk.error:
            raise self.disk.error

    def __exit__(self, *failure: Any) -> None:
        try:
            self.close()
        finally:
            self._release(keep=failure[0] is None)
        self.check()

    def _release(self, keep: bool) -> None:
        try:
            self.disk.finish(keep)
        finally:
            # The handler that `check` called may have put another in its place.
            if signal.getsignal(signal.SIGINT) == self._note_interrupt:
                signal.signal(signal.SIGINT, self.handler)

    def _note_interrupt(self, *_: Any) -> None:
        self.is_interrupted = True


class _Disk(io.RawIOBase):
    """A file whose writes are held in memory if they fail or would change its old content."""

    def __init__(self, path: Path, mode: str) -> None:
        self.file = io.FileIO(path, "w+" if mode == "w" else "r+")
        self.old_size = self.size = self.file.seek(0, os.SEEK_END)
        self.position = 0
        self.held: list[tuple[int, bytes]] = []
        self.n_held_bytes = 0
        self.error: OSError | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        start, view = self.position, memoryview(buffer).cast("B")
        count = 0
        try:
            self.file.seek(start)
            count = self.file.readinto(view) or 0
        except OSError as error:
            self.error = self.error or error
        view[count:] = bytes(len(view) - count)
        for offset, data in self.held:
            first, last = max(start, offset), min(start + len(view), offset + len(data))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        self.position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        start, view = self.position, memoryview(buffer).cast("B")
        n_old = max(0, min(len(view), self.old_size - start))
        if not self.error:
            try:
                self._write_at(start + n_old, view[n_old:])
            except OSError as error:
                self.error = error
        fits = len(view) <= MAX_METADATA_BYTES or self.n_held_bytes + len(view) <= MAX_HELD_BYTES
        if n_held := len(view) if self.error and fits else n_old:
            self.held.append((start, bytes(view[:n_held])))
            self.n_held_bytes += n_held
        self.position += len(view)
        self.size = max(self.size, self.position)
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        self.size = self.position if size is None else size
        return self.size

    def finish(self, keep: bool) -> None:
        """Apply the held writes, or undo everything. Then close the file."""
        with self.file:
            try:
                if keep and not self.error:
                    self.file.truncate(max(self.size, self.old_size))
                    if self.held:
                        os.fsync(self.file.fileno())
                    # The superblock is first in the file and last here: it gives the new size.
                    for offset, data in sorted(self.held, key=lambda write: write[0] == 0):
                        self._write_at(offset, memoryview(data))
                    return
            except OSError as error:
                self.error = error
            self.file.truncate(self.old_size)

    def _write_at(self, offset: int, view: memoryview) -> None:
        self.file.seek(offset)
        while view:
            view = view[self.file.write(view) :]
