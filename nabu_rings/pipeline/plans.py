"""Planning a method for arrays in memory: its back end and device, and the plans that are kept."""

import pickle
import threading
import warnings
from typing import Any

import numpy as np

from .. import validation
from ..errors import DataKindWarning, InputError
from ..methods.backend import Array, is_on_device
from ..methods.base import Deringer
from ..preprocessing.attenuation import suits
from ..preprocessing.data_kind import guess_data_kind, sample_of
from .backends import BACKENDS, choose_backend
from .table import Method, make_deringer, options_for

MAX_KEPT = 4

# Each thread has its own plans, because a deringer is not for two threads at once.
_this_thread = threading.local()


def as_array(data: Any) -> Array:
    """Return a device array as it is, and anything else as a NumPy array."""
    try:
        return data if is_on_device(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"the data is not an array: {error}") from error


def place_for(method: Method, backend: str, options: dict[str, Any], *arrays: Array) -> Any:
    """Return the back end for these arrays, and the number of its device or None."""
    backend = validation.one_of("backend", backend, BACKENDS)
    on_device = [array for array in arrays if is_on_device(array) and backend != "cpu"]
    if on_device and method.cuda is None:
        choose_backend("cuda", method)  # which refuses it
    if not on_device and choose_backend(backend, method, options) == "cpu":
        return "cpu", None
    from ..cuda.backend import chosen_device, device_of

    device = device_of(on_device[0]) if on_device else None
    return "cuda", chosen_device(options.get("cuda_options")) if device is None else device


def with_device(options: dict[str, Any], device: int | None) -> dict[str, Any]:
    """Return `options` with any device in ``cuda_options``, unless they name one."""
    given = options.get("cuda_options") or {}
    if device is None or not isinstance(given, dict):  # the back end refuses that
        return options
    return options | {"cuda_options": {"device_id": device} | given}


def plan_for_array(
    method: Method, data: Any, layout: str, backend: str, options: dict[str, Any], out: Any = None
) -> tuple[Array, Deringer]:
    """Return `data` as an array, and a deringer for its shape on the right back end and device.

    The last few are kept, since on a GPU planning can cost more than correcting.
    """
    shape = validation.stack_shape((data := as_array(data)).shape, layout)
    chosen, device = place_for(method, backend, options, data, out)
    options = with_device(options_for(method, options, backend, chosen), device)
    settings = shape, method.domain, method.defaults, method.fixed, options
    try:  # a pickle is a copy, and tells 1 from True. A model is too large to compare
        key = options.get("defects_from") is None and (method.load(chosen), pickle.dumps(settings))
    except (pickle.PicklingError, TypeError, AttributeError):  # such as a stream
        key = False
    plans = vars(_this_thread).setdefault("plans", {})
    deringer = plans.pop(key, None) or make_deringer(method, shape, options, chosen)
    # A file may change. A method that looks across rows holds maps as large as the detector.
    if key and not (deringer.option_files() or deringer.margin or deringer.takes_slices):
        plans[key] = deringer
    if len(plans) > MAX_KEPT:
        del plans[next(iter(plans))]
    return data, deringer


def warn_if_wrong_kind(
    method: Method, options: dict[str, Any], deringer: Deringer, data: Array, layout: str
) -> None:
    """Warn our caller's caller if no `data_kind` is given and the values clearly do not suit.

    The data is not converted, because a wrong guess would change results without a sign.
    """
    if method.takes("data_kind") or options.get("data_kind") is not None or method.domain == "any":
        return
    with deringer.backend.activate(data):
        sinos = deringer.as_sinograms(deringer.backend.view(data, "the input"), layout)
        guess = guess_data_kind(deringer.backend.to_host(sample_of(sinos))) if len(sinos) else None
    if guess and guess.is_sure and not suits(guess.kind, method.domain):
        message = (
            f"the data looks like {guess.kind}, but {method.name} works on {method.domain} and"
            f" filters it as it is: give data_kind={guess.kind!r} to have it converted, or"
            f" data_kind={method.domain!r} if it is that"
        )
        warnings.warn(message, DataKindWarning, stacklevel=3)
