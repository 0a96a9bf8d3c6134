"""Numba compilation: on first use, for one signature, without the GIL, and kept on disk.

Numba's own cache is not used. It cannot load from a folder that it cannot write, and it does not
see edits to the helpers and constants that a function imports.
"""

import hashlib
import inspect
import logging
import pickle
import re
import sys
from collections.abc import Callable
from functools import cache, partial, update_wrapper
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numba
from numba import types
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from .. import caches
from ..threads import first_use_lock

log = logging.getLogger(__name__)

NO_CACHE = (
    "compiled code cannot be saved, so every run compiles again:"
    f" set {caches.ENVIRONMENT_VARIABLE} to a folder that you can write"
)
CHECKSUM_BYTES = 32


def reads(dtype: Any, ndim: int) -> Any:
    """Return the type of a read-only array argument. It has any strides, so views share a build."""
    return types.Array(dtype, ndim, "A", readonly=True)


def writes(dtype: Any, ndim: int) -> Any:
    """Return the type of an array argument that is written."""
    return types.Array(dtype, ndim, "A")


def dense(dtype: Any, ndim: int) -> Any:
    """Return the type of a contiguous array argument."""
    return types.Array(dtype, ndim, "C")


class Compiled:
    """A function that is compiled, or loaded from the cache, when it is first called."""

    def __init__(self, function: Callable[..., Any], argument_types: tuple[Any, ...]) -> None:
        update_wrapper(self, function)
        self._definition, self._built = (function, argument_types), None
        FUNCTIONS.add(self)

    def __call__(self, *arguments: Any) -> Any:
        return (self._built or self.build())(*arguments)

    def build(self) -> Any:
        with first_use_lock:
            self._built = self._built or _build(*self._definition)
        return self._built

    def saved_in(self) -> Path | None:
        """Return the folder that holds the compiled code, or None if there is none."""
        return CodeCache(*self._definition).find()[0]


FUNCTIONS: WeakSet[Compiled] = WeakSet()  # those of the modules imported so far


def compiled(*argument_types: Any) -> Callable[[Callable[..., Any]], Compiled]:
    """Compile a function that Python calls."""
    return partial(Compiled, argument_types=argument_types)


def helper(function: Callable[..., Any]) -> Any:
    """Compile a small function that only compiled code calls.

    It counts no references, so it must not return an array: that would be freed twice.
    """
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=True, _nrt=False, **no_wrappers)


def _build(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    built = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    built._cache = CodeCache(function, argument_types)
    built.compile(argument_types)
    built.disable_compile()
    return built


def processor() -> tuple[str, str, str]:
    """Return the system, name and features that Numba compiles for. They may not be the host's."""
    return cpu_target.target_context.codegen().magic_tuple()


def folders() -> list[Path]:
    """Return the folders to load from. New code is saved in the first that can be written."""
    installed = Path(__file__).parent / "__pycache__"
    return [Path(numba.config.CACHE_DIR or installed), caches.user_folder()]


class CodeCache(NullCache):
    """One function's file, named by all that its code depends on. Numba loads and saves it."""

    def __init__(self, function: Callable[..., Any], argument_types: tuple[Any, ...]) -> None:
        conditions = (
            _source_digest(Path(inspect.getfile(function))),
            argument_types,
            serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()]),
            [item for item in function.__globals__.items() if isinstance(item[1], int | float)],
            processor(),
            (sys.version_info[:2], numba.__version__),
            (numba.config.BOUNDSCHECK, int(numba.config.OPT)),
        )
        digest = hashlib.sha256(repr(conditions).encode()).hexdigest()[:24]
        self.file_name = f"{function.__module__}.{function.__name__}-{digest}.nbc"

    def find(self) -> tuple[Path | None, bytes]:
        """Return the folder and the content of the first stored copy that is not damaged."""
        for folder in folders():
            try:
                stored = (folder / self.file_name).read_bytes()
            except OSError:
                continue
            if stored[:CHECKSUM_BYTES] == hashlib.sha256(stored[CHECKSUM_BYTES:]).digest():
                return folder, stored[CHECKSUM_BYTES:]
        return None, b""

    def load_overload(self, signature: Any, context: Any) -> Any:
        if not (content := self.find()[1]):
            _log_once(logging.INFO, "compiling for this processor: only the first run needs this")
            return None
        rtsys.initialize(context)  # not the whole compiler, which is slow to import
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        content = serialize.dumps(result._reduce())
        stored = hashlib.sha256(content).digest() + content
        if not any(caches.try_to_write(folder / self.file_name, stored) for folder in folders()):
            _log_once(logging.WARNING, NO_CACHE)


@cache
def _source_digest(path: Path) -> bytes:
    """Hash a module and the modules of this folder that it imports."""
    source = path.read_bytes()
    names = re.findall(r"^from (?:\.+cpu)?\.(\w+) import", source.decode(), re.MULTILINE)
    imported = [Path(__file__).with_name(f"{name}.py") for name in names]
    others = [_source_digest(other) for other in imported if other.exists()]
    return hashlib.sha256(b"".join([source, *others])).digest()


@cache
def _log_once(level: int, message: str) -> None:
    log.log(level, message)
