"""`StackingClassifier` over the scikit-learn or cuML counterparts of nine of our learners."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._learners.cuml_engine.library import cuml_class

SEARCHED = {"logistic": "neg_log_loss", "svm": "accuracy", "knn": "neg_log_loss"}


def make_sklearn_learners() -> dict[str, Any]:
    return {
        "logistic": LogisticRegression(max_iter=1000),
        "svm": LinearSVC(random_state=0),
        "sgd": SGDClassifier(random_state=0),
        "knn": KNeighborsClassifier(),
        "naive_bayes": GaussianNB(),
        "lda": LinearDiscriminantAnalysis(),
        "tree": DecisionTreeClassifier(min_samples_leaf=5, random_state=0),
        "forest": RandomForestClassifier(random_state=0),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }


class OnCuml(ClassifierMixin, BaseEstimator):
    """A cuML classifier behind the NumPy contract that scikit-learn's meta-estimators need."""

    def __init__(self, name: str, C: float = 1.0, n_neighbors: int = 5) -> None:
        self.name, self.C, self.n_neighbors = name, C, n_neighbors

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        module, name, params = {
            "logistic": ("linear_model", "LogisticRegression", {"C": self.C}),
            "knn": ("neighbors", "KNeighborsClassifier", {"n_neighbors": self.n_neighbors}),
            "forest": ("ensemble", "RandomForestClassifier", {"max_depth": 16, "random_state": 0}),
        }[self.name]
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.model_ = cuml_class(module, name)(**params)
        self.model_.fit(X.astype(np.float32), codes.astype(np.int32))
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return np.asarray(self.model_.predict_proba(X.astype(np.float32)), np.float64)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


def make_tuned_stacking(n_jobs: int = 1, on_cuml: bool = False) -> Any:
    """Stack the nine learners, with those in `SEARCHED` tuned on our grids by a 3-fold search."""
    learners = make_sklearn_learners()
    if on_cuml:
        learners |= {name: OnCuml(name) for name in ("logistic", "knn", "forest")}
    for name, scoring in SEARCHED.items():
        learners[name] = GridSearchCV(learners[name], BUILT_IN[name].grid, cv=3, scoring=scoring)
    final = LogisticRegression(max_iter=1000)
    stack = StackingClassifier(list(learners.items()), final, n_jobs=1 if on_cuml else n_jobs)
    return make_pipeline(StandardScaler(), stack)
