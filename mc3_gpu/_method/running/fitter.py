"""Cross-fits candidates on a runner, within a budget, and keeps each task as it finishes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mc3_gpu._device import Array
from mc3_gpu._learners.base import EARLY_STOPPING_ROWS
from mc3_gpu._learners.budget import Budget
from mc3_gpu._method.crossfit.blending import screen_candidates
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._method.crossfit.tasks import Outcome, Task
from mc3_gpu._method.crossfit.worth import no_better_than_chance
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.checkpoint import Checkpoint
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import Runner
from mc3_gpu._tables.features.training_set import Fold

# Optional candidates leave this share of a time limit to the levels above and the combiner.
RESERVE = 0.15


@dataclass
class CrossFitter:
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
    _auditioned: dict[Candidate, list[Outcome]] = field(default_factory=dict)
    """The first folds of the candidates whose other folds are running."""

    def fit(
        self, candidates: list[Candidate], inputs: Inputs, below: Sequence[Array] = ()
    ) -> tuple[list[CrossFitted], list[dict[str, Any]]]:
        """The members that finish in time, and the leaderboard's lines for those screened out.

        `below` are the out-of-fold values of lower levels, which a candidate has to add to.
        """
        held, folds = inputs.held, inputs.folds
        # Few rows cannot judge, and a candidate whose folds train at once has nothing to save.
        trying = [
            c
            for c in candidates
            if c.screened
            and len(folds[0].test) >= EARLY_STOPPING_ROWS
            and len(inputs.batches(c, folds)) > 1
        ]
        done = self._run({c: folds[:1] if c in trying else folds for c in candidates}, inputs)
        members = {c: CrossFitted.of(c, done[c], held) for c in done if c not in trying}
        rejected = []
        if tried := sorted((c for c in trying if c in done), key=_leaves_first):
            first = HeldOut.of(inputs.data, folds[:1], inputs.objective)
            trials = {c.name: CrossFitted.of(c, done[c], first) for c in tried}
            positions = held.positions(first.rows)
            rivals = [oof[positions] for oof in (*below, *(m.oof for m in members.values()))]
            passed = screen_candidates({name: m.oof for name, m in trials.items()}, rivals, first)
            rejected = [trial.line(first) for name, trial in trials.items() if name not in passed]
            self._auditioned = done
            rest = self._run({c: folds[1:] for c in tried if c.name in passed}, inputs)
            self._auditioned = {}
            members |= {c: CrossFitted.of(c, done[c] + rest[c], held) for c in rest}
        rejected += [members.pop(c).line(held) for c in no_better_than_chance(members, held)]
        return [members[c] for c in candidates if c in members], rejected

    def _run(
        self, work: dict[Candidate, list[Fold]], inputs: Inputs
    ) -> dict[Candidate, list[Outcome]]:
        """The outcomes of the candidates whose folds all finish in time."""
        self._runs += 1
        tasks = [
            Task(candidate, [fold.number for fold in batch])
            for candidate, folds in work.items()
            for batch in inputs.batches(candidate, folds)
        ]
        found = {task: self.checkpoint.load(self._runs, task, inputs.data.xp) for task in tasks}
        waiting, budget = [task for task in tasks if found[task] is None], self.budget
        if any(task.candidate.optional for task in waiting) and math.isfinite(budget.seconds_left):
            budget = replace(
                budget, deadline=budget.deadline - RESERVE * max(0, budget.seconds_left)
            )
        total = sum(task.cost for task in waiting)
        with self.progress.bar(f"Level {inputs.data.features.level}") as advance:

            def finished(task: Task, outcome: Outcome) -> None:
                found[task] = outcome
                self._announce(task.candidate, found, inputs)
                advance(task.cost / total)
                if not outcome.hurried:
                    self.checkpoint.save(self._runs, task, outcome)

            if waiting:
                self.runner.run(inputs, waiting, budget, finished)
        if any(outcome is None or outcome.hurried for outcome in found.values()):
            self.checkpoint = Checkpoint(None)  # what follows would not be what a rerun finds
        self.seconds += sum(outcome.seconds for outcome in found.values() if outcome)
        late = {task.candidate for task in tasks if found[task] is None}
        self.late += [c.name for c in late if not c.optional]
        return {
            c: [outcome for task, outcome in found.items() if outcome and task.candidate is c]
            for c in work
            if c not in late
        }

    def _announce(
        self, candidate: Candidate, found: dict[Task, Outcome | None], inputs: Inputs
    ) -> None:
        """Name the candidate, with its score once it has been through every fold."""
        if not self.progress.verbose:
            return
        self.progress.fitting(candidate.name)
        own = [o for task, o in found.items() if o and task.candidate is candidate]
        own, held = self._auditioned.get(candidate, []) + own, inputs.held
        if {fold.number for fold in held.folds} <= {n for o in own for n in o.fold_numbers}:
            score = held.score(CrossFitted.of(candidate, own, held).oof)
            name = held.objective.scorer.scoring
            name = name if isinstance(name, str) else "score"
            self.progress.scored(inputs.data.features.level, candidate.name, name, score)


def _leaves_first(candidate: Candidate) -> tuple[bool, float]:
    """One that trains on a bounded sample is quick for its kind, so it is the last to go."""
    return candidate.max_rows is not None, -candidate.learner.cost
