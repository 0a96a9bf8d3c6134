"""Counts of what the CUDA code asks of the emulated device."""

import hashlib
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field


@dataclass(eq=False)
class Counts:
    launches: int = 0  # of our own kernels
    array_operations: int = 0  # CuPy calls that compute: each is at least one launch
    syncs: int = 0  # times that the host waits for the device
    uploads: int = 0
    upload_bytes: int = 0
    repeated_upload_bytes: int = 0  # of arrays equal to one that was uploaded before
    downloads: int = 0
    download_bytes: int = 0
    peak_device_bytes: int = 0  # above what was in use at the start
    peak_pinned_bytes: int = 0  # each buffer rounded up to a power of two, as by CuPy
    device_bytes: int = 0
    pinned_bytes: int = 0
    modules: set = field(default_factory=set)  # each needs one compilation on first use
    cupy_modules: set = field(default_factory=set)  # array operations, by name and types
    uploaded: set = field(default_factory=set, repr=False)  # a digest of each upload


_active, _lock = [], threading.RLock()


@contextmanager
def counting():
    """Yield the `Counts` of the calls made inside the block, by any thread."""
    _active.append(counts := Counts())
    try:
        yield counts
    finally:
        _active.remove(counts)


def count(module=None, **amounts):
    with _lock:
        for counts in _active:
            for name, amount in amounts.items():
                setattr(counts, name, getattr(counts, name) + amount)
            counts.peak_device_bytes = max(counts.peak_device_bytes, counts.device_bytes)
            counts.peak_pinned_bytes = max(counts.peak_pinned_bytes, counts.pinned_bytes)
            if module is not None:
                counts.modules.add(module)


def count_operation(name, dtypes):
    count(array_operations=1)
    with _lock:
        for counts in _active:
            counts.cupy_modules.add((name, *dtypes))


def count_upload(array):
    count(uploads=1, upload_bytes=array.nbytes)
    with _lock:
        for counts in _active:
            digest = hashlib.sha1(array.tobytes()).digest()
            counts.repeated_upload_bytes += array.nbytes * (digest in counts.uploaded)
            counts.uploaded.add(digest)
