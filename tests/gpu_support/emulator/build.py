"""Compiles CUDA source for the CPU with g++, and keeps the libraries between runs."""

import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = HERE / "__pycache__"
# A fortified longjmp refuses to switch stacks.
FLAGS = ["-std=c++17", "-fPIC", "-fno-strict-aliasing", "-fno-exceptions", "-U_FORTIFY_SOURCE"]
CHECKS = "-fsanitize=thread,signed-integer-overflow,integer-divide-by-zero,shift,bounds"

DYNAMIC_SHARED = re.compile(r"extern __shared__ (?:__align__\(\d+\) )?([\w ]+) (\w+)\[\];")
STATIC_SHARED = re.compile(r"__shared__ ([\w ]+) (\w+)((?:\[[^\]]+\])*);")
ENTRY_POINT = re.compile(r"__global__\s+void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\s*\(")


class CompileError(Exception):
    pass


def compiler_is_installed():
    return shutil.which("g++") is not None


def entry_points(code):
    return ENTRY_POINT.findall(code)


@functools.cache
def runtime():
    sources = [HERE / "scheduler.cpp", HERE / "memory.cpp"]
    code = "\n".join(f'#include "{source.name}"' for source in sources)
    library = ctypes.CDLL(_build(code, ["-O2", "-fno-semantic-interposition"], []))
    size, pointer, integer = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int
    library.emu_begin_launch.argtypes = [size, ctypes.c_bool]
    library.emu_add_array.argtypes = [pointer, size, size]
    library.emu_run.argtypes = [pointer, pointer, integer, integer, integer]
    library.emu_run.restype = ctypes.c_char_p
    return library


@functools.cache
def kernel_library(code, checked):
    """Only shared-memory declarations are rewritten, each on its own line."""
    host_code = DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)emu::dynamic_shared();", code)
    host_code = STATIC_SHARED.sub(
        r"struct \2_tag; auto& \2 = emu::shared<\2_tag, \1\3>();", host_code
    )
    host_code += "".join(f"\nEMU_EXPORT({name})" for name in entry_points(code))
    flags = ["-include", "cuda.h", *(["-O1", CHECKS] if checked else ["-O2"])]
    return ctypes.CDLL(_build(host_code, flags, [runtime()._name]))


@functools.cache
def _toolchain():
    version = subprocess.run(["g++", "--version"], capture_output=True, check=True).stdout
    sources = sorted([*HERE.glob("*.h"), *HERE.glob("*.cpp")])
    return version + b"".join(source.read_bytes() for source in sources)


def _build(code, flags, libraries):
    key = hashlib.sha256(_toolchain() + repr((code, FLAGS, flags, libraries)).encode())
    target = CACHE / f"{key.hexdigest()[:24]}.so"
    if not target.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            objects, library = Path(scratch, "kernel.o"), Path(scratch, "kernel.so")
            _run([*FLAGS, *flags, "-I", HERE, "-x", "c++", "-c", "-", "-o", objects], code)
            # Linked without the flags, which would bring in the sanitisers' own runtimes.
            _run(["-shared", objects, *libraries, "-o", library])
            os.replace(library, target)  # Parallel test processes never see half a file.
    return str(target)


def _run(arguments, code=None):
    result = subprocess.run(["g++", *arguments], input=code, capture_output=True, text=True)
    if result.returncode:
        raise CompileError(result.stderr)
