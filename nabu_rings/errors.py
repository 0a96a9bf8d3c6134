"""The errors that a user can fix, the warnings, and how their messages name an option."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager


class RingsError(Exception):
    """The base class. The command line prints these as one line and exits with status 2."""


class InputError(RingsError, ValueError):
    """An array or a file cannot be used as it is."""


class IsVolumeError(InputError):
    """What was opened as a scan holds reconstructed slices."""


class OptionError(RingsError, ValueError):
    """An option is unknown, or has a value that it does not accept."""


class OutputError(InputError, OSError):
    """An output cannot be written, for example because the disk is full. `errno` says why."""


class BackendError(RingsError, RuntimeError):
    """What was asked for needs a package, a device or a service that is not there."""


class NonFiniteWarning(UserWarning):
    """Values were filled from their neighbours: NaN, infinities, or intensities of zero or less."""


class BackendWarning(UserWarning):
    """There is a GPU, but it cannot be used or failed its self-check, so the CPU is used."""


class DataKindWarning(UserWarning):
    """An array was filtered as it is, but its values look like the wrong kind for the method."""


class NoRingsWarning(UserWarning):
    """No centre of rings was found in the slices, so they were left as they are."""


def flag(name: str, value: str | bool | None = None) -> str:
    """Name an argument in a message, both as a command line flag and as a Python keyword."""
    typed = f"--{name.replace('_', '-')}" + (f" {value}" if isinstance(value, str) else "")
    return f"{typed} (in Python, {name}={'...' if value is None else repr(value)})"


def without_python_names(message: str) -> str:
    """Remove the Python keywords that `flag` put in a message."""
    return re.sub(r" \(in Python, \w+=[^()]*\)", "", message)


def one_line(error: BaseException) -> str:
    """Return the message of another library's error as one line."""
    return " ".join(str(error).split()) or type(error).__name__


def output_error(message: str, errno: int | None) -> OutputError:
    """Make an `OutputError` that prints as `message` alone."""
    error = OutputError(message)
    error.errno = errno
    return error


@contextmanager
def naming_failed_writes(path: os.PathLike[str]) -> Iterator[None]:
    """Turn an `OSError` into an `OutputError` that names the output."""
    try:
        yield
    except RingsError:
        raise
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else one_line(error)
        where = f" ({error.filename})" if error.filename else ""
        raise output_error(f"writing {path} failed: {reason}{where}", error.errno) from error
