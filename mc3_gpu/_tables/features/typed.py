"""Reads what the encoded matrix leaves out: every category, whole texts, and the frame itself."""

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
from mc3_gpu._tables.features.vectors import narrow_to_components, spans
from mc3_gpu._tables.inputs import column_names, is_frame
from mc3_gpu._tables.spelling import category_key
from mc3_gpu._tables.words import Category, Frequency, merge_spellings
from mc3_gpu._utils.serializable import serializable
from mc3_gpu._utils.warn import ignore_warnings

# Codes are held as float32, which counts exactly up to here.
MAX_NAMES = 2**24


def is_high_cardinality(column: Column) -> bool:
    """Whether the column has more categories than the scaled view has indicators for."""
    return any(
        isinstance(reading, Frequency)
        or (isinstance(reading, Category) and reading.categories[0] > MAX_INDICATORS)
        for reading in column.readings
    )


def measure_shape(
    encoder: TableEncoder, n_rows: int, n_classes: int, signs: tuple[int, ...]
) -> Shape:
    """`signs` are by encoded column."""
    return Shape(
        n_rows,
        len(narrow_to_components(encoder, encoder.categories)),
        n_classes,
        has_tokens(encoder),
        narrow_to_components(encoder, signs),
        sum(size for _, size in spans(encoder)),
        sum(column.kind == "text" for column in encoder.used),
    )


def has_tokens(encoder: TableEncoder) -> bool:
    return any(column.kind == "text" or is_high_cardinality(column) for column in encoder.used)


@serializable("typed_reader")
@dataclass(eq=False)
class TypedReader:
    """Columns go by their position in the training table."""

    stays_on_host = True

    named: list[int]
    names: list[list[str]]
    """For each column in `named`, its values by code. "" stands for one that was forgotten."""
    worded: list[int]
    tf_idf: list[TfIdf]
    tokens: bool
    template: Any
    """The training frame without its rows, if a learner takes the table as it is."""
    texts: Sequence[int] = ()
    """The columns that a learner takes as whole texts."""
    _codes: list[dict[str, int]] | None = field(default=None, init=False, repr=False)

    @classmethod
    def fit(
        cls, table: Any, encoder: TableEncoder, forms: Collection[str], min_rows: int = 1
    ) -> tuple[TypedReader, TypedColumns]:
        """A reader for learners that take `forms` or "derived" columns, and its first reading.

        In that reading, a category with fewer than `min_rows` rows gets no token.
        """
        reader, blocks = cls([], [], [], [], "sparse" in forms, None), []
        named, row_counts = [], []
        for column in encoder.used if reader.tokens or "derived" in forms else []:
            if is_high_cardinality(column):
                named.append(column.as_texts(table, column.position))
                counts = merge_spellings(
                    {t: n for t, n in named[-1].counts().items() if t is not None}
                )
                row_counts.append(counts)
                reader.named.append(column.position)
                reader.names.append(sorted(counts)[:MAX_NAMES])
            if column.kind == "text" and reader.tokens:
                cells = column.as_texts(table, column.position)
                model, block = TfIdf.fit(cells.values, cells.counts().to_numpy())
                reader.worded.append(column.position)
                reader.tf_idf.append(model)
                blocks.append(block[to_host(cells.codes)])
        frame = own_frame(table) if "table" in forms else None
        reader.template = None if frame is None else frame.iloc[:0].copy()
        free = [column for column in encoder.used if column.kind == "text" and "texts" in forms]
        reader.texts = [column.position for column in free]
        texts = _text_columns([column.as_texts(table, column.position) for column in free])
        typed = replace(reader._assembled(named, blocks, frame), texts=texts)
        if min_rows > 1 and reader.tokens and reader.names:
            in_use = np.asarray(typed.tokens.sum(axis=0)).ravel() >= min_rows
            in_use[: sum(model.width for model in reader.tf_idf)] = True
            typed.tokens = typed.tokens @ sparse.diags(in_use.astype(np.float32))
        # A value that only one row had is private to it. The training rows keep their codes, since
        # a shared one would tell them that their value never comes again.
        shared = [
            [name if counts[name] > 1 else "" for name in names]
            for names, counts in zip(reader.names, row_counts, strict=True)
        ]
        return replace(reader, names=shared), typed

    def make_chunk_reader(
        self, table: Any, encoder: TableEncoder
    ) -> Callable[[slice], TypedColumns]:
        """A function that reads some rows of `table`, so that long texts come a chunk at a time."""
        cells = {}
        if self.named or self.worded or self.texts:
            with ignore_warnings():  # the encoder has given them
                places = encoder._positions_in(table, "the model")
            wanted = {*self.named, *self.worded, *self.texts}
            for column, place in zip(encoder.used, places, strict=True):
                if column.position in wanted:
                    cells[column.position] = column.as_texts(table, place)
        frame = None if self.template is None else like_training(own_frame(table), self.template)
        texts = _text_columns([cells[position] for position in self.texts])

        def read(rows: slice) -> TypedColumns:
            part = {position: _within(column, rows) for position, column in cells.items()}
            blocks = [
                model.transform(part[position].values)[part[position].codes]
                for position, model in zip(self.worded, self.tf_idf, strict=True)
            ]
            own = None if frame is None else frame.iloc[rows]
            typed = self._assembled([part[position] for position in self.named], blocks, own)
            typed.texts = None if texts is None else texts.take(rows)
            return typed

        return read

    def _assembled(self, named: list[Texts], blocks: list[Any], frame: Any) -> TypedColumns:
        if self._codes is None:
            self._codes = [
                {name: code for code, name in enumerate(names) if name} for names in self.names
            ]
        columns = []
        for cells, codes, size in zip(named, self._codes, map(len, self.names), strict=True):
            # After the names from training come a code for gaps, and one for new names.
            distinct = [
                size if text is None else codes.get(category_key(text), size + 1)
                for text in cells.values
            ]
            column = np.array(distinct)[to_host(cells.codes)]
            columns.append(column.astype(np.float32))
            if self.tokens:
                entries = (np.ones(len(column), np.float32), column, np.arange(len(column) + 1))
                blocks = [*blocks, sparse.csr_matrix(entries, (len(column), size + 2))]
        return TypedColumns(
            np.column_stack(columns) if columns else None,
            sparse.hstack(blocks, format="csr") if blocks else None,
            frame,
        )


