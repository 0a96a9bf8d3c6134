"""The choice between the CPU and CUDA. Importing this module is cheap."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import validation
from ..errors import BackendError, BackendWarning

if TYPE_CHECKING:
    from ..cuda.self_check import Check

BACKENDS = ("auto", "cpu", "cuda")
FALLBACK = "the CPU is used instead of the GPU"

_warned: set[str] = set()


class Choice(NamedTuple):
    """``"cpu"`` or ``"cuda"``, and a warning if there is a GPU that cannot be used."""

    backend: str
    warning: str | None = None


def wants_gpu(backend: str, method: Any) -> bool:
    """Return whether data on the host goes to a GPU, if there is one that works.

    With ``"auto"`` it does unless the method is `memory_bound`, has no CUDA class, or is None.
    """
    if backend != "auto":
        return backend == "cuda"
    return method is not None and method.cuda is not None and not method.memory_bound


def choose_backend(backend: str, method: Any = None, options: dict[str, Any] | None = None) -> str:
    """Return the back end of `find_backend`, and give its warning once in each process."""
    choice = find_backend(backend, method, options)
    if choice.warning and choice.warning not in _warned:
        _warned.add(choice.warning)
        warnings.warn(choice.warning, BackendWarning, stacklevel=2)
    return choice.backend


def find_backend(
    backend: str, method: Any = None, options: dict[str, Any] | None = None, for_files: bool = False
) -> Choice:
    """Choose CUDA for host data if `wants_gpu` says so and the method passes its self-check.

    If it fails, ``"auto"`` gives the CPU, and ``"cuda"`` raises `BackendError`.

    Parameters
    ----------
    method
        A `Method` of the table, or None for the flat-field alone.
    options
        The method's options. Their ``cuda_options`` may name a device other than the current one.
    for_files
        Also check the flat-field, which runs on the GPU with the method.
    """
    backend = validation.one_of("backend", backend, BACKENDS)
    if not wants_gpu(backend, method):
        return Choice("cpu")
    if method is not None and method.cuda is None:
        raise BackendError(
            f"the method {method.name!r} has no CUDA class: use host arrays on the CPU"
        )
    from ..cuda import runtime

    if backend == "auto" and runtime.why_no_gpu():
        return Choice("cpu")
    reason = runtime.why_no_gpu() or runtime.why_no_context()
    if reason is None:
        from ..cuda.backend import chosen_device

        device_id = chosen_device((options or {}).get("cuda_options"))
        reason = why_not_on(device_id, method, for_files)
    if backend == "cuda":
        runtime.refuse_cuda(reason)
    return Choice("cpu", f"{FALLBACK}: {reason}") if reason else Choice("cuda")


def with_device(options: dict[str, Any], device_id: int | None) -> dict[str, Any]:
    """Return `options` with this device in ``cuda_options``, unless they name one."""
    given = options.get("cuda_options") or {}
    if not isinstance(given, dict):  # the back end raises the error
        return options
    return options | {"cuda_options": {"device_id": device_id} | given}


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
