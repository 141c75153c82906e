"""The features of one level, in each representation that a learner may ask for."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, is_device_array, to_host
from mc3_gpu._target import Classes, Target


@dataclass(frozen=True)
class Shape:
    """The dimensions of a training table, from which learners are chosen and memory estimated."""

    n_rows: int
    n_columns: int
    n_classes: int
    has_tokens: bool = False
    """Whether a column holds free text or high-cardinality categories."""
    monotonic_cst: tuple[int, ...] = ()
    """The monotonic constraint (-1, 0 or 1) of each encoded column; empty if there is none."""
    n_vector_values: int = 0
    """The total length of the vector columns. `n_columns` counts only their components."""
    n_texts: int = 0
    """How many columns hold free text."""
    target: Target = field(default_factory=lambda: Classes(2))
    """Decides which learners there are. `n_classes` is its number of outputs."""


@dataclass(eq=False)
class TextColumns:
    """The free-text columns, with each distinct text stored once.

    `codes` has shape (n_rows, n_columns) and indexes `distinct`; -1 marks a missing value.
    """

    codes: np.ndarray
    distinct: np.ndarray
    vectors: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    """Cached embeddings, by the encoder's hash and then by code. Row subsets share the cache."""

    @classmethod
    def from_columns(cls, columns: list[np.ndarray]) -> TextColumns:
        """Factorize object arrays, one per column, that hold a text or None for each row."""
        cells = np.column_stack(columns)
        codes, distinct = pd.factorize(cells.ravel())
        return cls(codes.reshape(cells.shape), distinct)

    def take(self, rows: np.ndarray | slice) -> TextColumns:
        return replace(self, codes=self.codes[rows])


# Replaces NaN for trees that cannot take it. It is below every value, so one split isolates it.
MISSING_VALUE = np.float32(-1e30)
ARRAYS = ("table_raw", "table_scaled", "meta", "initial_scores", "precomputed")
# Dense columns are scaled down by this beside sparse tokens: all share one penalty, and a column of
# unit scale would outweigh a token.
DENSE_BESIDE_TOKENS = 0.25


@dataclass(eq=False)
class TypedColumns:
    """The parts of a table that a float matrix cannot hold. They stay on the host.

    A part is None if the table has no such column, or if no learner asks for it.
    """

    stays_on_host = True

    category_codes: np.ndarray | None = None
    """Codes (n_rows, n_columns) of the high-cardinality columns: one per training category."""
    tokens: Any = None
    """A CSR matrix: TF-IDF of the text columns, then the one-hot encoded `category_codes`."""
    frame: Any = None
    """The table as the user gave it, as a pandas DataFrame."""
    meta_names: tuple[str, ...] = ()
    """The column names of the meta-features when they are appended to `frame`."""
    texts: TextColumns | None = None

    def take(self, rows: np.ndarray | slice) -> TypedColumns:
        return TypedColumns(
            None if self.category_codes is None else self.category_codes[rows],
            None if self.tokens is None else self.tokens[rows],
            None if self.frame is None else self.frame.iloc[rows],
            self.meta_names,
            None if self.texts is None else self.texts.take(rows),
        )


