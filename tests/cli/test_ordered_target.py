"""`mc3 fit` keeps the order of an ordered categorical target, as `fit` does in Python."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

from mc3_gpu import load
from mc3_gpu._cli import main

RANKS = np.arange(90) % 3
OPTIONS = "--target grade --learners lda --scoring neg_mean_absolute_error --decision argmax"


def fit(folder, levels, write):
    """Fit on a file whose first row has no label, and whose last level has no row."""
    grade = pd.Categorical.from_codes([-1, *RANKS[1:]], levels, ordered=True)
    frame = pd.DataFrame({"x": RANKS + np.random.default_rng(0).normal(size=90), "grade": grade})
    write(frame, train := folder / "train")
    assert main(["fit", str(train), "--model", str(folder / "model"), *OPTIONS.split()]) == 0
    return load(folder / "model")


@pytest.mark.parametrize(
    "write",
    [lambda frame, path: frame.to_parquet(path, row_group_size=25), pd.DataFrame.to_feather],
    ids=["parquet", "feather"],
)
def test_an_ordinal_metric_is_computed_on_the_declared_ranks(tmp_path, write):
    levels = ["low", "middle", "high", "unused"]
    clf = fit(tmp_path, levels, write)
    predicted = [levels.index(label) for label in clf.classes_[clf.oof_proba_.argmax(axis=1)]]
    assert clf.oof_score_ == pytest.approx(-mean_absolute_error(RANKS[1:], predicted))


def test_ordered_integer_labels_keep_their_type(tmp_path):
    clf = fit(tmp_path, [20, 30, 10, 99], pd.DataFrame.to_feather)
    assert clf.classes_.dtype.kind == "i"
    assert clf.classes_.tolist() == [10, 20, 30]
