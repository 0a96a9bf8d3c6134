"""Telling, without opening it in HDF5, whether a program on any machine is writing a file."""

import os
from pathlib import Path

SIGNATURE = b"\x89HDF\r\n\x1a\n"
# In the superblock: its version, and from version 3 the flags that an open writer has set.
VERSION_AT, FLAGS_AT = 8, 11


def is_in_use(path: Path) -> bool:
    """Return whether an HDF5 file is marked as open for writing, or locked by its writer."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        start = file.read(FLAGS_AT + 1)
        if len(start) <= FLAGS_AT or not start.startswith(SIGNATURE):
            return False
        if (is_marked := start[VERSION_AT] >= 3 and start[FLAGS_AT] != 0) or os.name != "posix":
            return is_marked
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # closing the file releases it
        except OSError as error:
            return isinstance(error, BlockingIOError)  # other errors: the file system has no locks
    return False
