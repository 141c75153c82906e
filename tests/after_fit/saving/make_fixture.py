"""Writes a model file, with the predictions that every later release must get from it.

Run `python -m tests.after_fit.saving.make_fixture FOLDER` when the format version rises, and add
the new files beside the old ones. Never rewrite a committed fixture.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import KFold

from mc3_gpu import FromColumns, MC3RClassifier, MC3Regressor, MC3SClassifier
from mc3_gpu._after_fit.saving.archive import VERSION
from mc3_gpu._learners.catalogue import BUILT_IN, REGRESSORS
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier

SMALL = {
    "mlp": {"hidden_layer_sizes": [(4,)], "max_iter": [3]},
    "kernel": {"n_components": [6]},
    "forest": {"n_estimators": [2], "max_depth": [3]},
    "extra_trees": {"n_estimators": [2], "max_depth": [3]},
    "boosting": {"max_iter": [3], "max_leaf_nodes": [4]},
}


def table(n=90):
    """Plain arithmetic, so that no library's random stream is involved."""
    i = np.arange(n)
    y = i % 3
    frame = pd.DataFrame(
        {
            "number": np.where(i % 7, y + (i * 37 % 23) / 8, np.nan),
            "colour": np.array(["red", "green", "blue"])[(y + (i % 5 == 0)) % 3],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(i * 11 % 90 + 20 * y, "D"),
            "flag": np.where(i % 11, np.array(i % 4 == y, object), None),
            "seat": [f"{'ABC'[k % 3]}/{k * 7 % 50}/{'PS'[k % 2]}" for k in i],
            "remark": [f"{['good', 'poor', 'fair'][k * k % 3]} service on visit {k}" for k in i],
            "shop": pd.Categorical([f"shop {k * k % 71}" for k in i]),
        }
    )
    return frame, np.array(["a", "b", "c"])[y]


def rich_table(n=480):
    """The label follows a ratio and a word. The other columns are there for their kinds."""
    i = np.arange(n)
    size, factor = 1 + i * 37 % 101, 1 + (i * 53 % 97 - 48) / 2000
    word = np.array(["good", "poor", "fair", "好用"])[i * i % 7 % 4]
    frame = pd.DataFrame(
        {
            "assets": size * 1.0,
            "debts": size * factor,
            "grade": pd.Categorical.from_codes(i % 4, ["low", "mid", "high", "top"], ordered=True),
            "shop": pd.Categorical([f"shop {k * k % 83}" for k in i]),
            "tags": [["wool", "silk", "felt"][k % 3 :][: 1 + k % 2] for k in i],
            "point": [[k % 5 / 2, k % 9 / 4] for k in i],
            "remark": [f"{w} service on visit {k % 60}" for w, k in zip(word, i, strict=True)],
        }
    )
    return frame, np.where(factor > 1, "a", np.where(word == "poor", "b", "c"))


def vector_table(n=480):
    """The rich table, with a vector that follows its label."""
    X, y = rich_table(n)
    i, k = np.ogrid[:n, :64]
    return X.assign(vector=list((i * (k + 3) ** 2 % 29 + (y == "a")[:, None] * (k % 7)) / 8)), y


def answers(model, X):
    X = with_outside(X) if "outside" in getattr(model, "feature_names_in_", ()) else X
    X = with_records(X) if "record" in getattr(model, "feature_names_in_", ()) else X
    X = widen(X) if "wide 0" in getattr(model, "feature_names_in_", ()) else X
    if hasattr(model, "predict_interval"):
        return np.c_[model.predict(X), model.predict_interval(X), model.disagreement(X)]
    return getattr(model, "predict_proba", model.predict)(X)


