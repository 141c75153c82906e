"""From probabilities to decisions: rules that serve a metric, recalibration and prediction sets."""

from mc3_gpu._after_fit.decisions.rule import DecisionRule, decide, score_with_rule
from mc3_gpu._after_fit.decisions.search import DECISIONS, choose_rule

__all__ = ["DECISIONS", "DecisionRule", "choose_rule", "decide", "score_with_rule"]
