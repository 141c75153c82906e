"""A new built-in learner takes one module, such as this one, and one registration."""

from dataclasses import dataclass

import numpy as np
from sklearn.neighbors import NearestCentroid

from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.base import Learner, predict_held_out
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._utils.serializable import serializable
from tests.helpers import blobs, reloaded


@serializable("test_centres")
@dataclass(eq=False)
class Centres:
    centres: np.ndarray
    power: float

    def predict(self, features):
        return -(np.abs(features.scaled[:, None] - self.centres) ** self.power).sum(axis=2)


class Centroid(Learner):
    name = "centroid"
    engine = "native"
    returns_scores = True
    defaults = {"power": 2}
    grid = {"power": [1, 2]}

    def fit(self, data, folds, grid, budget):
        X, classes = data.features.scaled, range(data.n_classes)
        centres = [
            np.stack([X[f.train[data.host_y[f.train] == k]].mean(axis=0) for k in classes])
            for f in folds
        ]
        models = [
            [Centres(c, point["power"]) for c in centres] for point in self.fill_defaults(grid)
        ]
        return predict_held_out(data, folds, models)


def test_it_is_tuned_fitted_at_every_level_saved_and_loaded(monkeypatch):
    monkeypatch.setitem(BUILT_IN, "centroid", Centroid)
    X, y = blobs()
    model = MC3RClassifier(["centroid"], max_levels=2, random_state=0).fit(X, y)
    assert [set(params) for params in model.leaderboard()[:-1]["params"]] == [{"power"}] * 2
    assert model.score(X, y) > NearestCentroid().fit(X, y).score(X, y) - 0.05
    np.testing.assert_array_equal(reloaded(model).predict_proba(X), model.predict_proba(X))