def _text_columns(columns: list[Texts]) -> TextColumns | None:
    return TextColumns.of([c.values[to_host(c.codes)] for c in columns]) if columns else None


def _within(cells: Texts, rows: slice) -> Texts:
    present, codes = np.unique(to_host(cells.codes)[rows], return_inverse=True)
    return Texts(codes, cells.values[np.append(present, -1)])


def own_frame(table: Any) -> pd.DataFrame:
    """Columns without names of text are called x0, x1 and so on."""
    if is_frame(table):
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    else:
        frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else to_host(table))
    if column_names(frame) is None:
        frame = frame.set_axis([f"x{i}" for i in range(frame.shape[1])], axis=1)
    return frame


def like_training(frame: pd.DataFrame, template: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the columns of `template`, and their dtypes wherever that loses nothing."""
    unnamed = [f"x{i}" for i in range(template.shape[1])]
    by_position = unnamed in (list(frame), list(template)) and set(frame) != set(template)
    if by_position and frame.shape[1] == template.shape[1]:
        frame = frame.set_axis(template.columns, axis=1)
    if missing := [name for name in template if name not in frame]:
        raise ValueError(
            f'X lacks the columns {missing[:10]}. A learner with the view "table" gets every '
            "column of the training table, so add them, as NaN if unknown."
        )
    return pd.DataFrame({name: _as(frame[name], dtype) for name, dtype in template.dtypes.items()})


def _as(values: pd.Series, dtype: Any) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):  # known categories keep their codes
        values = _as(values.astype(object), dtype.categories.dtype)
        new = pd.Index(values.dropna().unique()).difference(dtype.categories, sort=False)
        categories = dtype.categories.append(new) if len(new) else dtype.categories
        return values.astype(pd.CategoricalDtype(categories, dtype.ordered))
    if values.dtype == dtype:
        return values
    if dtype.kind == "M":
        return pd.to_datetime(values, errors="coerce")
    if dtype.kind == "b" and values.dtype.kind != "b":
        values = values.replace(
            {t: t.lower() == "true" for t in ("True", "TRUE", "true", "False", "FALSE", "false")}
        )
    if dtype.kind not in "biuf":
        return values.astype(dtype) if dtype.kind == "O" else values
    numbers = pd.to_numeric(values, errors="coerce")
    whole = numbers.notna().all() and (numbers % 1 == 0).all()
    return numbers.astype(dtype) if dtype.kind == "f" or whole else numbers
