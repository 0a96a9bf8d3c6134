"""tomopy's stripe removal functions, with its arguments, defaults and axis order.

Each but `remove_ring` takes projections ``(n_angles, n_z, n_x)`` or one sinogram
``(n_angles, n_x)``, as a NumPy or a CuPy array, and returns a new array on the same device. They
share these arguments:

ncore
    The number of CPU threads. By default, as `nabu_rings.get_num_threads` says.
nchunk
    Accepted and not used. It does not change tomopy's result either.
backend
    Not in tomopy: ``"cpu"``, ``"cuda"``, or ``"auto"``, as for `nabu_rings.remove_rings`.

Examples
--------
>>> import numpy as np
>>> tomo = np.random.default_rng(0).normal(1, 0.01, (180, 4, 256))
>>> tomo[..., 100] += 0.1
>>> bool(abs(remove_all_stripe(tomo).mean(axis=0) - 1).max() < 0.01)
True
"""

import copy
import math
import os
from typing import Any

from . import validation
from .cuda.tomopy import cuda_class
from .methods.backend import Array
from .methods.tomopy import detection3d, fw, profiles, ring, vo_variants
from .methods.vo import Steps, VoDeringer
from .pipeline import table
from .pipeline.plans import as_array, plan_for_array
from .threads import using_threads
from .validation import MAX_COLUMNS, stack_shape

__all__ = [
    "remove_all_stripe",
    "remove_dead_stripe",
    "remove_large_stripe",
    "remove_ring",
    "remove_stripe_based_filtering",
    "remove_stripe_based_fitting",
    "remove_stripe_based_interpolation",
    "remove_stripe_based_sorting",
    "remove_stripe_fw",
    "remove_stripe_sf",
    "remove_stripe_ti",
    "stripes_detect3d",
    "stripes_mask3d",
]


def _method(cpu: Any, memory_bound: bool = False) -> table.Method:
    return table.Method(cpu, cuda_class(cpu), name=cpu.__name__, memory_bound=memory_bound)


_VO = table.METHODS["vo"]
_FW = _method(fw.TomopyFwDeringer, memory_bound=True)
_SF = _method(profiles.TomopySfDeringer, memory_bound=True)
_TI = _method(profiles.TomopyTiDeringer, memory_bound=True)
_FILTERING = _method(vo_variants.TomopyFilteringDeringer)
_FITTING = _method(vo_variants.TomopyFittingDeringer)
_INTERPOLATION = _method(vo_variants.TomopyInterpolationDeringer)
_RING = _method(ring.TomopyRingDeringer)
_WEIGHTS = _method(detection3d.TomopyStripeWeights)
_MASK = _method(detection3d.TomopyStripeMask)


