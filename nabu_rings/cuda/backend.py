"""The CUDA back end: passes a user's host or device array to a method's kernels, and back."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError, InputError
from ..methods.backend import (
    Array,
    Correct,
    CpuBackend,
    fit_to,
    has_plain_lines,
    is_on_device,
    is_same_view,
    refuse_overflow,
    to_host,
)
from ..methods.flatfield import Conversion, FlatField
from . import flatfield, runtime
from .fill import fill_non_finite
from .runtime import cp
from .self_check import require_pass
from .transfer import download, empty_pinned, round_trip, upload

# A stack is processed in batches whose scratch memory stays within this.
SCRATCH_BYTES = 2**30
MAX_SINOGRAMS = 4096  # per launch; grids limit their outer axes

# nabu passes the last two, and no longer uses them itself.
CUDA_OPTIONS = ("device_id", "stream", "ctx", "cleanup_at_exit")


class CudaBackend(CpuBackend):
    """Array handling for one device. Data on the device stays there."""

    name = "cuda"
    xp = cp

    def __init__(self, cuda_options: dict[str, Any] | None = None) -> None:
        runtime.refuse_cuda(runtime.why_no_gpu() or runtime.why_no_context())
        self.device_id = chosen_device(cuda_options)
        runtime.refuse_cuda(runtime.why_no_cuda(self.device_id))
        self.stream: Any = (cuda_options or {}).get("stream")
        if self.stream is not None and not hasattr(self.stream, "ptr"):
            validation.refuse("stream", "a CuPy stream", self.stream)

    @property
    def fft(self) -> Any:
        return cp.fft

    def require_self_check(self, deringer: Any) -> None:
        require_pass(deringer, self.device_id)

    @contextmanager
    def activate(self, *arrays: Array) -> Iterator[None]:
        runtime.refuse_cuda(runtime.why_no_context())
        try:
            with cp.cuda.Device(self.device_id):
                callers = [cp.cuda.get_current_stream(), *_torch_streams(arrays, self.device_id)]
                stream = callers.pop(0) if self.stream is None else self.stream
                for other in callers:
                    stream.wait_event(other.record())
                with stream:
                    yield
                stream.synchronize()  # any stream or library may use the result next
        except Exception as error:
            if not runtime.is_cuda_error(error):
                raise
            # No retry on the CPU: work in place may already have changed the input.
            raise BackendError(
                f"GPU {self.device_id} failed ({runtime.gist(error)}), so the output is incomplete:"
                " start again from the original data with the back end 'cpu'"
            ) from error

    def view(self, array: Array, role: str) -> Array:
        if not is_on_device(array):
            return super().view(array, role)
        if (device_id := device_of(array)) not in (None, self.device_id):
            raise InputError(
                f"{role} is on device {device_id}, but this deringer is on device {self.device_id}:"
                f" make it with cuda_options={{'device_id': {device_id}}}"
            )
        return cp.asarray(array)

    def new_result(self, like: Array) -> Array:
        if not is_on_device(like):
            return super().new_result(like)
        if (torch := sys.modules.get("torch")) and isinstance(like, torch.Tensor):
            return torch.empty(like.shape, dtype=torch.float32, device=like.device)
        with cp.cuda.Device(self.device_id):
            return cp.empty(like.shape, np.float32)

    def is_writable(self, array: Array) -> bool:
        if is_on_device(array):
            return not array.__cuda_array_interface__["data"][1]
        return super().is_writable(array)

    def overlap(self, source: Array, target: Array) -> bool:
        if is_on_device(source) != is_on_device(target):
            return False
        if not is_on_device(source):
            return super().overlap(source, target)
        # cp.may_share_memory compares owners, so it misses views that another library made.
        (start, stop), (other_start, other_stop) = _byte_bounds(source), _byte_bounds(target)
        return not is_same_view(source, target) and start < other_stop and other_start < stop

    def is_ready(self, array: Array) -> bool:
        return is_on_device(array) and array.dtype == np.float32 and has_plain_lines(array)

    def batch_size(self, n_z: int, sinogram_bytes: int) -> int:
        return _batch_size(n_z, 4 * sinogram_bytes)  # rounding to integers makes copies

    def load(self, sinos: Array) -> Array:
        if is_on_device(sinos):
            return sinos.astype(np.float32, order="C")
        return upload(sinos, np.float32)

    def store(self, work: Array, sinos: Array) -> None:
        if is_on_device(sinos):
            sinos[...] = fit_to(sinos.dtype, work, cp)
        else:
            download(work, sinos)

    def fill(self, work: Array) -> int:
        n_filled = cp.zeros(1, np.uint64)
        fill_non_finite(work, n_filled)
        return int(n_filled.get()[0])

    def take_log(self, work: Array, level: float) -> None:
        flatfield.take_log(work, level)

    def take_exp(self, work: Array, level: float) -> None:
        flatfield.take_exp(work, level)

    def conversion(self, raw: Array, field: FlatField, order: np.ndarray, out: Array) -> Conversion:
        return flatfield.CudaConversion(self, raw, field, order, out)

    def host_buffer(self, size: int, dtype: Any) -> np.ndarray:
        return empty_pinned((size,), dtype)

    def free_bytes(self) -> float:
        """Count what CuPy's pool holds idle too, within its limit."""
        pool = cp.get_default_memory_pool()
        free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def map_batches(self, process: Callable[[Array], object], source: Array, target: Array) -> None:
        if is_on_device(source) or is_on_device(target):
            super().map_batches(process, source, target)
        else:
            round_trip(process, source, target)

    def to_host(self, array: Array) -> np.ndarray:
        return to_host(array)

    def run(self, correct: Correct, source: Array, target: Array) -> int:
        if is_on_device(source) or is_on_device(target):
            return super().run(correct, source, target)
        n_filled, flags = cp.zeros(1, np.uint64), []

        def process(work: Array) -> None:
            fill_non_finite(work, n_filled)  # far quicker than the transfer that it hides behind
            flags.append(correct(work, work))

        round_trip(process, source, target)
        refuse_overflow(cp.concatenate(flags).get())
        return int(n_filled.get()[0])


