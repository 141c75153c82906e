"""A whole fit, from an encoded table to a cascade."""

from __future__ import annotations

import logging
import warnings
from dataclasses import replace

import numpy as np

from mc3_gpu._cascade.loop import Loop, Run, first_folds
from mc3_gpu._cascade.model import Cascade
from mc3_gpu._cascade.result import Report, conclude
from mc3_gpu._cascade.settings import Entry, Settings
from mc3_gpu._device import with_smaller_chunks
from mc3_gpu._learners.base import Fold, TrainingSet
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.native.prior import Prior
from mc3_gpu._running.checkpoint import Checkpoint
from mc3_gpu._running.progress import Progress
from mc3_gpu._running.threads import Runner, ThreadRunner
from mc3_gpu._views.scaling import Scaler

logger = logging.getLogger("mc3_gpu")


def train(loop: Loop, scaler: Scaler) -> tuple[Cascade, Report]:
    job, settings = loop.job, loop.settings
    folds = first_folds(job, settings)
    _warn_of_gaps(job, settings, folds)
    logger.info("Encoded %d columns.", scaler.width, extra={"stage": "encoding"})
    run = loop.fit(folds) if scaler.width else Run()
    if run.cut_short:
        kept = f"level {len(run.levels)}" if run.levels else "the class prior alone"
        _warn(f"{run.cut_short}, so the model ends with {kept}.")
    if not run.levels:
        entries = [Entry(Prior(), [{}], [{}])]
        settings = replace(settings, entries=entries, max_levels=1, n_iter=1, combiner="weighted")
        runner: Runner = ThreadRunner(1)
        run = Loop(job, settings, runner, Checkpoint(None), Progress(0), Budget()).fit(folds)
    elif loop.budget.expired and settings.combiner == "auto":
        settings = replace(settings, combiner="weighted")  # the quickest to fit
    cascade, report = with_smaller_chunks(lambda: conclude(run, job, settings, scaler))
    logger.info("Out-of-fold score %.4f.", report.score, extra={"stage": "combiner"})
    return cascade, report


def _warn_of_gaps(job: TrainingSet, settings: Settings, folds: list[Fold]) -> None:
    seen = [np.bincount(job.labels[fold.train], minlength=job.n_classes) for fold in folds]
    missing = settings.goal.scorer.classes[np.min(seen, axis=0) == 0].tolist()
    if missing:
        names = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
        _warn(
            f"Some folds have no training rows of class {names}, so its probabilities will be "
            "poor. Add rows of it, or merge it with another class."
        )
    unweighted = [e.learner.name for e in settings.entries if not e.learner.takes_weights]
    if job.weights is not None and unweighted:
        _warn(
            f"These learners take no sample_weight and are fitted without it: {unweighted}. "
            "Their scores and the combiner are still weighted."
        )


def _warn(message: str) -> None:
    warnings.warn(message, UserWarning, stacklevel=4)
