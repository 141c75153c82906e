"""The class prior: the model when no column varies, or when no learner finished in time."""

from __future__ import annotations

import numpy as np

from mc3_gpu._learners.base import FoldFit, Learner, Params, evaluate
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Constant
from mc3_gpu._tables.features.training_set import Fold, TrainingSet


class Prior(Learner):
    name = "prior"
    engine = "native"

    def fit(
        self, data: TrainingSet, folds: list[Fold], grid: list[Params], budget: Budget
    ) -> list[list[FoldFit]]:
        counts = np.bincount(data.labels, data.weights, minlength=data.n_classes)
        model = Constant(data.to_device((counts / counts.sum()).astype(np.float32)))
        return evaluate(data, folds, [[model] * len(folds)])
