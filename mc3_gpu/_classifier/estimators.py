"""The two variants of MC3."""

from __future__ import annotations

from typing import Any, Self

from mc3_gpu._classifier.base import BaseMC3

PAPER: dict[str, Any] = {
    "learners": "paper",
    "protocol": "halves",
    "tuning_cv": 3,
    "selection": "greedy",
    "diversity": "entropy",
    "combiner": "vote",
    "scoring": "accuracy",
}


class MC3RClassifier(BaseMC3):
    """Recursive MC3: learners retrain on each other's probabilities until their consensus settles.

    Parameters
    ----------
    learners : "default", "fast", "best", "extreme", "paper" or list
        A list holds those names, built-in learners, (name, built-in learner) pairs, and your own
        as (name, classifier) or (name, classifier, view), with the view "scaled", "codes" or
        "table". (name, FromColumns(...)) brings in probabilities that were made elsewhere.
    tune : bool or dict
        The built-in grids, none, or {learner: {parameter: values}} for the learners it names.
        A scipy distribution can stand for the values.
    cv : int, splitter or list of (train, test)
        The folds that every level is cross-fitted on.
    tuning_cv : None, int or splitter
        Folds nested within each fold, for tuning. None tunes on `cv`, at no extra fit.
    n_iter : int
        Passes on different folds; each learner keeps the parameters of its best one.
    protocol : "crossfit" or "halves"
        The same folds at every level, or the paper's random halves.
    scoring : str or scorer
        Picks grid points, and the combiner under `combiner="auto"`.
    decision : "argmax" or "scoring"
        `predict` takes the most probable class, or follows a rule fitted to serve `scoring`.
    selection : "useful", "all" or "greedy"
        Whose meta-features the next level sees: those that a pool of the level's learners gives
        weight to, everyone's, or the paper's greedy choice.
    diversity : "entropy" or "nmi"
    alpha : float
        Greedy selection maximises alpha * mean AUC + (1 - alpha) * diversity.
    consensus : "nmi" or "binary"
    tol : float
        The loop stops when consensus changes by less than this between two levels, or when a
        level does not help. With 0 it runs to `max_levels`.
    max_levels : int
    combiner : "weighted", "vote", "fwlc", "fwlc_paper" or "auto"
    refit : "auto", True or False
        With True, each learner is fitted once more on all rows, and that model alone predicts.
        With False, its fold models are averaged. "auto" refits where no fold trains on some rows,
        as in time order.
    device : "auto", "cpu" or "cuda"
    engine : "auto", "cuml", "native" or "sklearn"
        A preference: a learner that it lacks runs on the next engine that has it.
    class_weight : None, "balanced" or dict
        Probabilities, and so decisions, are those of the reweighted classes.
    monotonic_cst : None or dict
        {column: 1 or -1}: the second of two classes gets likelier, or less likely, as a numeric
        column rises. The model is then one level of tree learners.
    time_limit : None or float
        Seconds, after which the fit ends with what has finished.
    n_jobs : int or None
        Threads for the whole fit; -1 is all cores. Results do not depend on it.
    client : None or dask.distributed.Client
    checkpoint : None or path
        A folder of finished learners, from which a killed fit resumes.
    random_state : None, int or RandomState
    verbose : int
        1 shows a progress bar in terminals and notebooks.

    Attributes
    ----------
    classes_ : (l,) labels
    threshold_ : with two classes, the probability above which the second is predicted
        Assign it to move `predict`.
    n_levels_ : int
    consensus_ : (n_levels_,) values from 0 to 1
    oof_proba_ : (n, l) out-of-fold probabilities, NaN where a row was never held out
    oof_learner_proba_ : the same for each learner, by (level, name)
    oof_score_ : `scoring` of `oof_proba_`; higher is better
    folds_ : (n,) the fold that held out each row, or -1
    combiner_ : the combiner in use
    device_ : "cpu" or "cuda"
    """

    _variant = "MC3-R"

    def __init__(
        self,
        learners: Any = "default",
        *,
        tune: Any = True,
        cv: Any = 5,
        tuning_cv: Any = None,
        n_iter: int = 1,
        protocol: str = "crossfit",
        scoring: Any = "neg_log_loss",
        decision: str = "argmax",
        selection: str = "useful",
        diversity: str = "entropy",
        alpha: float = 0.5,
        consensus: str = "nmi",
        tol: float = 0.02,
        max_levels: int = 3,
        combiner: str = "weighted",
        refit: bool | str = "auto",
        device: str = "auto",
        engine: str = "auto",
        class_weight: Any = None,
        monotonic_cst: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = -1,
        client: Any = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        _store_arguments(locals())

    @classmethod
    def from_paper(cls, **params: Any) -> Self:
        """The paper's protocol as ordinary parameter values, which `params` override."""
        # The paper's consensus is (M - 1) / 2 = 3 times ours, so its 0.02 is a third of that here.
        stopping: dict[str, Any] = {"tol": 0.02 / 3, "max_levels": 10}
        return cls(**(PAPER | stopping | params))


class MC3SClassifier(BaseMC3):
    """Single-iteration MC3: two levels, whatever the consensus.

    Parameters and attributes are those of `MC3RClassifier`, less `consensus`, `tol` and
    `max_levels`.
    """

    _variant = "MC3-S"

    def __init__(
        self,
        learners: Any = "default",
        *,
        tune: Any = True,
        cv: Any = 5,
        tuning_cv: Any = None,
        n_iter: int = 1,
        protocol: str = "crossfit",
        scoring: Any = "neg_log_loss",
        decision: str = "argmax",
        selection: str = "useful",
        diversity: str = "entropy",
        alpha: float = 0.5,
        combiner: str = "weighted",
        refit: bool | str = "auto",
        device: str = "auto",
        engine: str = "auto",
        class_weight: Any = None,
        monotonic_cst: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = -1,
        client: Any = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: int = 0,
    ) -> None:
        _store_arguments(locals())

    @classmethod
    def from_paper(cls, **params: Any) -> Self:
        """The paper's protocol as ordinary parameter values, which `params` override."""
        return cls(**(PAPER | params))


def _store_arguments(arguments: dict[str, Any]) -> None:
    estimator = arguments["self"]
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})
