"""`remove_rings_from_slices`: rings out of a reconstructed volume in memory."""

import warnings
from typing import Any

from ..errors import NoRingsWarning, flag
from ..methods.backend import Array
from ..methods.slices import find_axis
from .arrays import as_array, plan_for_array
from .table import SLICES

NO_RINGS = (
    f"no rings were found, so the slices are unchanged: if you see some, give {flag('centre')}"
)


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
    volume = as_array(volume)
    _, plain = plan_for_array(SLICES, volume, "sinograms", backend, {"strength": strength}, out)
    with plain.backend.activate(volume):
        slices = plain.as_sinograms(plain.backend.view(volume, "the volume"), "sinograms")
        axis = find_axis(lambda z: plain.backend.to_host(slices[z]), slices.shape, centre)
    options = {"axis": axis, "strength": strength, "protect": protect}
    _, deringer = plan_for_array(SLICES, volume, "sinograms", backend, options, out)
    out = deringer.backend.new_result(volume) if out is None else out
    deringer.apply(volume, out)
    if not axis.is_found:
        warnings.warn(NO_RINGS, NoRingsWarning, stacklevel=2)
    return out