@dataclass(eq=False)
class Features:
    """The input of one level's learners: the table and the meta-features, in float32.

    `table_raw` is the encoded table, `table_scaled` the `Scaler`'s output, and `table_categories`
    the number of categories in each raw column (0 if numeric). Each cached property is a
    *representation*. Saved models depend on them, so changing one needs a new file format version.
    """

    table_raw: Array
    table_scaled: Array
    table_categories: tuple[int, ...]
    meta: Array | None = None
    """Meta-features (n_rows, n_learners * (2 * n_classes + 1)) from the previous level."""
    initial_scores: Array | None = None
    """The previous level's blended raw scores (n_rows, n_outputs), which learners improve on."""
    level: int = 1
    typed: TypedColumns | None = None
    precomputed: Array | None = None
    """The columns that `FromColumns` learners name. They are in no representation."""
    target: Target | None = None
    """The target that defines `meta`, at the levels above the first."""

    def __len__(self) -> int:
        return len(self.table_raw)

    @property
    def xp(self) -> Any:
        return array_namespace(self.table_raw)

    @cached_property
    def raw(self) -> Array:
        """Unscaled values and category codes, with NaN for missing values; for boosted trees."""
        if self.meta is None:
            return self.table_raw
        return self.xp.concatenate([self.table_raw, self.meta], axis=1)

    @cached_property
    def filled(self) -> Array:
        """The `raw` matrix with a very low number in place of NaN; for forests."""
        missing = self.xp.isnan(self.raw)
        return self.xp.where(missing, MISSING_VALUE, self.raw) if bool(missing.any()) else self.raw

    @cached_property
    def scaled(self) -> Array:
        """Finite values of unit scale, with probabilities as logarithms; for most learners."""
        if self.meta is None or self.target is None:
            return self.table_scaled
        out = self.xp.concatenate([self.table_scaled, self.meta], axis=1)
        self.target.scale_meta_features(out[:, self.table_scaled.shape[1] :])
        return out

    @cached_property
    def sparse(self) -> Any:
        """The `scaled` matrix and the tokens, as a CSR matrix on the host; for linear models."""
        assert self.typed is not None
        dense = sparse.csr_matrix(to_host(self.scaled) * np.float32(DENSE_BESIDE_TOKENS))
        tokens = [] if self.typed.tokens is None else [self.typed.tokens]
        return sparse.hstack([dense, *tokens], format="csr")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's own DataFrame, with the meta-features as further named columns."""
        assert self.typed is not None
        frame = self.typed.frame.reset_index(drop=True)
        if self.meta is None:
            return frame
        meta = pd.DataFrame(to_host(self.meta), columns=self.typed.meta_names)
        return pd.concat([frame, meta], axis=1)

    @property
    def texts(self) -> TextColumns:
        """The free-text columns; for a sentence encoder."""
        assert self.typed is not None and self.typed.texts is not None
        return self.typed.texts

    def get_on_host(self, name: str) -> Any:
        """Return the attribute `name` on the host, copying it from the GPU at most once."""
        if name not in self._host_copies:
            value = getattr(self, name)
            self._host_copies[name] = to_host(value) if is_device_array(value) else value
        return self._host_copies[name]

    @cached_property
    def _host_copies(self) -> dict[str, Any]:
        """A cache of the representations that were downloaded from the GPU."""
        return {}

    def to_host(self) -> Features:
        return self._map(to_host)

    def at_level(
        self, target: Target, meta: Array, initial_scores: Array, level: int, names: tuple[str, ...]
    ) -> Features:
        """Return the same table with the meta-features (called `names`) and scores of `level`."""
        typed = self.typed and replace(self.typed, meta_names=names)
        return replace(
            self, target=target, meta=meta, initial_scores=initial_scores, level=level, typed=typed
        )

    def take(self, rows: Array | slice) -> Features:
        """Return the features of these rows."""
        taken = self._map(lambda array: array[rows])
        if self.typed is not None:
            taken.typed = self.typed.take(rows if isinstance(rows, slice) else to_host(rows))
        return taken

    @staticmethod
    def concatenate(blocks: list[Features]) -> Features:
        """Stack the rows of several `Features`, dropping the typed columns."""
        first = blocks[0]
        names = [name for name in ARRAYS if getattr(first, name) is not None]
        joined = {name: first.xp.concatenate([getattr(b, name) for b in blocks]) for name in names}
        return replace(first, **joined, typed=None)

    def _map(self, function: Any) -> Features:
        """Return a copy with `function` applied to each of the arrays."""
        arrays = {name: getattr(self, name) for name in ARRAYS}
        return replace(self, **{k: function(v) for k, v in arrays.items() if v is not None})
