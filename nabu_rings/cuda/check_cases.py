"""What the self-check computes on the CPU and on the GPU, to compare their results."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..methods.backend import Array, CpuBackend
from ..methods.base import Deringer
from .runtime import cp
from .transfer import chunks_of

NOISE, STRIPES = 0.01, 0.02  # their standard deviations
# The largest rms difference in any sinogram. Rounding alone gives less than a tenth of it.
TOLERANCE = NOISE / 10

# Odd widths. The first stack has several tiles and chunks. The others have so many angles that
# sorting them, or the half of them in a wavelet band, needs more than 48 KB of shared memory.
SHAPES = [(41, 96, 131), (1, 8400, 67), (1, 16800, 35)]
N_CHUNKS = 6  # more than are in flight, so that buffers are used again


def striped_stack(shape: tuple[int, int, int]) -> np.ndarray:
    """Simulate positive attenuation with noise, fine stripes, a wide stripe and a dead pixel."""
    n_z, n_angles, n_x = shape
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, n_x) - 0.3 * np.cos(np.linspace(0, np.pi, n_angles))[:, None]
    sample = (0.5 + np.exp(-8 * x**2)).astype(np.float32)
    stack = rng.standard_normal(shape, np.float32)
    stack *= NOISE
    stack += sample
    stack += rng.normal(0, STRIPES, (n_z, 1, n_x)).astype(np.float32)
    stack[:, :, n_x // 2 : n_x // 2 + 3] *= 1.3
    # It drifts a little: rounding would decide the order of equal values after a filter.
    stack[n_z // 2, :, n_x // 4] = np.linspace(2, 2.02, n_angles)
    return stack


def ringed_slices(shape: tuple[int, ...], centre: tuple[float, float]) -> np.ndarray:
    """Simulate slices with noise, fine rings about `centre`, an edge and a masked corner."""
    rng = np.random.default_rng(0)
    y, x = np.indices(shape[1:])
    radius = np.hypot(y - centre[0], x - centre[1])
    rings = rng.normal(0, STRIPES, (shape[0], int(radius.max()) + 1))[:, radius.astype(int)]
    stack = rng.normal(1, NOISE, shape) + rings + (y > 2 * x)
    return (stack * (x + y > 5)).astype(np.float32)


def plan(cls: type[Deringer], shape: tuple[int, ...], options: dict[str, Any]) -> Deringer:
    """Make `cls` for attenuation, with those of the options that it accepts."""
    options = options | {"data_kind": "attenuation"}
    return cls(shape, **{name: options[name] for name in options.keys() & cls.option_defaults()})


def method_results(
    cpu: type[Deringer], cuda: type[Deringer], cases: list[dict[str, Any]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield pairs of stacks, from the CPU and from the GPU, for host and for device arrays."""
    for options in cases:
        for n_z, n_angles, n_x in SHAPES:
            on_cpu, on_gpu = (plan(cls, (n_angles, n_x), options) for cls in (cpu, cuda))
            n_z = max(n_z, 2 * on_cpu.margin + 1) if n_z > 1 else 1
            if cpu.takes_slices:
                stack = ringed_slices((n_z, n_angles, n_x), options["axis"].first)
            else:
                stack = striped_stack((n_z, n_angles, n_x))
                stack[-1, n_angles // 3, n_x // 3] = np.nan
            if options.get("zingers"):
                stack[0, n_angles // 2, n_x // 8] = -0.5

            radios = cp.asarray(np.ascontiguousarray(stack.swapaxes(0, 1)))
            on_gpu.apply(radios, layout="projections")
            result = np.full_like(stack, np.nan)
            with chunks_of(stack.nbytes // N_CHUNKS):
                on_gpu.apply(stack, result)
            on_cpu.apply(stack)
            yield stack, result
            yield stack, radios.get().swapaxes(0, 1)
    yield _conversions(on_cpu.backend), _conversions(on_gpu.backend)


def _conversions(backend: CpuBackend) -> np.ndarray:
    """Take integer counts through the steps around a method: log, fill, exp and rounding."""
    level = 50_000
    counts = (level * np.exp(-striped_stack((2, *SHAPES[0][1:])))).astype(np.uint16)
    counts[0, 1, 2] = 0
    with backend.activate():
        data: Array = backend.xp.asarray(counts)
        work = backend.load(data)
        backend.take_log(work, level)
        backend.fill(work)
        work *= 0.5
        backend.take_exp(work, level)
        backend.store(work, data)
        return backend.to_host(data) / level
