"""Estimate without a GPU how long a first default fit compiles on two cores.

The CuPy stand-in lists the kernels that the self-tests and the fit need. NVRTC then times our own
files, and a typical element-wise kernel with CuPy's headers, with and without precompiling those.
"""

import statistics
from pathlib import Path

from bench.suites import counts
from bench.synthetic import generate_rules
from bench.timing import timed
from mc3_gpu import MC3RClassifier
from mc3_gpu._device import kernels
from tests.gpu_support.standin import installed

CORES, ROWS = 2, 3000
ELEMENTWISE = """
extern "C" __global__ void scale(const CArray<float, 2, 0, 1> x, CArray<float, 2, 1, 1> out,
                                 CIndexer<2, 1> index) {
    CUPY_FOR(i, index.size()) { index.set(i); out[index.get()] = x[index.get()] * %d; }
}"""


def time_nvrtc(code: str, *options: str) -> float:
    """Return the CPU seconds that NVRTC takes to compile `code` for a T4."""
    from cupy._core import core
    from cupy_backends.cuda.libs import nvrtc

    includes = f"-I{Path(core.__file__).parent / 'include'}", *core._get_cccl_include_options()
    usual = "-arch=sm_75", "-ftz=true", "--device-as-default-execution-space"
    flags = [*kernels.COMPILE_OPTIONS, *usual, *includes, *options]
    return timed(nvrtc.compileProgram, nvrtc.createProgram(code, "kernel.cu", [], []), flags).cpu


def run() -> None:
    from cupy._core import core

    headers = "".join(f"#include <{name}>\n" for name in core._cupy_header_list)
    with installed() as cupy, counts.compute_with_numpy():
        MC3RClassifier(device="cuda", random_state=0).fit(*generate_rules(ROWS))
        threads = list(cupy.counters.variants.values())
    in_fit = threads.count("MainThread")
    ours = sum(time_nvrtc(path.read_text()) for path in kernels.source_directory().glob("*.cu"))
    print(f"Our files: {ours:.1f} s. CuPy's kernels: {len(threads) - in_fit} in the self-tests,")
    print(f"which run on {CORES} threads, and {in_fit} more in the fit.")
    for options in ((), ("--pch",)):
        each = statistics.median(time_nvrtc(headers + ELEMENTWISE % i, *options) for i in range(9))
        total = (ours + each * (len(threads) - in_fit)) / CORES + each * in_fit
        print(f"Options {options}: {each:.3f} s a kernel, {total:.0f} s.")
