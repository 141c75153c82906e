"""One fitted level: its members, how far they agree, and which of them feed the next level."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._method.cascade.model import Level, Member, add_meta_features
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import CrossFitted
from mc3_gpu._tables.features.features import Features
from mc3_gpu._target import ScoreBlend
from mc3_gpu._target.base import MIN_BLEND_WEIGHT
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu.ops._contingency import mean_over_pairs, pair_scores

# With fewer members than this, the table outweighs the meta-features and consensus falls.
MIN_SELECTED = 3

Diversity = Callable[[list[int]], float]
"""Measures how much the members at these positions differ, from 0 to 1."""


@dataclass
class FittedLevel:
    """A level during the fit, with its training rows and out-of-fold predictions."""

    inputs: Inputs
    members: list[CrossFitted]
    leaderboard: list[dict[str, Any]]
    """A row for each member, and for each candidate that was screened out."""
    selected: list[CrossFitted]
    consensus: float
    helps: bool
    """Whether it gains enough over the levels below for another to be worth trying."""
    blend: ScoreBlend | None = None
    """Gives the next level its initial scores. It is fitted when that level is built."""

    @property
    def held(self) -> HeldOut:
        """The rows that this level's folds hold out."""
        return self.inputs.held

    @classmethod
    def from_members(
        cls,
        members: list[CrossFitted],
        rejected: list[dict[str, Any]],
        inputs: Inputs,
        plan: Plan,
        helps: bool,
    ) -> FittedLevel:
        """Score the members, measure their consensus, and select those that feed the next level.

        `rejected` has the leaderboard rows of the candidates that were screened out.
        """
        held, target, number = inputs.held, inputs.data.target, inputs.data.features.level
        members = [replace(member, outputs=[]) for member in members]
        rows = [member.make_leaderboard_row(held) for member in members]
        votes = held.xp.stack(
            [target.predict_strata(held.reweight(m.oof)) for m in members], axis=1
        )
        nmi, agreement = (to_host(scores) for scores in pair_scores(votes, target.n_strata))
        chosen = list(range(len(members)))
        if plan.selection == "greedy":
            by_nmi = plan.diversity == "nmi"
            diversity = nmi_diversity(nmi) if by_nmi else entropy_diversity(votes, held.evaluation)
            chosen = select_greedily([row["auc"] for row in rows], diversity, plan.alpha)
        elif plan.selection == "useful" and number < plan.max_levels:
            losses = [row[target.loss_name] for row in rows]
            chosen = select_useful(_fit_score_weights(held, members).weights, losses)
        consensus = mean_over_pairs(nmi if plan.consensus == "nmi" else agreement)
        order = [candidate.name for candidate in plan.candidates(number)]
        rows = sorted(rows + rejected, key=lambda row: order.index(row["learner"]))
        return cls(inputs, members, rows, [members[i] for i in chosen], consensus, helps)

    def expand_selected(self) -> list[Array]:
        """Return the selected members' out-of-fold predictions for all training rows.

        Rows that were never held out get a placeholder. No fold of a higher level contains them.
        """
        return [self.held.expand(m.oof, self.held.target.placeholder) for m in self.selected]

    def build_next_features(self, predictions: list[Array] | None = None) -> Features:
        """Add the selected members' `predictions`, by default those out of fold, to the table."""
        if self.blend is None:
            self.blend = _fit_score_weights(self.held, self.selected)
        data, names = self.inputs.data, [member.name for member in self.selected]
        predictions = predictions or self.expand_selected()
        return add_meta_features(data.features, data.target, names, predictions, self.blend)

    def to_model(self, is_top: bool) -> Level:
        """Return the part of this level that prediction needs."""
        members = [Member(m.name, m.models, m.calibration) for m in self.members]
        if is_top:
            return Level(members, [], None)
        return Level(members, [m.name for m in self.selected], self.blend)


def collect_out_of_fold(levels: list[FittedLevel], held: HeldOut) -> list[Array]:
    """List every member's predictions for the rows of `held`, which all `levels` hold out too."""
    return [
        member.oof
        if len(held.rows) == len(level.held.rows)
        else member.oof[level.held.positions(held.rows)]
        for level in levels
        for member in level.members
    ]


def _fit_score_weights(held: HeldOut, members: list[CrossFitted]) -> ScoreBlend:
    """Fit a weighted sum, without a bias, of the members' out-of-fold raw scores."""
    return held.fit_calibration([held.target.to_raw_scores(m.oof) for m in members], fit_bias=False)


def select_useful(blend_weights: list[float], losses: list[float]) -> list[int]:
    """Return the positions of the best few members, and of any with a noticeable blend weight."""
    least = MIN_BLEND_WEIGHT * sum(blend_weights)
    best = np.argsort(losses, kind="stable")[:MIN_SELECTED]
    return [i for i, weight in enumerate(blend_weights) if weight > least or i in best]


def select_greedily(quality: list[float], diversity: Diversity, alpha: float) -> list[int]:
    """Select members as the paper does, and return their positions.

    Starting from the best, it adds whichever most raises the objective
    J = alpha * mean quality + (1 - alpha) * diversity, until none does.
    """

    def compute_objective(subset: list[int]) -> float:
        mean_quality = float(np.mean([quality[i] for i in subset]))
        return alpha * mean_quality + (1 - alpha) * diversity(subset)

    chosen = [int(np.argmax(quality))]
    value = alpha * quality[chosen[0]]
    while rest := [i for i in range(len(quality)) if i not in chosen]:
        options = {i: compute_objective([*chosen, i]) for i in rest}
        best = max(options, key=options.__getitem__)
        if options[best] <= value:
            break
        chosen.append(best)
        value = options[best]
    return sorted(chosen)


def nmi_diversity(nmi: np.ndarray) -> Diversity:
    """Define diversity as 1 minus the mean normalised mutual information (members, members)."""
    return lambda subset: 1 - mean_over_pairs(nmi[np.ix_(subset, subset)])


def entropy_diversity(votes: Array, evaluation: EvaluationSet) -> Diversity:
    """Define diversity as Kuncheva's entropy measure of the predicted classes (rows, members)."""
    xp = array_namespace(votes)
    right = xp.ascontiguousarray((votes == evaluation.y[:, None]).T).astype(np.int16)

    def measure(subset: list[int]) -> float:
        m, count = len(subset), sum(right[i] for i in subset)
        return evaluation.mean(xp.minimum(count, m - count)) / (m - math.ceil(m / 2))

    return measure
