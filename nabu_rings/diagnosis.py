"""The checks of ``nabu-rings doctor``. A broken package is a finding, so all are imported late."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module, metadata
from typing import Any, NamedTuple

from . import __version__
from .errors import BackendError, RingsError
from .pipeline import table
from .threads import get_num_threads

# By the name to install, the name to import.
REQUIRED = {
    "numpy": "numpy",
    "scipy": "scipy.fft",
    "numba": "numba",
    "PyWavelets": "pywt",
    "h5py": "h5py",
    "hdf5plugin": "hdf5plugin",
    "tifffile": "tifffile",
    "matplotlib": "matplotlib.figure",
    "pillow": "PIL.Image",
    "jinja2": "jinja2",
    "psutil": "psutil",
    "filelock": "filelock",
    "rich": "rich",
}
OPTIONAL = {
    "imagecodecs": "TIFFs compressed with LZW or zstd",
    "distributed": "--scheduler",
    "nabu": "nabu-rings nabu",
}
OLDEST_CUDA = 12

TEST_SHAPE = (2, 96, 128)
STRIPED_COLUMN, STRIPE = 50, 0.05
# Differences between the back ends, as a share of what the method changed.
TOLERANCE = 1e-2


class Finding(NamedTuple):
    """`advice` says what to install or mend. `is_fault` is False if all can work without it."""

    topic: str
    text: str
    advice: str = ""
    is_fault: bool = False


def examine() -> Iterator[Finding]:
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
    backends = ["cpu"] if cuda.advice else ["cpu", "cuda"]
    if not cuda.advice:
        yield from _gpus()
    yield _guarded("FFT", partial(_ffts, "cuda" in backends))
    for backend in backends:
        for method in table.METHODS:
            check = _check_cpu if backend == "cpu" else _check_cuda
            yield _guarded(f"{method} on {backend}", partial(check, method))


def _guarded(topic: str, check: Callable[[], tuple[Any, ...]]) -> Finding:
    """`check` returns the fields of a finding after its topic."""
    try:
        return Finding(topic, *check())
    except Exception as error:  # whatever goes wrong is what the user came to learn
        return Finding(topic, f"failed: {_gist(error)}", _advice_on(error, topic), True)


def _advice_on(error: Exception, topic: str) -> str:
    if isinstance(error, RingsError):
        return "mend what the message names"
    if "cuda" not in topic.lower():
        return "reinstall in a new virtual environment"
    if isinstance(error, MemoryError):
        return "free the GPU's memory, or choose another with CUDA_VISIBLE_DEVICES"
    return f"{_cupy_advice()}; until then, use --backend cpu"


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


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

    from .pipeline.memory import free_memory, in_words

    return (
        f"{binding.get_host_cpu_name()}, using {get_num_threads()} of {os.cpu_count()} cores,"
        f" {in_words(free_memory())} of memory free",
    )


def driver_cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the NVIDIA driver runs, or None if there is no driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return (version.value // 1000, version.value % 1000 // 10) if version.value else None


def installed_cupys() -> list[str]:
    names = ["cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"]
    return [name for name in names if _version(name)]


def _cupy_advice() -> str:
    driver = driver_cuda_version()
    if driver is None:
        return "to use a GPU, install NVIDIA's driver (in a container, pass the GPU in)"
    if driver[0] < OLDEST_CUDA:
        return f"update NVIDIA's driver: CUDA {OLDEST_CUDA} or later is needed"
    install = f"pip install --upgrade 'cupy-cuda{min(driver[0], 13)}x[ctk]'"
    present = installed_cupys()
    return f"pip uninstall {' '.join(present)}, then {install}" if present else install


def _cuda() -> tuple[Any, ...]:
    from .cuda import runtime

    driver, present = driver_cuda_version(), installed_cupys()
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
    cause = reason.removesuffix(f": {runtime.INSTALL_HINT}")
    return f"{', '.join(parts)}, but {cause}", _cupy_advice(), True


def _gpus() -> Iterator[Finding]:
    from .cuda.runtime import cp
    from .pipeline.memory import in_words

    def describe(number: int) -> tuple[str]:
        properties = cp.cuda.runtime.getDeviceProperties(number)
        return (
            f"{properties['name'].decode()}, {in_words(properties['totalGlobalMem'])},"
            f" compute capability {properties['major']}.{properties['minor']}",
        )

    for number in range(cp.cuda.runtime.getDeviceCount()):
        yield _guarded(f"CUDA device {number}", partial(describe, number))


def _cuda_ffts() -> list[str]:
    from .cuda import fft

    try:
        return [fft.checked_library(name) for name in ("cufft", "vkfft")]
    except BackendError:
        return ["cufft"]


def _ffts(has_cuda: bool) -> tuple[str, str]:
    if not has_cuda:
        return "SciPy on the CPU", ""
    names = _cuda_ffts()
    advice = "" if "vkfft" in names else "only for fft_backend=vkfft: pip install pyvkfft"
    return f"SciPy on the CPU, {' and '.join(names)} on CUDA", advice


def _striped_sinograms() -> tuple[Any, Any]:
    """Without the stripe, and with it."""
    import numpy as np

    _, n_angles, n_x = TEST_SHAPE
    x = np.linspace(-1, 1, n_x) - 0.1 * np.cos(np.linspace(0, np.pi, n_angles))[:, None]
    clean = np.random.default_rng(0).normal(1 + 0.2 * np.tanh(x), 0.002, TEST_SHAPE)
    return clean.astype(np.float32), (clean + STRIPE * (np.arange(n_x) == STRIPED_COLUMN))


def _corrected(method: str, backend: str, **options: Any) -> Any:
    sinos = _striped_sinograms()[1].astype("float32")
    return table.make_deringer(method, TEST_SHAPE, options, backend).remove_rings(sinos)


def _check_cpu(method: str) -> tuple[str]:
    left = (_corrected(method, "cpu") - _striped_sinograms()[0])[..., STRIPED_COLUMN].mean()
    text = f"removes {1 - abs(left) / STRIPE:.0%} of a stripe"
    if not abs(left) < STRIPE / 2:
        raise ArithmeticError(text)
    return (text,)


def _check_cuda(method: str) -> tuple[str]:
    import numpy as np

    variants: list[dict[str, Any]] = [{}]
    if method == "munch":  # its default path needs no FFT
        variants += [{"algorithm": "direct", "fft_backend": name} for name in _cuda_ffts()]
    expected = _corrected(method, "cpu")
    differences = [np.linalg.norm(_corrected(method, "cuda", **v) - expected) for v in variants]
    share = np.max(differences) / np.linalg.norm(expected - _striped_sinograms()[1])
    text = f"differs from the CPU by {share:.0e} of the correction"
    if not share < TOLERANCE:
        raise ArithmeticError(text)
    return (text,)
