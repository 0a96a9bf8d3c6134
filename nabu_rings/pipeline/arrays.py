"""`remove_rings`: any method by name, on an array."""

import sys
from typing import Any

import numpy as np

from .. import validation
from ..errors import InputError, OptionError
from ..methods.backend import Array, is_on_device
from ..methods.base import Deringer
from ..validation import LAYOUTS, stack_shape
from .backends import BACKENDS, choose_backend, with_device
from .plans import kept_plan
from .table import DEFAULT_METHOD, Method, find_method, options_for
from .wrong_kind import warn_if_wrong_kind


def remove_rings(
    data: Array,
    method: str = DEFAULT_METHOD,
    layout: str = "sinograms",
    backend: str = "auto",
    out: Array | None = None,
    **options: Any,
) -> Array:
    """Remove the stripes from sinograms, and so the rings from their slices.

    Parameters
    ----------
    data
        One sinogram ``(n_angles, n_x)`` or a stack, of any real type, in host or device memory.
        It is left alone, unless it is also `out`. A Dask array gives a lazy Dask array.
    method
        A name from `nabu_rings.pipeline.table.METHODS`, or that of a plug-in.
    layout
        ``"sinograms"`` for (n_z, n_angles, n_x), ``"projections"`` for (n_angles, n_z, n_x).
    backend
        ``"cpu"``, ``"cuda"``, or ``"auto"``: the GPU for a device array, and for a host array
        whichever is faster. A GPU is used only if the method passes its self-check there.
    out
        Where to write the result.
    **options
        The options of the method's class. By name, the defaults are gentler than the class's.
        Every method also takes these, which describe the data:

        - ``data_kind``: ``"attenuation"``, ``"transmission"``, ``"counts"``, or ``"auto"`` to
          guess. The data is treated as a file of that kind is, and comes back in its own units.
          Without it, ``auto`` guesses, and the other methods filter the values as they are.
        - ``angles``: the angle of each frame in degrees, in any order.
        - ``air_level``: the counts of the open beam. By default, that of the brightest values.

    Returns
    -------
    array
        `out`, or else new float32 data in the same layout, on the same device.

    Examples
    --------
    >>> sinos = np.random.default_rng(0).normal(1, 0.01, (4, 180, 256))
    >>> sinos[..., 100] += 0.1
    >>> bool(abs(remove_rings(sinos, method="vo").mean(axis=1) - 1).max() < 0.01)
    True
    """
    layout = validation.one_of("layout", layout, LAYOUTS)
    entry = find_method(method)
    if (dask := sys.modules.get("dask.array")) and isinstance(data, dask.Array):
        from .dask.array import remove_rings_lazily
        from .stage import RingsStage

        if out is not None:
            raise OptionError("the result for a Dask array is lazy: use its store(), not out=")
        return remove_rings_lazily(data, RingsStage(entry, layout, backend, **options))
    data, deringer = plan_for_array(entry, data, layout, backend, options, out)
    if out is None:
        out = deringer.backend.new_result(data)
    warn_if_wrong_kind(entry, options, deringer, data, layout, stacklevel=2)
    deringer.apply(data, out, layout).warn(stacklevel=2)
    return out


def plan_for_array(
    method: Method, data: Any, layout: str, backend: str, options: dict[str, Any], out: Any = None
) -> tuple[Array, Deringer]:
    """Return `data` as an array, and a deringer for its shape on the right back end and device."""
    data, backend = as_array(data), validation.one_of("backend", backend, BACKENDS)
    on_device = [array for array in (data, out) if is_on_device(array)]
    if on_device and backend != "cpu":
        from ..cuda.backend import device_of

        backend, options = "cuda", with_device(options, device_of(on_device[0]))
    shape = stack_shape(data.shape, layout)
    chosen = choose_backend(backend, method, options)
    return data, kept_plan(method, shape, options_for(method, options, backend, chosen), chosen)


def as_array(data: Any) -> Array:
    """Return a device array as it is, and anything else as a NumPy array."""
    try:
        return data if is_on_device(data) else np.asarray(data)
    except ValueError as error:
        raise InputError(f"the data is not an array: {error}") from error
