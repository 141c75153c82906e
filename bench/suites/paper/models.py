"""MC3 as the benchmark runs it. Imported late: AutoGluon's environment need not hold mc3_gpu."""

from __future__ import annotations

from typing import Any

LEARNERS = ("tree", "kde_bayes", "knn", "logistic", "svm", "lda", "sgd")
COMMON = {"device": "cpu", "n_jobs": 1, "random_state": 0}


def default(variant: str, **params: Any) -> Any:
    import lightgbm  # noqa: F401  (so that loading it is not charged to the first fit)

    return _estimator(variant)(**COMMON | params)


def paper(variant: str, **params: Any) -> Any:
    return _estimator(variant).from_paper(**COMMON | params)


def _estimator(variant: str) -> Any:
    from mc3_gpu import MC3RClassifier, MC3SClassifier

    return {"r": MC3RClassifier, "s": MC3SClassifier}[variant]
