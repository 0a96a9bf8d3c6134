"""Compiled functions on disk: one file for each, named by everything that its code depends on.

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
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from .. import caches

log = logging.getLogger(__name__)

SUFFIX = ".nbc"
CHECKSUM_BYTES = 32


def processor() -> tuple[str, str, str]:
    """Return the system, name and features that Numba compiles for. They may not be the host's."""
    return cpu_target.target_context.codegen().magic_tuple()


def folders() -> list[Path]:
    """Return the folders to load from. New code is saved in the first that can be written."""
    installed = Path(__file__).parent / "__pycache__"
    return [Path(numba.config.CACHE_DIR or installed), caches.user_folder()]


class CodeCache(NullCache):
    """The cache of one function, with the two calls that Numba makes."""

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
        self.file_name = f"{function.__module__}.{function.__name__}-{digest}{SUFFIX}"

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
            _announce_compiling()
            return None
        rtsys.initialize(context)  # not the whole compiler, which is slow to import
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # it holds addresses of this process
            return
        content = serialize.dumps(result._reduce())
        stored = hashlib.sha256(content).digest() + content
        if not any(caches.try_to_write(folder / self.file_name, stored) for folder in folders()):
            _warn_of_no_cache()


@cache
def _source_digest(path: Path) -> bytes:
    """Hash a module and the modules of this folder that it imports."""
    source = path.read_bytes()
    names = re.findall(r"^from (?:\.+cpu)?\.(\w+) import", source.decode(), re.MULTILINE)
    imported = [Path(__file__).with_name(f"{name}.py") for name in names]
    others = [_source_digest(other) for other in imported if other.exists()]
    return hashlib.sha256(b"".join([source, *others])).digest()


@cache
def _announce_compiling() -> None:
    log.info("compiling for this processor: only the first run needs this")


@cache
def _warn_of_no_cache() -> None:
    log.warning(
        "compiled code cannot be saved, so every run compiles again: set %s to a folder that you"
        " can write",
        caches.ENVIRONMENT_VARIABLE,
    )
