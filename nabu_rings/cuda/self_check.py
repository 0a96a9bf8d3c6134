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
from contextvars import ContextVar, copy_context
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import caches
from ..methods.base import Deringer
from . import runtime, transfer
from .runtime import cp

log = logging.getLogger("nabu_rings")

NOISE, STRIPES = 0.01, 0.02  # their standard deviations
# The largest rms difference in any sinogram. Rounding alone gives less than a tenth of it.
TOLERANCE = NOISE / 10

# Odd widths. The first stack has several tiles and chunks. The others have so many angles that
# sorting them, or the half of them in a wavelet band, needs more than 48 KB of shared memory.
SHAPES = [(41, 96, 131), (1, 8400, 67), (1, 16800, 35)]
N_CHUNKS = 6  # more than are in flight, so that buffers are used again

DOCTOR_HINT = ": run `nabu-rings doctor` for advice"
# Linux has the driver's full version here. CUDA itself reports only which CUDA the driver runs.
DRIVER_FILE = Path("/proc/driver/nvidia/version")

Pairs = Iterable[tuple[np.ndarray, np.ndarray]]


class Check(NamedTuple):
    """A comparison of the two back ends."""

    name: str  # for messages
    identity: str  # whatever decides the result, besides the device and this package
    results: Callable[[], Pairs]  # stacks that should agree: from the CPU, and the current device


class Verdict(NamedTuple):
    """The largest rms difference from the CPU, or else the reason for the failure."""

    value: float = np.nan
    failure: str | None = None


_is_checking = ContextVar("is_checking", default=False)
_verdicts: dict[tuple[str, int], Verdict] = {}
_locks: dict[int, threading.Lock] = {}  # by process, since a fork may inherit a held one


def method_check(cpu: Any, cuda: Any, options: Any = None, cases: Sequence[Any] = ()) -> Check:
    """Describe the check of a CUDA class.

    It runs with each of `cases`, by default the class's `self_check_options`. A plug-in's class
    also gets `options`, which it may need.
    """
    base = {} if _is_ours(cuda) else options or {}
    cases = [base | case for case in cases or cuda.self_check_options or [{}]]
    identity = f"{_source_of(cpu)} {_source_of(cuda)} {cases}"
    return Check(cuda.__name__, identity, partial(_method_results, cpu, cuda, cases))


def _is_ours(cls: type) -> bool:
    return cls.__module__.startswith("nabu_rings.cuda.")


@cache
def _source_of(cls: Any) -> str:
    """Name a class and the version of its file, which may belong to a plug-in."""
    source = b""
    with suppress(OSError, TypeError):  # a class from a notebook has no file
        source = Path(inspect.getfile(cls)).read_bytes()
    return f"{cls.__module__}.{cls.__qualname__}:{hashlib.sha256(source).hexdigest()[:12]}"


def require_pass(deringer: Deringer, device_id: int) -> None:
    """Raise `BackendError` unless the CUDA class behind `deringer` passes on the device."""
    ours = list(filter(_is_ours, type(deringer).__mro__))
    if ours and not _is_checking.get():
        cpu = next(cls for cls in ours[0].__mro__ if cls not in ours)
        check = method_check(cpu, ours[0], cases=vars(deringer).get("self_check_options", ()))
        runtime.refuse_cuda(verdict(check, device_id).failure)


def verdict(check: Check, device_id: int, afresh: bool = False) -> Verdict:
    """Return the verdict of this process or the one on disk. With none, or `afresh`, check."""
    if (key := (check.identity, device_id)) in _verdicts and not afresh:
        return _verdicts[key]
    if reason := runtime.why_no_cuda(device_id):
        return Verdict(failure=reason)
    failed = f"{check.name} failed its self-check on GPU {device_id}"
    with _locks.setdefault(os.getpid(), threading.Lock()):
        path = _pass_file(check, device_id)
        if not afresh:
            with suppress(OSError, ValueError, TypeError):  # the file is absent or damaged
                found = _verdicts.get(key) or Verdict(float(*json.loads(path.read_bytes())))
                return _verdicts.setdefault(key, found)
        log.info("checking %s on GPU %d against the CPU (once)", check.name, device_id)
        try:
            if (worst := copy_context().run(_difference, check, device_id)) <= TOLERANCE:
                caches.try_to_write(path, json.dumps([worst]).encode())
                _verdicts[key] = Verdict(worst)
                return _verdicts[key]
            cause = f"its result differs from the CPU's by {worst:.2g}; the limit is {TOLERANCE}"
        except MemoryError as error:  # not kept, since the memory may be free later
            return Verdict(failure=f"{failed} (out of memory: {runtime.gist(error)}){DOCTOR_HINT}")
        except Exception as error:  # a broken installation can raise anything
            first: Any = error.__cause__ if runtime.is_cuda_error(error.__cause__) else error
            cause = f"{type(first).__name__}: {runtime.gist(first)}"
        with suppress(OSError):
            path.unlink()
        _verdicts[key] = Verdict(failure=f"{failed} ({cause}){DOCTOR_HINT}")
        return _verdicts[key]


