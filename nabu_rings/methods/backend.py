"""The CPU back end: converts a user's array of any type and strides to float32, and back."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import numpy as np
import scipy

from ..cpu import flatfield, operations
from ..cpu.fill import fill_non_finite
from ..errors import InputError
from ..preprocessing.arrays import Array, is_on_device, to_host
from ..threads import available_threads, get_num_threads, parallel_for
from .flatfield import Conversion, FlatField

Work: TypeAlias = Callable[[slice], object]


class CpuBackend:
    """Array handling in host memory. `nabu_rings.cuda.backend.CudaBackend` overrides it.

    A method computes with three modules: `xp` (NumPy's functions), `fft` and `ops` (our kernels).
    """

    name = "cpu"
    xp: Any = np
    fft = property(lambda _: scipy.fft)  # SciPy imports it on first use, which is slow
    ops: Any = operations
    to_host = staticmethod(to_host)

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
        return not _interface(array)["data"][1]

    def is_ready(self, array: Array) -> bool:
        """Return whether kernels can use `array` as it is: here, float32, with x contiguous."""
        is_here = is_on_device(array) if self.name == "cuda" else array.flags.aligned
        has_plain_lines = array.strides[-1] == array.itemsize or array.shape[-1] == 1
        return bool(is_here and array.dtype == np.float32 and has_plain_lines)

    def load(self, sinos: Array) -> Array:
        """Return a contiguous float32 copy of the stack `sinos`, in this back end's memory."""
        convert(sinos, work := np.empty(sinos.shape, np.float32))
        return work

    def store(self, work: Array, sinos: Array) -> None:
        """Write the float32 stack `work` into `sinos`, rounded and clipped if that is integer."""
        convert(work, sinos)

    def fill(self, work: Array) -> int:
        """Fill the non-finite values of the float32 stack `work` in place, and count them."""
        return sum(parallel_for(lambda a, b: sum(map(fill_non_finite, work[a:b])), len(work)))

    def take_log(self, sinos: Array, level: float) -> None:
        """Replace a contiguous float32 stack by ``-log(sinos / level)``, or NaN where undefined."""
        values = sinos.reshape(-1)
        parallel_for(lambda a, b: flatfield.take_log(values[a:b], level), len(values))

    def take_exp(self, sinos: Array, level: float) -> None:
        """Replace a contiguous float32 stack by ``level * exp(-sinos)``, positive and finite."""
        values = sinos.reshape(-1)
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

    def at_once(self, count: int, bytes_each: int, per_thread: int = 1) -> int:
        """Return the most items that `in_batches` works on at one time."""
        return min(count, get_num_threads() * per_thread)

    def in_batches(
        self, work: Work, count: int, bytes_each: int, per_thread: int = 1, can_split: bool = False
    ) -> None:
        """Call `work` on batches of ``range(count)``, whose items need `bytes_each` of scratch.

        A CPU thread takes `per_thread` items at a time, and a GPU as many as fit. If `work`
        `can_split` an item among the threads, it does so for those that do not share out evenly.
        """

        def run(first: int, last: int) -> None:
            for start in range(first, last, per_thread):
                with np.errstate(all="ignore"):  # the caller looks for results that are not finite
                    work(slice(start, min(start + per_thread, last)))

        n_shared = count - can_split * (count % available_threads())
        parallel_for(run, n_shared)
        run(n_shared, count)

    def batch_size(self, n_z: int, sinogram_bytes: int) -> int:
        """Return how many of `n_z` sinograms to convert at a time."""
        return self.at_once(n_z, 4 * sinogram_bytes)  # rounding to integers makes copies

    def map_batches(self, process: Callable[[Array], object], source: Array, target: Array) -> None:
        """Load `source` in batches of rows, `process` each in place, and store them in `target`."""
        batch = self.batch_size(len(source), 4 * source[0].size)
        for start in range(0, len(source), batch):
            process(work := self.load(source[start : start + batch]))
            self.store(work, target[start : start + batch])

    def run(self, correct: Callable[[Array, Array], Array], source: Array, target: Array) -> int:
        """Correct a stack by a `Deringer._correct`, and return the number of values filled."""
        counts = []

        def fill_and_correct(work: Array) -> None:
            counts.append(self.fill(work))
            refuse_overflow(correct(work, work))

        if self.is_ready(source) and self.is_ready(target):
            skipped = to_host(correct(source, target)).astype(bool)  # usually none
            for a, b in np.flatnonzero(np.diff(skipped, prepend=0, append=0)).reshape(-1, 2):
                self.map_batches(fill_and_correct, source[a:b], target[a:b])
        else:
            self.map_batches(lambda w: counts.append(self.run(correct, w, w)), source, target)
        return sum(counts)


def refuse_overflow(skipped: Array) -> None:
    """Raise `InputError` if a sinogram was skipped even after filling: its sums overflowed."""
    if to_host(skipped).any():
        raise InputError("the data holds values too large to filter in float32")


def _interface(array: Array) -> dict[str, Any]:
    return array.__cuda_array_interface__ if is_on_device(array) else array.__array_interface__


def is_same_view(source: Array, target: Array) -> bool:
    """Return whether two host or device arrays of one shape are the same memory and type."""
    first, second = ((_interface(a)["data"][0], a.strides, a.dtype) for a in (source, target))
    return first == second and is_on_device(source) == is_on_device(target)


def overlap(source: Array, target: Array) -> bool:
    """Return whether two host or device arrays share memory without being the same view."""
    if is_on_device(source) != is_on_device(target) or is_same_view(source, target):
        return False
    if not is_on_device(source):
        return np.shares_memory(source, target)

    def bounds(array: Array) -> tuple[int, int]:
        spans = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        start = array.data.ptr + sum(span for span in spans if span < 0)
        return start, start + sum(map(abs, spans)) + array.itemsize

    # cp.may_share_memory compares owners, so it misses views that another library made.
    (start, stop), (other_start, other_stop) = bounds(source), bounds(target)
    return start < other_stop and other_start < stop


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
    """Copy a host array. A stack is copied on every thread, and is rounded if it must be."""
    if source.ndim != 3 or "f" not in (source.dtype.kind, target.dtype.kind):
        np.copyto(target, source, casting="same_kind")
        return

    def copy_angles(start: int, stop: int) -> None:
        # Rounding makes copies, so it takes a sinogram at a time.
        for z in [slice(None)] if target.dtype.kind == "f" else range(len(source)):
            with np.errstate(over="ignore", invalid="ignore"):  # what overflows is filled later
                target[z, start:stop] = fit_to(target.dtype, source[z, start:stop])

    parallel_for(copy_angles, source.shape[1])
