"""Decides which cuML and XGBoost learners work on this machine, by self-testing each once."""

from __future__ import annotations

import functools
import logging
import warnings
from collections.abc import Sequence

from mc3_gpu._learners import lightgbm_engine, native, sklearn_engine
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.cuml_engine import learners
from mc3_gpu._learners.cuml_engine.boosting import (
    Boosting,
    BoostingRegressor,
    supports_grid,
    xgboost_problem,
)
from mc3_gpu._learners.cuml_engine.learners import Forest, Knn, Logistic, NaiveBayes, Sgd, Svm, Tree
from mc3_gpu._learners.cuml_engine.library import Absent, cuml_problem
from mc3_gpu._learners.self_test import run_self_test

logger = logging.getLogger("mc3_gpu")

LEARNERS: dict[str, type[Learner]] = {
    cls.name: cls for cls in (Logistic, Svm, Sgd, Knn, NaiveBayes, Tree, Forest, Boosting)
}
REFERENCES: dict[str, type[Learner]] = {
    **sklearn_engine.NATIVE_EQUIVALENTS,
    **{c.name: c for c in (sklearn_engine.Tree, sklearn_engine.Forest, lightgbm_engine.Boosting)},
}
"""The CPU learner that each of `LEARNERS` is compared with in its self-test."""
REGRESSORS: dict[str, tuple[type[Learner], type[Learner]]] = {
    "linear": (learners.Ridge, sklearn_engine.Ridge),
    "knn": (learners.KnnRegressor, native.KnnRegressor),
    "tree": (learners.TreeRegressor, sklearn_engine.TreeRegressor),
    "forest": (learners.ForestRegressor, sklearn_engine.ForestRegressor),
    "boosting": (BoostingRegressor, lightgbm_engine.BoostingRegressor),
}
"""Each learner of a number, and the CPU learner that it is compared with."""
# cuML's SGD has open accuracy bugs, and XGBoost waits for the host at every level of every tree.
ONLY_IF_REQUESTED = ("sgd", "boosting")


def find_learner(
    name: str, requested: bool, grid: Sequence[Params] = (), regression: bool = False
) -> Learner | None:
    """Return the cuML or XGBoost learner called `name`, or None if it cannot run `grid` here.

    The first call for a name runs its self-test. `requested` is True under engine="cuml", which
    warns once if cuML is unusable, and False under engine="auto".
    """
    if name in ONLY_IF_REQUESTED and not requested:
        return None
    known = {key: pair[0] for key, pair in REGRESSORS.items()} if regression else LEARNERS
    if name not in known or (regressor_problem if regression else learner_problem)(name):
        if requested and (problem := cuml_problem()) is not None:
            _warn_once(problem)
        return None
    return known[name]() if name != "boosting" or supports_grid(grid) else None


def library_problem(name: str) -> str | None:
    """Return why the library behind the learner `name` cannot be used, or None if it can."""
    return xgboost_problem() if name == "boosting" else cuml_problem()


@functools.cache
def learner_problem(name: str) -> str | None:
    """Return why the learner `name` cannot be used, or None if it passes its self-test."""
    return _find_problem(name, LEARNERS[name], REFERENCES[name])


@functools.cache
def regressor_problem(name: str) -> str | None:
    """Return why the regressor `name` cannot be used, or None if it passes its self-test."""
    return _find_problem(name, *REGRESSORS[name])


def _find_problem(name: str, learner: type[Learner], reference: type[Learner]) -> str | None:
    """Check the library, run the self-test, and log any problem that they find."""
    problem = library_problem(name) or run_self_test(learner(), reference())
    if problem is not None:
        level = logging.INFO if isinstance(problem, Absent) else logging.WARNING
        logger.log(level, "Learner %r takes its next engine: %s.", name, problem)
    return problem


@functools.cache
def _warn_once(problem: str) -> None:
    """Warn, once per distinct `problem`, that engine="cuml" falls back to other engines."""
    warnings.warn(
        f'engine="cuml" cannot be honoured, because {problem}. Other engines take over. Install '
        'the extra cuda12 or cuda13 and run `mc3 doctor`, or pass engine="auto".',
        stacklevel=2,
    )
