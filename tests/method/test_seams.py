"""Nested folds and combining, without a fit around them."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import log_loss

from mc3_gpu._method.cascade.combiners import fit_combiner
from mc3_gpu._method.cascade.leakage_check import merge_inner_folds
from mc3_gpu._method.crossfit.folds import restrict_folds
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer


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


def test_out_of_fold_values_labels_and_folds_are_enough_to_combine():
    rng = np.random.default_rng(0)
    truth = softmax(2 * rng.normal(size=(3000, 2)), axis=1).astype(np.float32)
    y = (rng.random(3000) < truth[:, 1]).astype(np.int32)
    held = HeldOut(
        y, None, deal_folds(3000, 3), Objective(Classes(2), Scorer("neg_log_loss", np.arange(2)))
    )
    combined = fit_combiner("weighted", {(1, "noise"): truth[::-1], (1, "truth"): truth}, held)
    assert (
        dict(zip(combined.combiner.inputs, combined.combiner.contributions, strict=True))[
            1, "truth"
        ]
        > 0.9
    )
    assert -combined.score == pytest.approx(log_loss(y, truth), rel=0.01)


@pytest.mark.parametrize(("noise", "counts"), [(0.02, False), (1.0, True)])
def test_an_upper_level_has_weight_only_on_evidence(noise, counts):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(1000, 2)).astype(np.float32)
    truth = softmax(logits, axis=1)
    blurred = softmax(logits + noise * rng.standard_normal(logits.shape, np.float32), axis=1)
    y = (rng.random(1000) < truth[:, 1]).astype(np.int32)
    held = HeldOut(
        y, None, deal_folds(1000, 3), Objective(Classes(2), Scorer("neg_log_loss", np.arange(2)))
    )
    blend = fit_combiner("weighted", {(1, "own"): blurred, (2, "own"): truth}, held).combiner
    above = dict(zip(blend.inputs, blend.contributions, strict=True)).get((2, "own"), 0)
    assert above > 0.7 if counts else above == 0
