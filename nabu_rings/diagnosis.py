"""The checks of ``nabu-rings doctor``. A broken package is a finding, so all are imported late."""

import os
import platform
from collections.abc import Callable, Iterator
from contextlib import suppress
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
OPTIONAL = {"distributed": "--scheduler", "bokeh": "nabu-rings view", "nabu": "nabu-rings nabu"}
OLDEST_CUDA = 12
OLDEST_FOR_CUDA_13 = 75  # it compiles for no lower compute capability. A V100 has 70
# Each window of a median is compiled separately. These are the defaults of `vo` and of tomopy's
# functions, some of which choose by the detector's width.
MEDIAN_WINDOWS = (1, 5, 21, 31, 51, 61)
STRIPED_COLUMN, STRIPE = 50, 0.05


class Finding(NamedTuple):
    """The result of a check. `is_fault` is False if everything works without `advice`."""

    text: str
    advice: str = ""
    is_fault: bool = False


def examine(warm: bool = False) -> Iterator[tuple[str, Finding]]:
    """Yield each topic and its finding. With `warm`, also compile everything."""
    yield "nabu_rings", Finding(f"{__version__} in {os.path.dirname(__file__)}")
    yield "Python", Finding(f"{platform.python_version()} on {platform.platform()}")
    packages = {name: _package(name) for name in REQUIRED}
    yield from packages.items()
    for name, use in OPTIONAL.items():
        absent = Finding("not installed", f"only for {use}: pip install {name}")
        yield name, Finding(version) if (version := _version(name)) else absent
    if any(package.is_fault for package in packages.values()):
        return
    yield "CPU", _guarded(_cpu)
    if warm:
        yield "compiled code", _guarded(_compiled_code)
    working = []
    for name in table.method_names():
        yield f"{name} on cpu", (finding := _guarded(_method_on_cpu, name))
        working += [] if finding.is_fault else [table.find_method(name)]
    yield "CUDA", (cuda := _guarded(_cuda, on_gpu=True))
    if not cuda.advice:
        yield from _gpus([*working, table.SLICES])


def _guarded(check: Callable[..., Finding], *arguments: Any, on_gpu: bool = False) -> Finding:
    """Run a check. Whatever goes wrong in it is what the user came to learn."""
    try:
        return check(*arguments)
    except RingsError as error:
        return Finding(f"failed: {error}", "fix what the message names", True)
    except Exception as error:
        text = f"failed: {type(error).__name__}: {one_line(error)[:300]}"
        return Finding(text, _gpu_advice(text) if on_gpu else "reinstall in a new venv", True)


