"""Writes a model file, with the probabilities that every later release must get from it.

Run `python -m tests.store.make_fixture FOLDER` when the format version rises, and add the new
files beside the old ones. Never rewrite a committed fixture.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._learners.catalogue import NAMES
from mc3_gpu._store import VERSION

SMALL = {
    "mlp": {"hidden_layer_sizes": [(4,)], "max_iter": [3]},
    "kernel": {"n_components": [6]},
    "forest": {"n_estimators": [2], "max_depth": [3]},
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


def write(folder):
    X, y = table()
    y[0] = "rare"
    models = {
        "vote": MC3SClassifier(list(NAMES), tune=SMALL, cv=2, combiner="vote"),
        "weighted": MC3RClassifier(["lda"], cv=KFold(2), class_weight={"a": 2}),
        "fwlc": MC3RClassifier(["logistic", "knn"], cv=2, max_levels=1, combiner="fwlc"),
        "constant": MC3RClassifier(["lda"], time_limit=1e-9),
        "frequency": MC3RClassifier(["logistic"], cv=2, max_levels=1),
    }
    for name, model in models.items():
        path = Path(folder) / f"v{VERSION}-{name}.mc3"
        model.set_params(random_state=0).fit(X[["number", "colour"]] if name == "vote" else X, y)
        model.save(path)
        np.save(path.with_suffix(".npy"), model.predict_proba(X))


if __name__ == "__main__":
    write(sys.argv[1])
