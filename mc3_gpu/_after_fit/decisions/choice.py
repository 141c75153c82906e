"""The `decision` parameter: whether `predict` follows a rule that is fitted to `scoring`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions.rule import DecisionRule
from mc3_gpu._after_fit.decisions.search import Search
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.warn import ignore_warnings, warn_user

DECISIONS = ("auto", "argmax", "scoring")
# "auto" takes a rule that improves the score by this fraction, even where chance could explain it.
LARGE_GAIN = 0.02


def check_decision(decision: Any) -> None:
    if not (isinstance(decision, str) and decision in DECISIONS):
        raise ValueError(f"decision={decision!r} is unknown. Use one of {DECISIONS}.")


def choose_rule(
    decision: str, scorer: Scorer, held_out: Callable[[], tuple[np.ndarray, EvaluationSet]]
) -> DecisionRule | None:
    """Return the rule for `predict`, or None for the most probable class.

    `held_out` fetches out-of-fold probabilities and their labels to the host.
    """
    if decision == "argmax" or (decision == "auto" and scorer.scoring == "accuracy"):
        return None
    if not scorer.reads_labels:
        if decision == "scoring":
            warn_user(
                f'decision="scoring" changes nothing, since scoring={scorer.scoring!r} judges '
                'probabilities. Pass a metric of labels, such as "f1" or "balanced_accuracy".'
            )
        return None
    proba, truth = held_out()
    with ignore_warnings():  # scorers complain of classes that are never predicted
        search = Search(scorer, proba, truth.labels, truth.weights)
        if decision == "auto" and search.ignores_a_class():
            return None
        gains = search.tuned(search.by_formula())
        if decision == "auto" and not _beats_argmax(search, gains):
            return None
    if len(called := np.unique(search.called(gains))) == 1:
        warn_user(
            f"scoring={scorer.scoring!r} is served best by calling every row "
            f"{scorer.classes[called].tolist()[0]!r}, so predict does. If that is not what you "
            "want, use a metric that counts both kinds of mistake."
        )
    return DecisionRule(gains)


def _beats_argmax(search: Search, gains: np.ndarray) -> bool:
    before, after = search.score(search.argmax), search.score(gains)
    return after - before > LARGE_GAIN * abs(before) or search.clearly_better(gains, search.argmax)
