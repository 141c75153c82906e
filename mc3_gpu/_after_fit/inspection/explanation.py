"""The `shap.Explanation` that `explain` returns: Shapley values, cells and word effects."""

from __future__ import annotations

import re
import string
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._after_fit.inspection.outputs import OUTPUT_TYPES
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.inspection.shapley import shapley_values
from mc3_gpu._device import to_host
from mc3_gpu._tables.cells import NUMERIC_OBJECTS
from mc3_gpu._tables.features.text import MAX_CHARACTERS
from mc3_gpu._tables.inputs import Table, column_names, is_frame
from mc3_gpu._tables.spelling import as_text
from mc3_gpu._tables.words import UNSPACED_SCRIPTS

MISSING_LABEL = "(empty)"
WORDS_PER_TEXT = 10
# From a text with more words, passages are removed first, and the strongest supply the words.
MAX_WORDS_TESTED = 48
BATCH_TEXTS = 200

UNSPACED_CHARACTERS = UNSPACED_SCRIPTS.pattern[1:-2]
# A script without spaces is split into pairs of characters.
_TOKEN = re.compile(rf"([{UNSPACED_CHARACTERS}]{{1,2}}|[^\s{UNSPACED_CHARACTERS}]+)")


def build_explanation(
    model: Any, predictor: RowPredictor, table: Table, background: pd.DataFrame
) -> Any:
    """Return the `shap.Explanation` of the rows of `table`, relative to the `background` rows.

    Raises ImportError if SHAP is not installed.
    """
    try:
        import shap
    except ImportError as error:
        raise ImportError('explain needs SHAP: pip install "mc3-gpu[explain]".') from error
    outputs = OUTPUT_TYPES[type(model._state.target)](model, predictor, background)
    cells = predictor.select(table)
    values = np.zeros((len(cells), predictor.encoder.n_features_in, len(outputs.names)))
    values[:, predictor.positions], base = shapley_values(model, outputs, cells, background)
    words = _tabulate_word_effects(outputs.predictor, cells, outputs.names)
    arguments, attributes = outputs.present(values, base, words)
    data, display_data = _prepare_display_data(table, predictor.encoder.feature_names_in)
    names = [str(name) for name in predictor.column_names]
    result = shap.Explanation(
        **arguments, data=data, display_data=display_data, feature_names=names
    )
    vars(result).update(attributes)
    return result


class _SortableNaN(float):
    """A NaN that sorts before every string. SHAP sorts a column's strings to place them."""

    def __lt__(self, other: Any) -> bool:
        return isinstance(other, str)

    def __gt__(self, other: Any) -> bool:
        return False

    def __reduce__(self) -> tuple[type[float], tuple[str]]:
        return float, ("nan",)  # pickled cells must open without this package


def _prepare_display_data(
    table: Table, names: list[str] | None
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return SHAP's `data` and, if strings are missing, a `display_data` that labels those."""
    if not is_frame(table):
        cells = None if sparse.issparse(table) else to_host(table)
    else:
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
        frame = frame.reindex(columns=names) if names and column_names(frame) else frame
        cells = frame.to_numpy()
    if cells is None or cells.dtype != object:
        return cells, None
    cells, missing = cells.copy(), pd.isna(cells)
    for j in np.flatnonzero(missing.any(axis=0)):
        content = pd.api.types.infer_dtype(cells[~missing[:, j], j])
        if content in NUMERIC_OBJECTS:  # SHAP's plots take only NaN among numbers
            cells[missing[:, j], j] = np.nan
        missing[:, j] &= content == "string"
    if not missing.any():
        return cells, None
    display = np.where(missing, MISSING_LABEL, cells)
    cells[missing] = np.array([_SortableNaN("nan")], object)
    return cells, display


class _TokenizedText:
    """The text of one row as `tokens`, with the lower-case word of each, or "" for a space."""

    def __init__(self, row: int, text: str) -> None:
        tokens = _TOKEN.split(text[:MAX_CHARACTERS])
        words = [(token.strip(string.punctuation) or token).strip().lower() for token in tokens]
        self.row, self.tokens, self.words = row, [*tokens, text[MAX_CHARACTERS:]], [*words, ""]

    def remove_words(self, words: Collection[str]) -> str:
        pairs = zip(self.tokens, self.words, strict=True)
        return "".join(token for token, word in pairs if word not in words)


def _tabulate_word_effects(
    predictor: RowPredictor, cells: pd.DataFrame, classes: list[Any]
) -> pd.DataFrame:
    """Return what each output loses without each of a text's strongest words."""
    records = []
    for position in (c.position for c in predictor.encoder.used if c.kind == "text"):
        name = predictor.column_names[position]
        present = cells[position].dropna().map(as_text).dropna()
        for start in range(0, len(present), BATCH_TEXTS):
            batch = present.iloc[start : start + BATCH_TEXTS]
            texts = [_TokenizedText(row, text) for row, text in batch.items()]
            for text, words, effects in _ablate_words(predictor, cells, position, texts):
                for w in np.argsort(-np.abs(effects).max(axis=1), kind="stable")[:WORDS_PER_TEXT]:
                    by_class = zip(classes, effects[w].tolist(), strict=True)
                    records += [(text.row, name, words[w], *pair) for pair in by_class]
    table = pd.DataFrame(records, columns=["row", "column", "word", "class", "effect"])
    return table.sort_values("row", kind="stable", ignore_index=True)


def _ablate_words(
    predictor: RowPredictor, cells: pd.DataFrame, position: int, texts: list[_TokenizedText]
) -> Iterator[tuple[_TokenizedText, list[str], np.ndarray]]:
    """Yield each text of column `position`, its tested words and their effects (words, outputs)."""
    tested = [[word for word in dict.fromkeys(text.words) if word] for text in texts]
    for i, words in enumerate(tested):
        if len(words) > MAX_WORDS_TESTED:
            parts = [p.tolist() for p in np.array_split(np.array(words, object), MAX_WORDS_TESTED)]
            [effects] = _ablate_sets(predictor, cells, position, [texts[i]], [parts])
            order = np.argsort(-np.abs(effects).max(axis=1), kind="stable")
            tested[i] = [word for p in order for word in parts[p]][:MAX_WORDS_TESTED]
    singly = [[[word] for word in words] for words in tested]
    return zip(texts, tested, _ablate_sets(predictor, cells, position, texts, singly), strict=True)


def _ablate_sets(
    predictor: RowPredictor,
    cells: pd.DataFrame,
    position: int,
    texts: list[_TokenizedText],
    word_sets: list[list[list[str]]],
) -> list[np.ndarray]:
    """Return, for each text, the drops in prediction (sets, outputs) without each set of words."""
    variants = [(t, set(s)) for t, sets in zip(texts, word_sets, strict=True) for s in [[], *sets]]
    parts, step = [], predictor.batch_rows(cells.iloc[[text.row for text in texts]])
    for start in range(0, len(variants), step):
        batch = variants[start : start + step]
        rows = cells.iloc[[text.row for text, _ in batch]].reset_index(drop=True)
        rows[position] = pd.Series([t.remove_words(words) for t, words in batch], dtype=object)
        parts.append(predictor.predict_cells(rows))
    ends = np.cumsum([len(sets) + 1 for sets in word_sets])
    return [found[0] - found[1:] for found in np.split(np.concatenate(parts), ends[:-1])]
