"""A learner's merged fold models predict the plain mean."""

import numpy as np
import pytest

from mc3_gpu._learners.models import Mean
from tests.helpers import blobs, quick, reloaded


@pytest.mark.parametrize("n_classes", [2, 3])
def test_merged_models_give_the_mean_of_the_folds(n_classes, monkeypatch):
    X, y = blobs(150, n_classes)
    model = quick(["additive", "mlp", "boosting", "extra_trees"], max_levels=2).fit(X, y)
    found = [m.learner_proba(rows) for m in (model, reloaded(model)) for rows in (X[:5], X)]
    monkeypatch.setattr("mc3_gpu._method.cascade.model.average_models", Mean)
    expected = reloaded(model).learner_proba(X)
    for probas in found:
        for key, proba in probas.items():
            np.testing.assert_allclose(proba, expected[key][: len(proba)], atol=2e-5)
