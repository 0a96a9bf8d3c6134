"""The CUDA back end, for host or device arrays, and the mixin that gives it to a method."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import validation
from ..errors import BackendError, InputError
from ..methods.backend import Array, CpuBackend, Work, fit_to, is_on_device, refuse_overflow
from ..methods.base import Deringer
from ..methods.flatfield import Conversion, FlatField
from . import flatfield, operations, runtime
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
    fft = property(lambda _: cp.fft)
    ops = operations
    take_log, take_exp = staticmethod(flatfield.take_log), staticmethod(flatfield.take_exp)

    def __init__(self, cuda_options: dict[str, Any] | None = None) -> None:
        runtime.refuse_cuda(runtime.why_no_gpu() or runtime.why_no_context())
        self.device_id = chosen_device(cuda_options)
        runtime.refuse_cuda(runtime.why_no_cuda(self.device_id))
        self.stream: Any = (cuda_options or {}).get("stream")
        if self.stream is not None and not hasattr(self.stream, "ptr"):
            validation.refuse("stream", "a CuPy stream", self.stream)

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

    def conversion(self, raw: Array, field: FlatField, order: np.ndarray, out: Array) -> Conversion:
        return flatfield.CudaConversion(self, raw, field, order, out)

    def host_buffer(self, size: int, dtype: Any) -> np.ndarray:
        return empty_pinned((size,), dtype)

    def free_bytes(self) -> float:
        """Count what CuPy's pool holds idle too, within its limit."""
        pool = cp.get_default_memory_pool()
        free = cp.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
        return int(min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free)

    def at_once(self, count: int, bytes_each: int, per_thread: int = 1) -> int:
        return max(1, min(count, MAX_SINOGRAMS, SCRATCH_BYTES // bytes_each))

    def in_batches(self, work: Work, count: int, bytes_each: int, *on_cpu: Any, **_: Any) -> None:
        """Halve a batch that finds no memory. So only the last launch of `work` may write."""
        start, size = 0, self.at_once(count, bytes_each)
        while start < count:
            try:
                work(slice(start, min(start + size, count)))
                start += size
            except MemoryError:
                if size == 1:
                    raise
                size //= 2

    def map_batches(self, process: Callable[[Array], object], source: Array, target: Array) -> None:
        if is_on_device(source) or is_on_device(target):
            super().map_batches(process, source, target)
        else:
            round_trip(process, source, target)

    def run(self, correct: Callable[[Array, Array], Array], source: Array, target: Array) -> int:
        if is_on_device(source) or is_on_device(target):
            return super().run(correct, source, target)
        n_filled, flags = cp.zeros(1, np.uint64), []

        def process(work: Array) -> None:
            fill_non_finite(work, n_filled)  # far quicker than the transfer that it hides behind
            flags.append(correct(work, work))

        round_trip(process, source, target)
        refuse_overflow(cp.concatenate(flags))
        return int(n_filled.get()[0])


class OnCuda(Deringer):
    """Placed before a CPU class, it adds `cuda_options` and uploads the `tables`."""

    def __init__(
        self, sinos_shape: Any, *arguments: Any, cuda_options: Any = None, **options: Any
    ) -> None:
        if len(arguments) == len(self.cpu_class().option_defaults()) + 1:  # it is the last of these
            arguments, cuda_options = arguments[:-1], arguments[-1]
        backend, self.cuda_options = CudaBackend(cuda_options), cuda_options
        super().__init__(sinos_shape, *arguments, **options)
        self.backend = backend
        with backend.activate():
            for name in self.tables:
                setattr(self, name, _uploaded(getattr(self, name)))

    @classmethod
    def cpu_class(cls) -> Any:
        return next(base for base in cls.__mro__ if not issubclass(base, OnCuda))

    @classmethod
    @cache
    def option_defaults(cls) -> dict[str, Any]:
        if "arguments" not in inspect.signature(cls.__init__).parameters:
            return super().option_defaults()
        return cls.cpu_class().option_defaults() | {"cuda_options": None}


def _uploaded(value: Any) -> Any:
    """Return `value` with each array in it, also inside lists and named tuples, on the device."""
    if isinstance(value, np.ndarray):
        return cp.asarray(value)
    if isinstance(value, list):
        return list(map(_uploaded, value))
    return type(value)(*map(_uploaded, value)) if hasattr(value, "_fields") else value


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


def _torch_streams(arrays: tuple[Array, ...], device_id: int) -> list[Any]:
    """Return PyTorch's current stream if an array is a tensor. Its interface does not name it."""
    torch = sys.modules.get("torch")
    if not torch or not any(isinstance(array, torch.Tensor) for array in arrays):
        return []
    pointer = torch.cuda.current_stream(device_id).cuda_stream
    foreign = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))  # CUDA's stream protocol
    return [cp.cuda.Stream.from_external(foreign) if pointer else cp.cuda.Stream.null]
