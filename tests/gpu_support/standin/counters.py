"""The stand-in GPU's counters: transfers, waits, work and memory."""

import threading
import weakref
from collections import Counter

import numpy as np


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)

    def __str__(self):
        return "Out of memory allocating {:,} bytes (allocated so far: {:,} bytes).".format(
            *self.args
        )


class _Streams(threading.local):
    def __init__(self):
        self.entered = [None]

    @property
    def current(self):
        return getattr(self.entered[-1], "ptr", 0)


streams = _Streams()


class Counters:
    """What has happened since the stand-in was installed, or since `reset()`.

    uploads, downloads   the shape of each transfer; reading a scalar is a download of shape ()
    syncs                how often the host waited for the device
    operations           launches that CuPy would make for array operations, by name (see `costs`)
    launches             launches of the project's own kernels, by name
    variants             the kernels that CuPy would compile (see `costs`), each with the name of
                         the thread that first needed it
    races                calls made while another stream had work that nobody had waited for
    live_bytes           memory that arrays hold now; `peak_bytes` is its highest value
    memory_limit         the GPU's size, which may be set: allocations beyond it raise
    """

    def __init__(self, memory_limit):
        self.memory_limit = memory_limit
        self.live_bytes = 0
        self._buffers = {}
        self._busy = set()
        self._lock = threading.RLock()  # Garbage collection can release a buffer at any moment.
        self.reset()

    def reset(self):
        with self._lock:
            self.uploads, self.downloads = [], []
            self.syncs = self.races = 0
            self.operations, self.launches = Counter(), Counter()
            self.variants = {}
            self.peak_bytes = self.live_bytes

    def count_upload(self, shape):
        with self._lock:
            self.uploads.append(shape)

    def count_download(self, shape):
        with self._lock:
            self.downloads.append(shape)
            self._queue()
            self._busy.discard(streams.current)
            self.syncs += 1

    def count_sync(self, times=1):
        with self._lock:
            self.syncs += times
            if times:
                self._busy.discard(streams.current)

    def count_operation(self, name, launches=1):
        with self._lock:
            self.operations[name] += launches
            self._queue()

    def count_launch(self, name):
        with self._lock:
            self.launches[name] += 1
            self._queue()

    def _queue(self):
        self._busy.add(streams.current)
        self.races += len(self._busy) > 1

    def track(self, array):
        """Charge for the buffer behind `array` until NumPy frees it. True if it is a new one."""
        while isinstance(array.base, np.ndarray):
            array = array.base
        key, size = id(array), array.nbytes
        with self._lock:
            if key in self._buffers or array.base is not None:
                return False
            if self.live_bytes + size > self.memory_limit:
                raise OutOfMemoryError(size, self.live_bytes, self.memory_limit)
            self._buffers[key] = weakref.ref(array, lambda _: self._release(key, size))
            self.live_bytes += size
            self.peak_bytes = max(self.peak_bytes, self.live_bytes)
        return True

    def _release(self, key, size):
        with self._lock:
            del self._buffers[key]
            self.live_bytes -= size


installed = []
"""The counters of the installed stand-ins, innermost last."""


def current():
    if not installed:
        raise RuntimeError("A device array was used without a GPU: no stand-in is installed.")
    return installed[-1]
