"""tomopy's stripe removal functions, with its arguments, defaults and axis order.

Each takes projections ``(n_angles, n_z, n_x)`` or one sinogram ``(n_angles, n_x)``, as a NumPy or
a CuPy array, leaves them alone, and returns new float32 data on the same device. In all of them:

ncore
    The number of CPU threads. By default, as `nabu_rings.get_num_threads` says.
nchunk
    Accepted and unused: it has no bearing on tomopy's result either.
backend
    Not in tomopy: ``"cpu"``, ``"cuda"``, or ``"auto"`` for CUDA where it can run.

Examples
--------
>>> import numpy as np
>>> tomo = np.random.default_rng(0).normal(1, 0.01, (180, 4, 256))
>>> tomo[..., 100] += 0.1
>>> bool(abs(remove_all_stripe(tomo).mean(axis=0) - 1).max() < 0.01)
True
"""

import math
import os
from typing import Any

from .methods import options as checks
from .methods.backend import Array
from .methods.base import MAX_COLUMNS, Deringer, stack_shape
from .methods.vo import Steps
from .pipeline import table
from .pipeline.arrays import placed
from .threads import using_threads

__all__ = [
    "remove_all_stripe",
    "remove_dead_stripe",
    "remove_large_stripe",
    "remove_stripe_based_sorting",
    "remove_stripe_fw",
]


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
    return _vo(tomo, Steps(), ncore, backend, snr=snr, la_size=la_size, sm_size=sm_size, dim=dim)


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
    if size is None:
        tomo, _, _ = placed(tomo, backend)
        n_x = stack_shape(tomo.shape, "projections")[2]
        size = 21 if n_x > 2000 else max(5, int(0.01 * n_x))
    steps = Steps(dead=False, large=False)
    return _vo(tomo, steps, ncore, backend, sm_size=_window(size), dim=dim)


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
    if checks.is_number(drop_ratio):
        drop_ratio = min(max(drop_ratio, 0), 1)
    steps = Steps(dead=False, normalise=bool(norm), small=False)
    return _vo(tomo, steps, ncore, backend, snr=snr, la_size=_window(size), drop_ratio=drop_ratio)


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
    return _vo(tomo, steps, ncore, backend, snr=snr, la_size=_window(size))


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
    """The wavelet-Fourier filter of Münch et al. (2009), in tomopy's form.

    `level` is by default log2 of the longest side of `tomo`, which also removes much of the
    sample's own shape. `pad` adds an eighth more angles, of zeros.
    """
    tomo, backend, placing = placed(tomo, backend)
    shape = stack_shape(tomo.shape, "projections")
    if level is None:
        level = math.ceil(math.log2(max(*shape, 2)))
    if table.choose_backend(backend) == "cuda":
        from .cuda.tomopy_fw import CudaTomopyFwDeringer

        return _run(CudaTomopyFwDeringer(shape, level, wname, sigma, pad, **placing), tomo, ncore)
    from .methods.tomopy_fw import TomopyFwDeringer

    return _run(TomopyFwDeringer(shape, level, wname, sigma, pad), tomo, ncore)


def _vo(tomo: Array, steps: Steps, ncore: int | None, backend: str, **options: Any) -> Array:
    tomo, backend, placing = placed(tomo, backend)
    shape = stack_shape(tomo.shape, "projections")
    deringer: Any = table.make_deringer("vo", shape, options | placing, backend)
    deringer.steps = steps
    return _run(deringer, tomo, ncore, stacklevel=4)


def _run(deringer: Deringer, tomo: Array, ncore: int | None, stacklevel: int = 3) -> Array:
    if ncore is not None:
        ncore = min(checks.whole("ncore", ncore, 1, 2**16), os.cpu_count() or 1)
    result = deringer.backend.new_result(tomo)
    with using_threads(ncore):
        deringer.apply(tomo, result, "projections").warn(stacklevel)
    return result


def _window(size: Any) -> int:
    return checks.whole("size", size, 1, MAX_COLUMNS)
