"""The CPU back end: converts a user's array of any type and strides to float32, and back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np

from ..cpu import flatfield
from ..cpu.fill import fill_non_finite
from ..errors import InputError
from ..threads import get_num_threads, parallel_for
from .flatfield import Conversion, FlatField

# A NumPy array, or an array in device memory.
Array: TypeAlias = Any

# ``correct(source, target)``: see `Deringer._correct`.
Correct: TypeAlias = Callable[[Array, Array], Array]


class CpuBackend:
    """Array handling in host memory. `nabu_rings.cuda.backend.CudaBackend` overrides it."""

    name = "cpu"
    xp: Any = np

    @property
    def fft(self) -> Any:
        """The module with `rfft` and its relatives for this back end's arrays."""
        from scipy import fft  # it is slow to import

        return fft

    def require_self_check(self, deringer: Any) -> None:
        """Raise `BackendError` if `deringer` gives wrong results here. The CPU is the reference."""

    def activate(self, *arrays: Array) -> AbstractContextManager[Any]:
        """Return the context in which to make the other calls, for work on the user's `arrays`."""
        return nullcontext()

    def view(self, array: Array, role: str) -> Array:
        """Return `array` as a type that this back end can index, without a copy."""
        if is_on_device(array) or not isinstance(array, np.ndarray):
            hint = "; for device arrays use the CUDA back end" if is_on_device(array) else ""
            raise InputError(f"{role} must be a NumPy array, not {type(array).__name__}{hint}")
        return np.asarray(array)

    def new_result(self, like: Array) -> Array:
        """Allocate a float32 array with the shape of the user's array, and on its device."""
        return np.empty(like.shape, np.float32)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def overlap(self, source: Array, target: Array) -> bool:
        """Return whether the two share memory without being the same view."""
        return not is_same_view(source, target) and np.shares_memory(source, target)

    def is_ready(self, array: Array) -> bool:
        """Return whether compiled code can use `array` as it is: float32, with x contiguous."""
        return bool(array.dtype == np.float32 and array.flags.aligned and has_plain_lines(array))

    def batch_size(self, n_z: int, sinogram_bytes: int) -> int:
        """Return how many of `n_z` sinograms to convert at a time."""
        return min(n_z, get_num_threads())

    def load(self, sinos: Array) -> Array:
        """Return a contiguous float32 copy of the stack `sinos`, in this back end's memory."""
        work = np.empty(sinos.shape, np.float32)
        convert(sinos, work)
        return work

    def store(self, work: Array, sinos: Array) -> None:
        """Write the float32 stack `work` into `sinos`, rounded and clipped if that is integer."""
        convert(work, sinos)

    def fill(self, work: Array) -> int:
        """Fill the non-finite values of the float32 stack `work` in place, and count them."""
        return sum(parallel_for(lambda a, b: sum(map(fill_non_finite, work[a:b])), len(work)))

    def take_log(self, work: Array, level: float) -> None:
        """Replace a contiguous float32 stack by ``-log(work / level)``, or NaN where undefined."""
        values = work.reshape(-1)
        parallel_for(lambda a, b: flatfield.take_log(values[a:b], level), len(values))

    def take_exp(self, work: Array, level: float) -> None:
        """Replace a contiguous float32 stack by ``level * exp(-work)``, positive and finite."""
        values = work.reshape(-1)
        parallel_for(lambda a, b: flatfield.to_transmission(values[a:b], level), len(values))

    def conversion(self, raw: Array, field: FlatField, order: np.ndarray, out: Array) -> Conversion:
        """Flat-field a slab of raw frames, and hold it for a method."""
        return Conversion(raw, field, order, out)

    def host_buffer(self, size: int, dtype: Any) -> np.ndarray:
        """Allocate host memory from which this back end reads quickly."""
        return np.empty(size, dtype)

    def free_bytes(self) -> float:
        """Return the free memory of the device."""
        return np.inf

    def map_batches(self, process: Callable[[Array], object], source: Array, target: Array) -> None:
        """Load `source` in batches of rows, `process` each in place, and store them in `target`."""
        batch = self.batch_size(len(source), 4 * source[0].size)
        for start in range(0, len(source), batch):
            process(work := self.load(source[start : start + batch]))
            self.store(work, target[start : start + batch])

    def to_host(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def run(self, correct: Correct, source: Array, target: Array) -> int:
        """Correct the stack `source` into `target`, and return the number of values filled."""
        if self.is_ready(source) and self.is_ready(target):
            return self.fill_and_correct_skipped(correct, source, target, correct(source, target))
        counts = []

        def process(work: Array) -> None:
            counts.append(self.fill_and_correct_skipped(correct, work, work, correct(work, work)))

        self.map_batches(process, source, target)
        return sum(counts)

    def fill_and_correct_skipped(
        self, correct: Correct, source: Array, target: Array, skipped: Array
    ) -> int:
        """Fill and correct the sinograms that `correct` left out. Usually there are none."""
        flags = self.to_host(skipped).astype(bool)
        if not flags.any():
            return 0
        n_filled = 0
        batch = self.batch_size(len(source), 4 * source[0].size)
        edges = np.flatnonzero(np.diff(flags, prepend=False, append=False))
        for first, last in edges.reshape(-1, 2).tolist():
            for start in range(first, last, batch):
                rows = slice(start, min(start + batch, last))
                work = self.load(source[rows])
                n_filled += self.fill(work)
                refuse_overflow(self.to_host(correct(work, work)))
                self.store(work, target[rows])
        return n_filled


def refuse_overflow(skipped: np.ndarray) -> None:
    """Raise `InputError` if a sinogram was skipped even after filling: its sums overflowed."""
    if skipped.any():
        raise InputError("the data holds values too large to filter in float32")


def is_on_device(array: Array) -> bool:
    return hasattr(array, "__cuda_array_interface__")


def to_host(array: Array) -> np.ndarray:
    return array.get() if is_on_device(array) else np.asarray(array)


def is_same_view(source: Array, target: Array) -> bool:
    """Return whether two host or device arrays of one shape are the same memory and type."""

    def place(array: Array) -> tuple[Any, ...]:
        address = array.data.ptr if is_on_device(array) else array.ctypes.data
        return is_on_device(array), address, array.strides, array.dtype

    return place(source) == place(target)


def has_plain_lines(array: Array) -> bool:
    return bool(array.strides[-1] == array.itemsize or array.shape[-1] == 1)


def fit_to(dtype: np.dtype, values: Array, xp: Any = np) -> Array:
    """Round and clip float32 `values`, so that a cast to an integer `dtype` does not wrap."""
    if dtype.kind == "f":
        return values
    limits = np.iinfo(dtype)
    if dtype.itemsize > 2:  # float32 cannot hold these limits
        values = values.astype(np.float64)
    highest = limits.max if dtype.itemsize < 8 else np.nextafter(float(limits.max), 0)
    return xp.clip(xp.rint(values), float(limits.min), float(highest))


def convert(source: np.ndarray, target: np.ndarray) -> None:
    """Copy a host stack to or from float32, on every thread."""

    def copy_angles(start: int, stop: int) -> None:
        with np.errstate(over="ignore", invalid="ignore"):  # what overflows is filled later
            if target.dtype.kind == "f":
                np.copyto(target[:, start:stop], source[:, start:stop], casting="unsafe")
                return
            for sino, result in zip(source[:, start:stop], target[:, start:stop], strict=True):
                np.copyto(result, fit_to(target.dtype, sino), casting="unsafe")

    parallel_for(copy_angles, source.shape[1])
