"""Input past a limit of docs/limits.md is refused before it exhausts memory or time.

Each case runs in a process with little of both. Some stay below a limit instead, and must finish.
"""

from __future__ import annotations

import contextlib
import gzip
import io
import multiprocessing
import sys
import warnings
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from scipy import sparse
from sklearn.naive_bayes import GaussianNB

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import main as mc3
from mc3_gpu.cluster import LocallyWeightedClustering

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces these caps."),
]

MIB = 1 << 20
CPU_SECONDS = 60  # ends a process that would run for hours; it is no target
MEMORY_MIB = 256
# These cases fill a whole row or chunk first, whose size does not depend on the free memory.
MORE_MEMORY_MIB = dict.fromkeys(
    ["file-quote", "file-commas", "long-texts", "wide-time-limit"], 1024
)
ACCEPTED = "accepted"
CELL = "<c><v>1</v></c>"

Attempt = Callable[[], object]


def prepare_fit(X: Any, y: Any = None, **params: Any) -> Attempt:
    labels = np.arange(X.shape[0]) % 2 if y is None else y
    return lambda: MC3RClassifier(device="cpu", n_jobs=1, **params).fit(X, labels)


def noise(n_rows: int, n_columns: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)


def prepare_file_fit() -> Attempt:
    return lambda: mc3(["fit", "table", "--target", "y", "--device", "cpu", "--traceback"])


def gzip_file(blocks: Iterable[str]) -> Attempt:
    with gzip.open("table", "wt", compresslevel=1) as file:
        file.writelines(blocks)
    return prepare_file_fit()


def feather_of_long_texts(batch_rows: int) -> Attempt:
    # Arrow would keep the memory that writing takes, and so have it beyond the cap.
    writer = multiprocessing.get_context("fork").Process(target=_write_feather, args=[batch_rows])
    writer.start()
    writer.join()
    return prepare_file_fit()


