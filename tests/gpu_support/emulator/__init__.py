"""Executes real .cu files on the CPU, on NumPy arrays.

Arguments, launch limits, barriers and shuffle masks are always checked. With `checked=True`, so is
every memory access, before it happens: bounds, alignment, races and uninitialised shared memory.
"""

import ctypes
import threading

import numpy as np

from tests.gpu_support.emulator import build

MAX_SHARED_BYTES = 48 << 10
RED_ZONE_BYTES = 64 << 10

_lock = threading.Lock()  # The runtime holds one launch's state.


class KernelError(Exception):
    """Something that a GPU would have answered with a crash, a hang or a wrong result."""


def run(code, name, blocks, threads, args, shared=0, *, checked=True, first_block=0):
    """Run kernel `name` over a one-dimensional grid, skipping the blocks before `first_block`."""
    if not (0 < blocks < 2**31 and 0 < threads <= 1024 and 0 <= shared <= MAX_SHARED_BYTES):
        raise KernelError(f"{name}: launch limits: {blocks=}, {threads=}, {shared=}")
    with _lock:
        runtime, library = build.runtime(), build.kernel_library(code, checked)
        _check_arguments(name, _parameters(library, name), args)
        runtime.emu_begin_launch(shared, checked)
        arrays = {id(arg): arg for arg in args if isinstance(arg, np.ndarray)}
        placed = {key: _isolated(array) for key, array in arrays.items()} if checked else arrays
        if checked:
            for array in placed.values():
                runtime.emu_add_array(array.ctypes.data, array.nbytes, array.itemsize)

        words = np.frombuffer(b"".join(_word(placed.get(id(arg), arg)) for arg in args), np.uint64)
        entry = ctypes.cast(getattr(library, f"emu_call_{name}"), ctypes.c_void_p)
        problem = runtime.emu_run(entry, words.ctypes.data, first_block, blocks, threads)
    if problem:
        raise KernelError(f"{name}: {problem.decode()}")
    if checked:
        for key, array in arrays.items():
            if array.flags.writeable:
                array[...] = placed[key]


def _parameters(library, name):
    text = ctypes.create_string_buffer(1024)
    getattr(library, f"emu_describe_{name}")(text)
    codes = text.value.decode()
    return [(codes[at] == "p", np.dtype(codes[at + 1 : at + 3])) for at in range(0, len(codes), 3)]


def _check_arguments(name, parameters, args):
    if len(args) != len(parameters):
        raise KernelError(f"{name}: takes {len(parameters)} arguments, but got {len(args)}")
    for position, ((is_pointer, dtype), arg) in enumerate(zip(parameters, args, strict=True)):
        where = f"{name}: argument {position}"
        if not isinstance(arg, np.ndarray if is_pointer else np.generic):
            wanted = "an array" if is_pointer else "a NumPy scalar"
            raise KernelError(f"{where} must be {wanted} of {dtype}, not {type(arg).__name__}")
        # CUDA's 64-bit atomicAdd is unsigned only, so signed counts are passed to it.
        counts = is_pointer and (dtype, arg.dtype) == (np.uint64, np.int64)
        if arg.dtype != dtype and not counts:
            raise KernelError(f"{where} must have the dtype {dtype}, not {arg.dtype}")
        if is_pointer and not arg.flags.c_contiguous:
            raise KernelError(f"{where} must be C-contiguous")


def _isolated(array):
    """A copy with unused memory on both sides, so that no overrun lands in another argument."""
    margin = RED_ZONE_BYTES // array.itemsize
    copy = np.empty(array.size + 2 * margin, array.dtype)[margin:-margin].reshape(array.shape)
    copy[...] = array
    return copy


def _word(arg):
    value = np.uint64(arg.ctypes.data) if isinstance(arg, np.ndarray) else arg
    return value.tobytes().ljust(8, b"\0")