def write_rich(folder):
    (X, y), options = rich_table(), {"cv": 2, "max_levels": 1, "random_state": 0}
    stump = {"max_iter": [1], "max_leaf_nodes": [2], "max_features": [0.3]}
    f1 = make_scorer(f1_score, average="macro", pos_label=None)  # scikit-learn 1.6 needs the None
    views = MC3RClassifier(["sparse", "additive", "boosting"], combiner="vote", **options)
    views.set_params(tune={"boosting": SMALL["boosting"]}, scoring=f1, decision="scoring")
    models = {
        "views": views.fit(X, y),
        "student": views.distill(X, n_rows=200),
        "product": MC3RClassifier(["lda", "boosting"], tune={"boosting": stump}, **options).fit(
            X, y
        ),
        "filter": MislabelFilterClassifier(MC3RClassifier(["lda"], **options), random_state=0),
        "bagging": MarginBaggingClassifier(n_estimators=3, max_rounds=1, random_state=0),
        "clusters": LocallyWeightedClustering(3, n_members=3, random_state=0),
        # These hold what the first files of their kinds lack: scores from words, topics and names.
        "words": MarginBaggingClassifier(n_estimators=2, max_rounds=0, random_state=0),
        "topics": LocallyWeightedClustering(2, n_members=2, random_state=0),
        "names": MC3RClassifier(["lda"], **options),
    }
    for name, model in models.items():
        path = Path(folder) / f"v{VERSION}-rich-{name}.mc3"
        if name not in ("views", "student", "product"):
            model.fit(X[:120], y[:120])
        model.save(path)
        np.save(path.with_suffix(".npy"), answers(model, X))


def write_vectors(folder):
    (X, y), path = vector_table(), Path(folder) / f"v{VERSION}-rich-vectors.mc3"
    model = MC3RClassifier(["logistic", "knn"], cv=2, max_levels=1, combiner="vote", random_state=0)
    model.fit(X[["grade", "vector"]][:120], y[:120]).save(path)
    np.save(path.with_suffix(".npy"), model.predict_proba(X))


def write_adjusted(folder):
    """Refitted, extended by a column of outside probabilities, recalibrated, with a threshold."""
    X, y = rich_table()
    y, model = y == "a", MC3RClassifier(["lda"], cv=2, max_levels=2, refit=True, random_state=0)
    X = with_outside(X)
    model.fit(X[:120].drop(columns="outside"), y[:120])
    model.extend([("given", FromColumns(["outside"]))], X[:120], y[:120])
    model.recalibrate(X[120:], y[120:]).threshold_ = 0.3
    model.save(path := Path(folder) / f"v{VERSION}-rich-adjusted.mc3")
    np.save(path.with_suffix(".npy"), answers(model, X))


def count_costs(y, predicted):
    return 5 * ((y == "a") & (predicted != "a")).sum() + (y != predicted).sum()


def write_costs(folder):
    """With a cost function as a matrix, ordered labels, synthetic rows and the rows' filter."""
    X, y = rich_table()
    y = pd.Series(pd.Categorical(y, ["c", "a", "b"], ordered=True))
    scoring = make_scorer(count_costs, greater_is_better=False)
    model = MC3RClassifier(["lda"], cv=2, max_levels=1, scoring=scoring, random_state=0)
    model.fit(X[:120], y[:120]).save(path := Path(folder) / f"v{VERSION}-rich-costs.mc3")
    np.save(path.with_suffix(".npy"), answers(model, X))


def write_records(folder):
    """With a column of dicts."""
    X, y = rich_table()
    model = MC3RClassifier(["lda"], cv=2, max_levels=1, random_state=0)
    model.fit(with_records(X)[["record"]][:120], y[:120])
    model.save(path := Path(folder) / f"v{VERSION}-rich-records.mc3")
    np.save(path.with_suffix(".npy"), answers(model, X))


def write_gpu_trees(folder):
    """With the trees that only a GPU grows. The stand-in grows them."""
    from tests.gpu_support import standin

    (X, y), tune = rich_table(), {"boosting": SMALL["boosting"]}
    model = MC3RClassifier(["boosting"], tune=tune, cv=2, max_levels=1, combiner="vote")
    with standin.installed(first_use=False):
        model.set_params(device="cuda", engine="native", random_state=0).fit(X[:120], y[:120])
        model.save(path := Path(folder) / f"v{VERSION}-rich-gpu-trees.mc3")
        np.save(path.with_suffix(".npy"), answers(model, X))


def write_monotone_student(folder):
    X, y = rich_table()
    model = MC3RClassifier(["boosting"], cv=2, monotonic_cst={"debts": 1}, random_state=0)
    student = model.fit(X[["assets", "debts"]], y == "a").distill(X, n_rows=200)
    student.save(path := Path(folder) / f"v{VERSION}-rich-monotone.mc3")
    np.save(path.with_suffix(".npy"), answers(student, X))


