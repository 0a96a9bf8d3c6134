"""Where a figure or a report may be written. It takes its name only when complete."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError, OptionError
from ..io.scan import Scan


def checked_place(
    name: str | os.PathLike[str], suffixes: Collection[str], scan: Scan, overwrite: bool
) -> Path:
    """To be called before the work, so that none is wasted."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.suffix.lower() not in suffixes:
        raise OptionError(f"the name {path.name} must end in {' or '.join(suffixes)}")
    if not os.path.isdir(path.parent):
        raise InputError(f"the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"the folder {path.parent} cannot be written to")
    if os.path.exists(path):
        if not path.is_file():
            raise InputError(f"{path} exists and is not a plain file: choose another name")
        if any(path.samefile(file) for file in scan.files):
            raise InputError(f"{path} is the input, or holds part of it: choose another name")
        if not overwrite:
            raise InputError(f"{path} exists: give --overwrite to replace it")
    return path


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yields the temporary file to write, which has the same suffix."""
    unfinished = path.with_name(f".nabu-rings-{os.getpid()}.partial{path.suffix}")
    try:
        yield unfinished
        os.replace(unfinished, path)
    except OSError as error:
        raise InputError(f"writing {path} failed: {error.strerror or error}") from error
    finally:
        unfinished.unlink(missing_ok=True)
