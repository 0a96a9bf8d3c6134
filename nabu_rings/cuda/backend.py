"""Getting a user's array, on the host or the device, to a method's kernels and back."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..errors import InputError
from ..methods import options
from ..methods.backend import (
    Array,
    Correct,
    CpuBackend,
    convert,
    fit_to,
    has_plain_lines,
    is_on_device,
    is_same_view,
    refuse_overflow,
)
from .fft import forget_plans
from .fill import fill_non_finite
from .runtime import cp, require_cuda
from .transfer import empty_pinned, round_trip

# A stack is worked in batches whose scratch memory stays within this.
SCRATCH_BYTES = 2**30
MOST_SINOGRAMS = 4096  # a launch; grids limit their outer axes

# nabu passes the last two, and no longer uses them itself.
CUDA_OPTIONS = ("device_id", "stream", "ctx", "cleanup_at_exit")


class CudaBackend(CpuBackend):
    """Array handling for one device. Data on the device stays there."""

    name = "cuda"
    xp = cp

    def __init__(self, cuda_options: dict[str, Any] | None = None) -> None:
        require_cuda()
        if not isinstance(cuda_options, dict | None):
            options.refuse("cuda_options", "a dict such as {'device_id': 0}", cuda_options)
        chosen = cuda_options or {}
        options.known_names("cuda_options", chosen, CUDA_OPTIONS)
        self.device_id = cp.cuda.runtime.getDevice()
        if chosen.get("device_id") is not None:
            last = cp.cuda.runtime.getDeviceCount() - 1
            self.device_id = options.whole("device_id", chosen["device_id"], 0, last)
        self.stream = chosen.get("stream")
        if self.stream is not None and not hasattr(self.stream, "ptr"):
            options.refuse("stream", "a CuPy stream", self.stream)

    @contextmanager
    def activate(self, data: Array = None) -> Iterator[None]:
        with ExitStack() as contexts:
            contexts.enter_context(cp.cuda.Device(self.device_id))
            callers = cp.cuda.get_current_stream()
            if (torch := sys.modules.get("torch")) and isinstance(data, torch.Tensor):
                # PyTorch has a current stream of its own, and does not put it in its interface.
                theirs = torch.cuda.current_stream(self.device_id).cuda_stream
                callers = contexts.enter_context(_external_stream(theirs))
            if self.stream is not None:
                self.stream.wait_event(callers.record())
                contexts.enter_context(self.stream)
            yield
            # Whichever stream or library uses the result next, it is ready.
            cp.cuda.get_current_stream().synchronize()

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
        return not is_same_view(source, target) and bool(cp.may_share_memory(source, target))

    def is_ready(self, array: Array) -> bool:
        return is_on_device(array) and array.dtype == np.float32 and has_plain_lines(array)

    def batch_size(self, sinos: Array) -> int:
        return _batch_size(len(sinos), 16 * sinos[0].size)  # rounding to integers makes copies

    def load(self, sinos: Array) -> Array:
        if is_on_device(sinos):
            return sinos.astype(np.float32, order="C")
        work, stage = cp.empty(sinos.shape, np.float32), empty_pinned(sinos.shape)
        convert(sinos, stage)
        work.set(stage)
        cp.cuda.get_current_stream().synchronize()  # before the stage goes back to its pool
        return work

    def store(self, work: Array, sinos: Array) -> None:
        if is_on_device(sinos):
            sinos[...] = fit_to(sinos.dtype, work, cp)
        else:
            convert(cp.ascontiguousarray(work).get(out=empty_pinned(work.shape)), sinos)

    def fill(self, work: Array) -> int:
        n_filled = cp.zeros(1, np.uint64)
        fill_non_finite(work, n_filled)
        return int(n_filled.get()[0])

    def to_host(self, array: Array) -> np.ndarray:
        return array.get() if is_on_device(array) else np.asarray(array)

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


def device_of(array: Array) -> int | None:
    """The device that holds `array`. None for an empty one, which has no memory."""
    pointer = array.__cuda_array_interface__["data"][0]
    return int(cp.cuda.runtime.pointerGetAttributes(pointer).device) if pointer else None


def _external_stream(pointer: int) -> Any:
    foreign = SimpleNamespace(__cuda_stream__=lambda: (0, pointer))  # CUDA's stream protocol
    return cp.cuda.Stream.from_external(foreign) if pointer else cp.cuda.Stream.null


def batch_bytes(n_z: int, bytes_a_sinogram: int) -> int:
    """The most scratch memory that `in_batches` uses."""
    return _batch_size(n_z, bytes_a_sinogram) * bytes_a_sinogram


def in_batches(
    correct: Callable[[Array, Array, Array], None],
    source: Array,
    target: Array,
    bytes_a_sinogram: int,
) -> Array:
    """Call ``correct(source, target, skipped)`` on batches, and return the flags `skipped`.

    `correct` must write the target only in its last launch. Then a batch that finds no memory has
    changed nothing, and is tried again at half the size.
    """
    n_z = len(source)
    skipped = cp.zeros(n_z, np.uint8)
    start, batch = 0, _batch_size(n_z, bytes_a_sinogram)
    while start < n_z:
        rows = slice(start, start + batch)
        try:
            correct(source[rows], target[rows], skipped[rows])
            start += batch
        except MemoryError:
            if batch == 1:
                raise
            forget_plans()
            batch //= 2
    return skipped


def _batch_size(n_z: int, bytes_a_sinogram: int) -> int:
    return max(1, min(n_z, MOST_SINOGRAMS, SCRATCH_BYTES // bytes_a_sinogram))
