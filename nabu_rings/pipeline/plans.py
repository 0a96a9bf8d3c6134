"""The plans of the last few calls on arrays. On a GPU, planning can cost more than correcting."""

import pickle
import threading
from typing import Any

from ..methods.base import Deringer
from .table import Method, make_deringer

MAX_KEPT = 4

# Each thread has its own plans, because a deringer is not for two threads at once.
_this_thread = threading.local()


def kept_plan(
    method: Method, shape: tuple[int, ...], options: dict[str, Any], backend: str
) -> Deringer:
    """Call `make_deringer` for ``"cpu"`` or ``"cuda"``, unless a recent call made the same plan."""
    if options.get("defects_from") is not None:  # too large to compare
        return make_deringer(method, shape, options, backend)
    settings: list[Any] = [shape, method.domain, method.defaults, method.fixed, options]
    if backend == "cuda":
        from ..cuda.backend import chosen_device

        settings.append(chosen_device(options.get("cuda_options")))
    try:
        key = method.load(backend), pickle.dumps(settings)  # a copy, which also tells 1 from True
    except (pickle.PicklingError, TypeError, AttributeError):  # such as a stream
        return make_deringer(method, shape, options, backend)

    plans = vars(_this_thread).setdefault("plans", {})
    deringer = plans.pop(key, None) or make_deringer(method, shape, options, backend)
    # A file may change. A method that looks across rows holds maps as large as the detector.
    if not (deringer.option_files() or deringer.margin or deringer.takes_slices):
        plans[key] = deringer
    if len(plans) > MAX_KEPT:
        del plans[next(iter(plans))]
    return deringer


def forget_plans() -> None:
    """Drop the plans of this thread."""
    vars(_this_thread).pop("plans", None)
