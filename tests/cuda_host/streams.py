"""Streams that run their work as late as CUDA allows: only when something waits for it.

Every stream is non-blocking, also against the default stream.
"""

import itertools
import threading
import weakref
from collections import deque

from .counting import count

lock = threading.RLock()  # also guards the kernels, whose thread indices are globals
_pointers = itertools.count()
_by_pointer = weakref.WeakValueDictionary()


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr = next(_pointers)
        self._queue = deque()
        _by_pointer[self.ptr] = self

    @staticmethod
    def from_external(foreign):
        return _by_pointer[foreign.__cuda_stream__()[1]]

    def __enter__(self):
        _this_thread.streams.append(self)
        return self

    def __exit__(self, *error):
        _this_thread.streams.pop()

    def enqueue(self, work):
        self._queue.append(work)

    def run(self, until=None):
        """Run the queued work, up to the event `until`. This is not counted as a wait."""
        with lock:
            while self._queue and not (until and until.done):
                self._queue.popleft()()

    def record(self):
        event = Event(self)
        self.enqueue(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, event):
        self.enqueue(lambda: event.stream.run(event))

    def synchronize(self):
        count(syncs=1)
        self.run()


class Event:
    def __init__(self, stream):
        self.stream, self.done = stream, False

    def synchronize(self):
        count(syncs=1)
        self.stream.run(self)


Stream.null = Stream()


class _ThisThread(threading.local):
    def __init__(self):
        self.streams = [Stream.null]


_this_thread = _ThisThread()


def current_stream():
    return _this_thread.streams[-1]


def run_every_stream():
    for stream in list(_by_pointer.values()):
        stream.run()


def synchronize_device():
    count(syncs=1)
    run_every_stream()
