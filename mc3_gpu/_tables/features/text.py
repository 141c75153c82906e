"""TF-IDF of free text, over hashed word and character n-grams, in any script."""

from __future__ import annotations

import itertools
import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.feature_extraction import FeatureHasher
from sklearn.preprocessing import normalize

from mc3_gpu._tables.words import SIGN
from mc3_gpu._utils.serializable import serializable

# Saved models depend on how terms are tokenized and hashed.
HASHES = 2**22
MAX_CHARACTERS = 20_000
MAX_WORD_LENGTH = 40
GRAM_LENGTHS = (2, 3, 4, 5)
MAX_TERMS = 100_000
# Tokenized, a text takes twenty times its size, so texts are processed in batches.
BATCH_CHARACTERS = 1_000_000
# Words end at spaces and punctuation. `\w` alone would cut at the vowel signs of Indic scripts.
_TOKEN = re.compile(r"[^\s!-&(-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f]+|[!?$%]")
_TOKEN_OR_SIGN = re.compile(f"{_TOKEN.pattern}|{SIGN}")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@serializable("tf_idf")
@dataclass(eq=False)
class TfIdf:
    """A fitted TF-IDF with two blocks: word unigrams and bigrams, and character n-grams.

    `hashes` holds each block's sorted vocabulary, and `idf` its weights. With `signs`, ":)" and the
    "+" of "HER2+" count as words.
    """

    hashes: list[np.ndarray]
    idf: list[np.ndarray]
    signs: bool = False

    @classmethod
    def fit(cls, texts: np.ndarray, rows: np.ndarray) -> tuple[TfIdf, Any]:
        """Fit on distinct `texts`, each occurring in `rows` rows; also return their transform."""
        model, counts = cls([], [], signs=True), _count_terms(texts)
        for part in counts:
            found, index = np.unique(part.indices, return_inverse=True)
            frequency = np.bincount(index, np.repeat(rows, np.diff(part.indptr)), len(found))
            n_terms = min(MAX_TERMS, (frequency > 1).sum())
            kept = np.sort(np.argsort(-frequency, kind="stable")[:n_terms])
            model.hashes.append(found[kept])
            log_ratio = np.log((1 + rows.sum()) / (1 + frequency[kept]))
            model.idf.append(1 + log_ratio.astype(np.float32))
        return model, model._weigh_counts(counts)

    @property
    def width(self) -> int:
        """The number of output columns."""
        return sum(map(len, self.hashes))

    def transform(self, texts: np.ndarray) -> Any:
        """Return the TF-IDF of `texts` as a CSR matrix of shape (n_texts, width)."""
        parts = [self._weigh_counts(_count_batch(b, self.signs)) for b in _split_batches(texts)]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def _weigh_counts(self, counts: list[Any]) -> Any:
        """Turn each block's hashed counts into L2-normalized sublinear TF-IDF, and join them."""
        blocks = []
        for part, hashes, idf in zip(counts, self.hashes, self.idf, strict=True):
            if len(hashes):
                index = np.minimum(np.searchsorted(hashes, part.indices), len(hashes) - 1)
                values = (1 + np.log(part.data)) * idf[index] * (hashes[index] == part.indices)
                shape = part.shape[0], len(hashes)
                block = sparse.csr_matrix((values, index, part.indptr), shape)
                block.eliminate_zeros()
                blocks.append(normalize(block, copy=False))
        if not blocks:
            return sparse.csr_matrix((counts[0].shape[0], 0), dtype=np.float32)
        return sparse.hstack(blocks, format="csr", dtype=np.float32)


def _count_terms(texts: np.ndarray) -> list[Any]:
    """Return the result of `_count_batch` for any number of texts."""
    parts = zip(*map(_count_batch, _split_batches(texts)), strict=True)
    return [sparse.vstack(part, format="csr") for part in parts]


def _split_batches(texts: np.ndarray) -> list[np.ndarray]:
    """Split `texts` into consecutive batches of about BATCH_CHARACTERS characters."""
    ends = np.cumsum([min(len(text or ""), MAX_CHARACTERS) for text in texts])
    return np.split(texts, 1 + np.flatnonzero(np.diff(ends // BATCH_CHARACTERS)))


def _count_batch(texts: np.ndarray, signs: bool = True) -> list[Any]:
    """Return two CSR matrices (n_texts, HASHES): counts of word and of character n-grams."""
    token = _TOKEN_OR_SIGN if signs else _TOKEN
    documents = [
        token.findall(unicodedata.normalize("NFKC", (text or "")[:MAX_CHARACTERS]).casefold())
        for text in texts
    ]
    words = _hash_terms([*d, *map(" ".join, itertools.pairwise(d))] for d in documents)
    # Each distinct word is split into n-grams once, however often it occurs.
    numbers: dict[str, int] = {"": 0}
    indices = [numbers.setdefault(word, len(numbers)) for d in documents for word in d]
    ends = np.cumsum([0, *map(len, documents)])
    ones = np.ones(len(indices), np.float32)
    word_counts = sparse.csr_matrix((ones, indices, ends), (len(texts), len(numbers)))
    ngrams = _hash_terms(map(_make_character_ngrams, numbers))
    found, index = np.unique(ngrams.indices, return_inverse=True)
    by_word = sparse.csr_matrix((ngrams.data, index, ngrams.indptr), (len(numbers), len(found)))
    narrow = word_counts @ by_word
    narrow.sort_indices()
    entries = narrow.data, found[narrow.indices], narrow.indptr
    return [words, sparse.csr_matrix(entries, (len(texts), HASHES))]


def _make_character_ngrams(word: str) -> list[str]:
    """Return the character n-grams of a word."""
    if _UNSPACED.search(word):  # a whole phrase, whose words have one to three characters
        lengths: tuple[int, ...] = (1, 2, 3)
    else:
        word, lengths = f" {word[:MAX_WORD_LENGTH]} " * bool(word), GRAM_LENGTHS
    return [word[i : i + n] for n in lengths for i in range(len(word) - n + 1)]


def _hash_terms(documents: Any) -> Any:
    """Count each document's terms by their hash, in a CSR matrix (n_documents, HASHES)."""
    hasher = FeatureHasher(HASHES, input_type="string", alternate_sign=False, dtype=np.float32)
    return hasher.transform(documents)
