"""Cross-fits candidates on a runner, within a budget, and keeps each task as it finishes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import EARLY_STOPPING_ROWS
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.pretrained.base import Pretrained
from mc3_gpu._method.crossfit.blending import compute_combined_losses, screen_candidates
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import CrossFitted, Outcome, Task
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.checkpoint import Checkpoint
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import Runner
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target.metrics import Gain

# Optional candidates leave this fraction of a time limit to the levels above and the combiner.
RESERVE = 0.15
MIN_SCREENING_ROWS = 100


@dataclass
class CrossFitter:
    """Runs the tasks of all levels of one fit, and screens out candidates that add nothing."""

    runner: Runner
    budget: Budget = field(default_factory=Budget)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(None))
    progress: Progress = field(default_factory=lambda: Progress(0))
    late: list[str] = field(default_factory=list)
    """The candidates, optional ones aside, that did not finish in time."""
    _runs: int = 0
    """A rerun makes the same runs in the same order, so this numbers them for the checkpoint."""
    seconds: float = 0.0
    """The time of all tasks so far."""
    _first_folds: dict[Candidate, list[Outcome]] = field(default_factory=dict)
    """The first folds of the candidates whose other folds are running."""

    def fit(
        self, candidates: list[Candidate], inputs: Inputs, below: Sequence[Array] = ()
    ) -> tuple[list[CrossFitted], list[dict[str, Any]]]:
        """Return the members that finish in time, and leaderboard rows for those screened out.

        A `screened` candidate is fitted on one fold first, and goes on only if it improves a blend
        of the others and of `below`, the out-of-fold predictions of lower levels.
        """
        held, folds = inputs.held, inputs.folds
        early, later = _split_for_screening(inputs)
        to_screen = [c for c in candidates if _is_worth_screening(c, inputs, early)]
        done = self._run({c: early if c in to_screen else folds for c in candidates}, inputs)
        members = {
            c: CrossFitted.from_outcomes(c, done[c], held) for c in done if c not in to_screen
        }
        rejected = []
        if tried := sorted((c for c in to_screen if c in done), key=_rank_for_dropping):
            first = HeldOut.from_data(inputs.data, early, inputs.objective)
            on_first = {c.name: CrossFitted.from_outcomes(c, done[c], first) for c in tried}
            positions = held.positions(first.rows)
            baselines = [oof[positions] for oof in (*below, *(m.oof for m in members.values()))]
            passed = screen_candidates({n: m.oof for n, m in on_first.items()}, baselines, first)
            rejected = [
                m.make_leaderboard_row(first) for name, m in on_first.items() if name not in passed
            ]
            self._first_folds = done
            rest = self._run({c: later for c in tried if c.name in passed}, inputs)
            self._first_folds = {}
            members |= {c: CrossFitted.from_outcomes(c, done[c] + rest[c], held) for c in rest}
        rejected += [
            members.pop(c).make_leaderboard_row(held)
            for c in _find_useless_pretrained(members, held)
        ]
        return [members[c] for c in candidates if c in members], rejected

    def _run(
        self, work: dict[Candidate, list[Fold]], inputs: Inputs
    ) -> dict[Candidate, list[Outcome]]:
        """Fit each candidate on its folds, and return the outcomes of those that finish in time.

        Tasks are taken from the checkpoint where possible, and stored in it as they finish.
        """
        self._runs += 1
        tasks = [
            Task(candidate, [fold.number for fold in batch])
            for candidate, folds in work.items()
            for batch in inputs.group_folds(candidate, folds)
        ]
        found = {task: self.checkpoint.load(self._runs, task, inputs.data.xp) for task in tasks}
        waiting, budget = [task for task in tasks if found[task] is None], self.budget
        if any(task.candidate.optional for task in waiting) and math.isfinite(budget.seconds_left):
            budget = replace(
                budget, deadline=budget.deadline - RESERVE * max(0, budget.seconds_left)
            )
        total = sum(task.cost for task in waiting)
        title = f"Level {inputs.data.features.level}{', other folds' if self._first_folds else ''}"
        n_folds = sum(len(task.fold_numbers) for task in waiting)
        with self.progress.bar(title, n_folds, "fits") as add_progress:

            def finished(task: Task, outcome: Outcome) -> None:
                """Record a finished task, show the progress, and store it in the checkpoint."""
                found[task] = outcome
                self._show_progress(task.candidate, found, inputs)
                add_progress(task.cost / total, len(task.fold_numbers))
                if not outcome.past_soft_deadline:
                    self.checkpoint.save(self._runs, task, outcome)

            if waiting:
                self.runner.run(inputs, waiting, budget, finished)
        if any(outcome is None or outcome.past_soft_deadline for outcome in found.values()):
            self.checkpoint = Checkpoint(None)  # what follows would not be what a rerun finds
        self.seconds += sum(outcome.seconds for outcome in found.values() if outcome)
        late = {task.candidate for task in tasks if found[task] is None}
        self.late += [c.name for c in late if not c.optional]
        return {
            c: [outcome for task, outcome in found.items() if outcome and task.candidate is c]
            for c in work
            if c not in late
        }

    def _show_progress(
        self, candidate: Candidate, found: dict[Task, Outcome | None], inputs: Inputs
    ) -> None:
        """Show the candidate's name, with its score once it has been through every fold."""
        if not self.progress.shows_scores:
            return
        self.progress.show_learner(candidate.name)
        own = [o for task, o in found.items() if o and task.candidate is candidate]
        own, held = self._first_folds.get(candidate, []) + own, inputs.held
        if {fold.number for fold in held.folds} <= {n for o in own for n in o.fold_numbers}:
            score = held.score(CrossFitted.from_outcomes(candidate, own, held).oof)
            name = held.objective.scorer.scoring
            name = name if isinstance(name, str) else "score"
            self.progress.show_score(inputs.data.features.level, candidate.name, name, score)


