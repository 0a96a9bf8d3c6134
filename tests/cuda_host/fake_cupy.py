"""NumPy standing in for CuPy. It refuses to mix host and device arrays, as CuPy does."""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np

from .kernels import LARGEST_SHARED_BYTES, RawModule  # noqa: F401


class ndarray(np.ndarray):
    device = SimpleNamespace(id=0)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.ctypes.data)

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__ | {"strides": self.strides}

    def get(self, stream=None, out=None, blocking=True):
        if out is None:
            return np.array(self.view(np.ndarray), order="C")
        assert type(out) is np.ndarray and out.flags.c_contiguous
        assert (out.shape, out.dtype) == (self.shape, self.dtype)
        out[...] = self.view(np.ndarray)
        return out

    def set(self, array, stream=None):
        assert type(array) is np.ndarray and self.flags.c_contiguous
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self.view(np.ndarray)[...] = array

    def __setitem__(self, index, value):
        super().__setitem__(index, _to_host(value))

    def __array_ufunc__(self, ufunc, method, *inputs, **keywords):
        with np.errstate(all="ignore"):  # a device does not warn
            return _on_device(getattr(ufunc, method))(*inputs, **keywords)


def _to_host(value):
    if isinstance(value, ndarray):
        return value.view(np.ndarray)
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array was mixed with device arrays")
    return type(value)(map(_to_host, value)) if type(value) in (list, tuple) else value


def _to_device(value):
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).view(ndarray)
    return tuple(map(_to_device, value)) if isinstance(value, tuple | list) else value


def _on_device(function):
    def call(*arguments, **keywords):
        keywords = {name: _to_host(value) for name, value in keywords.items()}
        return _to_device(function(*_to_host(arguments), **keywords))

    return call


class _Wrapped:
    def __init__(self, module):
        self.module = module

    def __getattr__(self, name):
        found = getattr(self.module, name)
        return _on_device(found) if callable(found) and not isinstance(found, type) else found


__getattr__ = _Wrapped(np).__getattr__
fft, linalg = _Wrapped(np.fft), _Wrapped(np.linalg)


class _Pool:
    """Counts what `empty` and `zeros` hand out, and can be limited like CuPy's."""

    used = limit = 0

    def take(self, array):
        if self.limit and self.used + array.nbytes > self.limit:
            raise MemoryError(f"out of memory allocating {array.nbytes} bytes")
        self.used += array.nbytes
        weakref.finalize(array, self._release, array.nbytes)
        return array.view(ndarray)

    def _release(self, n_bytes):
        self.used -= n_bytes

    def set_limit(self, size=0):
        self.limit = size

    def get_limit(self):
        return self.limit

    def used_bytes(self):
        return self.used

    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        pass


_pool = _Pool()


def get_default_memory_pool():
    return _pool


def empty(shape, dtype=float):
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8)[...] = 0xFF  # NaN, so that an unwritten value shows
    return _pool.take(array)


def zeros(shape, dtype=float):
    return _pool.take(np.zeros(shape, dtype))


def empty_like(array, dtype=None):
    return empty(array.shape, dtype or array.dtype)


def array(values, dtype=None):
    return np.array(values, dtype).view(ndarray)


def asarray(values, dtype=None):
    if not hasattr(values, "__cuda_array_interface__"):
        return array(values, dtype)
    foreign = SimpleNamespace(__array_interface__=values.__cuda_array_interface__, owner=values)
    return np.asarray(foreign, dtype).view(ndarray)


def asnumpy(values):
    return values.get() if isinstance(values, ndarray) else np.asarray(values)


class _Stream:
    """Streams, events and devices alike: everything has already happened."""

    ptr = id = 0
    attributes = {"MaxSharedMemoryPerBlockOptin": LARGEST_SHARED_BYTES}  # noqa: RUF012
    mem_info = (2**33, 2**33)

    def __init__(self, *arguments, **keywords):
        pass

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def record(self, *arguments):
        return self

    synchronize = wait_event = use = record


class _Plan1d:
    def __init__(self, array, shape, axes, value_type):
        (self.length,), self.kind, self.batch = shape, value_type, len(array)

    def fft(self, source, target, direction):
        assert source.flags.c_contiguous and target.flags.c_contiguous and len(source) == self.batch
        if self.kind == "R2C":
            target[...] = fft.rfft(source, self.length)
        else:
            target[...] = fft.irfft(source, self.length, norm="forward")


cupyx_fft = SimpleNamespace(get_fft_plan=_Plan1d)

_pinned = weakref.WeakValueDictionary()


def _alloc_pinned_memory(n_bytes):
    memory = (ctypes.c_char * n_bytes)()
    _pinned[ctypes.addressof(memory)] = memory
    return memory


def _pointer_attributes(pointer):
    is_pinned = any(0 <= pointer - start < len(memory) for start, memory in _pinned.items())
    return SimpleNamespace(device=0, type=int(is_pinned))


cuda = SimpleNamespace(
    Device=_Stream,
    Stream=_Stream,
    Event=_Stream,
    get_current_stream=_Stream,
    alloc_pinned_memory=_alloc_pinned_memory,
    nvrtc=SimpleNamespace(getVersion=lambda: (0, 0)),
    cufft=SimpleNamespace(CUFFT_FORWARD=-1, CUFFT_INVERSE=1),
    runtime=SimpleNamespace(
        getDevice=lambda: 0,
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda _: dict(
            name=b"host emulation", totalGlobalMem=2**33, major=0, minor=0
        ),
        memGetInfo=lambda: _Stream.mem_info,
        pointerGetAttributes=_pointer_attributes,
        memoryTypeHost=1,
    ),
)
