"""`MC3SClassifier`: single-iteration MC3, which always fits two levels."""

from __future__ import annotations

import inspect
import re
from typing import Any

from mc3_gpu._estimators.mc3_classifier import BaseMC3Classifier
from mc3_gpu._estimators.mc3r import MC3RClassifier
from mc3_gpu._utils.serializable import set_module


@set_module("mc3_gpu")
class MC3SClassifier(BaseMC3Classifier):
    """An ensemble for tables, whose learners retrain once on each other's probabilities.

    This is single-iteration MC3: it fits two levels, whatever their consensus. Its parameters and
    attributes are those of `MC3RClassifier`, less `consensus`, `tol` and `max_levels`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3SClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3SClassifier(["logistic", "knn"], random_state=0).fit(X, y)
    >>> clf.n_levels_
    2
    >>> clf.predict(X[::50]).tolist()
    [0, 1, 2]
    """

    _variant = "MC3-S"

    def __init__(
        self,
        learners: Any = "default",
        *,
        tune: Any = True,
        cv: Any = 5,
        time: str | int | None = None,
        horizon: Any = 0,
        tuning_cv: Any = None,
        n_iter: int = 1,
        protocol: str = "crossfit",
        scoring: Any = "neg_log_loss",
        decision: str = "auto",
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
        verbose: int | str = "auto",
    ) -> None:
        self.learners = learners
        self.tune = tune
        self.cv = cv
        self.time = time
        self.horizon = horizon
        self.tuning_cv = tuning_cv
        self.n_iter = n_iter
        self.protocol = protocol
        self.scoring = scoring
        self.decision = decision
        self.selection = selection
        self.diversity = diversity
        self.alpha = alpha
        self.combiner = combiner
        self.refit = refit
        self.device = device
        self.engine = engine
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.client = client
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose


def _copy_docstring_sections(source: type, target: type) -> None:
    """Copy the attributes of `source`, and the parameters that both have, into `target.__doc__`."""
    if source.__doc__ is None or target.__doc__ is None:  # under python -OO
        return
    text, own = inspect.cleandoc(source.__doc__), inspect.cleandoc(target.__doc__)
    shared = text[text.index("Parameters\n---") : text.index("Examples\n---")]
    for name in inspect.signature(source).parameters.keys() - inspect.signature(target).parameters:
        shared = re.sub(rf"^{name} : .*\n(    .*\n)*", "", shared, flags=re.MULTILINE)
    target.__doc__ = own.replace("Examples\n---", shared + "Examples\n---")


_copy_docstring_sections(MC3RClassifier, MC3SClassifier)
