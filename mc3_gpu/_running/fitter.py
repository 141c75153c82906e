"""Cross-fits candidates on a runner, within a budget, and keeps each one as it finishes."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.inputs import Inputs
from mc3_gpu._crossfit.members import CrossFitted, passes_audition
from mc3_gpu._crossfit.tasks import Outcome, Task
from mc3_gpu._data.training_set import Fold
from mc3_gpu._learners.budget import Budget
from mc3_gpu._presets.candidate import Candidate
from mc3_gpu._running.checkpoint import Checkpoint
from mc3_gpu._running.progress import Progress
from mc3_gpu._running.schedule import Runner

# Optional candidates leave this share of a time limit to the levels above and the combiner.
RESERVE = 0.15


@dataclass
class CrossFitter:
    runner: Runner
    budget: Budget = field(default_factory=Budget)
    checkpoint: Checkpoint = field(default_factory=lambda: Checkpoint(None))
    progress: Progress = field(default_factory=lambda: Progress(0))
    iteration: int = 0
    late: list[str] = field(default_factory=list)
    """The candidates, optional ones aside, that did not finish in time."""

    def fit(self, candidates: list[Candidate], inputs: Inputs, title: str) -> list[CrossFitted]:
        """Those that finish in time, in their order. `title` is unique within an iteration."""
        step, folds = f"Pass {self.iteration}, {title}", inputs.folds
        found = _Collector(inputs, self.checkpoint, step, candidates)
        waiting = [c for c in candidates if c.name not in found.members]
        trying = [c for c in waiting if c.auditions and len(folds) > 1]
        budget = self.budget
        if any(c.optional for c in waiting) and budget.left < float("inf"):
            budget = replace(budget, deadline=budget.deadline - RESERVE * max(0, budget.left))
        with self.progress.bar(title) as advance:
            total = len(folds) * sum(c.learner.cost for c in waiting)
            finished = partial(found.add, lambda task: advance(task.cost / total))
            tasks = _tasks(inputs, [c for c in waiting if c not in trying], folds)
            if tasks := tasks + _tasks(inputs, trying, folds[:1]):
                self.runner.run(inputs, tasks, budget, finished)
            if tasks := _tasks(inputs, found.audition(trying), folds[1:]):
                self.runner.run(inputs, tasks, budget, finished)
            advance(1)
        members = [found.members[c.name] for c in candidates if c.name in found.members]
        self.late += [c.name for c in candidates if c.name not in found.members and not c.optional]
        if len(members) < len(candidates) or any(member.hurried for member in members):
            self.checkpoint = Checkpoint(None)  # what follows would not be what a rerun finds
        return members


def _tasks(inputs: Inputs, candidates: list[Candidate], folds: list[Fold]) -> list[Task]:
    return [
        Task(candidate, [fold.number for fold in batch])
        for candidate in candidates
        for batch in inputs.batches(candidate, folds)
    ]


class _Collector:
    """Puts a candidate together once its last fold is in, which frees its other grid points."""

    def __init__(
        self, inputs: Inputs, checkpoint: Checkpoint, step: str, candidates: list[Candidate]
    ) -> None:
        self._held, self._checkpoint, self._step = inputs.held, checkpoint, step
        self._candidates = candidates
        self._outcomes: dict[str, list[Outcome]] = {}
        self._lock = threading.Lock()
        loaded = (checkpoint.load(step, c.name, inputs.data.xp) for c in candidates)
        self.members = {member.name: member for member in loaded if member is not None}

    def add(self, advance: Any, task: Task, outcome: Outcome) -> None:
        name = task.candidate.name
        with self._lock:
            advance(task)
            outcomes = self._outcomes.setdefault(name, [])
            outcomes.append(outcome)
            if sum(len(o.fold_numbers) for o in outcomes) < len(self._held.folds):
                return
            del self._outcomes[name]
        member = self.members[name] = CrossFitted.of(task.candidate, outcomes, self._held)
        if not member.hurried:
            self._checkpoint.save(self._step, member)

    def audition(self, trying: list[Candidate]) -> list[Candidate]:
        """Those of `trying` that add something to the other candidates on the first fold.

        One whose time grows with the classes must also add to the cheaper ones that passed.
        """
        if not trying:
            return []
        held = self._held
        first, positions = (
            HeldOut(held.data, held.folds[:1], held.objective),
            held.positions(held.folds[0].test),
        )
        settled = [c.name for c in self._candidates if not c.auditions]
        others = [self.members[name] for name in settled if name in self.members]
        rivals, cheaper, passed = [member.oof[positions] for member in others], [], []
        whole = len(others) == len(settled) and not any(member.hurried for member in others)
        # A finished member is calibrated on all folds, so a rerun needs its first fold apart.
        trials = f"{self._step}, first fold"
        on_trial = (c for c in self._candidates if c.auditions)
        for candidate in sorted(on_trial, key=lambda c: c.learner.one_model_per_class):
            name, dear = candidate.name, candidate.learner.one_model_per_class
            if name not in self._outcomes:
                if not dear and (kept := self._checkpoint.load(trials, name, held.data.xp)):
                    cheaper.append(kept.oof)
                whole &= name in self.members
                continue
            member = CrossFitted.of(candidate, self._outcomes[name], first)
            whole &= not member.hurried
            if not passes_audition(member.oof, rivals + cheaper if dear else rivals, first, dear):
                member = self.members[name] = replace(member, models=[], screened_out=True)
                if whole:
                    self._checkpoint.save(self._step, member)
                continue
            passed.append(candidate)
            if not dear:
                cheaper.append(member.oof)
                if whole and any(c.learner.one_model_per_class for c in trying):
                    self._checkpoint.save(trials, replace(member, models=[]))
        return passed
