"""What a GPU fit asks of the host, counted on the CuPy stand-in. No card is involved.

    python -m bench.counts [--rows N] [--light] [--detail] [--against CHECKOUT]

It fits the native learners on SUSY's shape, and prints the launches (array operations and our own
kernels), the waits for the device, and the CPU seconds of the host's own work, uploads included.
The seconds of launching our kernels stand apart: the stand-in cannot time CuPy's like them.
`--light` brings a million rows within the stand-in's reach, for the host's seconds alone.
"""

from __future__ import annotations

import argparse
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import pandas as pd

import mc3_gpu
from bench.synthetic import generate
from mc3_gpu._learners.native import knn, mlp
from mc3_gpu._learners.native.network import ramps
from tests.gpu_support.standin import installed

LEARNERS = ["logistic", "lda", "knn", "kernel", "mlp"]
PACKAGE = str(Path(mc3_gpu.__file__).parent) + os.sep
SAMPLE_SECONDS = 0.002


def _place(frame: FrameType | None) -> tuple[str, str]:
    """The learner at work, or else "cascade", and the package's innermost function."""
    part, function = "cascade", ""
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if not code.co_filename.startswith(PACKAGE):
            continue
        folder, file = code.co_filename.removesuffix(".py").split(os.sep)[-2:]
        if not function and folder != "_device" and code.co_name not in ("index", "<listcomp>"):
            function = f"{file}.{code.co_name}"
        if folder == "native" and code.co_name == "fit":
            part = file
    return part, function


def _is_host_work(frame: FrameType | None) -> bool:
    """Neither the stand-in's work for the device, nor this file's."""
    while frame is not None:
        code, frame = frame.f_code, frame.f_back
        if "gpu_support" in code.co_filename:
            return code.co_name == "upload"
        if code.co_filename == __file__:
            return code.co_name == "measure"
    return False


def _is_launching(frame: FrameType | None) -> bool:
    folders = tuple(PACKAGE + name for name in ("ops", os.path.join("_device", "kernels")))
    while frame is not None and not frame.f_code.co_filename.startswith(folders):
        frame = frame.f_back
    return frame is not None


@contextmanager
def _quick_search() -> Iterator[None]:
    """The search for neighbours makes its launches, but NumPy answers: emulating it is slow."""
    module = sys.modules.get("mc3_gpu.ops._neighbours")
    if module is None:  # in another checkout
        yield
        return
    launching = module._search_with_kernels

    def search(*arrays: Any) -> None:
        with mock.patch("tests.gpu_support.emulator.run"):
            launching(*arrays)
        module._search_with_arrays(*(array._host for array in arrays))

    with mock.patch.object(module, "_search_with_kernels", search):
        yield


@contextmanager
def _light() -> Iterator[None]:
    """Less work for the device, around the same rows, folds, samples and batches."""
    search, narrow = knn.Knn.search, (4,)
    with (
        mock.patch.object(knn.Knn, "search", lambda self, q, r, k: search(self, q, r[: 2 * k], k)),
        mock.patch.object(mlp, "table_ramps", lambda features, _: ramps(features.table_scaled, 0)),
        mock.patch.dict(mlp.Mlp.defaults, hidden_layer_sizes=narrow, max_iter=5),
        mock.patch.dict(mlp.Mlp.upper_grid, hidden_layer_sizes=[narrow]),
    ):
        yield


@contextmanager
def _sampling(seconds: Counter[Any], launching: Counter[Any]) -> Iterator[None]:
    """Python handles a signal once compiled code returns, so a sample gets all the time since."""
    last = time.process_time()

    def sample(_: int, frame: FrameType | None) -> None:
        nonlocal last
        now = time.process_time()
        spent, last = max(0, now - last), now
        if _is_host_work(frame):
            (launching if _is_launching(frame) else seconds)[_place(frame)] += spent

    before = signal.signal(signal.SIGALRM, sample)
    signal.setitimer(signal.ITIMER_REAL, SAMPLE_SECONDS, SAMPLE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _charging(count: Callable[..., None], total: Callable[[], int], books: Counter[Any]) -> Any:
    def charged(*args: Any) -> None:
        before = total()
        count(*args)
        if total() > before:
            books[_place(sys._getframe())] += total() - before

    return charged


def measure(n_rows: int, light: bool = False) -> pd.DataFrame:
    """A line for each part of the fit and function."""
    options = {"device": "cuda", "engine": "native", "n_jobs": 1, "random_state": 0}
    model = mc3_gpu.MC3RClassifier(LEARNERS, **options)
    X, y = generate("susy", n_rows)
    launches, waits, seconds, launching = (Counter[Any]() for _ in range(4))
    with installed() as cupy:
        books = cupy.counters
        model.fit(X[:200], y[:200])  # the checks before first use belong to a process, not a fit
        books.reset()
        books.count_operation = _charging(books.count_operation, books.operations.total, launches)
        books.count_launch = _charging(books.count_launch, books.launches.total, launches)
        books.count_sync = _charging(books.count_sync, lambda: books.syncs, waits)
        books.count_download = _charging(books.count_download, lambda: books.syncs, waits)
        with _light() if light else nullcontext(), _quick_search(), _sampling(seconds, launching):
            model.fit(X, y)
    print(f"{n_rows:,} rows, {model.n_levels_} levels, out-of-fold score {model.oof_score_:.5f}")
    columns = {"launches": launches, "waits": waits, "host_s": seconds, "launching_s": launching}
    table = pd.DataFrame(columns, dtype=float).fillna(0)
    return table.astype({"launches": int, "waits": int}).rename_axis(["part", "function"])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--light", action="store_true", help="tiny networks and searches")
    parser.add_argument("--detail", action="store_true", help="list the costliest functions")
    parser.add_argument("--against", metavar="CHECKOUT", help="then measure that version too")
    args = parser.parse_args(argv)
    table = measure(args.rows, args.light)
    for column in table.columns if args.detail else []:
        print(table.nlargest(20, column).round(3).to_string(), end="\n\n")
    parts = table.groupby("part").sum()
    total = parts.sum().to_frame("total").T.astype(parts.dtypes)
    print(pd.concat([parts, total]).round(2).to_string(), flush=True)
    if args.against:
        print(f"\n{args.against}:", flush=True)
        command = [sys.executable, __file__, "--rows", str(args.rows), *["--light"] * args.light]
        subprocess.run(command, env=os.environ | {"PYTHONPATH": args.against}, check=True)


if __name__ == "__main__":
    main()
