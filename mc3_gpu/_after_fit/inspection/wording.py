"""Which words of a text counted: what the probabilities lose when each is struck out."""

from __future__ import annotations

import re
import string
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._device import to_host
from mc3_gpu._tables.features.text import MAX_CHARACTERS
from mc3_gpu._tables.spelling import as_text
from mc3_gpu._tables.words import UNSPACED_SCRIPTS

KEPT = 10
# Of a text with more words, passages are struck out first, and the strongest give the words.
MAX_TRIED = 48
TEXTS_AT_ONCE = 200
COLUMNS = ["row", "column", "word", "class", "effect"]

DENSE = UNSPACED_SCRIPTS.pattern[1:-2]
# A script without spaces is taken two characters at a time.
_PIECE = re.compile(rf"([{DENSE}]{{1,2}}|[^\s{DENSE}]+)")


@dataclass
class Text:
    """`pieces` make up the text, and `words` has each one's word, or "" for a space."""

    row: int
    pieces: list[str]
    words: list[str]

    @classmethod
    def of(cls, row: int, text: str) -> Text:
        pieces = [*_PIECE.split(text[:MAX_CHARACTERS]), text[MAX_CHARACTERS:]]
        words = [(p.strip(string.punctuation) or p).strip().lower() for p in pieces[:-1]]
        return cls(row, pieces, [*words, ""])

    @property
    def distinct(self) -> list[str]:
        return [word for word in dict.fromkeys(self.words) if word]

    def without(self, struck: Collection[str]) -> str:
        return "".join(p for p, w in zip(self.pieces, self.words, strict=True) if w not in struck)


def word_effects(predictor: RowPredictor, cells: pd.DataFrame, classes: np.ndarray) -> pd.DataFrame:
    """A line for each class and each of a text's strongest words, the strongest first."""
    lines = []
    for position in (column.position for column in predictor.encoder.used if column.kind == "text"):
        name, present = (
            predictor.column_names[position],
            cells[position].dropna().map(as_text).dropna(),
        )
        for start in range(0, len(present), TEXTS_AT_ONCE):
            some = present.iloc[start : start + TEXTS_AT_ONCE]
            texts = [Text.of(row, text) for row, text in some.items()]
            for text, words, effects in _by_word(predictor, cells, position, texts):
                for w in np.argsort(-np.abs(effects).max(axis=1), kind="stable")[:KEPT]:
                    each = zip(classes.tolist(), effects[w].tolist(), strict=True)
                    lines += [(text.row, name, words[w], *pair) for pair in each]
    return pd.DataFrame(lines, columns=COLUMNS).sort_values("row", kind="stable", ignore_index=True)


def _by_word(
    predictor: RowPredictor, cells: pd.DataFrame, position: int, texts: list[Text]
) -> Iterator[tuple[Text, list[str], np.ndarray]]:
    tried = [text.distinct for text in texts]
    for i, words in enumerate(tried):
        if len(words) > MAX_TRIED:
            passages = [p.tolist() for p in np.array_split(np.array(words, object), MAX_TRIED)]
            [effects] = _losses(predictor, cells, position, [texts[i]], [passages])
            order = np.argsort(-np.abs(effects).max(axis=1), kind="stable")
            tried[i] = [word for p in order for word in passages[p]][:MAX_TRIED]
    singly = [[[word] for word in words] for words in tried]
    return zip(texts, tried, _losses(predictor, cells, position, texts, singly), strict=True)


def _losses(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    position: int,
    texts: list[Text],
    struck: list[list[list[str]]],
) -> list[np.ndarray]:
    """For each text, (its sets of words, classes) falls in probability without each set."""
    trials = [(t, set(s)) for t, sets in zip(texts, struck, strict=True) for s in [[], *sets]]
    parts, step = [], predictor.batch_rows(cells.iloc[[text.row for text in texts]])
    for start in range(0, len(trials), step):
        batch = trials[start : start + step]
        rows = cells.iloc[[text.row for text, _ in batch]].reset_index(drop=True)
        rows[position] = pd.Series([text.without(words) for text, words in batch], dtype=object)
        parts.append(to_host(predictor.predict(predictor.to_table(rows))))
    ends = np.cumsum([len(sets) + 1 for sets in struck])
    return [proba[0] - proba[1:] for proba in np.split(np.concatenate(parts), ends[:-1])]
