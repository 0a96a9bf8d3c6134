"""Keeping two runs from writing to one place, on any file system."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import filelock

from .errors import InputError

# What Lustre without `flock`, NFS without its lock service, and some shared folders answer.
NO_LOCKS = (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS)


@contextmanager
def holding(path: Path, if_held: str) -> Iterator[None]:
    """Hold the lock file `path`, or raise an `InputError` with the text `if_held`.

    Where the file system has no locks, the file ``PATH.held`` exists for as long as it is held.
    """
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=0))
        except filelock.Timeout:
            raise InputError(if_held) from None
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
            mark = path.with_name(f"{path.name}.held")
            try:
                held.enter_context(filelock.SoftFileLock(mark, timeout=0))
            except filelock.Timeout:  # a run that was killed on another machine leaves it behind
                raise InputError(f"{if_held}. If that has ended, remove {mark}") from None
        yield
