"""Reads what the encoded matrix leaves out: high-cardinality categories, texts and the frame."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import Texts
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.features import Shape, TextColumns, TypedColumns
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.text import TfIdf
from mc3_gpu._tables.features.vectors import find_vector_columns, narrow_to_components
from mc3_gpu._tables.inputs import column_names, is_frame
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import Category, Frequency, merge_spellings
from mc3_gpu._target import Target
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import ignore_warnings

# Codes are held as float32, which counts exactly up to here.
MAX_CATEGORIES = 2**24


def is_high_cardinality(column: Column) -> bool:
    """Return whether the column has more categories than the `Scaler` one-hot encodes."""
    return any(
        isinstance(reading, Frequency)
        or (isinstance(reading, Category) and reading.categories[0] > MAX_INDICATORS)
        for reading in column.readings
    )


def measure_shape(
    encoder: TableEncoder, n_rows: int, target: Target, signs: tuple[int, ...]
) -> Shape:
    """Return the table's `Shape`. `signs` holds each encoded column's monotonic constraint."""
    return Shape(
        n_rows,
        len(narrow_to_components(encoder, encoder.categories)),
        target.n_outputs,
        has_tokens(encoder),
        narrow_to_components(encoder, signs),
        sum(size for _, size in find_vector_columns(encoder)),
        sum(column.kind == "text" for column in encoder.used),
        target,
    )


def has_tokens(encoder: TableEncoder) -> bool:
    """Return whether any column in use holds free text or high-cardinality categories."""
    return any(column.kind == "text" or is_high_cardinality(column) for column in encoder.used)


@serializable("typed_reader")
@dataclass(eq=False)
class TypedReader:
    """The fitted reader of `TypedColumns`. Columns are identified by their position in training.

    `named` lists the high-cardinality columns, and `worded` the text columns, each with its entry
    in `tf_idf`. `tokens` says whether to build the sparse matrix of tokens.
    """

    stays_on_host = True

    named: list[int]
    names: list[list[str]]
    """The categories of each column in `named`, by code. "" replaces one dropped for privacy."""
    worded: list[int]
    tf_idf: list[TfIdf]
    tokens: bool
    template: Any
    """The training frame without its rows, if a learner takes the user's own frame."""
    texts: Sequence[int] = ()
    """The text columns that a learner takes unprocessed."""
    _codes: list[dict[str, int]] | None = field(default=None, init=False, repr=False)

    @classmethod
    def fit(
        cls, table: Any, encoder: TableEncoder, representations: Collection[str], min_rows: int = 1
    ) -> tuple[TypedReader, TypedColumns]:
        """Fit a reader, and return it with the typed columns of `table`.

        `representations` names those that the learners take, and "derived" for derived columns. In
        the returned columns, a category with fewer than `min_rows` rows gets no token.
        """
        reader, blocks = cls([], [], [], [], "sparse" in representations, None), []
        categorical, row_counts = [], []
        for column in encoder.used if reader.tokens or "derived" in representations else []:
            if is_high_cardinality(column):
                categorical.append(column.as_texts(table, column.position))
                by_text = {t: n for t, n in categorical[-1].counts().items() if t is not None}
                counts = merge_spellings(by_text)
                row_counts.append(counts)
                reader.named.append(column.position)
                reader.names.append(sorted(counts)[:MAX_CATEGORIES])
            if column.kind == "text" and reader.tokens:
                cells = column.as_texts(table, column.position)
                model, block = TfIdf.fit(cells.values, cells.counts().to_numpy())
                reader.worded.append(column.position)
                reader.tf_idf.append(model)
                blocks.append(block[to_host(cells.codes)])
        frame = _to_frame(table) if "table" in representations else None
        reader.template = None if frame is None else frame.iloc[:0].copy()
        text_columns = [c for c in encoder.used if c.kind == "text" and "texts" in representations]
        reader.texts = [column.position for column in text_columns]
        texts = _combine_texts([column.as_texts(table, column.position) for column in text_columns])
        typed = replace(reader._assemble(categorical, blocks, frame), texts=texts)
        if min_rows > 1 and reader.tokens and reader.names:
            in_use = np.asarray(typed.tokens.sum(axis=0)).ravel() >= min_rows
            in_use[: sum(model.width for model in reader.tf_idf)] = True
            typed.tokens = typed.tokens @ sparse.diags(in_use.astype(np.float32))
        # A category seen once could identify its row, so it is not saved. The training rows keep
        # their codes, since a shared code would tell them that their category never recurs.
        recurring = [
            [name if counts[name] > 1 else "" for name in names]
            for names, counts in zip(reader.names, row_counts, strict=True)
        ]
        return replace(reader, names=recurring), typed

    def make_chunk_reader(
        self, table: Any, encoder: TableEncoder
    ) -> Callable[[slice], TypedColumns]:
        """Return a function that reads a slice of `table`, so texts are tokenized in chunks."""
        cells = {}
        if self.named or self.worded or self.texts:
            with ignore_warnings():  # the encoder has already warned
                positions = encoder.locate_columns(table, "the model")
            wanted = {*self.named, *self.worded, *self.texts}
            for column, source in zip(encoder.used, positions, strict=True):
                if column.position in wanted:
                    cells[column.position] = column.as_texts(table, source)
        frame = None if self.template is None else _align_frame(_to_frame(table), self.template)
        texts = _combine_texts([cells[position] for position in self.texts])

        def read(rows: slice) -> TypedColumns:
            part = {position: _slice_texts(column, rows) for position, column in cells.items()}
            blocks = [
                model.transform(part[position].values)[part[position].codes]
                for position, model in zip(self.worded, self.tf_idf, strict=True)
            ]
            chunk = None if frame is None else frame.iloc[rows]
            typed = self._assemble([part[position] for position in self.named], blocks, chunk)
            typed.texts = None if texts is None else texts.take(rows)
            return typed

        return read

    def _assemble(self, categorical: list[Texts], blocks: list[Any], frame: Any) -> TypedColumns:
        """Encode the high-cardinality columns, and combine them with TF-IDF blocks and frame."""
        if self._codes is None:
            self._codes = [
                {name: code for code, name in enumerate(names) if name} for names in self.names
            ]
        columns = []
        for cells, codes, size in zip(categorical, self._codes, map(len, self.names), strict=True):
            # The training categories are followed by a code for missing, and one for unseen.
            distinct = [
                size if text is None else codes.get(category_key(text), size + 1)
                for text in cells.values
            ]
            column = np.array(distinct)[to_host(cells.codes)]
            columns.append(column.astype(np.float32))
            if self.tokens:
                entries = (np.ones(len(column), np.float32), column, np.arange(len(column) + 1))
                blocks = [*blocks, sparse.csr_matrix(entries, (len(column), size + 2))]
        category_codes = np.column_stack(columns) if columns else None
        tokens = sparse.hstack(blocks, format="csr") if blocks else None
        return TypedColumns(category_codes, tokens, frame)


