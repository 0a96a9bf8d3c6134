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
from .cuda.vo import cuda_class
from .methods.backend import Array
from .methods.tomopy import detection3d, fw, profiles, ring, vo_variants
from .methods.vo import Steps, VoDeringer
from .pipeline import table
from .pipeline.plans import as_array, plan_for_array
from .threads import using_threads
from .validation import MAX_COLUMNS, stack_shape

MEMORY_BOUND = fw.Fw, profiles.Sf, profiles.Ti  # see `nabu_rings.Method`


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
    return _run(VoDeringer, **locals())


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
    steps, size = Steps(dead=False, large=False), _sorting_window(tomo := as_array(tomo), size)
    return _run(VoDeringer, tomo, ncore, backend, steps=steps, sm_size=size, dim=dim)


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
    steps = Steps(dead=False, normalise=bool(norm), small=False)
    options = {"snr": snr, "la_size": _window(size), "drop_ratio": _clipped(drop_ratio)}
    return _run(VoDeringer, tomo, ncore, backend, steps=steps, **options)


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
    return _run(VoDeringer, tomo, ncore, backend, steps=steps, snr=snr, la_size=_window(size))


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
    return _run(fw.Fw, **locals())


def remove_stripe_sf(
    tomo: Array,
    size: int = 5,
    ncore: int | None = None,
    nchunk: int | None = None,
    *,
    backend: str = "auto",
) -> Array:
    """Subtract the mean over the angles minus its moving average of `size` columns."""
    return _run(profiles.Sf, **locals())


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
    return _run(profiles.Ti, **locals())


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
    size = _sorting_window(tomo := as_array(tomo), size)
    return _run(vo_variants.Filtering, **locals())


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
    return _run(vo_variants.Fitting, **locals())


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
    size, drop_ratio = _window(size), _clipped(drop_ratio)
    return _run(vo_variants.Interpolation, **locals())


def stripes_detect3d(
    tomo: Array, size: int = 10, radius: int = 3, ncore: int | None = None, *, backend: str = "auto"
) -> Array:
    """Return weights from 0 to 1 that are small at the edges of stripes (Kazantsev et al. 2023).

    The slope along x is compared with that beside it over `radius` pixels, and the ratio is
    filtered over `size` angles on each side.
    """
    return _run(detection3d.StripeWeights, **locals())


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
    return _run(detection3d.StripeMask, options.pop("weights"), **options) > 0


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
    return _run(ring.Ring, options.pop("rec"), **options)


def _run(cpu: Any, tomo: Array, ncore: int | None, backend: str, **options: Any) -> Array:
    """Apply a class, with the rest of a function's arguments. `steps` chooses among Vo's."""
    steps, out, _ = (options.pop(name, None) for name in ("steps", "out", "nchunk"))
    layout = "sinograms" if cpu is ring.Ring else "projections"
    method = table.Method(cpu, cuda_class(cpu), memory_bound=cpu in MEMORY_BOUND)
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


__all__ = [name for name in dir() if name.startswith(("remove_", "stripes_"))]
