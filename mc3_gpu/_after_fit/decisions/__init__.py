"""From probabilities to classes, in the way that serves the user's metric."""

from mc3_gpu._after_fit.decisions.choice import check_decision, choose_rule
from mc3_gpu._after_fit.decisions.rule import DecisionRule, decide, score_with_rule

__all__ = ["DecisionRule", "check_decision", "choose_rule", "decide", "score_with_rule"]