def _version(name: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    return ""


def _package(name: str) -> Finding:
    try:
        import_module(REQUIRED[name])
    except Exception as error:  # one built for another NumPy raises all sorts
        return Finding(one_line(error), f"pip install --upgrade --force-reinstall {name}", True)
    return Finding(_version(name))


def _cpu() -> Finding:
    from llvmlite import binding

    from .pipeline.memory import free_memory

    cores = f"using {get_num_threads()} of {os.cpu_count()} cores"
    return Finding(f"{binding.get_host_cpu_name()}, {cores}, {free_memory() / 1e9:.1f} GB free")


def _method_on_cpu(name: str) -> Finding:
    import numpy as np

    x = np.linspace(-1, 1, 128) - 0.1 * np.cos(np.linspace(0, np.pi, 96))[:, None]
    clean = np.random.default_rng(0).normal(1 + 0.2 * np.tanh(x), 0.002, (2, *x.shape))
    striped = (clean + STRIPE * (np.arange(128) == STRIPED_COLUMN)).astype(np.float32)
    result = table.make_deringer(name, clean.shape, {}).remove_rings(striped)
    removed = 1 - abs((result - clean)[..., STRIPED_COLUMN].mean()) / STRIPE
    if not removed > 0.5:
        raise ArithmeticError(f"it removes only {removed:.0%} of a stripe")
    return Finding(f"removes {removed:.0%} of a stripe")


def compile_everything() -> list[Path | None]:
    """Compile every function for this processor. Return the folder of each, if it was saved."""
    from .cpu import jit, median

    package = Path(__file__).parent
    for path in package.rglob("*.py"):
        if "\n@compiled" in path.read_text("utf-8"):
            import_module(".".join(path.relative_to(package.parent).with_suffix("").parts))
    for window in MEDIAN_WINDOWS:
        median.network_median(window)
    return [function.build() and function.saved_in() for function in list(jit.FUNCTIONS)]


def _compiled_code() -> Finding:
    if None in (folders := compile_everything()):
        return Finding("it cannot be saved", f"set {caches.ENVIRONMENT_VARIABLE} to a folder", True)
    text = f"{len(folders)} functions in {' and '.join(sorted(set(map(str, folders))))}"
    advice = "for other users too, run this as the owner of the installation"
    return Finding(text, advice if caches.user_folder() in folders else "")


def installed_cupys() -> list[str]:
    return list(filter(_version, ["cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"]))


def _cupy_advice() -> str:
    from .cuda import driver

    if (version := driver.cuda_version()) is None:
        return "to use a GPU, install NVIDIA's driver (in a container, pass the GPU in)"
    if version[0] < OLDEST_CUDA:
        return f"update NVIDIA's driver: CUDA {OLDEST_CUDA} or later is needed"
    has_old_gpu = any(number < OLDEST_FOR_CUDA_13 for number in driver.architectures())
    major = OLDEST_CUDA if has_old_gpu else min(version[0], 13)
    install, present = f"pip install --upgrade 'cupy-cuda{major}x[ctk]'", installed_cupys()
    return f"pip uninstall {' '.join(present)}, then {install}" if present else install


def _gpu_advice(failure: str) -> str:
    if "out of memory" in failure.lower():
        return "free the GPU's memory, or choose another with CUDA_VISIBLE_DEVICES"
    return f"{_cupy_advice()}; if it still fails, report it and use --backend cpu"


def _cuda() -> Finding:
    from .cuda import driver, runtime

    version, present = driver.cuda_version(), installed_cupys()
    parts = ["the driver runs CUDA up to {}.{}".format(*version) if version else "no NVIDIA driver"]
    text = ", ".join(parts + [f"{name} {_version(name)}" for name in present])
    if len(present) > 1:
        return Finding(f"{text}: several CuPys overwrite each other", _cupy_advice(), True)
    if (reason := runtime.why_no_cuda()) is None:
        return Finding("{}, NVRTC {}.{}".format(text, *runtime.cp.cuda.nvrtc.getVersion()))
    if not (version and present):
        return Finding(f"{text}{'' if present else ', no CuPy'}: the CPU is used", _cupy_advice())
    if reason.startswith("no CUDA device") and "InsufficientDriver" not in reason:
        return Finding(text, reason)  # as on a cluster's login node
    cause = reason.removesuffix(f": {runtime.INSTALL_HINT}").partition(": uninstall")[0]
    return Finding(f"{text}, but {cause}", _cupy_advice(), True)


def _gpus(methods: list[table.Method]) -> Iterator[tuple[str, Finding]]:
    """Describe each GPU, and repeat every self-check on it, which replaces the stored result."""
    from .cuda.classic import VKFFT_CHECK_OPTIONS, checked_library
    from .cuda.runtime import cp, refuse_cuda, why_no_cuda
    from .cuda.self_check import DOCTOR_HINT, verdict
    from .pipeline.flatfield.self_check import FLAT_FIELD_CHECK

    def describe(number: int) -> Finding:
        refuse_cuda(why_no_cuda(number))
        facts = cp.cuda.runtime.getDeviceProperties(number)
        text = "{0}, {1:.0f} GB, compute capability {major}.{minor}"
        return Finding(text.format(facts["name"].decode(), facts["totalGlobalMem"] / 1e9, **facts))

    def repeat(number: int, method: table.Method | None, cases: Any = ()) -> Finding:
        if method and not method.cuda:
            return Finding("it has no CUDA class, so it runs on the CPU")
        check = backends.check_of(method, cases) if method else FLAT_FIELD_CHECK
        difference, failure = verdict(check, number, afresh=True)
        if failure:
            return Finding(failure.removesuffix(DOCTOR_HINT), _gpu_advice(failure), True)
        return Finding(f"differs from the CPU by {difference:.0e}")

    checks: dict[str, Any] = {"flat-field": [None], **{method.name: [method] for method in methods}}
    with suppress(BackendError):
        checked_library("vkfft")
        checks["vkfft"] = [table.METHODS["munch"], VKFFT_CHECK_OPTIONS]
    yield "FFT on CUDA", Finding("cufft and vkfft" if "vkfft" in checks else "cufft")
    for number in range(count := cp.cuda.runtime.getDeviceCount()):
        yield f"CUDA device {number}", (device := _guarded(describe, number, on_gpu=True))
        place = "cuda" if count == 1 else f"cuda {number}"
        for name, check in {} if device.is_fault else checks.items():
            yield f"{name} on {place}", _guarded(repeat, number, *check, on_gpu=True)
