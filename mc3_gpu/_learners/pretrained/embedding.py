"""Logistic regression on the table beside a sentence encoder's vectors of its texts."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._device import to_device
from mc3_gpu._learners.base import FoldFit, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import OnView
from mc3_gpu._learners.native.linear import Logistic
from mc3_gpu._learners.pretrained.base import Pretrained, prediction_threads, torch_device
from mc3_gpu._learners.pretrained.weights import SOURCES, Weights, WeightsError
from mc3_gpu._tables.features.features import Features, Shape, TextColumns
from mc3_gpu._tables.features.scaling import Scaler, unit_scaler, weighed
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._utils.serializable import serializable

# For the memory estimate, which comes before the encoder is opened.
USUAL_SIZE = 768
BATCH_BYTES = 2**29


@serializable("embedded_view")
@dataclass(eq=False)
class Embedded:
    """The scaled view, followed by each text column's vector."""

    weights: Weights
    scalers: list[Scaler]

    def transform(self, features: Features) -> Features:
        threads = prediction_threads.get()
        made = vectors(features.texts, self.weights, features.xp, threads, Budget())
        return self.joined(features, made)

    def joined(self, features: Features, made: list[np.ndarray]) -> Features:
        xp, pairs = features.xp, zip(self.scalers, made, strict=True)
        blocks = [weighed(scaler.transform(to_device(values, xp))) for scaler, values in pairs]
        scaled = xp.concatenate([features.table_scaled, *blocks], axis=1)
        return replace(features, table_scaled=scaled, typed=None)

    def describe(self, sources: list[str]) -> list[str]:
        return []


class Embedding(Pretrained):
    name = "embedding"
    defaults = {"model": SOURCES["embedding"].model, "C": 0.1}
    grid = {"C": [0.03, 0.1, 0.5]}
    representation = "texts"
    cost = 25.0

    @staticmethod
    def find_unmet_requirement(shape: Shape) -> str | None:
        return None if shape.n_texts else "a column of free text"

    def check(self, weights: Weights) -> None:
        opened(weights.path(), weights.sha256)

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """The vectors as they are made, scaled and joined, and the encoder at work."""
        rows = shape.n_rows * (width + 4 * USUAL_SIZE * shape.n_texts)
        return rows + (self.weight_bytes() + BATCH_BYTES) // 4

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        grid, fits = self.fill_defaults(grid), {}
        for weights in dict.fromkeys(map(self.weights, grid)):
            threads = max(self.threads, budget.threads)
            made = vectors(data.features.texts, weights, data.xp, threads, budget)
            view = Embedded(weights, [unit_scaler(data.to_device(values)) for values in made])
            own = [i for i, params in enumerate(grid) if self.weights(params) is weights]
            wide = data.with_features(view.joined(data.features, made))
            lines = Logistic().fit(wide, folds, [{"C": grid[i]["C"]} for i in own], budget)
            for i, line in zip(own, lines, strict=True):
                fits[i] = [FoldFit(OnView(view, fit.model), fit.held_out) for fit in line]
        return [fits[i] for i in range(len(grid))]


BATCH_TEXTS = 32
# The clock is checked after so many texts.
TEXTS_AT_ONCE = 256
# For fewer, the encoder is not worth moving to the card.
MIN_GPU_TEXTS = 32
# Encoders read some hundreds of words, but would first cut up all the rest.
MAX_CHARACTERS = 20_000

# A tokenizer serves one thread at a time, and threads must not encode the same text twice.
_encoding = threading.Lock()


def vectors(
    texts: TextColumns, weights: Weights, xp: Any, threads: int, budget: Budget
) -> list[np.ndarray]:
    """For each column (n, size) on the host, with NaN for gaps. `xp` says where to compute."""
    used, places = np.unique(texts.codes.ravel(), return_inverse=True)
    with _encoding:
        known = texts.vectors.setdefault(weights.sha256, {})
        if (new := [c for c in used.tolist() if c >= 0 and c not in known]) or not known:
            new.sort(key=lambda code: len(texts.distinct[code]))  # so that batches pad little
            encoder = opened(weights.path(), weights.sha256)
            known[-1] = np.full(encoder.get_embedding_dimension(), np.nan, np.float32)
            with torch_device(xp if len(new) >= MIN_GPU_TEXTS else np, threads) as device:
                try:
                    for start in range(0, len(new), TEXTS_AT_ONCE):
                        budget.check()
                        codes = new[start : start + TEXTS_AT_ONCE]
                        made = _encoded(encoder, texts.distinct[codes], device)
                        known.update(zip(codes, made, strict=True))
                finally:
                    encoder.to("cpu")
    distinct = np.stack([known[code] for code in used.tolist()])
    return [distinct[column] for column in places.reshape(texts.codes.shape).T]


def _encoded(encoder: Any, texts: np.ndarray, device: str) -> np.ndarray:
    made = encoder.encode(
        [text[:MAX_CHARACTERS] for text in texts],
        batch_size=BATCH_TEXTS,
        device=device,
        normalize_embeddings=True,
        show_progress_bar=False,
    )
    return np.asarray(made, np.float32)


@functools.lru_cache(maxsize=2)
def opened(folder: Path, sha256: str) -> Any:
    """It rests on the host. The hash tells a folder's old content from its new."""
    from sentence_transformers import SentenceTransformer, __version__
    from transformers.utils import logging

    if int(__version__.partition(".")[0]) < 6:
        raise ImportError(
            f"sentence-transformers {__version__} would run any code that a folder of weights "
            'names. Upgrade it: pip install "sentence-transformers>=6".'
        )
    shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        return SentenceTransformer(
            str(folder), device="cpu", local_files_only=True, trust_remote_code=False
        ).float()
    except MemoryError:
        raise
    except Exception as error:
        raise WeightsError(
            f"{str(folder)!r} holds no sentence encoder that opens without code of its own, which "
            f"is never run. Use another model. It raised {type(error).__name__}: {error}"
        ) from error
    finally:
        if shown:
            logging.enable_progress_bar()
