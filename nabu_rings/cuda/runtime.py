"""Importing CuPy, checking that it can run, and compiling and launching the kernels."""

import os
import re
import sys
from functools import cache, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BackendError, one_line
from ..threads import first_use_lock
from . import driver

# Inside the package when installed, beside it in a checkout.
_INSTALLED, _IN_CHECKOUT = (Path(__file__).parents[up] / "cuda_kernels" for up in (1, 2))
KERNEL_FOLDER = _INSTALLED if _INSTALLED.is_dir() else _IN_CHECKOUT
COMPILER_OPTIONS = ("-std=c++17",)

# Before it, CuPy's sort gave wrong results, and no error, when memory ran out.
OLDEST_CUPY = (14, 1)
INSTALL_HINT = (
    "install it with `pip install 'cupy-cuda13x[ctk]'`, or cupy-cuda12x for a CUDA 12 driver"
    " (the extras cuda13 and cuda12 of nabu_rings do the same)"
)

# A kernel may use this much shared memory without asking.
DEFAULT_SHARED_BYTES = 48 * 1024

_STACK = np.dtype([("data", np.uint64), ("z_step", np.int64), ("row_step", np.int64)])
_NARROW = {bool: np.int32, int: np.int32, float: np.float32}
NULL = np.uint64(0)


def import_cupy() -> Any:
    module = _import_once()
    if isinstance(module, Exception):
        raise module.with_traceback(None)
    return module


@cache
def _import_once() -> Any:
    """Return CuPy, or the error. A child that is forked during an import can hang on its lock."""
    with first_use_lock:
        try:
            module = import_module("cupy")
        except Exception as error:  # a broken installation can raise anything
            return error
    # Python imports any folder of that name, such as one of results, as an empty module.
    return module if module.__file__ else ModuleNotFoundError("No module named 'cupy'", name="cupy")


class _LateCupy:
    """A proxy that imports CuPy on first use, since it is slow to import and often absent."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # doctest and documentation tools probe for these
            raise AttributeError(name)
        return getattr(import_cupy(), name)


cp: Any = _LateCupy()


def why_no_gpu() -> str | None:
    """Return why no GPU is offered at all, or None. That is normal, and needs no warning."""
    try:
        if import_cupy().cuda.runtime.getDeviceCount():
            return None
    except Exception as error:
        if isinstance(error, ImportError) and error.name == "cupy":
            return f"CuPy is not installed: {INSTALL_HINT}"
        if isinstance(error, RuntimeError):
            return f"no CUDA device can be used ({gist(error)}): check the driver with nvidia-smi"
        return None if driver.cuda_version() else why_no_context()
    return "no CUDA device is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES"


def why_no_context() -> str | None:
    """Return why CuPy must not be called in this thread, or None."""
    try:
        import_cupy()
    except Exception as error:
        return f"CuPy fails to import ({gist(error)}): {INSTALL_HINT}"
    # CuPy would make the primary context current, and PyCUDA's arrays would become invalid.
    if "pycuda.driver" in sys.modules and driver.has_other_context():
        return (
            "PyCUDA has made a CUDA context of its own, which CuPy cannot share: import"
            " pycuda.autoprimaryctx instead of pycuda.autoinit, or push the context of"
            " Device.retain_primary_context() instead of calling make_context()"
        )
    return None


def why_no_cuda(device_id: int | None = None) -> str | None:
    """Return why CUDA cannot run on a device (by default the current one) and the fix, or None."""
    if reason := why_no_gpu() or why_no_context():
        return reason
    version = import_cupy().__version__
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_CUPY:
        return "CuPy {} is too old (before {}.{}): {}".format(version, *OLDEST_CUPY, INSTALL_HINT)
    if reason := _why_no_toolkit():
        return reason
    architecture = int(cp.cuda.Device(device_id).compute_capability)
    if architecture < min(cp.cuda.nvrtc.getSupportedArchs()):
        return (
            f"CUDA {cp.cuda.nvrtc.getVersion()[0]} does not support this GPU, of compute capability"
            f" {architecture / 10}: uninstall CuPy, then `pip install 'cupy-cuda12x[ctk]'`"
        )
    return None


@cache
def _why_no_toolkit() -> str | None:
    """Load the libraries that CuPy would otherwise find missing in the middle of a method."""
    with first_use_lock:
        try:
            _ = cp.cuda.nvrtc.getVersion(), cp.cuda.cublas, cp.cuda.cufft
        except (ImportError, OSError, RuntimeError) as error:
            return f"CuPy lacks part of the CUDA toolkit ({gist(error)}): {INSTALL_HINT}"
    return None


def can_use_cuda_deringer() -> bool:
    """Return whether CuPy, the CUDA toolkit and a GPU that they support are all present."""
    return why_no_cuda() is None


def refuse_cuda(reason: str | None) -> None:
    """Raise `BackendError` if there is a reason."""
    if reason:
        raise BackendError(f"the CUDA back end cannot run: {reason}")


def is_cuda_error(error: BaseException | None) -> bool:
    """Return whether CuPy raised `error` for a fault of the device, driver or compiler."""
    is_theirs = type(error).__module__.startswith(("cupy", "nvmath", "cuda."))  # CuPy calls these
    return is_theirs and not isinstance(error, MemoryError)


def gist(error: BaseException) -> str:
    """Return the start of an error's message, on one line."""
    return one_line(error)[:200]


def kernel_source(file: str, defines: tuple[tuple[str, Any], ...] = ()) -> str:
    """Return the text to compile, with the header pasted in: CuPy's cache would miss its edits."""
    source, header = ((KERNEL_FOLDER / name).read_text("utf-8") for name in (file, "common.cuh"))
    source = source.replace('#include "common.cuh"', header)
    return "".join(f"#define {name} {value}\n" for name, value in defines) + source


@lru_cache(maxsize=256)
def _kernel(file: str, name: str, defines: tuple[tuple[str, Any], ...], device_id: int) -> Any:
    source = kernel_source(file, defines)
    try:
        return cp.RawModule(code=source, options=COMPILER_OPTIONS).get_function(name)
    except OSError:  # CuPy's cache cannot be written
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        return cp.RawModule(code=source, options=COMPILER_OPTIONS).get_function(name)


def launch(
    kernel: str, grid: Any, block: Any, *arguments: Any, shared_bytes: int = 0, **defines: Any
) -> None:
    """Run ``"file.cu:name"`` on the current stream, compiled with the given macros.

    A Python int or bool is passed as ``int`` and a Python float as ``float``. Use NumPy scalars
    for other types, `stack` for a strided view, and a contiguous device array for a pointer.
    """
    function = _kernel(*kernel.split(":"), tuple(defines.items()), cp.cuda.runtime.getDevice())
    if shared_bytes > DEFAULT_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = largest_shared_bytes()
    values = tuple(_NARROW[type(a)](a) if type(a) in _NARROW else a for a in arguments)
    function(grid, block, values, shared_mem=shared_bytes)


def stack(array: Any) -> np.ndarray:
    """Describe a 3-D float32 device array with x contiguous as the kernels' ``Stack``."""
    z_stride, row_stride, x_stride = array.strides
    if array.dtype != np.float32 or (x_stride != 4 and array.shape[2] > 1):
        raise TypeError(f"a Stack is float32 with x contiguous, not {array.dtype} {array.strides}")
    return np.array((array.data.ptr, z_stride // 4, row_stride // 4), _STACK)


def blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


def empty(*shape: int) -> Any:
    return cp.empty(shape, np.float32)


def largest_shared_bytes() -> int:
    return int(cp.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"])
