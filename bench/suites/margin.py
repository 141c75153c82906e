"""Measure the margin methods: finding flipped labels, cleaning before a fit, and margin bagging.

`mislabels` and `tweets` compare with cleanlab, which must be installed.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, recall_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from bench import ROOT
from bench.datasets import read_table
from bench.timing import timed
from mc3_gpu import MC3RClassifier
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier, find_mislabeled

SETS = ("paper/segment", "paper/satimage", "paper/waveform", "paper/spambase")


def flip_labels(y: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return `y` with that fraction of its labels moved to a random other class."""
    rng, n_classes = np.random.default_rng(seed), y.max() + 1
    rows = rng.choice(len(y), round(fraction * len(y)), replace=False)
    noisy = y.copy()
    noisy[rows] = (y[rows] + rng.integers(1, n_classes, len(rows))) % n_classes
    return noisy


def flag_with_cleanlab(X: pd.DataFrame, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """Return the rows that cleanlab flags from each of three models, since it has none itself."""
    from cleanlab.filter import find_label_issues

    probabilities = {
        f"forest, leaves {leaf}": RandomForestClassifier(
            min_samples_leaf=leaf, oob_score=True, random_state=seed
        )
        .fit(X, y)
        .oob_decision_function_
        for leaf in (1, 10)
    }
    logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    cv = StratifiedKFold(5, shuffle=True, random_state=seed)
    probabilities["logistic"] = cross_val_predict(logistic, X, y, cv=cv, method="predict_proba")
    return {name: find_label_issues(y, proba, n_jobs=1) for name, proba in probabilities.items()}


def mislabels(sets: Sequence[str] = SETS) -> pd.DataFrame:
    """Measure F1 with 20% of the labels flipped, and the fraction flagged with none flipped."""
    rows = []
    for name in sets:
        X, y = read_table(name)
        for fraction, seed in ((0.2, 0), (0.2, 1), (0.2, 2), (0.0, 0)):
            noisy = flip_labels(y, fraction, seed)
            found, _, seconds = timed(find_mislabeled, X, noisy, device="cpu", random_state=seed)
            row = {"table": name, "flipped": fraction, "cpu_seconds": seconds}
            flags = {"ours": np.isin(np.arange(len(y)), found["row"])}
            for method, flag in (flags | flag_with_cleanlab(X, noisy, seed)).items():
                row[method] = f1_score(noisy != y, flag) if fraction else flag.mean()
            rows.append(row)
    return pd.DataFrame(rows).groupby(["flipped", "table"], sort=False).mean()


def tweets() -> pd.DataFrame:
    """Flip 10% of the labels, and measure the precision of the 100 most suspect rows."""
    from cleanlab.filter import find_label_issues

    X, y = read_table("text/airline_tweets")
    rows = []
    for seed in range(3):
        noisy = flip_labels(y, 0.1, seed)
        proba = MC3RClassifier(device="cpu", n_jobs=1, random_state=seed).fit(X, noisy).oof_proba_
        ranked = {
            "ours": find_mislabeled(X, noisy, device="cpu", random_state=seed)["row"].to_numpy()
        }
        for by in ("self_confidence", "normalized_margin"):
            ranked[by] = find_label_issues(noisy, proba, return_indices_ranked_by=by, n_jobs=1)
        rows.append({name: (noisy != y)[found[:100]].mean() for name, found in ranked.items()})
    return pd.DataFrame(rows).agg(["mean", "min", "max"])


def cleaning(sets: Sequence[str] = SETS[:3]) -> pd.DataFrame:
    """Measure accuracy on clean test rows, after training on 1,500 rows with 20% flipped."""
    rows = []
    for name in sets:
        X, y = read_table(name)
        train, test, y_train, y_test = train_test_split(
            X, y, train_size=1500, stratify=y, random_state=0
        )
        noisy = flip_labels(y_train, 0.2, 0)
        for model in (DecisionTreeClassifier(), RandomForestClassifier(50)):
            model.set_params(random_state=0)
            row = {"table": name, "model": type(model).__name__}
            row["uncleaned"] = 100 * model.fit(train, noisy).score(test, y_test)
            for action in ("remove", "relabel"):
                cleaned = MislabelFilterClassifier(
                    model, action=action, device="cpu", random_state=0
                )
                row[action] = 100 * cleaned.fit(train, noisy).score(test, y_test)
            rows.append(row)
    return pd.DataFrame(rows)


def bagging(sets: Sequence[str] = SETS[:2], seeds: int = 5) -> pd.DataFrame:
    """Compare with scikit-learn's bagging of as many trees, on stratified half-and-half splits."""
    rows = []
    for name in sets:
        X, y = read_table(name)
        for seed in range(seeds):
            train, test, y_train, y_test = train_test_split(
                X, y, test_size=0.5, stratify=y, random_state=seed
            )
            models = {
                "plain": BaggingClassifier(n_estimators=50),
                "default": MarginBaggingClassifier(device="cpu"),
                "hardest_class": MarginBaggingClassifier(criterion="hardest_class", device="cpu"),
            }
            for method, model in models.items():
                predicted = model.set_params(random_state=seed).fit(train, y_train).predict(test)
                row = {"table": name, "method": method}
                row["accuracy"] = 100 * np.mean(predicted == y_test)
                row["hardest"] = 100 * recall_score(y_test, predicted, average=None).min()
                row["rows"] = 100 * len(getattr(model, "kept_rows_", train)) / len(train)
                rows.append(row)
    return pd.DataFrame(rows).groupby(["table", "method"], sort=False).agg(["mean", "std", "max"])


def picture(out: Path = ROOT / "docs" / "img") -> None:
    """Draw the picture of docs/margin.md."""
    import matplotlib.pyplot as plt

    X, y = make_blobs(600, centers=[[0, 0], [4, 0], [2, 3.5]], random_state=0)
    noisy = flip_labels(y, 0.05, 0)
    kept = MarginBaggingClassifier(random_state=0).fit(X, y).kept_rows_
    found = find_mislabeled(X, noisy, random_state=0)["row"]
    palette = np.array(["tab:blue", "tab:orange", "tab:green"])
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.4), layout="constrained")
    left.scatter(*X.T, c=palette[y], s=12, alpha=0.18, linewidths=0)
    left.scatter(*X[kept].T, c=palette[y[kept]], s=12, linewidths=0)
    left.set(title="Rows that margin bagging keeps (solid)", xticks=[], yticks=[])
    right.scatter(*X.T, c=palette[noisy], s=12, linewidths=0)
    right.scatter(*X[found].T, s=70, facecolors="none", edgecolors="black")
    right.set(title="Rows that find_mislabeled flags (ringed)", xticks=[], yticks=[])
    figure.savefig(out / "margin.png", dpi=80)


PARTS = (mislabels, tweets, cleaning, bagging, picture)