def _split_for_screening(inputs: Inputs) -> tuple[list[Fold], list[Fold]]:
    """Return the fold to screen on, or a quarter of many small ones, and the other folds.

    In time order the latest comes first, since only its training rows are like the refit's.
    """
    folds = inputs.folds
    if inputs.data.timeline is not None:
        folds = sorted(folds, key=lambda fold: -len(fold.train))
    count = 1 if len(folds[0].test) >= EARLY_STOPPING_ROWS else max(1, len(folds) // 4)
    return folds[:count], folds[count:]


def _is_worth_screening(candidate: Candidate, inputs: Inputs, early: list[Fold]) -> bool:
    """Return whether the `early` folds hold enough rows to judge by, and cost less than all."""
    n_rows = sum(len(fold.test) for fold in early)
    if not candidate.screened or len(early) == len(inputs.folds):
        return False
    if n_rows < (EARLY_STOPPING_ROWS if candidate.main else MIN_SCREENING_ROWS):
        return False
    # Folds that share a task share its work, unless they only stop together, as on a CPU.
    only_stop_together = candidate.learner.stops_early and inputs.data.xp is np
    return only_stop_together or len(inputs.group_folds(candidate, inputs.folds)) > 1


def _rank_for_dropping(candidate: Candidate) -> tuple[bool, float]:
    """Sort the main candidates last, and otherwise the slowest first."""
    return candidate.main, -candidate.learner.cost


def _find_useless_pretrained(
    members: dict[Candidate, CrossFitted], held: HeldOut
) -> list[Candidate]:
    """List the pretrained members that do not clearly beat the prior, unless that is every member.

    They are slow on every new row, and a blend would give them weight just to soften the others.
    """
    tried = [c for c in members if c.screened and isinstance(c.learner, Pretrained)]
    if not tried:
        return []
    prior = held.target.to_prediction(held.xp.tile(held.prior, (len(held.rows), 1)))
    chance = compute_combined_losses(held, [prior])
    gains = {
        c: Gain.between(chance, compute_combined_losses(held, [members[c].oof])) for c in tried
    }
    useless = [c for c in tried if not gains[c].is_clear()]
    return useless if len(useless) < len(members) else []