def chosen_device(cuda_options: Any) -> int:
    """Check `cuda_options`, and return the device that they name, or else the current one."""
    if not isinstance(cuda_options, dict | None):
        validation.refuse("cuda_options", "a dict such as {'device_id': 0}", cuda_options)
    validation.known_names("cuda_options", cuda_options or {}, CUDA_OPTIONS)
    if (device_id := (cuda_options or {}).get("device_id")) is None:
        return int(cp.cuda.runtime.getDevice())
    return validation.whole("device_id", device_id, 0, cp.cuda.runtime.getDeviceCount() - 1)


def device_of(array: Array) -> int | None:
    """Return the device that holds `array`, or None for an empty array, which has no memory."""
    runtime.refuse_cuda(runtime.why_no_gpu() or runtime.why_no_context())
    pointer = array.__cuda_array_interface__["data"][0]
    return int(cp.cuda.runtime.pointerGetAttributes(pointer).device) if pointer else None


def _byte_bounds(array: Array) -> tuple[int, int]:
    """Return the first address of a device array, and the one after its last."""
    spans = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    start = array.data.ptr + sum(span for span in spans if span < 0)
    return start, start + sum(map(abs, spans)) + array.itemsize


def _torch_streams(arrays: tuple[Array, ...], device_id: int) -> list[Any]:
    """Return PyTorch's current stream if an array is a tensor. Its interface does not name it."""
    torch = sys.modules.get("torch")
    if not torch or not any(isinstance(array, torch.Tensor) for array in arrays):
        return []
    pointer = torch.cuda.current_stream(device_id).cuda_stream
    foreign = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))  # CUDA's stream protocol
    return [cp.cuda.Stream.from_external(foreign) if pointer else cp.cuda.Stream.null]


def batch_bytes(n_z: int, bytes_per_sinogram: int) -> int:
    """Return the largest scratch memory that `in_batches` uses."""
    return _batch_size(n_z, bytes_per_sinogram) * bytes_per_sinogram


def in_batches(
    correct: Callable[[Array, Array, Array], None],
    source: Array,
    target: Array,
    bytes_per_sinogram: int,
) -> Array:
    """Call ``correct(source, target, skipped)`` on batches, and return the flags `skipped`.

    `correct` must write the target only in its last launch. Then a batch that finds no memory has
    changed nothing, and is tried again at half the size.
    """
    n_z = len(source)
    skipped = cp.zeros(n_z, np.uint8)
    start, batch = 0, _batch_size(n_z, bytes_per_sinogram)
    while start < n_z:
        rows = slice(start, start + batch)
        try:
            correct(source[rows], target[rows], skipped[rows])
            start += batch
        except MemoryError:
            if batch == 1:
                raise
            batch //= 2
    return skipped


def _batch_size(n_z: int, bytes_per_sinogram: int) -> int:
    return max(1, min(n_z, MAX_SINOGRAMS, SCRATCH_BYTES // bytes_per_sinogram))