def _difference(check: Check, device_id: int) -> float:
    _is_checking.set(True)
    with cp.cuda.Device(device_id), np.errstate(all="ignore"):
        squares = [np.mean((b - a) ** 2, axis=(1, 2)).max() for a, b in check.results()]
    return float(np.sqrt(np.max(squares)))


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


def _striped_stack(shape: tuple[int, int, int]) -> np.ndarray:
    """Simulate positive attenuation with noise, fine stripes, a wide stripe and a dead pixel."""
    n_z, n_angles, n_x = shape
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, n_x) - 0.3 * np.cos(np.linspace(0, np.pi, n_angles))[:, None]
    sample = (0.5 + np.exp(-8 * x**2)).astype(np.float32)
    stack = rng.standard_normal(shape, np.float32)
    stack *= NOISE
    stack += sample
    stack += rng.normal(0, STRIPES, (n_z, 1, n_x)).astype(np.float32)
    stack[:, :, n_x // 2 : n_x // 2 + 3] *= 1.3
    # It drifts a little: rounding would decide the order of equal values after a filter.
    stack[n_z // 2, :, n_x // 4] = np.linspace(2, 2.02, n_angles)
    return stack


def _ringed_slices(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    """Simulate slices with noise, fine rings about `centre`, an edge and a masked corner."""
    rng = np.random.default_rng(0)
    y, x = np.indices(shape[1:])
    radius = np.hypot(y - centre[0], x - centre[1])
    rings = rng.normal(0, STRIPES, (shape[0], int(radius.max()) + 1))[:, radius.astype(int)]
    stack = rng.normal(1, NOISE, shape) + rings + (y > 2 * x)
    return (stack * (x + y > 5)).astype(np.float32)


def _method_results(cpu: type[Deringer], cuda: type[Deringer], cases: list[Any]) -> Pairs:
    """Yield pairs of stacks, from the CPU and from the GPU, for host and for device arrays."""
    for options in cases:
        given = options | {"data_kind": "attenuation"}
        for n_z, n_angles, n_x in SHAPES:
            on_cpu, on_gpu = (
                cls((n_angles, n_x), **{k: given[k] for k in given.keys() & cls.option_defaults()})
                for cls in (cpu, cuda)
            )
            n_z = max(n_z, 2 * on_cpu.margin + 1) if n_z > 1 else 1
            if cpu.takes_slices:
                stack = _ringed_slices((n_z, n_angles, n_x), options["axis"].first)
            else:
                stack = _striped_stack((n_z, n_angles, n_x))
                stack[-1, n_angles // 3, n_x // 3] = np.nan
            if options.get("zingers"):
                stack[0, n_angles // 2, n_x // 8] = -0.5

            radios = cp.asarray(np.ascontiguousarray(stack.swapaxes(0, 1)))
            on_gpu.apply(radios, layout="projections")
            result = np.full_like(stack, np.nan)
            transfer.chunk_bytes.set(stack.nbytes // N_CHUNKS)  # for this check's context only
            on_gpu.apply(stack, result)
            on_cpu.apply(stack)
            yield stack, result
            yield stack, radios.get().swapaxes(0, 1)
    yield _conversions(on_cpu.backend), _conversions(on_gpu.backend)


def _conversions(backend: Any) -> np.ndarray:
    """Take integer counts through the steps around a method: log, fill, exp and rounding."""
    level = 50_000
    counts = (level * np.exp(-_striped_stack((2, *SHAPES[0][1:])))).astype(np.uint16)
    counts[0, 1, 2] = 0
    with backend.activate():
        data = backend.xp.asarray(counts)
        work = backend.load(data)
        backend.take_log(work, level)
        backend.fill(work)
        work *= 0.5
        backend.take_exp(work, level)
        backend.store(work, data)
        return backend.to_host(data) / level
