"""What is known of a training table before any of it is fitted."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._device import Array, array_namespace, is_device_array, to_host
from mc3_gpu._target import Target


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_columns: int
    n_classes: int
    has_tokens: bool = False
    """Whether a column holds free text, or more categories than get indicators."""
    monotonic_cst: tuple[int, ...] = ()
    """For each encoded column, the direction in which the model must move with it, if any."""
    n_vector_values: int = 0
    """The sizes of the vector columns, added up. `n_columns` counts only their components."""
    n_texts: int = 0
    """How many columns hold free text."""


@dataclass(eq=False)
class TextColumns:
    """`codes` is (n, columns), with positions in `distinct`, and -1 for a gap."""

    codes: np.ndarray
    distinct: np.ndarray
    vectors: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    """By the hash of the encoder, and then by code. All rows taken from one table share it."""

    @classmethod
    def of(cls, columns: list[np.ndarray]) -> TextColumns:
        """From a text or None for each row of each column."""
        cells = np.column_stack(columns)
        codes, distinct = pd.factorize(cells.ravel())
        return cls(codes.reshape(cells.shape), distinct)

    def take(self, rows: np.ndarray | slice) -> TextColumns:
        return replace(self, codes=self.codes[rows])


# Stands for a gap where a tree cannot take NaN: below every value, so one split isolates it.
GAP = -1e30
ARRAYS = ("table_raw", "table_scaled", "meta", "initial_scores", "precomputed")
# One penalty serves all of a sparse model's inputs, and a column of unit scale outweighs a token.
DENSE_BESIDE_TOKENS = 0.25


@dataclass(eq=False)
class TypedColumns:
    """What a matrix of floats cannot hold of the table. It lives on the host.

    A part is None if the table has nothing of the kind, or no learner asks for it.
    """

    stays_on_host = True

    category_codes: np.ndarray | None = None
    """(n, c) codes of the columns with many categories, one code for every value in training."""
    tokens: Any = None
    """A CSR matrix: TF-IDF of the text columns, and an indicator for each code in `names`."""
    frame: Any = None
    """The table as the user gave it, as a pandas DataFrame."""
    meta_names: tuple[str, ...] = ()
    """What to call the meta-features when they join `frame`."""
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
    """The table and the level below's meta-features, in float32. Each form is built on first use.

    Saved models depend on these forms, so changing one needs a new file format version.
    """

    table_raw: Array
    table_scaled: Array
    table_categories: tuple[int, ...]
    meta: Array | None = None
    """(n, m(2l+1)), from the level below's selected learners."""
    initial_scores: Array | None = None
    """(n, l) logits pooled from the same learners, which iterative learners go on from."""
    level: int = 1
    typed: TypedColumns | None = None
    precomputed: Array | None = None
    """The columns that `FromColumns` learners name, which are in no other form."""
    target: Target | None = None
    """The target that defines `meta`, at the levels above the first."""

    def __len__(self) -> int:
        return len(self.table_raw)

    @property
    def xp(self) -> Any:
        return array_namespace(self.table_raw)

    @cached_property
    def raw(self) -> Array:
        """Values as they are, NaN gaps and category codes: for boosted trees."""
        if self.meta is None:
            return self.table_raw
        return self.xp.concatenate([self.table_raw, self.meta], axis=1)

    @cached_property
    def filled(self) -> Array:
        """`raw` without NaN: for forests."""
        gaps = self.xp.isnan(self.raw)
        return self.xp.where(gaps, np.float32(GAP), self.raw) if bool(gaps.any()) else self.raw

    @cached_property
    def scaled(self) -> Array:
        """Finite and of unit scale, with probabilities as logarithms: for all other learners."""
        if self.meta is None or self.target is None:
            return self.table_scaled
        out = self.xp.concatenate([self.table_scaled, self.meta], axis=1)
        self.target.scale_meta_features(out[:, self.table_scaled.shape[1] :])
        return out

    @cached_property
    def sparse(self) -> Any:
        """`scaled` beside the tokens, as a CSR matrix on the host: for a linear model."""
        assert self.typed is not None
        dense = sparse.csr_matrix(to_host(self.scaled) * np.float32(DENSE_BESIDE_TOKENS))
        tokens = [] if self.typed.tokens is None else [self.typed.tokens]
        return sparse.hstack([dense, *tokens], format="csr")

    @cached_property
    def table(self) -> pd.DataFrame:
        """The user's own frame, and the meta-features under their names."""
        assert self.typed is not None
        frame = self.typed.frame.reset_index(drop=True)
        if self.meta is None:
            return frame
        return pd.concat(
            [frame, pd.DataFrame(to_host(self.meta), columns=self.typed.meta_names)], axis=1
        )

    @property
    def texts(self) -> TextColumns:
        """The columns of free text: for a sentence encoder."""
        assert self.typed is not None and self.typed.texts is not None
        return self.typed.texts

    def get_on_host(self, name: str) -> Any:
        """Return the form or array of this name on the host. It is downloaded once at most."""
        if name not in self._host_forms:
            form = getattr(self, name)
            self._host_forms[name] = to_host(form) if is_device_array(form) else form
        return self._host_forms[name]

    @cached_property
    def _host_forms(self) -> dict[str, Any]:
        return {}

    def to_host(self) -> Features:
        return self._map(to_host)

    def at_level(
        self, target: Target, meta: Array, start: Array, level: int, names: tuple[str, ...]
    ) -> Features:
        """The same table at another level."""
        typed = self.typed and replace(self.typed, meta_names=names)
        return replace(
            self, target=target, meta=meta, initial_scores=start, level=level, typed=typed
        )

    def take(self, rows: Array | slice) -> Features:
        taken = self._map(lambda array: array[rows])
        if self.typed is not None:
            taken.typed = self.typed.take(rows if isinstance(rows, slice) else to_host(rows))
        return taken

    @staticmethod
    def concatenate(blocks: list[Features]) -> Features:
        """The blocks' rows, one below the other."""
        first = blocks[0]
        names = [name for name in ARRAYS if getattr(first, name) is not None]
        joined = {name: first.xp.concatenate([getattr(b, name) for b in blocks]) for name in names}
        return replace(first, **joined, typed=None)

    def _map(self, function: Any) -> Features:
        arrays = {name: getattr(self, name) for name in ARRAYS}
        return replace(self, **{k: function(v) for k, v in arrays.items() if v is not None})