def write_regressors(folder):
    """Every learner of a number under absolute error, a model for log error, and its student."""
    X, y = rich_table()
    X, i = with_outside(X), np.arange(len(X))
    y = 2 * X["outside"] + (y == "b") * X["assets"] / 50 + i * 29 % 13 / 20
    options = {"cv": 2, "random_state": 0, "tune": SMALL, "scoring": "neg_mean_absolute_error"}
    whole = MC3Regressor([*REGRESSORS, ("given", FromColumns("outside"))], max_levels=2, **options)
    small = MC3Regressor(
        ["linear", "knn"], scoring="neg_root_mean_squared_log_error", cv=2, random_state=0
    )
    small.fit(X[["assets", "grade", "remark"]][:120], y[:120])
    models = {
        "regressor": whole.fit(X[:240], y[:240]),
        "regressor-log": small,
        "regressor-student": small.distill(X, n_rows=200),
    }
    for name, model in models.items():
        model.save(path := Path(folder) / f"v{VERSION}-rich-{name}.mc3", keep_rows=True)
        np.save(path.with_suffix(".npy"), answers(model, X))


def widen(X):
    i = np.arange(len(X))
    wide = {f"wide {k}": i * (k + 2) ** 2 % 131 / 8 for k in range(130)}
    return pd.concat([X[["assets", "debts", "shop"]], pd.DataFrame(wide)], axis=1)


def write_wide(folder):
    """With more columns than rows, of which each fold selects some, derived ones included."""
    (X, y), tune = rich_table(), {name: SMALL[name] for name in ("mlp", "boosting")}
    model = MC3RClassifier.preset("fast", tune=tune, cv=2, combiner="vote", random_state=0)
    model.fit(widen(X)[:120], y[:120]).save(path := Path(folder) / f"v{VERSION}-rich-wide.mc3")
    np.save(path.with_suffix(".npy"), answers(model, X))


def with_records(X):
    return X.assign(record=X[["assets", "debts", "grade"]].to_dict("records"))


def write_offsets(folder):
    """In time order, with a grade that appears only in the last period."""
    X, _ = rich_table()
    i = np.arange(len(X))
    new = (i >= 400) & (i % 2 == 0)
    X = X.assign(grade=np.where(new, "top", np.where(i % 3, "low", "mid")), assets=i // 80)
    model = MC3RClassifier(["lda"], time="assets", max_levels=1, random_state=0)
    model.fit(X[["assets", "debts", "grade"]], np.where(new, i % 10 > 0, i % 7 == 0))
    model.save(path := Path(folder) / f"v{VERSION}-rich-offsets.mc3")
    np.save(path.with_suffix(".npy"), answers(model, rich_table()[0]))


def with_outside(X):
    return X.assign(
        outside=np.where(X["debts"] > X["assets"], 0.55, 0.45) + np.arange(len(X)) % 7 / 20
    )


def write(folder):
    X, y = table()
    y[0] = "rare"
    models = {
        "vote": MC3SClassifier(list(BUILT_IN), tune=SMALL, cv=2, combiner="vote"),
        "weighted": MC3RClassifier(["lda"], cv=KFold(2), class_weight={"a": 2}),
        "fwlc": MC3RClassifier(["logistic", "knn"], cv=2, max_levels=1, combiner="fwlc"),
        "constant": MC3RClassifier(["lda"]),
        "frequency": MC3RClassifier(["logistic"], cv=2, max_levels=1),
    }
    for name, model in models.items():
        path = Path(folder) / f"v{VERSION}-{name}.mc3"
        own = {"vote": X[["number", "colour"]], "constant": X[["number"]].assign(number=0.0)}
        model.set_params(random_state=0).fit(own.get(name, X), y)
        model.save(path)
        np.save(path.with_suffix(".npy"), model.predict_proba(X))


if __name__ == "__main__":
    write(sys.argv[1])
    write_rich(sys.argv[1])
    write_vectors(sys.argv[1])
    write_adjusted(sys.argv[1])
    write_costs(sys.argv[1])
    write_offsets(sys.argv[1])
    write_records(sys.argv[1])
    write_monotone_student(sys.argv[1])
    write_regressors(sys.argv[1])
    write_wide(sys.argv[1])
