"""Free text as TF-IDF over words and characters, in any script."""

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

# Saved models depend on how terms are cut and hashed.
HASHES = 2**22
MAX_CHARACTERS = 20_000
MAX_WORD_LENGTH = 40
GRAM_LENGTHS = (2, 3, 4, 5)
MAX_TERMS = 100_000
# Cut into words and pairs, a text takes twenty times its size.
BATCH_CHARACTERS = 1_000_000
# Words end at spaces and punctuation. `\w` alone would cut at the vowel signs of Indic scripts.
_TOKEN = re.compile(r"[^\s!-&(-/:-@\[-`{-~\u2000-\u206f\u3000-\u303f]+|[!?$%]")
_TOKEN_OR_SIGN = re.compile(f"{_TOKEN.pattern}|{SIGN}")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@serializable("tf_idf")
@dataclass(eq=False)
class TfIdf:
    """For words with word pairs, and for runs of characters: the hashes in use and their IDF.

    With `signs`, ":)" and the "+" of "HER2+" are words too.
    """

    hashes: list[np.ndarray]
    idf: list[np.ndarray]
    signs: bool = False

    @classmethod
    def fit(cls, texts: np.ndarray, rows: np.ndarray) -> tuple[TfIdf, Any]:
        """From distinct `texts` and the number of rows with each. Also gives their transform."""
        model, counts = cls([], [], signs=True), _counts(texts)
        for part in counts:
            found, place = np.unique(part.indices, return_inverse=True)
            having = np.bincount(place, np.repeat(rows, np.diff(part.indptr)), len(found))
            kept = np.sort(np.argsort(-having, kind="stable")[: min(MAX_TERMS, (having > 1).sum())])
            model.hashes.append(found[kept])
            model.idf.append(1 + np.log((1 + rows.sum()) / (1 + having[kept])).astype(np.float32))
        return model, model._weighted(counts)

    @property
    def width(self) -> int:
        return sum(map(len, self.hashes))

    def transform(self, texts: np.ndarray) -> Any:
        parts = [self._weighted(_batch_counts(batch, self.signs)) for batch in _batches(texts)]
        return parts[0] if len(parts) == 1 else sparse.vstack(parts, format="csr")

    def _weighted(self, counts: list[Any]) -> Any:
        blocks = []
        for part, hashes, idf in zip(counts, self.hashes, self.idf, strict=True):
            if len(hashes):
                place = np.minimum(np.searchsorted(hashes, part.indices), len(hashes) - 1)
                values = (1 + np.log(part.data)) * idf[place] * (hashes[place] == part.indices)
                block = sparse.csr_matrix(
                    (values, place, part.indptr), (part.shape[0], len(hashes))
                )
                block.eliminate_zeros()
                blocks.append(normalize(block, copy=False))
        if not blocks:
            return sparse.csr_matrix((counts[0].shape[0], 0), dtype=np.float32)
        return sparse.hstack(blocks, format="csr", dtype=np.float32)


def _counts(texts: np.ndarray) -> list[Any]:
    parts = zip(*map(_batch_counts, _batches(texts)), strict=True)
    return [sparse.vstack(part, format="csr") for part in parts]


def _batches(texts: np.ndarray) -> list[np.ndarray]:
    ends = np.cumsum([min(len(text or ""), MAX_CHARACTERS) for text in texts])
    return np.split(texts, 1 + np.flatnonzero(np.diff(ends // BATCH_CHARACTERS)))


def _batch_counts(texts: np.ndarray, signs: bool = True) -> list[Any]:
    """Hashed counts of words with word pairs, and of the runs of characters within words."""
    token = _TOKEN_OR_SIGN if signs else _TOKEN
    documents = [
        token.findall(unicodedata.normalize("NFKC", (text or "")[:MAX_CHARACTERS]).casefold())
        for text in texts
    ]
    words = _hashed([*d, *map(" ".join, itertools.pairwise(d))] for d in documents)
    # A word is cut into runs once, however often it occurs.
    numbers: dict[str, int] = {"": 0}
    places = [numbers.setdefault(word, len(numbers)) for d in documents for word in d]
    ends = np.cumsum([0, *map(len, documents)])
    having = sparse.csr_matrix(
        (np.ones(len(places), np.float32), places, ends), (len(texts), len(numbers))
    )
    runs = _hashed(map(_runs, numbers))
    found, place = np.unique(runs.indices, return_inverse=True)
    narrow = having @ sparse.csr_matrix((runs.data, place, runs.indptr), (len(numbers), len(found)))
    narrow.sort_indices()
    return [
        words,
        sparse.csr_matrix(
            (narrow.data, found[narrow.indices], narrow.indptr), (len(texts), HASHES)
        ),
    ]


def _runs(word: str) -> list[str]:
    if _UNSPACED.search(word):  # a whole phrase, whose words have one to three characters
        lengths: tuple[int, ...] = (1, 2, 3)
    else:
        word, lengths = f" {word[:MAX_WORD_LENGTH]} " * bool(word), GRAM_LENGTHS
    return [word[i : i + n] for n in lengths for i in range(len(word) - n + 1)]


def _hashed(documents: Any) -> Any:
    hasher = FeatureHasher(HASHES, input_type="string", alternate_sign=False, dtype=np.float32)
    return hasher.transform(documents)
