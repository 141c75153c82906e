"""The "embedding" learner: a linear model on the table plus sentence embeddings."""

from __future__ import annotations

import functools
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._device import to_device
from mc3_gpu._learners.base import FoldFit, Grid, GridFits, Regressor
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import OnView
from mc3_gpu._learners.native.linear import Logistic, Ridge
from mc3_gpu._learners.pretrained.base import Pretrained, prediction_threads, torch_device
from mc3_gpu._learners.pretrained.weights import SOURCES, Weights, WeightsError
from mc3_gpu._tables.features.features import Features, Shape, TextColumns
from mc3_gpu._tables.features.scaling import Scaler, downweight_vectors, fit_vector_scaler
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._utils.serializable import serializable

# The embedding size and batch memory assumed by the estimate made before the encoder is loaded.
TYPICAL_EMBEDDING_SIZE = 768
BATCH_BYTES = 2**29


@serializable("embedded_view")
@dataclass(eq=False)
class Embedded:
    """A fitted view that appends the embedding of each text column to the scaled features."""

    weights: Weights
    scalers: list[Scaler]

    def transform(self, features: Features) -> Features:
        """Run the encoder on texts not yet cached, and append their scaled embeddings."""
        threads = prediction_threads.get()
        embeddings = embed_texts(features.texts, self.weights, features.xp, threads, Budget())
        return self.append(features, embeddings)

    def append(self, features: Features, embeddings: list[np.ndarray]) -> Features:
        """Scale `embeddings`, one (n_rows, size) array per text column, and append them."""
        xp, pairs = features.xp, zip(self.scalers, embeddings, strict=True)
        blocks = [downweight_vectors(scaler.transform(to_device(x, xp))) for scaler, x in pairs]
        scaled = xp.concatenate([features.table_scaled, *blocks], axis=1)
        return replace(features, table_scaled=scaled, typed=None)

    def describe(self, sources: list[str]) -> list[str]:
        """Return no notes for the leaderboard."""
        return []


class Embedding(Pretrained):
    name = "embedding"
    defaults = {"model": SOURCES["embedding"].model, "C": 0.1}
    grid = {"C": [0.03, 0.1, 0.5]}
    representation = "texts"
    cost = 25.0

    @staticmethod
    def find_unmet_requirement(shape: Shape) -> str | None:
        """Return "a column of free text" if the table has none, and otherwise None."""
        return None if shape.n_texts else "a column of free text"

    def check_loads(self, weights: Weights) -> None:
        """Load and cache the sentence encoder, or raise `WeightsError`."""
        load_encoder(weights.path(), weights.sha256)

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Count the embeddings (raw, scaled and concatenated) and the encoder's own memory."""
        rows = shape.n_rows * (width + 4 * TYPICAL_EMBEDDING_SIZE * shape.n_texts)
        return rows + (self.measure_weight_bytes() + BATCH_BYTES) // 4

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Embed the texts once per encoder in `grid`, and fit a linear model for each point."""
        grid, fits = self.fill_defaults(grid), {}
        linear = Ridge() if self.regression else Logistic()
        for weights in dict.fromkeys(map(self.get_weights, grid)):
            threads = max(self.threads, budget.threads)
            embeddings = embed_texts(data.features.texts, weights, data.xp, threads, budget)
            view = Embedded(weights, [fit_vector_scaler(data.to_device(x)) for x in embeddings])
            points = [i for i, params in enumerate(grid) if self.get_weights(params) is weights]
            wide = data.with_features(view.append(data.features, embeddings))
            results = linear.fit(wide, folds, [grid[i] for i in points], budget)
            for i, result in zip(points, results, strict=True):
                fits[i] = [FoldFit(OnView(view, fit.model), fit.held_out) for fit in result]
        return [fits[i] for i in range(len(grid))]


class EmbeddingRegressor(Regressor, Embedding):
    defaults = {"model": SOURCES["embedding"].model, "alpha": 30.0}
    grid = {"alpha": [3.0, 30.0, 300.0]}


BATCH_TEXTS = 32
# The time limit is checked after this many texts.
TEXTS_AT_ONCE = 256
# For fewer texts, the encoder is not worth moving to the GPU.
MIN_GPU_TEXTS = 32
# Encoders read only some hundreds of words, but would tokenize the whole text first.
MAX_CHARACTERS = 20_000

# A tokenizer serves one thread at a time, and threads must not encode the same text twice.
_encoder_lock = threading.Lock()


def embed_texts(
    texts: TextColumns, weights: Weights, xp: Any, threads: int, budget: Budget
) -> list[np.ndarray]:
    """Return a NumPy array (n_rows, size) of embeddings for each text column, NaN where missing.

    Each distinct text is encoded once, on the device of `xp`, and cached in `texts`.
    """
    used, inverse = np.unique(texts.codes.ravel(), return_inverse=True)
    with _encoder_lock:
        cache = texts.vectors.setdefault(weights.sha256, {})
        if (new := [c for c in used.tolist() if c >= 0 and c not in cache]) or not cache:
            new.sort(key=lambda code: len(texts.distinct[code]))  # so that batches pad little
            encoder = load_encoder(weights.path(), weights.sha256)
            cache[-1] = np.full(encoder.get_embedding_dimension(), np.nan, np.float32)
            with torch_device(xp if len(new) >= MIN_GPU_TEXTS else np, threads) as device:
                try:
                    for start in range(0, len(new), TEXTS_AT_ONCE):
                        budget.check()
                        codes = new[start : start + TEXTS_AT_ONCE]
                        embeddings = _encode(encoder, texts.distinct[codes], device)
                        cache.update(zip(codes, embeddings, strict=True))
                finally:
                    encoder.to("cpu")
    distinct = np.stack([cache[code] for code in used.tolist()])
    return [distinct[column] for column in inverse.reshape(texts.codes.shape).T]


def _encode(encoder: Any, texts: np.ndarray, device: str) -> np.ndarray:
    """Return the unit-length float32 embeddings (n_texts, size) of `texts`."""
    embeddings = encoder.encode(
        [text[:MAX_CHARACTERS] for text in texts],
        batch_size=BATCH_TEXTS,
        device=device,
        normalize_embeddings=True,
        show_progress_bar=False,
    )
    return np.asarray(embeddings, np.float32)


@functools.lru_cache(maxsize=2)
def load_encoder(folder: Path, sha256: str) -> Any:
    """Load the sentence encoder in `folder` on the CPU. `sha256` is only part of the cache key.

    Raises `WeightsError` if it does not load, and ImportError if sentence-transformers is too old.
    """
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
