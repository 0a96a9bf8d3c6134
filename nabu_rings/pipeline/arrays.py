"""`remove_rings`: any method by name, on an array."""

import sys
from typing import Any

import numpy as np

from ..errors import InputError, OptionError
from ..methods import options as checks
from ..methods.backend import Array, is_on_device
from ..methods.base import LAYOUTS, stack_shape
from .table import BACKENDS, DEFAULT_METHOD, choose_backend, make_deringer, method_name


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
        A name from `nabu_rings.pipeline.table.METHODS`.
    layout
        ``"sinograms"`` for (n_z, n_angles, n_x), ``"projections"`` for (n_angles, n_z, n_x).
    backend
        ``"cpu"``, ``"cuda"``, or ``"auto"`` for CUDA where it can run.
    out
        Where to write the result.
    **options
        The options of the method's class. By name, the defaults are gentler than the class's.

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
    layout = checks.one_of("layout", layout, LAYOUTS)
    if (dask := sys.modules.get("dask.array")) and isinstance(data, dask.Array):
        from .lazy import remove_rings_lazily
        from .stage import RingsStage

        if out is not None:
            raise OptionError("the result for a Dask array is lazy: use its store(), not out=")
        return remove_rings_lazily(
            data, RingsStage(method_name(method), layout, backend, **options)
        )
    data, backend, placing = placed(data, backend)
    deringer = make_deringer(method, stack_shape(data.shape, layout), placing | options, backend)
    if out is None:
        out = deringer.backend.new_result(data)
    deringer.apply(data, out, layout).warn(stacklevel=2)
    return out


def placed(data: Any, backend: str) -> tuple[Array, str, dict[str, Any]]:
    """`data` as an array, the back end for it, and the options that put a plan on its device."""
    backend = checks.one_of("backend", backend, BACKENDS)
    if not is_on_device(data):
        return _as_numpy(data), backend, {}
    if backend == "cpu":
        return data, backend, {}
    from ..cuda.backend import device_of

    return data, choose_backend("cuda"), {"cuda_options": {"device_id": device_of(data)}}


def _as_numpy(data: Any) -> np.ndarray:
    try:
        return np.asarray(data)
    except ValueError as error:
        raise InputError(f"the data is not an array: {error}") from error
