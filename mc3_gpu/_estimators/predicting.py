"""Runs a fitted cascade on new rows, in chunks and on threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._device import Array, cupy_overrides, namespace, retry_with_smaller_chunks, row_chunks
from mc3_gpu._learners.budget import resolve_n_jobs
from mc3_gpu._learners.pretrained.base import ROWS_AT_ONCE, use_prediction_threads
from mc3_gpu._learners.trees import host_threads
from mc3_gpu._method.cascade.model import Cascade, Key
from mc3_gpu._method.running.threads import limit_threads
from mc3_gpu._tables import TableEncoder
from mc3_gpu.ops._selfcheck import require_kernels

Keep: TypeAlias = Callable[[Array, dict[Key, Array]], list[Array]]
"""Picks what is wanted from a chunk's combined probabilities and its members'."""


@dataclass(frozen=True)
class Predictor:
    encoder: TableEncoder
    cascade: Cascade
    n_classes: int
    device: str
    n_jobs: int | None
    owner: str = "the model"
    """Its name in messages."""
    recalibration: Recalibration | None = None

    def run(self, table: Any, keep: Keep, every: bool = False) -> list[Array]:
        """What `keep` takes from each chunk, joined. With `every`, unused members run too."""
        raw = self.encoder.transform(table, namespace(self.device), self.owner)
        return self.run_encoded(table, raw, keep, every)

    def run_encoded(self, table: Any, raw: Array, keep: Keep, every: bool = False) -> list[Array]:
        """The same, where the caller has the encoder's output `raw` already."""
        cascade, xp, raw = self.cascade, namespace(self.device), self.encoder.impute(raw)
        keys = cascade.keys if every else cascade.used
        row_bytes = 16 * cascade.scaler.width + 64 * len(keys) * self.n_classes
        typed = (
            None
            if cascade.reader is None
            else cascade.reader.make_chunk_reader(table, self.encoder)
        )
        # PyTorch has threads of its own, and does best on large chunks.
        on_torch, budget = cascade.runs_torch(keys), resolve_n_jobs(self.n_jobs)
        least = ROWS_AT_ONCE if on_torch else 2048

        def run(part: slice) -> list[Array]:
            with limit_threads(1), use_prediction_threads(budget):
                combined, probas = cascade.run(raw[part], typed and typed(part), keys)
                if self.recalibration is not None:
                    combined = self.recalibration.proba(combined)
                return keep(combined, probas)

        def run_all() -> list[list[Array]]:
            parts = list(row_chunks(xp, len(raw), row_bytes, at_least=least))
            threads = min(len(parts), budget) if xp is np and not on_torch else 1
            if threads == 1:
                return [run(part) for part in parts]
            with ThreadPoolExecutor(threads) as pool:
                return list(pool.map(run, parts))

        def beside_the_gpu() -> list[list[Array]]:
            require_kernels()  # a pickle may have brought the model to another machine
            host_threads.set(budget)
            return retry_with_smaller_chunks(run_all)

        with cupy_overrides:
            done = (
                retry_with_smaller_chunks(run_all)
                if xp is np
                else copy_context().run(beside_the_gpu)
            )
        return [xp.concatenate(piece) for piece in zip(*done, strict=True)]
