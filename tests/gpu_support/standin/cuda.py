"""The stand-in's `cupy.cuda`, memory pool and raw kernels."""

import time
import types

import numpy as np

from tests.gpu_support import emulator
from tests.gpu_support.emulator.build import entry_points
from tests.gpu_support.standin.array import ndarray
from tests.gpu_support.standin.counters import OutOfMemoryError, current, streams

NAME = b"CPU stand-in"
MULTIPROCESSORS = 1  # Small grids, so that small inputs take the kernels' loops round again.
RESIDENT_BLOCKS = 6
CUDA_VERSION = 12080


class CUDARuntimeError(RuntimeError):
    __module__ = "cupy_backends.cuda.api.runtime"


class _Waitable:
    def synchronize(self):
        current().count_sync()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        return None


class Device(_Waitable):
    compute_capability = "75"

    def __init__(self, device=None):
        self.id = int(device or 0)
        if self.id != 0:
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return self.id

    @property
    def mem_info(self):
        return _mem_get_info()


class Stream(_Waitable):
    """Work is done by the time it is queued, but `counters.races` knows whose it was."""

    def __init__(self, null=False, non_blocking=False, ptds=False):
        self.ptr = 0 if null else id(self)

    def __enter__(self):
        streams.entered.append(self)
        return self

    def __exit__(self, *error):
        streams.entered.pop()

    def use(self):
        streams.entered[-1] = self
        return self

    def synchronize(self):
        with self:
            current().count_sync()


Stream.null = Stream(null=True)


class Event(_Waitable):
    def record(self, stream=None):
        self.seconds = time.perf_counter()


class MemoryPool:
    """Caches nothing: freed memory goes straight back to the GPU."""

    def malloc(self, size):
        raise NotImplementedError("The stand-in's arrays live in NumPy's memory.")

    def used_bytes(self):
        return current().live_bytes

    def total_bytes(self):
        return current().live_bytes

    def get_limit(self):
        return 0

    def free_bytes(self):
        return 0

    def free_all_blocks(self, stream=None):
        return None


class RawModule:
    def __init__(self, *, code, options=()):
        self.code = code
        self.options = options

    def get_function(self, name):
        if name not in entry_points(self.code):
            raise CUDARuntimeError(f"CUDA_ERROR_NOT_FOUND: no kernel is named {name}")

        def kernel(grid, block, args, *, shared_mem=0):
            (blocks,), (threads,) = grid, block
            if any(isinstance(arg, np.ndarray) for arg in args):
                raise TypeError(f"{name}: a NumPy array was passed to a kernel.")
            current().count_launch(name)
            host_args = [arg._host if isinstance(arg, ndarray) else arg for arg in args]
            emulator.run(
                self.code, name, blocks, threads, host_args, shared_mem, checked=self.checked
            )

        kernel.kernel = types.SimpleNamespace(ptr=id(kernel))
        return kernel

    checked = False


class CheckedRawModule(RawModule):
    checked = True


def module(name, contents):
    made = types.ModuleType(name)
    vars(made).update(contents)
    return made


def core_module():
    accelerators = [[1]]  # CUB
    contents = {
        "get_reduction_accelerators": lambda: list(accelerators[-1]),
        "set_reduction_accelerators": accelerators.append,
    }
    return module("cupy._core", contents)


def cuda_module():
    allocators = [MemoryPool().malloc]
    runtime = {
        "CUDARuntimeError": CUDARuntimeError,
        "deviceSynchronize": lambda: current().count_sync(),
        "driverGetVersion": lambda: CUDA_VERSION,
        "getDevice": lambda: 0,
        "getDeviceCount": lambda: 1,
        "getDeviceProperties": _device_properties,
        "memGetInfo": _mem_get_info,
        "runtimeGetVersion": lambda: CUDA_VERSION,
        "setDevice": Device,
    }
    driver = {"occupancyMaxActiveBlocksPerMultiprocessor": lambda *_: RESIDENT_BLOCKS}
    contents = {
        "Device": Device,
        "Event": Event,
        "MemoryPool": MemoryPool,
        "Stream": Stream,
        "driver": module("cupy.cuda.driver", driver),
        "get_allocator": lambda: allocators[-1],
        "set_allocator": allocators.append,
        "get_current_stream": lambda: streams.entered[-1] or Stream.null,
        "get_elapsed_time": lambda start, end: 1000 * (end.seconds - start.seconds),
        "is_available": lambda: True,
        "memory": module("cupy.cuda.memory", {"OutOfMemoryError": OutOfMemoryError}),
        "runtime": module("cupy.cuda.runtime", runtime),
    }
    return module("cupy.cuda", contents)


def _mem_get_info():
    counters = current()
    return max(0, counters.memory_limit - counters.live_bytes), counters.memory_limit


def _device_properties(device):
    major, minor = map(int, Device(device).compute_capability)
    return {
        "name": NAME,
        "major": major,
        "minor": minor,
        "multiProcessorCount": MULTIPROCESSORS,
        "totalGlobalMem": current().memory_limit,
        "sharedMemPerBlock": emulator.MAX_SHARED_BYTES,
        "l2CacheSize": 4 << 20,
    }