def _combine_texts(columns: list[Texts]) -> TextColumns | None:
    """Combine the columns' texts into `TextColumns`, or return None if there are none."""
    texts = [column.values[to_host(column.codes)] for column in columns]
    return TextColumns.from_columns(texts) if texts else None


def _slice_texts(cells: Texts, rows: slice) -> Texts:
    """Select rows of a text column, keeping only the distinct texts that they use."""
    present, codes = np.unique(to_host(cells.codes)[rows], return_inverse=True)
    return Texts(codes, cells.values[np.append(present, -1)])


def _to_frame(table: Any) -> pd.DataFrame:
    """Convert any table to a DataFrame. Columns without string names become x0, x1 and so on."""
    if is_frame(table):
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    else:
        frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else to_host(table))
    if column_names(frame) is None:
        frame = frame.set_axis([f"x{i}" for i in range(frame.shape[1])], axis=1)
    return frame


def _align_frame(frame: pd.DataFrame, template: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with the columns of `template`, cast to their dtypes where lossless."""
    unnamed = [f"x{i}" for i in range(template.shape[1])]
    by_position = unnamed in (list(frame), list(template)) and set(frame) != set(template)
    if by_position and frame.shape[1] == template.shape[1]:
        frame = frame.set_axis(template.columns, axis=1)
    if missing := [name for name in template if name not in frame]:
        raise ValueError(
            f'X lacks the columns {missing[:10]}. A learner with the view "table" gets every '
            "column of the training table, so add them, as NaN if unknown."
        )
    return pd.DataFrame(
        {name: _cast_column(frame[name], dtype) for name, dtype in template.dtypes.items()}
    )


def _cast_column(values: pd.Series, dtype: Any) -> pd.Series:
    """Cast to a training `dtype`. Unseen categories are appended; unparsed values become NaN."""
    if isinstance(dtype, pd.CategoricalDtype):  # known categories keep their codes
        values = _cast_column(values.astype(object), dtype.categories.dtype)
        new = pd.Index(values.dropna().unique()).difference(dtype.categories, sort=False)
        categories = dtype.categories.append(new) if len(new) else dtype.categories
        return values.astype(pd.CategoricalDtype(categories, dtype.ordered))
    if values.dtype == dtype:
        return values
    if dtype.kind == "M":
        return pd.to_datetime(values, errors="coerce")
    if dtype.kind == "b" and values.dtype.kind != "b":
        spellings = ("True", "TRUE", "true", "False", "FALSE", "false")
        values = values.replace({text: text.lower() == "true" for text in spellings})
    if dtype.kind not in "biuf":
        return values.astype(dtype) if dtype.kind == "O" else values
    numbers = pd.to_numeric(values, errors="coerce")
    whole = numbers.notna().all() and (numbers % 1 == 0).all()
    return numbers.astype(dtype) if dtype.kind == "f" or whole else numbers
