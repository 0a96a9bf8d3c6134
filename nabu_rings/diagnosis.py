"""The checks of ``nabu-rings doctor``. A broken package is a finding, so all are imported late."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module, metadata
from pathlib import Path
from typing import Any, NamedTuple

from . import __version__, caches
from .errors import BackendError, RingsError, one_line
from .pipeline import backends, table
from .threads import get_num_threads

# Those with compiled parts, which can break: the name to install, and the name to import.
REQUIRED = {"scipy": "scipy.fft", "PyWavelets": "pywt", "matplotlib": "matplotlib.figure"}
REQUIRED |= {name: name for name in ("numpy", "numba", "h5py", "hdf5plugin", "tifffile", "psutil")}
OPTIONAL = {
    "imagecodecs": "TIFFs compressed with LZW or zstd",
    "distributed": "--scheduler",
    "nabu": "nabu-rings nabu",
}
OLDEST_CUDA = 12
# CUDA 13 compiles for nothing older than this compute capability. A V100 has 70.
OLDEST_FOR_CUDA_13 = 75

# Each window of a median is compiled separately. These are the defaults of `vo` and of tomopy's
# functions, some of which choose by the detector's width.
MEDIAN_WINDOWS = (1, 5, 21, 31, 51, 61)

TEST_SHAPE = (2, 96, 128)
STRIPED_COLUMN, STRIPE = 50, 0.05


class Finding(NamedTuple):
    """One line of the report. `is_fault` is False if everything works without `advice`."""

    topic: str
    text: str
    advice: str = ""
    is_fault: bool = False


def examine(warm: bool = False) -> Iterator[Finding]:
    """Yield each finding. With `warm`, also compile everything and say where it is kept."""
    yield Finding("nabu_rings", f"{__version__} in {os.path.dirname(__file__)}")
    yield Finding("Python", f"{platform.python_version()} on {platform.platform()}")
    packages = [_required(name, module) for name, module in REQUIRED.items()]
    yield from packages
    for name, use in OPTIONAL.items():
        advice = "" if _version(name) else f"only for {use}: pip install {name}"
        yield Finding(name, _version(name) or "not installed", advice)
    if any(package.is_fault for package in packages):
        return
    yield _guarded("CPU", _cpu)
    yield (cuda := _guarded("CUDA", _cuda))
    devices = [] if cuda.advice else list(_gpus())
    yield from devices
    if devices:
        yield Finding("FFT on CUDA", "cufft and vkfft" if _has_vkfft() else "cufft")
    if warm:
        yield _guarded("compiled code", _compiled_code)
    loaded = []
    for name in table.method_names():
        yield (finding := _guarded(f"{name} on cpu", partial(_check_cpu, name)))
        loaded += [] if finding.is_fault else [name]
    for number, device in enumerate(devices):
        if device.is_fault:
            continue
        place = "cuda" if len(devices) == 1 else f"cuda {number}"
        for name, check in _cuda_checks(loaded).items():
            yield _guarded(f"{name} on {place}", partial(_self_check, check, number))


def _guarded(topic: str, check: Callable[[], tuple[Any, ...]]) -> Finding:
    """Run `check`, which returns the fields of a finding after its topic. An error is a fault."""
    try:
        return Finding(topic, *check())
    except Exception as error:  # whatever goes wrong is what the user came to learn
        return Finding(topic, f"failed: {_gist(error)}", _advice_on(error, topic), True)


def _advice_on(error: Exception, topic: str) -> str:
    if isinstance(error, RingsError):
        return "fix what the message names"
    is_on_gpu = "cuda" in topic.lower()
    return _gpu_advice(str(error)) if is_on_gpu else "reinstall in a new virtual environment"


def _gpu_advice(failure: str) -> str:
    if "out of memory" in failure.lower():
        return "free the GPU's memory, or choose another with CUDA_VISIBLE_DEVICES"
    return f"{_cupy_advice()}; if it still fails, report it and use --backend cpu"


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {one_line(error)[:300]}"


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _required(name: str, module: str) -> Finding:
    try:
        import_module(module)
    except Exception as error:  # one built for another NumPy raises all sorts
        return Finding(name, _gist(error), f"pip install --upgrade --force-reinstall {name}", True)
    return Finding(name, _version(name) or "unknown version")


def _cpu() -> tuple[str]:
    from llvmlite import binding
    from rich.filesize import decimal

    from .pipeline.memory import free_memory

    return (
        f"{binding.get_host_cpu_name()}, using {get_num_threads()} of {os.cpu_count()} cores,"
        f" {decimal(free_memory())} of memory free",
    )


def compile_everything() -> list[Path | None]:
    """Compile every function for this processor. Return the folder of each, if it was saved."""
    from .cpu import jit, median

    package = Path(__file__).parent
    for path in package.rglob("*.py"):
        if "\n@compiled" in path.read_text("utf-8"):
            import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    for window in MEDIAN_WINDOWS:
        median.network_median(window)
    functions = list(jit.FUNCTIONS)
    for function in functions:
        function.build()
    return [function.saved_in() for function in functions]


def _compiled_code() -> tuple[Any, ...]:
    folders = compile_everything()
    if None in folders:
        return "it cannot be saved", f"set {caches.ENVIRONMENT_VARIABLE} to a folder for it", True
    text = f"{len(folders)} functions in {' and '.join(sorted(set(map(str, folders))))}"
    if caches.user_folder() in folders:
        return text, "for other users too, run this as the owner of the installation"
    return (text,)


def installed_cupys() -> list[str]:
    names = ["cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"]
    return [name for name in names if _version(name)]


def _cupy_advice() -> str:
    from .cuda import driver

    version = driver.cuda_version()
    if version is None:
        return "to use a GPU, install NVIDIA's driver (in a container, pass the GPU in)"
    if version[0] < OLDEST_CUDA:
        return f"update NVIDIA's driver: CUDA {OLDEST_CUDA} or later is needed"
    has_old_gpu = any(number < OLDEST_FOR_CUDA_13 for number in driver.architectures())
    major = OLDEST_CUDA if has_old_gpu else min(version[0], 13)
    install = f"pip install --upgrade 'cupy-cuda{major}x[ctk]'"
    present = installed_cupys()
    return f"pip uninstall {' '.join(present)}, then {install}" if present else install


def _cuda() -> tuple[Any, ...]:
    from .cuda import runtime
    from .cuda.driver import cuda_version

    driver, present = cuda_version(), installed_cupys()
    parts = [f"{name} {_version(name)}" for name in present]
    parts += ["the driver runs CUDA up to {}.{}".format(*driver)] if driver else []
    if len(present) > 1:
        return f"{', '.join(parts)}: several CuPys overwrite each other", _cupy_advice(), True
    reason = runtime.why_no_cuda()
    if reason is None:
        compiler = "NVRTC {}.{}".format(*runtime.cp.cuda.nvrtc.getVersion())
        return (", ".join([*parts, compiler]),)
    if driver is None:
        return "no NVIDIA driver, so the CPU is used", _cupy_advice()
    if not present:
        return f"{parts[0]}, but CuPy is not installed, so the CPU is used", _cupy_advice()
    if reason.startswith("no CUDA device") and "InsufficientDriver" not in reason:
        return ", ".join(parts), reason  # as on a cluster's login node
    cause = reason.removesuffix(f": {runtime.INSTALL_HINT}").partition(": uninstall")[0]
    return f"{', '.join(parts)}, but {cause}", _cupy_advice(), True


def _gpus() -> Iterator[Finding]:
    from rich.filesize import decimal

    from .cuda.runtime import cp, refuse_cuda, why_no_cuda

    def describe(number: int) -> tuple[str]:
        refuse_cuda(why_no_cuda(number))
        properties = cp.cuda.runtime.getDeviceProperties(number)
        return (
            f"{properties['name'].decode()}, {decimal(properties['totalGlobalMem'])},"
            f" compute capability {properties['major']}.{properties['minor']}",
        )

    for number in range(cp.cuda.runtime.getDeviceCount()):
        yield _guarded(f"CUDA device {number}", partial(describe, number))


def _has_vkfft() -> bool:
    from .cuda.fft import checked_library

    with suppress(BackendError):
        return bool(checked_library("vkfft"))
    return False


def _check_cpu(name: str) -> tuple[str]:
    import numpy as np

    n_angles, n_x = TEST_SHAPE[1:]
    x = np.linspace(-1, 1, n_x) - 0.1 * np.cos(np.linspace(0, np.pi, n_angles))[:, None]
    clean = np.random.default_rng(0).normal(1 + 0.2 * np.tanh(x), 0.002, TEST_SHAPE)
    striped = (clean + STRIPE * (np.arange(n_x) == STRIPED_COLUMN)).astype(np.float32)
    result = table.make_deringer(name, TEST_SHAPE, {}).remove_rings(striped)
    left = abs((result - clean)[..., STRIPED_COLUMN].mean())
    text = f"removes {1 - left / STRIPE:.0%} of a stripe"
    if not left < STRIPE / 2:
        raise ArithmeticError(text)
    return (text,)


def _cuda_checks(methods: list[str]) -> dict[str, Callable[[], Any]]:
    """Return what makes each self-check, by name. Making one fails if a plug-in is broken."""
    from .cuda.classic import VKFFT_CHECK_OPTIONS
    from .pipeline.flatfield.self_check import FLAT_FIELD_CHECK

    checks: dict[str, Callable[[], Any]] = {"flat-field": lambda: FLAT_FIELD_CHECK}
    for method in [*map(table.find_method, methods), table.SLICES]:
        checks[method.name] = partial(backends.check_of, method) if method.cuda else lambda: None
    if _has_vkfft():
        checks["vkfft"] = partial(backends.check_of, table.METHODS["munch"], VKFFT_CHECK_OPTIONS)
    return checks


def _self_check(make_check: Callable[[], Any], device_id: int) -> tuple[Any, ...]:
    """Run a self-check again, and replace what is stored of it."""
    from .cuda.self_check import DOCTOR_HINT, verdict

    if (check := make_check()) is None:
        return ("it has no CUDA class, so it runs on the CPU",)
    difference, failure = verdict(check, device_id, afresh=True)
    if failure:
        return failure.removesuffix(DOCTOR_HINT), _gpu_advice(failure), True
    return (f"differs from the CPU by {difference:.0e}",)
