"""The choice between the CPU and CUDA. Importing this module is cheap."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .. import validation
from ..errors import BackendError, BackendWarning

if TYPE_CHECKING:
    from ..cuda.self_check import Check

BACKENDS = ("auto", "cpu", "cuda")

_warned: set[str] = set()


def wants_gpu(backend: str, method: Any) -> bool:
    """Return whether data on the host goes to a GPU, if there is one that works.

    With ``"auto"`` it does unless the method is `memory_bound`, has no CUDA class, or is None.
    """
    if backend != "auto":
        return backend == "cuda"
    return method is not None and method.cuda is not None and not method.memory_bound


def choose_backend(backend: str, method: Any = None, options: dict[str, Any] | None = None) -> str:
    """Return the back end of `find_backend`, and give its warning once in each process."""
    chosen, warning = find_backend(backend, method, options)
    if warning and warning not in _warned:
        _warned.add(warning)
        warnings.warn(warning, BackendWarning, stacklevel=2)
    return chosen


def find_backend(
    backend: str, method: Any = None, options: dict[str, Any] | None = None, for_files: bool = False
) -> tuple[str, str | None]:
    """Choose CUDA for host data if `wants_gpu` says so and the method passes its self-check.

    If it fails, ``"auto"`` gives the CPU and a warning, and ``"cuda"`` raises `BackendError`.
    The `options` may name a device. `for_files` also checks the flat-field, which runs there too.
    """
    backend = validation.one_of("backend", backend, BACKENDS)
    if not wants_gpu(backend, method):
        return "cpu", None
    if method is not None and method.cuda is None:
        raise BackendError(f"method {method.name!r} has no CUDA class: use host arrays on the CPU")
    from ..cuda import runtime

    if backend == "auto" and runtime.why_no_gpu():
        return "cpu", None
    if not (reason := runtime.why_no_gpu() or runtime.why_no_context()):
        from ..cuda.backend import chosen_device

        reason = why_not_on(chosen_device((options or {}).get("cuda_options")), method, for_files)
    if backend == "cuda":
        runtime.refuse_cuda(reason)
    return ("cpu", f"the CPU is used instead of the GPU: {reason}") if reason else ("cuda", None)


def backend_of(*arrays: Any) -> Any:
    """Return the back end of the device that holds any of the arrays, or else the CPU's."""
    from ..cuda.backend import CudaBackend, device_of
    from ..methods.backend import CpuBackend, is_on_device

    devices = [device_of(array) for array in arrays if is_on_device(array)]
    return CudaBackend({"device_id": devices[0]}) if devices else CpuBackend()


def why_not_on(device_id: int, method: Any, for_files: bool = False) -> str | None:
    """Return why the method cannot run on this device, or None if it passes every check."""
    from ..cuda import runtime, self_check

    if reason := runtime.why_no_cuda(device_id):
        return reason
    checks = [check_of(method)] if method else []
    if for_files:
        from .flatfield.self_check import FLAT_FIELD_CHECK

        checks.append(FLAT_FIELD_CHECK)
    failures = (self_check.verdict(check, device_id).failure for check in checks)
    return next(filter(None, failures), None)


def check_of(method: Any, cases: Sequence[dict[str, Any]] = ()) -> "Check":
    from ..cuda.self_check import method_check

    options = method.defaults | method.fixed
    return method_check(method.load("cpu"), method.load("cuda"), options, cases)
