"""CuPy, and compiling and launching the kernels of cuda_kernels/."""

import re
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import BackendError

_PACKAGE = Path(__file__).parent.parent
# Inside the package when installed, beside it in a checkout.
KERNEL_FOLDER = next(
    (path for path in [_PACKAGE / "cuda_kernels"] if path.is_dir()),
    _PACKAGE.parent / "cuda_kernels",
)
COMPILER_OPTIONS = ("-std=c++17",)

INSTALL_HINT = (
    "install it with `pip install 'cupy-cuda13x[ctk]'`, or cupy-cuda12x for a CUDA 12 driver"
    " (the extras cuda13 and cuda12 of nabu_rings do the same)"
)

# A kernel may use this much shared memory without asking.
DEFAULT_SHARED_BYTES = 48 * 1024

_STACK = np.dtype([("data", np.uint64), ("z_step", np.int64), ("row_step", np.int64)])
NULL = np.uint64(0)


def import_cupy() -> Any:
    return import_module("cupy")


class _LateCupy:
    """Stands for the module, which is slow to import and often absent."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # doctest and documentation tools probe for these
            raise AttributeError(name)
        return getattr(import_cupy(), name)


cp: Any = _LateCupy()


def why_no_cuda() -> str | None:
    """What keeps the CUDA classes from running here and how to mend it, or None."""
    try:
        cupy = import_cupy()
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"fails to import ({_gist(error)})"
        return f"CuPy {cause}: {INSTALL_HINT}"
    try:
        n_devices = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return f"no CUDA device can be used ({_gist(error)}): check the driver with nvidia-smi"
    if n_devices == 0:
        return "no CUDA device is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        return f"CuPy has no CUDA toolkit ({_gist(error)}): {INSTALL_HINT}"
    return None


def can_use_cuda_deringer() -> bool:
    """Whether CuPy, its compiler and a CUDA device are all here."""
    return why_no_cuda() is None


def require_cuda() -> None:
    if reason := why_no_cuda():
        raise BackendError(f"the CUDA back end cannot run: {reason}")


def _gist(error: BaseException) -> str:
    return " ".join(str(error).split())[:200]


def kernel_source(file: str, defines: tuple[tuple[str, Any], ...] = ()) -> str:
    """The text to compile. Headers are pasted in, because CuPy's cache would miss their edits."""
    source = re.sub(
        r'^#include "(.+)"$',
        lambda include: (KERNEL_FOLDER / include[1]).read_text("utf-8"),
        (KERNEL_FOLDER / file).read_text("utf-8"),
        flags=re.MULTILINE,
    )
    return "".join(f"#define {name} {value}\n" for name, value in defines) + source


@lru_cache(maxsize=256)
def _kernel(file: str, name: str, defines: tuple[tuple[str, Any], ...], device_id: int) -> Any:
    module = cp.RawModule(code=kernel_source(file, defines), options=COMPILER_OPTIONS)
    return module.get_function(name)


def launch(
    kernel: str,
    grid: tuple[int, ...],
    block: tuple[int, ...],
    *arguments: Any,
    shared_bytes: int = 0,
    **defines: Any,
) -> None:
    """Run ``"file.cu:name"`` on the current stream, compiled with the given macros.

    A Python int or bool is passed as ``int`` and a Python float as ``float``. Use NumPy scalars
    for other types, `stack` for a strided view, and a contiguous device array for a pointer.
    """
    file, name = kernel.split(":")
    function = _kernel(file, name, tuple(defines.items()), cp.cuda.runtime.getDevice())
    if shared_bytes > DEFAULT_SHARED_BYTES:
        function.max_dynamic_shared_size_bytes = largest_shared_bytes()
    values = tuple(_NARROW[type(a)](a) if type(a) in _NARROW else a for a in arguments)
    function(grid, block, values, shared_mem=shared_bytes)


_NARROW = {bool: np.int32, int: np.int32, float: np.float32}


def stack(array: Any) -> np.ndarray:
    """A 3-D float32 device array with x contiguous, as the kernels' ``Stack``."""
    z_stride, row_stride, _ = array.strides
    return np.array((array.data.ptr, z_stride // 4, row_stride // 4), _STACK)


def widest_access(*arrays: Any) -> int:
    """The macro ``WIDTH``: 4 if every line of these stacks is whole aligned float4s, else 1."""
    for array in arrays:
        z_stride, row_stride, _ = array.strides
        if (array.data.ptr | z_stride | row_stride | 4 * array.shape[2]) % 16:
            return 1
    return 4


def blocks(count: int, per_block: int) -> int:
    return -(-count // per_block)


def empty(*shape: int) -> Any:
    return cp.empty(shape, np.float32)


def largest_shared_bytes() -> int:
    return _largest_shared_bytes(cp.cuda.runtime.getDevice())


@lru_cache(maxsize=64)
def _largest_shared_bytes(device_id: int) -> int:
    return int(cp.cuda.Device(device_id).attributes["MaxSharedMemoryPerBlockOptin"])
