"""The self-check: before a method's first use on a GPU, compare its result there with the CPU's.

A pass is kept on disk, as a small file named by its conditions. A failure is kept only until the
process ends.
"""

import hashlib
import inspect
import json
import logging
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import caches
from ..methods.base import Deringer
from . import check_cases, runtime
from .runtime import cp

log = logging.getLogger("nabu_rings")

DOCTOR_HINT = ": run `nabu-rings doctor` for advice"
# Linux has the driver's full version here. CUDA itself reports only which CUDA the driver runs.
DRIVER_FILE = Path("/proc/driver/nvidia/version")


class Check(NamedTuple):
    """A comparison of the two back ends.

    Attributes
    ----------
    name
        What is checked, for messages.
    identity
        Whatever else decides the result, besides the device and this package.
    results
        Yields pairs of stacks that should agree: from the CPU, and from the current device.
    """

    name: str
    identity: str
    results: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]


class Verdict(NamedTuple):
    """The largest rms difference from the CPU, or else the reason for the failure."""

    value: float = np.nan
    failure: str | None = None


_verdicts: dict[tuple[str, int], Verdict] = {}
_lock = threading.Lock()
_this_thread = threading.local()


def _replace_lock() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):  # the thread that holds the lock does not exist in a child
    os.register_at_fork(after_in_child=_replace_lock)


def method_check(
    cpu: type[Deringer],
    cuda: type[Deringer],
    options: dict[str, Any] | None = None,
    cases: Sequence[dict[str, Any]] = (),
) -> Check:
    """Describe the check of a CUDA class.

    It runs with each of `cases`, by default the class's `self_check_options`. A plug-in's class
    also gets `options`, which it may need.
    """
    base = {} if _is_ours(cuda) else options or {}
    cases = [base | case for case in cases or cuda.self_check_options or [{}]]
    classes: list[Any] = [cpu, cuda]
    return Check(
        cuda.__name__,
        f"{list(map(_source_of, classes))} {cases}",
        partial(check_cases.method_results, cpu, cuda, cases),
    )


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("nabu_rings.cuda.")


@cache
def _source_of(cls: type) -> str:
    """Name a class and the version of its file, which may belong to a plug-in."""
    source = b""
    with suppress(OSError, TypeError):  # a class from a notebook has no file
        source = Path(inspect.getfile(cls)).read_bytes()
    return f"{cls.__module__}.{cls.__qualname__}:{hashlib.sha256(source).hexdigest()[:12]}"


def require_pass(deringer: Deringer, device_id: int) -> None:
    """Raise `BackendError` unless the CUDA class behind `deringer` passes on the device."""
    ours = list(filter(_is_ours, type(deringer).__mro__))
    if not ours or getattr(_this_thread, "is_checking", False):
        return
    cpu = next(cls for cls in ours[0].__mro__ if cls not in ours)
    check = method_check(cpu, ours[0], cases=vars(deringer).get("self_check_options", ()))
    runtime.refuse_cuda(verdict(check, device_id).failure)


def verdict(check: Check, device_id: int, afresh: bool = False) -> Verdict:
    """Return the verdict of this process, or the one on disk, or else run the check.

    `afresh` ignores earlier verdicts.
    """
    key = check.identity, device_id
    if key in _verdicts and not afresh:
        return _verdicts[key]
    with _lock:
        if key in _verdicts and not afresh:
            return _verdicts[key]
        if reason := runtime.why_no_cuda(device_id):
            return Verdict(failure=reason)
        path = _pass_file(check, device_id)
        try:
            value = None if afresh else _stored(path)
            if value is None:
                value = _difference(check, device_id)
                caches.try_to_write(path, json.dumps({check.name: value}).encode())
            _verdicts[key] = Verdict(value)
        except MemoryError as error:  # not kept, since the memory may be free later
            return _failed(check, device_id, f"out of memory: {runtime.gist(error)}")
        except Exception as error:  # a broken installation can raise anything
            with suppress(OSError):
                path.unlink()
            _verdicts[key] = _failed(check, device_id, _cause(error))
        return _verdicts[key]


def _difference(check: Check, device_id: int) -> float:
    log.info("checking %s on GPU %d against the CPU (once)", check.name, device_id)
    _this_thread.is_checking = True
    try:
        with cp.cuda.Device(device_id), np.errstate(all="ignore"):
            squares = [np.mean((b - a) ** 2, axis=(1, 2)).max() for a, b in check.results()]
    finally:
        _this_thread.is_checking = False
    if not (worst := float(np.sqrt(np.max(squares)))) <= check_cases.TOLERANCE:
        raise ArithmeticError(
            f"its result differs from the CPU's by {worst:.2g}, and the limit is"
            f" {check_cases.TOLERANCE:g}"
        )
    return worst


def _pass_file(check: Check, device_id: int) -> Path:
    """Return the file for a pass with this device, driver, CuPy, compiler and source code."""
    device = cp.cuda.runtime.getDeviceProperties(device_id)
    conditions = (
        (check.identity, _source_digest()),
        (device["name"], device["uuid"][:16]),
        (cp.cuda.runtime.driverGetVersion(), DRIVER_FILE.exists() and DRIVER_FILE.read_bytes()),
        (runtime.import_cupy().__version__, cp.cuda.nvrtc.getVersion()),
    )
    digest = hashlib.sha256(repr(conditions).encode()).hexdigest()[:32]
    return caches.user_folder() / f"{digest}.json"


@cache
def _source_digest() -> str:
    files = [*runtime.KERNEL_FOLDER.glob("*.cu*"), *Path(__file__).parents[1].rglob("*.py")]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(files))).hexdigest()


def _stored(path: Path) -> float | None:
    """Return the difference of a stored pass, or None if the file is absent or damaged."""
    try:
        return float(*json.loads(path.read_bytes()).values())
    except (OSError, ValueError, AttributeError, TypeError):
        return None


def _cause(error: BaseException) -> str:
    if error.__cause__ and runtime.is_cuda_error(error.__cause__):
        error = error.__cause__
    is_ours = type(error) is ArithmeticError
    return str(error) if is_ours else f"{type(error).__name__}: {runtime.gist(error)}"


def _failed(check: Check, device_id: int, cause: str) -> Verdict:
    return Verdict(
        failure=f"{check.name} failed its self-check on GPU {device_id} ({cause}){DOCTOR_HINT}"
    )
