"""The view that keeps only the columns most correlated with the target, for wide tables.

Each fold selects on its own training rows, so held-out predictions stay honest. Folds that train
side by side then hold different columns in one position. Trees therefore get the scaled values too,
which fit the same bins.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from mc3_gpu._device import Array, row_chunks
from mc3_gpu._method.views.derived import Derived, DerivedView
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache, FittedView, View
from mc3_gpu._utils.serializable import serializable


@serializable("selection_view")
@dataclass(eq=False)
class Selection:
    """The `columns` that one fold keeps of the scaled table, after any `derived` ones are added."""

    columns: Array
    derived: Derived | None

    def describe(self, sources: list[str]) -> list[str]:
        """Describe the derived columns from which it chose, as `Derived` does."""
        return [] if self.derived is None else self.derived.describe(sources)

    def transform(self, features: Features) -> Features:
        """Return the selected columns of new rows."""
        return self.keep(features if self.derived is None else self.derived.transform(features))

    def keep(self, features: Features) -> Features:
        """Return the selected columns of `features`, which already hold the derived ones."""
        kept = features.xp.ascontiguousarray(features.table_scaled[:, self.columns])
        numeric = (0,) * kept.shape[1]
        return replace(
            features, table_raw=kept, table_scaled=kept, table_categories=numeric, typed=None
        )


@dataclass(frozen=True)
class SelectionView(View):
    """The `count` best columns of each fold. Derived ones compete if it `reads` "derived"."""

    count: int = 1
    uses_labels = True

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        """Return each fold's selection, and those columns of all rows."""
        count, fitted = min(self.count, data.features.table_scaled.shape[1]), []
        for fold in folds:
            found = DerivedView().fit(data, [fold], cache) if self.reads else []
            derived, features = found[0] if found else (None, data.features)
            assert derived is None or isinstance(derived, Derived)
            view = Selection(rank_columns(data, features.table_scaled, fold)[:count], derived)
            fitted.append((view, view.keep(features)))
        return [*fitted]


def rank_columns(data: TrainingSet, X: Array, fold: Fold) -> Array:
    """Sort the columns of `X` by their absolute correlation with the target in `fold.train`.

    Several classes take turns in naming their best column, so that a rare one is served too.
    """
    xp, train = data.xp, data.to_device(fold.train)
    w = data.w[train] / data.w[train].sum()
    targets = data.to_device(data.target.encoding_targets(data.host_y[fold.train]))
    factors = xp.concatenate([w[None], (targets - (targets @ w)[:, None]) * w])
    sums, squares = xp.zeros((len(factors), X.shape[1])), xp.zeros(X.shape[1])
    for rows in row_chunks(xp, len(train), 8 * X.shape[1]):
        block = X[train[rows]]
        sums += factors[:, rows] @ block
        squares += w[rows] @ (block * block)
    # The floor keeps a column that is constant in these rows from winning by rounding errors.
    strength = sums[1:] ** 2 / (xp.maximum(squares - sums[0] ** 2, 0.0) + 1e-4)
    ranks = xp.argsort(xp.argsort(-strength, axis=1, kind="stable"), axis=1)
    is_present = (targets != 0).any(axis=1)[:, None]
    return xp.argsort(xp.where(is_present, ranks, X.shape[1]).min(axis=0), kind="stable")
