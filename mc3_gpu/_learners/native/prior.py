"""The class prior: the model when no column varies, or when no learner finished in time."""

from __future__ import annotations

import numpy as np

from mc3_gpu._learners.base import Fold, FoldFit, Job, Learner, Params, evaluate
from mc3_gpu._learners.models import Constant


class Prior(Learner):
    name = "prior"
    engine = "native"

    def fit(self, job: Job, folds: list[Fold], grid: list[Params]) -> list[list[FoldFit]]:
        counts = np.bincount(job.labels, job.weights, minlength=job.n_classes)
        model = Constant(job.index((counts / counts.sum()).astype(np.float32)))
        return evaluate(job, folds, [[model] * len(folds)])