def remove_all_stripe(
    tomo: Array,
    snr: float = 3,
    la_size: int = 61,
    sm_size: int = 21,
    dim: int = 1,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Remove dead, large and then small stripes (Vo et al. 2018, algorithms 3 to 6).

    `snr`, `la_size`, `sm_size` and `dim` are those of `nabu_rings.VoDeringer`.
    """
    return _run(_VO, tomo, ncore, backend, snr=snr, la_size=la_size, sm_size=sm_size, dim=dim)


def remove_stripe_based_sorting(
    tomo: Array,
    size: int | None = None,
    dim: int = 1,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Remove full and partial stripes by a median across the sorted columns (algorithm 3).

    The window `size` is by default 1% of the width, at least 5, and 21 past 2000 columns. It is
    square if `dim` is 2.
    """
    tomo = as_array(tomo)
    steps = Steps(dead=False, large=False)
    return _run(_VO, tomo, ncore, backend, steps, sm_size=_sorting_window(tomo, size), dim=dim)


def remove_large_stripe(
    tomo: Array,
    snr: float = 3,
    size: int = 51,
    drop_ratio: float = 0.1,
    norm: bool = True,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Replace the columns of large stripes (algorithm 5), and with `norm` rescale all the others.

    `size` is the `la_size` of `nabu_rings.VoDeringer`; `snr` and `drop_ratio` are as there.
    """
    drop_ratio = _clipped(drop_ratio)
    steps = Steps(dead=False, normalise=bool(norm), small=False)
    return _run(
        _VO, tomo, ncore, backend, steps, snr=snr, la_size=_window(size), drop_ratio=drop_ratio
    )


def remove_dead_stripe(
    tomo: Array,
    snr: float = 3,
    size: int = 51,
    norm: bool = True,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Interpolate over dead and fluctuating columns (algorithm 6).

    With `norm`, `remove_large_stripe` follows, with the same `snr` and `size`.
    """
    steps = Steps(large=bool(norm), small=False)
    return _run(_VO, tomo, ncore, backend, steps, snr=snr, la_size=_window(size))


def remove_stripe_fw(
    tomo: Array,
    level: int | None = None,
    wname: str = "db5",
    sigma: float = 2,
    pad: bool = True,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Apply the wavelet-Fourier filter of Münch et al. (2009), in tomopy's form.

    `level` is by default log2 of the longest side of `tomo`, which also removes much of the
    sample's own shape. `pad` adds an eighth more angles, of zeros.
    """
    tomo = as_array(tomo)
    if level is None:
        level = math.ceil(math.log2(max(*tomo.shape, 2)))
    return _run(_FW, tomo, ncore, backend, level=level, wname=wname, sigma=sigma, pad=pad)


def remove_stripe_sf(
    tomo: Array,
    size: int = 5,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Subtract the mean over the angles minus its moving average of `size` columns."""
    return _run(_SF, tomo, ncore, backend, size=size)


def remove_stripe_ti(
    tomo: Array,
    nblock: int = 0,
    alpha: float = 1.5,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Apply Titarenko's method in the form of Miqueles et al. (2014), to positive data.

    `nblock` cuts the angles into blocks that are corrected separately. The result is
    ``sqrt(p + alpha * abs(p.min()))``, where ``p`` is the product of two corrected sinograms. So it
    is not in the units of the input: `nabu_rings.TitarenkoDeringer` keeps those.
    """
    return _run(_TI, tomo, ncore, backend, nblock=nblock, alpha=alpha)


def remove_stripe_based_filtering(
    tomo: Array,
    sigma: float = 3,
    size: int | None = None,
    dim: int = 1,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Apply `remove_stripe_based_sorting` to the low frequencies along the angles (algorithm 2).

    `sigma` is the width of the Gaussian that selects them, in cycles a scan.
    """
    tomo = as_array(tomo)
    size = _sorting_window(tomo, size)
    return _run(_FILTERING, tomo, ncore, backend, sigma=sigma, size=size, dim=dim)


def remove_stripe_based_fitting(
    tomo: Array,
    order: int = 3,
    sigma: tuple[float, float] = (5, 20),
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Divide by a polynomial fit along the angles, and multiply by the smoothed fit (algorithm 1).

    `sigma` gives the widths of the smoothing Gaussian in Fourier space, along x and along the
    angles. The data should be positive.
    """
    return _run(_FITTING, tomo, ncore, backend, order=order, sigma=sigma)


def remove_stripe_based_interpolation(
    tomo: Array,
    snr: float = 3,
    size: int = 31,
    drop_ratio: float = 0.1,
    norm: bool = True,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Find stripes as `remove_large_stripe` does, and interpolate across them along x."""
    options: dict[str, Any] = {"snr": snr, "size": _window(size), "norm": norm}
    return _run(_INTERPOLATION, tomo, ncore, backend, drop_ratio=_clipped(drop_ratio), **options)


def stripes_detect3d(
    tomo: Array, size: int = 10, radius: int = 3, ncore: int | None = None, *, backend: str = "auto"
) -> Array:
    """Return weights from 0 to 1 that are small at the edges of stripes (Kazantsev et al. 2023).

    The slope along x is compared with that beside it over `radius` pixels, and the ratio is
    filtered over `size` angles on each side.
    """
    return _run(_WEIGHTS, tomo, ncore, backend, size=size, radius=radius)


def stripes_mask3d(
    weights: Array,
    threshold: float = 0.6,
    min_stripe_length: int = 20,
    min_stripe_depth: int = 10,
    min_stripe_width: int = 5,
    sensitivity_perc: float = 85.0,
    ncore: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Return a boolean mask of the stripes, from the weights of `stripes_detect3d`.

    A stripe has weights up to `threshold` in `sensitivity_perc` percent of `min_stripe_length`
    angles, but not in that share of `min_stripe_depth` rows. Stripes closer than `min_stripe_width`
    are joined.
    """
    options = dict(locals())
    return _run(_MASK, options.pop("weights"), **options) > 0


def remove_ring(
    rec: Array,
    center_x: float | None = None,
    center_y: float | None = None,
    thresh: float = 300.0,
    thresh_max: float = 300.0,
    thresh_min: float = -100.0,
    theta_min: int = 30,
    rwidth: int = 30,
    int_mode: str = "WRAP",
    ncore: int | None = None,
    nchunk: int | None = None,
    out: Array | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Remove rings from reconstructed slices ``(n_z, n_y, n_x)``, or from one slice.

    As in tomopy, a wall around the centre is removed too unless `thresh` is below its contrast.
    `nabu_rings.remove_rings_from_slices` spares walls, and needs no options.

    Parameters
    ----------
    center_x, center_y
        The centre of the rings in pixels. By default, the middle of the slice.
    thresh
        The largest contrast of a ring.
    thresh_max, thresh_min
        Values are clipped to this range while the rings are estimated.
    theta_min
        Rings are averaged over up to this many degrees on each side.
    rwidth
        The width of the widest ring, in pixels.
    int_mode
        ``"WRAP"`` for whole rings. ``"REFLECT"`` treats the two half turns separately.
    out
        Where to write the result. It may be `rec`.
    """
    options = dict(locals())
    return _run(_RING, options.pop("rec"), layout="sinograms", **options)


def _run(
    method: table.Method,
    tomo: Array,
    ncore: int | None,
    backend: str,
    steps: Steps | None = None,
    layout: str = "projections",
    out: Array | None = None,
    nchunk: int | None = None,
    **options: Any,
) -> Array:
    """Apply `method`, into `out` or a new array. `steps` chooses among those of Vo's method."""
    if ncore is not None:
        ncore = min(validation.whole("ncore", ncore, 1, 2**16), os.cpu_count() or 1)
    with using_threads(ncore):
        tomo, deringer = plan_for_array(method, tomo, layout, backend, options, out)
        if isinstance(deringer, VoDeringer) and steps is not None:
            deringer = copy.copy(deringer)  # the plan is kept for other calls
            deringer.steps = steps
        result = deringer.backend.new_result(tomo) if out is None else out
        deringer.apply(tomo, result, layout).warn(stacklevel=3)
    return result


def _sorting_window(tomo: Array, size: Any) -> int:
    n_x = stack_shape(tomo.shape, "projections")[2]
    default = 21 if n_x > 2000 else max(5, int(0.01 * n_x))
    return _window(default if size is None else size)


def _clipped(drop_ratio: Any) -> Any:
    return min(max(drop_ratio, 0), 1) if validation.is_number(drop_ratio) else drop_ratio


def _window(size: Any) -> int:
    return validation.whole("size", size, 1, MAX_COLUMNS)
