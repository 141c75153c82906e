"""Selection, nested folds and tuning within a level."""

import itertools

import numpy as np
import pytest

from mc3_gpu import MC3RClassifier
from mc3_gpu._method.cascade.fitted_level import entropy_diversity, nmi_diversity, select_greedily
from mc3_gpu._method.cascade.leakage_check import merge_inner_folds
from mc3_gpu._method.crossfit.folds import restrict_folds
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import metrics
from tests.helpers import Spy, base_table, spied


def test_entropy_diversity_is_the_plain_formula():
    rng = np.random.default_rng(0)
    labels, y = rng.integers(2, size=(50, 5)), rng.integers(2, size=50)
    diversity = entropy_diversity(labels, metrics.EvaluationSet(y, None, np))
    for m in (2, 3, 4, 5):
        right = [sum(labels[row, i] == y[row] for i in range(m)) for row in range(50)]
        expected = np.mean([min(c, m - c) / (m - np.ceil(m / 2)) for c in right])
        assert diversity(list(range(m))) == pytest.approx(expected)


def test_greedy_trades_quality_for_diversity():
    quality = [0.90, 0.89, 0.80, 0.50]
    nmi = np.ones((4, 4))
    for (i, j), value in zip(
        itertools.combinations(range(4), 2), [1, 0.5, 0.6, 0.5, 0.6, 0.6], strict=True
    ):
        nmi[i, j] = nmi[j, i] = value
    # J: {0} 0.45, {0, 2} 0.675, {0, 1, 2} 0.598, {0, 2, 3} 0.583.
    assert select_greedily(quality, nmi_diversity(nmi), 0.5) == [0, 2]
    assert select_greedily(quality, nmi_diversity(nmi), 1.0) == [0]


def deal_folds(n, count):
    rows = np.arange(n)
    return [Fold(k, rows[rows % count != k], rows[rows % count == k]) for k in range(count)]


@pytest.mark.parametrize(("across", "fits"), [(True, 10), (False, 20)])
def test_nested_models_see_neither_the_outer_fold_nor_the_rows_they_predict(across, fits):
    outer = deal_folds(50, 5)
    folds, parts = merge_inner_folds(
        {f.number: restrict_folds(outer, f.train, 50) for f in outer}, across
    )
    assert [fold.number for fold in folds] == list(range(fits))
    for own in outer:
        assert sorted(row for rows, _ in parts[own.number] for row in rows) == own.train.tolist()
        for rows, fold in parts[own.number]:
            assert set(rows) <= set(fold.test) and not set(fold.train) & {*rows, *own.test}


def test_large_tables_are_tuned_on_a_sample(monkeypatch):
    monkeypatch.setattr("mc3_gpu._method.crossfit.tasks.MAX_TUNING_ROWS", 90)
    grid = {"logistic": {"C": [1e-6, 1.0]}}
    learners = ["logistic", ("spy", Spy())]
    model = MC3RClassifier(learners, tune=grid | {"spy": {"C": [1e-6, 1.0]}}, cv=3, max_levels=1)
    sizes = sorted(len(call["train"]) for call in spied(model, *base_table(600)))
    assert sizes[-3:] == [400] * 3
    assert max(sizes[:-3]) <= 90
    assert model.leaderboard()[:-1]["params"].tolist() == [{"C": 1.0}] * 2
