"""Goes past each limit in docs/limits.md, in a process with little memory and time. Linux only.

Some trials stay below a limit instead, and must finish under the same caps.

python -m bench.limits [NAME ...]
"""

from __future__ import annotations

import contextlib
import gzip
import io
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
import zipfile
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather
from scipy import sparse
from sklearn.naive_bayes import GaussianNB

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import main as mc3
from mc3_gpu.cluster import LocallyWeightedClustering

MEMORY = 1 << 30
SECONDS = 30
MIB = 1 << 20
ACCEPTED = "accepted"
CELL = "<c><v>1</v></c>"

Attempt = Callable[[], object]


def fitting(X: Any, y: Any = None, **params: Any) -> Attempt:
    labels = np.arange(X.shape[0]) % 2 if y is None else y
    return lambda: MC3RClassifier(device="cpu", n_jobs=1, **params).fit(X, labels)


def noise(n_rows: int, n_columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)


def fitting_file() -> Attempt:
    return lambda: mc3(["fit", "table", "--target", "y", "--device", "cpu", "--traceback"])


def gzipped(blocks: Iterable[str]) -> Attempt:
    with gzip.open("table", "wt", compresslevel=1) as file:
        file.writelines(blocks)
    return fitting_file()


def feather_of_long_texts(batch_rows: int) -> Attempt:
    # Arrow would keep the memory that writing takes, and so have it beyond the cap.
    writer = multiprocessing.get_context("fork").Process(target=_write_feather, args=[batch_rows])
    writer.start()
    writer.join()
    return fitting_file()