def _write_feather(batch_rows: int) -> None:
    texts = pa.repeat(pa.scalar("word " * 20_000, pa.large_string()), batch_rows)
    batch = pa.record_batch({"x": texts, "y": np.arange(batch_rows) % 2})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file("table", batch.schema, options=options) as writer:
        for _ in range(4_000 // batch_rows):
            writer.write(batch)


def workbook(rows: Iterable[str]) -> Attempt:
    """Prepare a fit on a workbook whose sheet has the header x, y, and then the XML `rows`."""
    pd.DataFrame(columns=["x", "y"]).to_excel(plain := io.BytesIO(), index=False)
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile("table", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            start, end, rest = old.read(name).partition(b"</sheetData>")
            with new.open(name, "w", force_zip64=True) as member:
                member.writelines([start, *(map(str.encode, rows) if end else []), end, rest])
    return prepare_file_fit()


def wide_feather() -> Attempt:
    names = ["y", *map("c{}".format, range(100_000))]
    feather.write_feather(pa.table([pa.array([1])] * len(names), names), "table")
    return prepare_file_fit()


def importances_of_a_long_file() -> Attempt:
    X = (
        pd.DataFrame(noise(100_000, 20), dtype=float)
        .add_prefix("x")
        .assign(y=lambda rows: rows.x0 > 0)
    )
    model: Any = prepare_fit(X[:200].drop(columns="y"), X.y[:200], learners=["lda"], max_levels=1)()
    model.save("model")
    pq.write_table(pa.concat_tables([pa.table(X)] * 18), "table")
    return lambda: mc3(
        ["importances", "model", "table", "--target", "y", "--out", "out", "--traceback"]
    )


def parquet_of_one_long_text() -> Attempt:
    codes = pa.array(np.zeros(100_000, np.int8))
    texts = pa.DictionaryArray.from_arrays(codes, ["word " * 20_000])
    table = pa.table({"x": texts, "y": np.arange(len(codes)) % 2})
    pq.write_table(table, "table", store_schema=False)
    return prepare_file_fit()


def padded_model(suffix: str, n_mib: int) -> Attempt:
    """Prepare to load a model in which the first member with `suffix` is followed by spaces."""
    prepare_fit(noise(40, 2), learners=["lda"], max_levels=1)().save(saved := io.BytesIO())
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
    return prepare_fit(pd.DataFrame({"x": pd.Series([cell, *[[1]] * 39])}))


def clustering() -> Attempt:
    X = noise(12_000, 8)
    return lambda: LocallyWeightedClustering(3, method="lwea", device="cpu").fit(X)


def prepare_prediction(X: Any, y: Any, new: Any, **params: Any) -> Attempt:
    model: Any = prepare_fit(X, y, tune=False, cv=2, **params)()
    return lambda: model.predict(new)


def many_classes() -> Attempt:
    X, y = noise(2000, 4), np.arange(2000) % 1000
    return prepare_prediction(X, y, noise(70_000, 4), learners=["lda", "naive_bayes"], max_levels=1)


def long_texts() -> Attempt:
    words = np.random.default_rng(0).choice([f"word{k}x" for k in range(300)], (500, 2000))
    X, new = ({"x": list(map(" ".join, part))} for part in (words[:200, :20], words))
    return prepare_prediction(pd.DataFrame(X), None, new, learners=["sparse"], max_levels=1)


def long_digits() -> Attempt:
    cells = [*map(str, range(99)), "1" * (MIB // 2) + "x"]
    return prepare_fit(pd.DataFrame({"x": cells}), learners=["lda"], max_levels=1)


def wide_with_a_time_limit() -> Attempt:
    X = sparse.random(
        2000, 20_000, density=0.002, format="csr", random_state=np.random.default_rng(0)
    )
    fit = prepare_fit(X, learners=["logistic"], tune=False, max_levels=1, time_limit=1)

    def attempt() -> None:
        with contextlib.suppress(TimeoutError):  # on a slow machine no learner finishes in time
            fit()

    return attempt


# By name: what the refusal must say, and a function that prepares the attempt.
CASES: dict[str, tuple[str, Callable[[], Attempt]]] = {
    "classes": ("1,000", lambda: prepare_fit(noise(100_000, 2), np.arange(100_000))),
    "learners": ("64", lambda: prepare_fit(noise(40, 2), learners=[GaussianNB()] * 65)),
    "grid": (
        "10,000",
        lambda: prepare_fit(noise(40, 2), tune={"boosting": dict.fromkeys("abcd", range(1000))}),
    ),
    "fit-rows": ("needs about", lambda: prepare_fit(noise(1_000_000, 4))),
    "fit-classes": ("needs about", lambda: prepare_fit(noise(3000, 2000), np.arange(3000) % 1000)),
    "fit-forest": (
        "needs about",
        lambda: prepare_fit(
            noise(20_000, 4), np.arange(20_000) % 300, learners=["forest"], max_levels=1
        ),
    ),
    "sparse": ("need it dense", lambda: prepare_fit(sparse.eye_array(1_000_000))),
    "list-cells": (
        "memory",
        lambda: prepare_fit(pd.DataFrame({"x": [[0.5, k] * 50_000 for k in range(20)]})),
    ),
    "nested-cell": ("nested", nested_cell),
    "clustering": ("lwgp", clustering),
    "file-columns": ("100,000", lambda: gzip_file(["y", *map(",c{}".format, range(10**6)), "\n"])),
    "file-row": ("line 3", lambda: gzip_file(["x,y\n1,0\n", *["word" * MIB] * 80])),
    "file-quote": ("line 3", lambda: gzip_file(['x,y\n1,0\n"', *["a few words,1\n" * MIB] * 6])),
    "file-commas": ("limit", lambda: gzip_file(["x,y\n1,0\n", "," * (60 * MIB), "1\n"])),
    "file-size": ("sample", lambda: gzip_file(["x,y\n", *[f"{'word ' * 200},1\n" * 1000] * 300])),
    "parquet-size": ("sample", parquet_of_one_long_text),
    "feather-size": ("sample", lambda: feather_of_long_texts(100)),
    "feather-batch": ("sample", lambda: feather_of_long_texts(4_000)),
    "feather-columns": ("100,000", wide_feather),
    "json-size": (
        "sample",
        lambda: gzip_file([f'{{"x": "{"word " * 200}", "y": 1}}\n' * 1000] * 300),
    ),
    "json-row": ("line 2", lambda: gzip_file(['{"y": 1}\n{"x": "', *["word" * MIB] * 80])),
    "json-columns": (
        "100,000",
        lambda: gzip_file(map('{{"y": 1, "c{}": 1}}\n'.format, range(10**6))),
    ),
    "json-nesting": ("nested", lambda: gzip_file(['{"y": ', "[" * MIB])),
    "excel-size": ("sample", lambda: workbook([f"<row>{CELL * 2}</row>" * 25_000] * 200)),
    "excel-row": ("limit", lambda: workbook(["<row>", CELL * 200_000, "</row>"])),
    "excel-rows": ("1,048,576", lambda: workbook([f'<row r="{10**12}">{CELL}</row>'])),
    "model-size": ("larger machine", lambda: padded_model(".npy", 300)),
    "model-padding": ("damaged", lambda: padded_model(".npy", 100)),
    "model-manifest": ("manifest", lambda: padded_model(".json", 300)),
    "model-nesting": ("damaged", nested_model),
    "many-classes": (ACCEPTED, many_classes),
    "long-texts": (ACCEPTED, long_texts),
    "long-file": (ACCEPTED, importances_of_a_long_file),
    "long-digits": (ACCEPTED, long_digits),
    "wide-time-limit": (ACCEPTED, wide_with_a_time_limit),
}


def run_with_caps(name: str, folder: Path) -> str:
    """Prepare a case, cap this process, and return the case's error message or `ACCEPTED`."""
    import resource

    warnings.simplefilter("ignore")
    with contextlib.chdir(folder):
        attempt = CASES[name][1]()
        memory = psutil.Process().memory_info().data + MORE_MEMORY_MIB.get(name, MEMORY_MIB) * MIB
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        try:
            attempt()
        except (ValueError, MemoryError) as error:
            return str(error)
    return ACCEPTED


@pytest.mark.parametrize("name", CASES)
def test_a_limit_holds_with_little_memory(name, tmp_path, monkeypatch):
    # Arrow's own allocator reserves whatever it can get, and the cap counts that as used.
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # so that the libraries are imported only once
    with ProcessPoolExecutor(1, context) as pool:
        assert CASES[name][0] in pool.submit(run_with_caps, name, tmp_path).result()
