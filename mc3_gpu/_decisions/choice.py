"""The `decision` parameter: fits a rule, or warns that one would help."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._crossfit.metrics import Scorer, Truth
from mc3_gpu._decisions.rule import Rule
from mc3_gpu._decisions.search import Search
from mc3_gpu._warn import warn_user

DECISIONS = ("argmax", "scoring")
# Argmax serves a metric badly if a rule adds this share to its score.
WORTH_A_WARNING = 0.02


def check_decision(decision: Any) -> None:
    if not (isinstance(decision, str) and decision in DECISIONS):
        raise ValueError(f"decision={decision!r} is unknown. Use one of {DECISIONS}.")


def choose_rule(
    decision: str, scorer: Scorer, held_out: Callable[[], tuple[np.ndarray, Truth]]
) -> Rule | None:
    """The rule that `predict` is to follow. `held_out` fetches out-of-fold values to the host."""
    wanted = decision == "scoring"
    if not wanted and scorer.scoring == "accuracy":
        return None
    if not scorer.reads_labels:
        if wanted:
            warn_user(
                f'decision="scoring" changes nothing, since scoring={scorer.scoring!r} judges '
                'probabilities. Pass a metric of labels, such as "f1" or "balanced_accuracy".'
            )
        return None
    proba, truth = held_out()
    with warnings.catch_warnings(action="ignore"):  # scorers complain of classes never called
        search = Search(scorer, proba, truth.labels, truth.weights)
        gains = search.tuned(search.by_formula()) if wanted else search.by_formula()
        before, after = search.score(search.argmax), search.score(gains)
        missed = not wanted and after - before > WORTH_A_WARNING * abs(before)
        missed = missed and search.clearly_better(gains, search.argmax)
    if missed:
        warn_user(
            f"predict takes the most probable class, which serves scoring={scorer.scoring!r} "
            f"badly: {before:.3g} out of fold, where a fitted threshold or rule gives {after:.3g}. "
            'Pass decision="scoring".'
        )
    if wanted and len(called := np.unique(search.called(gains))) == 1:
        warn_user(
            f"scoring={scorer.scoring!r} is served best by calling every row "
            f"{scorer.classes[called].tolist()[0]!r}, so predict does. If that is not what you "
            "want, use a metric that counts both kinds of mistake."
        )
    return Rule(gains) if wanted else None
