"""Margin methods: finding flipped labels, cleaning before a fit, and margin bagging.

python -m bench.margin DATA_FOLDER [mislabels] [tweets] [cleaning] [bagging] [picture]

`mislabels` and `tweets` compare with cleanlab, which must be installed.
"""

from __future__ import annotations

import argparse
import time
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

from bench.datasets import read_table
from mc3_gpu import MC3RClassifier
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier, find_mislabeled

TABLES = ("segment", "satimage", "waveform")


def flipped(y: np.ndarray, share: float, seed: int) -> np.ndarray:
    """`y` with that share of its labels moved to a random other class."""
    rng, n_classes = np.random.default_rng(seed), y.max() + 1
    rows = rng.choice(len(y), round(share * len(y)), replace=False)
    noisy = y.copy()
    noisy[rows] = (y[rows] + rng.integers(1, n_classes, len(rows))) % n_classes
    return noisy


def show(rows: list[dict], keys: list[str], statistics: tuple[str, ...] = ("mean",)) -> None:
    print(pd.DataFrame(rows).groupby(keys, sort=False).agg(list(statistics)).round(3).to_string())


def cleanlab_flags(X: pd.DataFrame, y: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    """cleanlab brings no model of its own to `find_label_issues`, so it is given three."""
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


def mislabels(folder: Path) -> None:
    """F1 with 20% of the labels flipped, and the share flagged with none flipped."""
    rows = []
    for name in (*TABLES, "spambase"):
        X, y = read_table(folder / "paper" / f"{name}.parquet")
        for share, seed in ((0.2, 0), (0.2, 1), (0.2, 2), (0.0, 0)):
            noisy = flipped(y, share, seed)
            start = time.process_time()
            found = find_mislabeled(X, noisy, device="cpu", random_state=seed)
            row = {"table": name, "flipped": share, "cpu_seconds": time.process_time() - start}
            flags = {"ours": np.isin(np.arange(len(y)), found["row"])}
            for method, flag in (flags | cleanlab_flags(X, noisy, seed)).items():
                row[method] = f1_score(noisy != y, flag) if share else flag.mean()
            rows.append(row)
    show(rows, ["flipped", "table"])


def tweets(folder: Path) -> None:
    """With 10% of the labels flipped: the share of flipped ones among the 100 most suspect."""
    from cleanlab.filter import find_label_issues

    X, y = read_table(folder / "text" / "airline_tweets.parquet")
    rows = []
    for seed in range(3):
        noisy = flipped(y, 0.1, seed)
        proba = MC3RClassifier(device="cpu", n_jobs=1, random_state=seed).fit(X, noisy).oof_proba_
        ranked = {
            "ours": find_mislabeled(X, noisy, device="cpu", random_state=seed)["row"].to_numpy()
        }
        for by in ("self_confidence", "normalized_margin"):
            ranked[by] = find_label_issues(noisy, proba, return_indices_ranked_by=by, n_jobs=1)
        rows.append({name: (noisy != y)[found[:100]].mean() for name, found in ranked.items()})
    print(pd.DataFrame(rows).agg(["mean", "min", "max"]).round(3).to_string())


def cleaning(folder: Path) -> None:
    """Accuracy on clean test rows, after training on 1,500 rows with 20% flipped."""
    rows = []
    for name in TABLES:
        X, y = read_table(folder / "paper" / f"{name}.parquet")
        train, test, y_train, y_test = train_test_split(
            X, y, train_size=1500, stratify=y, random_state=0
        )
        noisy = flipped(y_train, 0.2, 0)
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
    show(rows, ["table", "model"])


def bagging(folder: Path) -> None:
    """Five stratified half-and-half splits, against scikit-learn's bagging of as many trees."""
    rows = []
    for name in TABLES[:2]:
        X, y = read_table(folder / "paper" / f"{name}.parquet")
        for seed in range(5):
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
                rows.append(
                    {
                        "table": name,
                        "method": method,
                        "accuracy": 100 * np.mean(predicted == y_test),
                        "hardest": 100 * recall_score(y_test, predicted, average=None).min(),
                        "rows": 100 * len(getattr(model, "kept_rows_", train)) / len(train),
                    }
                )
    show(rows, ["table", "method"], ("mean", "std", "max"))


def picture(folder: Path) -> None:
    import matplotlib.pyplot as plt

    X, y = make_blobs(600, centers=[[0, 0], [4, 0], [2, 3.5]], random_state=0)
    noisy = flipped(y, 0.05, 0)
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
    figure.savefig(Path(__file__).parents[2] / "docs/img/margin.png", dpi=80)


def main() -> None:
    parts = {part.__name__: part for part in (mislabels, tweets, cleaning, bagging, picture)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds paper/ and text/")
    parser.add_argument("parts", nargs="*", default=["mislabels", "tweets", "cleaning", "bagging"])
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {list(parts)}")
    for name in arguments.parts:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()
