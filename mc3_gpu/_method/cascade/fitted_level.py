"""One fitted level: its members, how far they agree, and which of them go on."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_host
from mc3_gpu._method.cascade import selection
from mc3_gpu._method.cascade.model import Level, Member, features_above
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.calibration import held_out_blend
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._tables.features.features import Features
from mc3_gpu._target.logit_blend import LogitBlend, log_proba
from mc3_gpu.ops._contingency import mean_over_pairs, pair_scores


@dataclass
class FittedLevel:
    inputs: Inputs
    members: list[CrossFitted]
    lines: list[dict[str, Any]]
    """The leaderboard's lines, also for the candidates that were screened out."""
    selected: list[CrossFitted]
    consensus: float
    helps: bool
    """Whether it gains enough over the levels below for another to be worth trying."""
    pool: LogitBlend | None = None
    """Of the selected members, once a level is to go on top."""

    @property
    def held(self) -> HeldOut:
        return self.inputs.held

    @classmethod
    def of(
        cls,
        members: list[CrossFitted],
        rejected: list[dict[str, Any]],
        inputs: Inputs,
        plan: Plan,
        helps: bool,
    ) -> FittedLevel:
        held, data = inputs.held, inputs.data
        members = [replace(member, outputs=[]) for member in members]
        scores = [member.line(held) for member in members]
        labels = [held.reweighted(m.oof).argmax(axis=1).astype(np.int32) for m in members]
        votes = data.xp.stack(labels, axis=1)
        nmi, agreement = (to_host(scores) for scores in pair_scores(votes, data.n_classes))
        chosen = list(range(len(members)))
        if plan.selection == "greedy":
            by_nmi = plan.diversity == "nmi"
            diversity = (
                selection.nmi_diversity(nmi)
                if by_nmi
                else selection.entropy_diversity(votes, held.truth)
            )
            chosen = selection.greedy([line["auc"] for line in scores], diversity, plan.alpha)
        elif plan.selection == "useful" and data.features.level < plan.max_levels:
            chosen = selection.useful(
                _pool(held, members).weights, [line["log_loss"] for line in scores]
            )
        consensus = mean_over_pairs(nmi if plan.consensus == "nmi" else agreement)
        order = [candidate.name for candidate in plan.candidates(data.features.level)]
        lines = sorted(scores + rejected, key=lambda line: order.index(line["learner"]))
        return cls(inputs, members, lines, [members[i] for i in chosen], consensus, helps)

    def features_above(self, probas: list[Array] | None = None) -> Features:
        """The table with the selected members' meta-features, by default from out of fold."""
        data = self.inputs.data
        if self.pool is None:
            self.pool = _pool(self.held, self.selected)
        if probas is None:
            # Rows without out-of-fold values get a placeholder. No fold above contains them.
            probas = [self.held.spread_out(m.oof, 1 / data.n_classes) for m in self.selected]
        return features_above(data.features, [m.name for m in self.selected], probas, self.pool)

    def as_model(self, top: bool) -> Level:
        members = [Member(m.name, m.models, m.calibration) for m in self.members]
        return (
            Level(members, [], None)
            if top
            else Level(members, [m.name for m in self.selected], self.pool)
        )


def out_of_fold(levels: list[FittedLevel], held: HeldOut) -> list[Array]:
    """Every member's values for the rows of `held`, which all the levels hold out too."""
    return [
        member.oof
        if len(held.rows) == len(level.held.rows)
        else member.oof[level.held.positions(held.rows)]
        for level in levels
        for member in level.members
    ]


def _pool(held: HeldOut, members: list[CrossFitted]) -> LogitBlend:
    return held_out_blend(held, [log_proba(member.oof) for member in members], fit_bias=False)
