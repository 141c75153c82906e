"""Set each member's part of a fit's time beside what the blend loses without it.

A table is fitted once. The blend is then fitted again to the out-of-fold predictions without each
member in turn, and tested. A member of level 1 is left out of the blend of level 1, since the
levels above have learnt from it. The first member to need derived columns is charged for them.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.stats import gmean

from bench import UsageError
from bench.catalogue import COLLECTIONS
from bench.datasets import Split
from bench.peers import make_model
from bench.records import score
from bench.suites.compare import OFFSET
from bench.timing import timed
from mc3_gpu._method.crossfit.blending import fit_weighted_average
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._target import Objective
from mc3_gpu._target.scorer import Scorer


def run(
    collection: Literal[*COLLECTIONS],
    model: str = "default",
    params: Mapping[str, Any] = {},
    sets: Sequence[str] = (),
) -> pd.DataFrame:
    splitters = COLLECTIONS[collection].list_sets()
    names = [name for name in splitters if name.startswith(tuple(sets) or "")]
    if not names:
        raise UsageError(f"{collection} has no such set; see --data and --sets")
    fits = {name: measure(make_model(model, **params), splitters[name](0)) for name in names}
    rows = pd.concat(fits, names=["set", None]).reset_index("set")
    losses = rows.pivot(index="set", columns="part", values="loss")
    print(losses.to_string(float_format="%.4f", na_rep="-"), end="\n\n")
    by_part = rows.groupby("part")
    return pd.DataFrame(
        {
            "sets": by_part.size(),
            "part of the time": by_part["time"].sum() / len(names),
            "loss without it": by_part["loss"].agg(gmean),
            "median": by_part["loss"].median(),
            "worst": by_part["loss"].max(),
        }
    ).sort_values("part of the time", ascending=False)


def measure(model: Any, split: Split) -> pd.DataFrame:
    """Return a row for each member of level 1 and for the upper levels: its `time` and `loss`."""
    seconds = timed(model.fit, split.X_train, split.y_train).wall
    state, rows = model._state, np.arange(len(split.y_train))
    oof, tested = state.report.learner_oof, model.learner_proba(split.X_test)
    objective = Objective(state.target, Scorer("neg_log_loss", state.classes))
    held = HeldOut(split.y_train, None, [Fold(0, rows, rows)], objective)

    def test_blend(keys: list[tuple[int, str]]) -> float:
        levels = [level for level, _ in keys]
        weights, final = fit_weighted_average(held, [oof[key] for key in keys], rows, levels)
        proba = final.predict_mixture([tested[key] for key in keys], weights)
        return score(split.y_test, proba)["log_loss"] + OFFSET

    board, first = model.leaderboard()[:-1], [key for key in oof if key[0] == 1]
    flat, upper = test_blend(first), board.query("level > 1")["seconds"].sum()
    found = [("upper levels", upper / seconds, flat / test_blend(list(oof)))]
    for row in board.query("level == 1").itertuples():
        rest = [key for key in first if key[1] != row.learner]
        found.append((row.learner, row.seconds / seconds, test_blend(rest or first) / flat))
    return pd.DataFrame(found, columns=["part", "time", "loss"])
