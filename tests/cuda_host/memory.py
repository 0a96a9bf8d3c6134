"""Device and pinned memory. Each allocation ends at a page that cannot be read or written.

New and freed memory holds the bytes 0xFF, which are NaN as floats.
"""

import ctypes
import mmap
import weakref
from collections import defaultdict
from functools import partial

from .counting import count
from .streams import current_stream

PAGE = mmap.PAGESIZE
LARGE_BYTES = 2**20

_libc = ctypes.CDLL(None)
_maps = []  # never unmapped, since late work may still hold an address
_free = defaultdict(list)  # the addresses of guard pages, by the room before them
_pinned = {}  # sizes, by address


def _power_of_two(n_bytes, least):
    return max(least, 1 << (n_bytes - 1).bit_length())


def _take(n_bytes):
    room = _power_of_two(n_bytes, PAGE)
    try:
        guard = _free[room].pop()
    except IndexError:
        _maps.append(mapped := mmap.mmap(-1, room + PAGE, mmap.MAP_PRIVATE))
        guard = ctypes.addressof(ctypes.c_char.from_buffer(mapped)) + room
        assert _libc.mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(PAGE), 0) == 0
    ctypes.memset(guard - n_bytes, 0xFF, n_bytes)
    return guard - n_bytes


def _give_back(address, n_bytes):
    ctypes.memset(address, 0xFF, n_bytes)
    _free[_power_of_two(n_bytes, PAGE)].append(address + n_bytes)


class Buffer:
    """Owns `n_bytes` at `address`, and calls ``release(address, n_bytes)`` when it is dropped."""

    def __init__(self, n_bytes, release):
        self.address = _take(n_bytes)
        self.__array_interface__ = {
            "data": (self.address, False),
            "shape": (n_bytes,),
            "typestr": "|u1",
            "version": 3,
        }
        weakref.finalize(self, release, self.address, n_bytes).atexit = False


class Pool:
    """CuPy's memory pool: it can be limited, and it reuses memory in the order of a stream."""

    used = limit = 0

    def allocate(self, n_bytes):
        if self.limit and self.used + n_bytes > self.limit:
            raise MemoryError(f"out of memory allocating {n_bytes} bytes")
        if n_bytes >= LARGE_BYTES:
            current_stream().run()  # so that freed memory does not pile up
        self.used += n_bytes
        count(device_bytes=n_bytes)
        return Buffer(n_bytes, partial(self._release, current_stream()))

    def _release(self, stream, address, n_bytes):
        self.used -= n_bytes
        count(device_bytes=-n_bytes)
        stream.enqueue(partial(_give_back, address, n_bytes))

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


pool = Pool()


def allocate_pinned(n_bytes):
    buffer = Buffer(n_bytes, _release_pinned)
    _pinned[buffer.address] = n_bytes
    count(pinned_bytes=_power_of_two(n_bytes, 512))
    memory = (ctypes.c_char * n_bytes).from_address(buffer.address)
    memory.owner = buffer
    return memory


def _release_pinned(address, n_bytes):
    """Pinned memory is reused at once, whatever copies are still queued."""
    del _pinned[address]
    count(pinned_bytes=-_power_of_two(n_bytes, 512))
    _give_back(address, n_bytes)


def is_pinned(address):
    return any(0 <= address - start < size for start, size in _pinned.copy().items())
