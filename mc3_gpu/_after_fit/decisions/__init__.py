"""From probabilities to classes, in the way that serves the user's metric."""

from mc3_gpu._after_fit.decisions.choice import check_decision, choose_rule
from mc3_gpu._after_fit.decisions.rule import Rule, decide, score_under

__all__ = ["Rule", "check_decision", "choose_rule", "decide", "score_under"]
