"""Texts as vectors, by a sentence encoder."""

from __future__ import annotations

import functools
import threading
from pathlib import Path
from typing import Any

import numpy as np

from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.pretrained.runtime import torch_device
from mc3_gpu._learners.pretrained.weights import Weights, WeightsError
from mc3_gpu._tables.features.texts import TextColumns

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