def _write_feather(batch_rows: int) -> None:
    texts = pa.repeat(pa.scalar("word " * 20_000, pa.large_string()), batch_rows)
    batch = pa.record_batch({"x": texts, "y": np.arange(batch_rows) % 2})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file("table", batch.schema, options=options) as writer:
        for _ in range(15_000 // batch_rows):
            writer.write(batch)


def workbook(rows: Iterable[str]) -> Attempt:
    """Its sheet has the header x, y, and then the XML `rows`."""
    pd.DataFrame(columns=["x", "y"]).to_excel(plain := io.BytesIO(), index=False)
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile("table", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            start, end, rest = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w", force_zip64=True) as member:
                member.writelines([start, *(map(str.encode, rows) if end else []), end, rest])
    return fitting_file()


def wide_feather() -> Attempt:
    names = ["y", *map("c{}".format, range(100_000))]
    feather.write_feather(pa.table([pa.array([1])] * len(names), names), "table")
    return fitting_file()


def ranking_a_long_file() -> Attempt:
    X = pd.DataFrame(noise(100_000, 20)).add_prefix("x").assign(y=lambda rows: rows.x0 > 0)
    model: Any = fitting(X[:200].drop(columns="y"), X.y[:200], learners=["lda"], max_levels=1)()
    model.save("model")
    pq.write_table(pa.concat_tables([pa.table(X)] * 100), "table")
    return lambda: mc3(
        ["importances", "model", "table", "--target", "y", "--out", "out", "--traceback"]
    )


def parquet_of_one_long_text() -> Attempt:
    codes = pa.array(np.zeros(100_000, np.int8))
    texts = pa.DictionaryArray.from_arrays(codes, ["word " * 20_000])
    table = pa.table({"x": texts, "y": np.arange(len(codes)) % 2})
    pq.write_table(table, "table", store_schema=False)
    return fitting_file()


def padded_model(suffix: str, n_mib: int) -> Attempt:
    """A model in which the first member with `suffix` is followed by spaces."""
    fitting(noise(40, 2), learners=["lda"], max_levels=1)().save(saved := io.BytesIO())
    with (
        zipfile.ZipFile(saved) as old,
        zipfile.ZipFile("model", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        padded = next(name for name in old.namelist() if name.endswith(suffix))
        for name in old.namelist():
            with new.open(name, "w", force_zip64=True) as member:
                member.writelines([old.read(name), *[b" " * MIB] * n_mib * (name == padded)])
    return lambda: load("model")


def nested_model() -> Attempt:
    with zipfile.ZipFile("model", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("manifest.json", "[" * MIB)
    return lambda: load("model")


def nested_cell() -> Attempt:
    cell: list[Any] = []
    for _ in range(20_000):
        cell = [cell]
    return fitting(pd.DataFrame({"x": pd.Series([cell, *[[1]] * 39])}))


def clustering() -> Attempt:
    X = noise(30_000, 8)
    return lambda: LocallyWeightedClustering(3, method="lwea", device="cpu").fit(X)


def predicting(X: Any, y: Any, new: Any, **params: Any) -> Attempt:
    model: Any = fitting(X, y, tune=False, cv=2, **params)()
    return lambda: model.predict(new)


def many_classes() -> Attempt:
    X, y = noise(2000, 4), np.arange(2000) % 1000
    return predicting(X, y, noise(200_000, 4), learners=["lda", "naive_bayes"], max_levels=1)


def long_texts() -> Attempt:
    words = np.random.default_rng(0).choice([f"word{k}x" for k in range(300)], (2000, 2000))
    X, new = ({"x": list(map(" ".join, part))} for part in (words[:200, :20], words))
    return predicting(pd.DataFrame(X), None, new, learners=["sparse"], max_levels=1)


def long_digits() -> Attempt:
    cells = [*map(str, range(99)), "1" * (4 * MIB) + "x"]
    return fitting(pd.DataFrame({"x": cells}), learners=["lda"], max_levels=1)


def wide_in_a_hurry() -> Attempt:
    X = sparse.random(
        2000, 20_000, density=0.002, format="csr", random_state=np.random.default_rng(0)
    )
    return fitting(X, learners=["logistic"], tune=False, max_levels=1, time_limit=1)


# By name: what the refusal must say, and a function that prepares the attempt.
TRIALS: dict[str, tuple[str, Callable[[], Attempt]]] = {
    "classes": ("1,000", lambda: fitting(noise(100_000, 2), np.arange(100_000))),
    "learners": ("64", lambda: fitting(noise(40, 2), learners=[GaussianNB()] * 65)),
    "grid": (
        "10,000",
        lambda: fitting(noise(40, 2), tune={"boosting": dict.fromkeys("abcd", range(1000))}),
    ),
    "fit-rows": ("needs about", lambda: fitting(noise(5_000_000, 4))),
    "fit-classes": ("needs about", lambda: fitting(noise(3000, 2000), np.arange(3000) % 1000)),
    "fit-forest": (
        "needs about",
        lambda: fitting(
            noise(20_000, 4), np.arange(20_000) % 300, learners=["forest"], max_levels=1
        ),
    ),
    "sparse": ("need it dense", lambda: fitting(sparse.eye_array(1_000_000))),
    "list-cells": (
        "memory",
        lambda: fitting(pd.DataFrame({"x": [[0.5, k] * 50_000 for k in range(20)]})),
    ),
    "nested-cell": ("nested", nested_cell),
    "clustering": ("lwgp", clustering),
    "file-columns": ("100,000", lambda: gzipped(["y", *map(",c{}".format, range(10**6)), "\n"])),
    "file-row": ("line 3", lambda: gzipped(["x,y\n1,0\n", *["word" * MIB] * 500])),
    "file-quote": ("line 3", lambda: gzipped(['x,y\n1,0\n"', *["a few words,1\n" * MIB] * 50])),
    "file-commas": ("limit", lambda: gzipped(["x,y\n1,0\n", "," * (60 * MIB), "1\n"])),
    "file-size": ("sample", lambda: gzipped(["x,y\n", *[f"{'word ' * 200},1\n" * 1000] * 2000])),
    "parquet-size": ("sample", parquet_of_one_long_text),
    "feather-size": ("sample", lambda: feather_of_long_texts(100)),
    "feather-batch": ("sample", lambda: feather_of_long_texts(15_000)),
    "feather-columns": ("100,000", wide_feather),
    "json-size": (
        "sample",
        lambda: gzipped([f'{{"x": "{"word " * 200}", "y": 1}}\n' * 1000] * 2000),
    ),
    "json-row": ("line 2", lambda: gzipped(['{"y": 1}\n{"x": "', *["word" * MIB] * 500])),
    "json-columns": (
        "100,000",
        lambda: gzipped(map('{{"y": 1, "c{}": 1}}\n'.format, range(10**6))),
    ),
    "json-nesting": ("nested", lambda: gzipped(['{"y": ', "[" * MIB])),
    "excel-size": ("sample", lambda: workbook([f"<row>{CELL * 2}</row>" * 25_000] * 2000)),
    "excel-row": ("limit", lambda: workbook(["<row>", CELL * 200_000, "</row>"])),
    "excel-rows": ("1,048,576", lambda: workbook([f'<row r="{10**12}">{CELL}</row>'])),
    "model-size": ("larger machine", lambda: padded_model(".npy", 2000)),
    "model-padding": ("damaged", lambda: padded_model(".npy", 500)),
    "model-manifest": ("manifest", lambda: padded_model(".json", 2000)),
    "model-nesting": ("damaged", nested_model),
    "many-classes": (ACCEPTED, many_classes),
    "long-texts": (ACCEPTED, long_texts),
    "long-file": (ACCEPTED, ranking_a_long_file),
    "long-digits": (ACCEPTED, long_digits),
    "wide-time-limit": (ACCEPTED, wide_in_a_hurry),
}


def _attempt(name: str, parent: Connection) -> None:
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        attempt = TRIALS[name][1]()
        Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
        held, start = psutil.Process().memory_info(), time.process_time()
        resource.setrlimit(resource.RLIMIT_DATA, (held.data + MEMORY,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (int(start) + SECONDS,) * 2)
        try:
            attempt()
            message = ACCEPTED
        except (ValueError, MemoryError) as error:
            message = str(error)
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10
        parent.send((time.process_time() - start, (peak - held.rss) / MIB, message))


def passes(name: str) -> bool:
    context = multiprocessing.get_context("fork")
    answers, sender = context.Pipe(duplex=False)
    child = context.Process(target=_attempt, args=(name, sender))
    child.start()
    child.join()
    ended = (np.nan, np.nan, f"ended with status {child.exitcode}")
    seconds, mib, message = answers.recv() if answers.poll() else ended
    passed = TRIALS[name][0] in message
    verdict = "passed" if passed else "FAILED"
    print(f"{name:15} {verdict:7} {seconds:5.1f} s {mib:5.0f} MiB  {message[:200]}", flush=True)
    return passed


if __name__ == "__main__":
    sys.exit(0 in [passes(name) for name in sys.argv[1:] or TRIALS])
