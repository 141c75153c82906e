"""Blends cached members again, to try a portfolio without fitting anything."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean

from bench.arena.runs import error
from mc3_gpu._method.cascade.combiners import Weighted
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._method.crossfit.blending import fit_blend
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer


@dataclass
class Cached:
    """One set's members, as `runs.run` kept them."""

    held: HeldOut
    y_test: np.ndarray
    oof: dict[Key, np.ndarray]
    test: dict[Key, np.ndarray]
    seconds: dict[Key, float]

    @classmethod
    def read(cls, path: Path) -> Cached:
        with np.load(path) as file:
            arrays = dict(file)
        parts: dict[str, dict] = {"oof": {}, "test": {}, "seconds": {}}
        for name in (name for name in arrays if "/" in name):
            kind, level, learner = name.split("/", 2)
            parts[kind][int(level), learner] = arrays[name]
        y = arrays["y_train"]
        rows = np.arange(len(y))
        objective = Objective(Classes(y.max() + 1), Scorer("neg_log_loss", np.arange(y.max() + 1)))
        return cls(HeldOut(y, None, [Fold(0, rows, rows)], objective), arrays["y_test"], **parts)

    def blend(self, keys: Collection[Key]) -> tuple[float, float]:
        """The test error and the seconds of those of `keys` that this set has."""
        keys = [key for key in self.oof if key in keys]
        if not keys:
            return np.nan, np.nan
        return error(self.y_test, self.predict(keys)), float(sum(map(self.seconds.get, keys)))

    def predict(self, keys: list[Key]) -> np.ndarray:
        levels = [level for level, _ in keys]
        blend = fit_blend(self.held, [self.oof[key] for key in keys], self.held.rows, levels)
        return Weighted(keys, *blend).predict(self.test, None)


def portfolio(sets: dict[str, Cached], names: Collection[str]) -> pd.DataFrame:
    """Level 1 with these members alone."""
    found = {name: cached.blend([(1, n) for n in names]) for name, cached in sets.items()}
    return pd.DataFrame(found, ["error", "cpu_seconds"]).T.rename_axis("dataset")


def chosen_elsewhere(sets: dict[str, Cached], size: int) -> tuple[list[str], pd.Series]:
    """A greedy portfolio on all sets, and each set's error with one chosen on the other half."""

    def greedy(some: list[Cached]) -> list[str]:
        chosen: list[str] = []
        names = sorted({name for cached in some for level, name in cached.oof if level == 1})
        for _ in range(min(size, len(names))):
            errors = {
                name: gmean([c.blend([(1, n) for n in (*chosen, name)])[0] for c in some])
                for name in names
                if name not in chosen
            }
            chosen.append(str(pd.Series(errors).idxmin()))
        return chosen

    halves, errors = (sorted(sets)[::2], sorted(sets)[1::2]), []
    for choosing, judged in (halves, halves[::-1]):
        names = greedy([sets[name] for name in choosing])
        errors.append(portfolio({name: sets[name] for name in judged}, names)["error"])
    return greedy(list(sets.values())), pd.concat(errors)
