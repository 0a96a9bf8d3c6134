"""What the readers tell the user: notes, warnings, and errors that name a file or a package."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from ..errors import BackendError, InputError, RingsError, one_line
from ..threads import first_use_lock

_said: ContextVar[tuple[list[str], list[str]]] = ContextVar("said")


@contextmanager
def collecting() -> Iterator[tuple[list[str], list[str]]]:
    """Yield the lists that get the notes and the warnings of the block, and of it alone."""
    token = _said.set(([], []))
    try:
        yield _said.get()
    finally:
        _said.reset(token)


def note(text: str) -> None:
    """Say what was assumed about the input that is being opened."""
    _said.get(([], []))[0].append(text)


def warn(text: str) -> None:
    """Say what looks wrong in the input that is being opened."""
    _said.get(([], []))[1].append(text)


@contextmanager
def naming_damage(path: object, format: str) -> Iterator[None]:
    """Turn the errors of a format's library, which have no common class, into an `InputError`."""
    try:
        yield
    except (RingsError, MemoryError):
        raise
    except Exception as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else one_line(error)
        raise InputError(f"{path} cannot be read as {format}: {cause}") from error


def require(module: str, extra: str) -> Any:
    """Import an optional package, or raise an error that names the extra which installs it."""
    try:
        with first_use_lock:
            return import_module(module)
    except ImportError as error:
        raise BackendError(
            f"this format needs the package {module.partition('.')[0]} ({error}): install it with"
            f" `pip install 'nabu_rings[{extra}]'`"
        ) from error
