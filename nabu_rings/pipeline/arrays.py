"""Ring removal from arrays in memory: from sinograms by any method, and from slices."""

import sys
import warnings
from typing import Any

from .. import validation
from ..errors import NoRingsWarning, OptionError
from ..methods.backend import Array
from .plans import plan_for_array, warn_if_wrong_kind
from .stage import RingsStage
from .table import DEFAULT_METHOD, NO_RINGS, SLICES, find_method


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
    >>> import numpy as np
    >>> sinos = np.random.default_rng(0).normal(1, 0.01, (4, 180, 256))
    >>> sinos[..., 100] += 0.1
    >>> bool(abs(remove_rings(sinos, method="vo").mean(axis=1) - 1).max() < 0.01)
    True
    """
    layout = validation.one_of("layout", layout, validation.LAYOUTS)
    entry = find_method(method)
    if (dask := sys.modules.get("dask.array")) and isinstance(data, dask.Array):
        from .dask.array import remove_rings_lazily

        if out is not None:
            raise OptionError("the result for a Dask array is lazy: use its store(), not out=")
        return remove_rings_lazily(data, RingsStage(entry, layout, backend, **options))
    data, deringer = plan_for_array(entry, data, layout, backend, options, out)
    out = deringer.backend.new_result(data) if out is None else out
    warn_if_wrong_kind(entry, options, deringer, data, layout)
    deringer.apply(data, out, layout).warn(stacklevel=2)
    return out


def remove_rings_from_slices(
    volume: Array,
    centre: Any = None,
    strength: float = 1,
    protect: Array | None = None,
    *,
    backend: str = "auto",
    out: Array | None = None,
) -> Array:
    """Remove the rings from reconstructed slices. Use `remove_rings` if you have the projections.

    Only an estimate of the rings is subtracted, so the image is never resampled. A mask around the
    field of view, saturated pixels and NaNs stay as they are.

    Parameters
    ----------
    volume
        One slice ``(n_y, n_x)`` or neighbouring slices ``(n_z, n_y, n_x)``, of any real type, in
        host or device memory. It is left alone, unless it is also `out`.
    centre
        The centre of the rings ``(y, x)``, in pixels from the middle of the first one. For a
        leaning axis, two of those: in the first slice and in the last. By default it is found.
    strength
        The share of the estimate to subtract, from 0 to 2.
    protect
        A boolean mask with the shape of a slice or of the volume. Where it is set, pixels are
        neither changed nor used.
    backend
        As for `remove_rings`.
    out
        Where to write the result. For an integer type it is rounded and clipped.

    Returns
    -------
    array
        `out`, or else new float32 data on the same device.

    Warns
    -----
    NoRingsWarning
        If no centre is given and none is found. The values then stay as they are.

    Examples
    --------
    >>> import numpy as np
    >>> radius = np.hypot(*(np.indices((200, 200)) - [[[90]], [[120]]]))
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(1, 0.01, radius.shape)
    >>> rings = np.interp(radius, range(200), np.diff(rng.normal(0, 0.01, 201)))
    >>> bool((remove_rings_from_slices(clean + rings) - clean).std() < 0.4 * rings.std())
    True
    """
    from ..methods.slices import find_axis  # other methods need not load it

    options: dict[str, Any] = {"strength": strength}
    volume, plain = plan_for_array(SLICES, volume, "sinograms", backend, options, out)
    with plain.backend.activate(volume):
        slices = plain.as_sinograms(plain.backend.view(volume, "the volume"), "sinograms")
        axis = find_axis(lambda z: plain.backend.to_host(slices[z]), slices.shape, centre)
    options |= {"axis": axis, "protect": protect}
    _, deringer = plan_for_array(SLICES, volume, "sinograms", backend, options, out)
    out = deringer.backend.new_result(volume) if out is None else out
    deringer.apply(volume, out)
    if not axis.is_found:
        warnings.warn(NO_RINGS, NoRingsWarning, stacklevel=2)
    return out
