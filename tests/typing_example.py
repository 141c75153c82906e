"""A user's program. CI checks it with `mypy --strict` against the installed wheel, and runs it.

scikit-learn has no type hints, so what our classes inherit from it is untyped. `assert_type` fails
where one of our own results has decayed to `Any`.
"""

import tempfile
from pathlib import Path
from typing import Any, assert_type

import numpy as np
from numpy.typing import NDArray

from mc3_gpu import DistilledClassifier, FromColumns, MC3RClassifier, MC3SClassifier, load, ops
from mc3_gpu.cluster import LocallyWeightedClustering, consensus_labels
from mc3_gpu.margin import MarginBaggingClassifier, ensemble_margin, find_mislabeled

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]


def table(rows: int, seed: int) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    return rng.normal(size=(rows, 4)) + y[:, None], y


def trained(X: NDArray[np.float64], y: NDArray[np.int64]) -> MC3RClassifier:
    wrong = find_mislabeled(X, y, voters=["lda"], random_state=0)["row"].to_numpy()
    X, y = np.delete(X, wrong, axis=0), np.delete(y, wrong)
    clf = MC3RClassifier.preset("fast", learners=["lda"], random_state=0).fit(X, y)
    return assert_type(clf.extend(["logistic"], X, y), MC3RClassifier)


def reopened(clf: MC3RClassifier) -> MC3RClassifier:
    with tempfile.TemporaryDirectory() as folder:
        clf.save(Path(folder, "model.mc3"), keep_rows=False)
        twin: MC3RClassifier = load(Path(folder, "model.mc3"), device="cpu")
    return twin


def main() -> None:
    (X, y), (X_new, y_new) = table(300, 0), table(100, 1)
    clf = assert_type(reopened(trained(X, y)).recalibrate(X_new, y_new), MC3RClassifier)
    clf.threshold_ = 0.4
    print(clf.leaderboard(X_new, y_new), clf.drift(X_new))
    assert_type(clf.oof_score_, float)
    assert_type(clf.oof_proba_, Floats)
    assert_type(clf.score(X_new, y_new), float)
    assert_type(clf.predict(X_new), NDArray[Any])
    assert_type(clf.predict_proba(X_new), Floats)
    assert_type(clf.predict_set(X_new, coverage=0.8), NDArray[np.bool_])

    probas = clf.learner_proba(X_new)
    assert_type(probas[1, "lda"], Floats)
    assert_type(ensemble_margin(probas, y_new), Floats)
    assert_type(ops.consensus(np.stack([p.argmax(axis=1) for p in probas.values()], 1)), float)
    small = assert_type(clf.distill(X, n_rows=2000), DistilledClassifier)
    assert_type(small.predict_proba(X_new), Floats)

    stacked = MC3SClassifier(["lda", ("first", FromColumns([4]))], random_state=0)
    outside = np.column_stack([X_new, small.predict_proba(X_new)[:, 1]])
    assert_type(stacked.fit(outside, y_new).n_levels_, int)
    bagging = MarginBaggingClassifier(n_estimators=5, max_rounds=1).fit(X, y)
    assert_type(bagging.kept_rows_, Integers)
    clusters = assert_type(LocallyWeightedClustering(2).fit(X), LocallyWeightedClustering)
    assert_type(consensus_labels(clusters.members_, 2), Integers)


if __name__ == "__main__":
    main()
