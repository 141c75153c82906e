"""`python -m bench counts`, and the launches and waits of the loop that makes most of them."""

from contextlib import nullcontext

import numpy as np

from bench.suites import counts
from bench.synthetic import generate
from mc3_gpu._learners.boosting import BoostedTrees
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.native import mlp
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes


def launches(counters):
    return counters.operations.total() + counters.launches.total()


def test_every_launch_and_wait_is_charged_to_some_part(standin, monkeypatch):
    monkeypatch.setattr(counts, "installed", lambda: nullcontext(standin))
    monkeypatch.setitem(BoostedTrees.defaults, "max_iter", 2)
    learners = ["lda", "knn", "boosting"]
    parts = counts.measure(*generate("susy", 190), learners=learners).groupby("part").sum()
    assert set(parts.index) == {"cascade", *learners}
    assert parts["launches"].sum() == launches(standin.counters)
    assert parts["waits"].sum() == standin.counters.syncs


def test_the_light_fit_finds_all_that_it_shrinks():
    with counts._shrink_learners():
        assert BoostedTrees.defaults["max_iter"] == 16
    assert BoostedTrees.defaults["max_iter"] > 16


def test_a_step_of_the_network_takes_few_launches_and_no_wait(standin, monkeypatch):
    X, rows = standin.asarray(np.random.default_rng(0).random((30, 3), np.float32)), np.arange(30)
    data = TrainingSet(Features(X, X, (0, 0, 0)), (rows % 2).astype(np.int32), Classes(2))
    folds = [Fold(k, rows[rows % 3 != k], rows[rows % 3 == k]) for k in range(3)]

    def cost(steps):
        monkeypatch.setattr(mlp, "STEPS_PER_CHECK", (steps, steps))
        standin.counters.reset()
        mlp.Mlp().fit(data, folds, [{"hidden_layer_sizes": (4, 4), "max_iter": 1}], Budget())
        return np.array([launches(standin.counters), standin.counters.syncs])

    cost(4)  # the labels are uploaded once
    more_launches, more_waits = (cost(16) - cost(8)) / 8
    assert 8 < more_launches <= 18 and more_waits == 0


def test_a_large_table_s_batches_cover_each_fold_s_own_rows_without_uploads(standin):
    X, rows = standin.zeros((60, 1), np.float32), np.arange(60, dtype=np.int32)
    data = TrainingSet(Features(X, X, (0,)), rows % 2, Classes(2))
    folds = [Fold(0, rows[20:], rows[:20]), Fold(1, rows[:30], rows[30:])]
    draws = mlp._draw_batches(data, folds, [data.rng(0), data.rng(1)], 2, 4)
    next(draws)
    standin.counters.reset()
    drawn = np.concatenate([next(draws).get() for _ in range(500)])
    assert standin.counters.uploads == []
    for own, fold in zip(drawn.transpose(1, 0, 2), folds, strict=True):
        found, times = np.unique(own, return_counts=True)
        assert np.array_equal(found, fold.train) and times.max() < 2 * times.min()
