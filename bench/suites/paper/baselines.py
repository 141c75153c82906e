"""The paper's 12 baselines: its seven learners alone, and five ensembles."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from bench.peers import make_model, make_scaler
from bench.suites.paper.protocol import LEARNERS


class FirstLevel:
    """MC3's own learners, tuned for accuracy on its grids, without any level above.

    One learner predicts by itself. Several are stacked by multi-response linear regression.
    """

    def __init__(self, *learners: str) -> None:
        self._level = make_model(
            "default",
            learners=list(learners),
            max_levels=1,
            cv=3,
            scoring="accuracy",
            combiner="vote",
        )

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> Self:
        oof = list(self._level.fit(X, y).oof_learner_proba_.values())
        one_hot = np.eye(len(self._level.classes_))[y]
        self._stack = Ridge().fit(np.hstack(oof), one_hot) if len(oof) > 1 else None
        return self

    def predict_proba(self, X: pd.DataFrame) -> np.ndarray:
        joined = np.hstack(list(self._level.learner_proba(X).values()))
        return joined if self._stack is None else self._stack.predict(joined).clip(1e-3)


class RandomProjections(ClassifierMixin, BaseEstimator):
    """After Cannings and Samworth: KNN on the best random projection of each group, averaged.

    A projection is scored by its leave-one-out accuracy on `scored_rows` rows.
    """

    def __init__(self, groups: int = 20, group_size: int = 5, scored_rows: int = 500) -> None:
        self.groups, self.group_size, self.scored_rows = groups, group_size, scored_rows

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        rng = np.random.default_rng(0)
        shape = (X.shape[1], min(5, X.shape[1] - 1))
        self.classes_, self.members_ = np.unique(y), []
        for _ in range(self.groups):
            rows = rng.permutation(len(y))[: self.scored_rows]
            group = [np.linalg.qr(rng.normal(size=shape))[0] for _ in range(self.group_size)]
            models = [KNeighborsClassifier().fit(X[rows] @ axes, y[rows]) for axes in group]
            best = group[np.argmax([knn.score(None, y[rows]) for knn in models])]
            self.members_.append((best, KNeighborsClassifier().fit(X @ best, y)))
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return np.mean([knn.predict_proba(X @ axes) for axes, knn in self.members_], axis=0)


def _with_scaler(model: Any) -> Any:
    return make_pipeline(make_scaler(), model)


def _tree() -> Any:
    """Return one tuned tree: the mean of several folds' trees would be an ensemble already."""
    grid = {"min_samples_leaf": [1, 5, 40]}
    return _with_scaler(GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=3))


def _adaboost() -> Any:
    """Return AdaBoost with trees of depth 4, since stumps cannot tell many classes apart."""
    return _with_scaler(AdaBoostClassifier(DecisionTreeClassifier(max_depth=4), random_state=0))


BASELINES: dict[str, Callable[[], Any]] = {
    "tree": _tree,
    **{name: partial(FirstLevel, name) for name in LEARNERS if name != "tree"},
    "linear_stacking": partial(FirstLevel, *LEARNERS),
    "bagging": lambda: _with_scaler(BaggingClassifier(n_estimators=20, random_state=0)),
    "adaboost": _adaboost,
    "forest": lambda: _with_scaler(RandomForestClassifier(random_state=0)),
    "projections": lambda: _with_scaler(RandomProjections()),
}
