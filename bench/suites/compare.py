"""Fit one model on a collection of tables, and compare its records with those of other labels.

    python -m bench compare broad old --package REV
    python -m bench compare broad new --against old

The records are kept under LABEL, and a run adds only what they lack. `--model` is a preset, or
one of lightgbm, catboost, autogluon, forest, logistic, boosting, stacking and prior. `--sets` takes
the beginnings of names.
`--subset aside` takes the sets that are kept out of tuning: run those only to confirm.
`--native-trees` boosts with the NumPy reference of the GPU's trees, in place of LightGBM.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, gmean

from bench import RESULTS, UsageError
from bench.catalogue import COLLECTIONS
from bench.peers import make_model
from bench.records import Records, evaluate

# Added to each log loss, so that a nearly separable set cannot carry the mean.
OFFSET = 0.02


def run(
    collection: Literal[*COLLECTIONS],
    label: str,
    model: str = "default",
    params: Mapping[str, Any] = {},
    against: Sequence[str] = (),
    subset: Literal["tuning", "aside", "all"] = "tuning",
    sets: Sequence[str] = (),
    splits: Sequence[int] = (),
    native_trees: bool = False,
    redo: bool = False,
    no_fit: bool = False,
    results: Path = RESULTS,
) -> None:
    chosen = COLLECTIONS[collection]
    splitters = {
        name: splitter
        for name, splitter in chosen.list_sets().items()
        if name.startswith(tuple(sets) or "")
        and subset in ("all", "aside" if name in chosen.set_aside else "tuning")
    }
    if not splitters:
        raise UsageError(f"{collection} has no such set; see --data, --sets and --subset")
    records, splits = Records(results / chosen.records), splits or chosen.splits
    if redo:
        records.forget(splitters, [label])
    for number in [] if no_fit else splits:
        for name, splitter in splitters.items():
            if not records.has(name, number, label) and (split := splitter(number)):
                fitted = make_model(model, **params)
                with use_native_trees() if native_trees else nullcontext():
                    found = evaluate(fitted, split)[0]
                records.add(split, label, found | count_levels(fitted))
                print(f"{name}, split {number}: log loss {found['log_loss']:.4f}", flush=True)
    table = pd.DataFrame(
        r for r in records.rows if r["dataset"] in splitters and r["fold"] in splits
    )
    for other in against:
        if table.empty or (ratios := ratios_by_set(table, label, other)).empty:
            raise UsageError(f"{label} and {other} have no split in common")
        aside = ratios.index.isin(chosen.set_aside)
        groups = {"tuning": ratios[~aside], "aside": ratios[aside], "all": ratios}
        summary = {name: summarise(group) for name, group in groups.items() if len(group)}
        print(f"{label} over {other}", ratios.to_string(float_format="%.4g"), sep="\n")
        print(pd.DataFrame.from_dict(summary, orient="index").to_string(float_format="%.4g"))


def use_native_trees() -> AbstractContextManager[Any]:
    from mc3_gpu._learners.catalogue import BUILT_IN, GPU_ONLY

    return mock.patch.dict(BUILT_IN, GPU_ONLY)


def count_levels(model: Any) -> dict[str, int]:
    """Return how many levels an MC3 model fitted, and the highest one that has weight."""
    if not hasattr(model, "n_levels_"):
        return {}
    used = model.leaderboard()[:-1].query("weight != 0")["level"].max()
    return {"levels_fitted": model.n_levels_, "levels_used": int(used)}


def ratios_by_set(records: pd.DataFrame, new: str, old: str) -> pd.DataFrame:
    """Return a row for each set: the means of label `new` over those of `old`, on shared splits."""
    columns = ["log_loss", "error", "cpu_seconds", "predict_seconds"]
    ours, theirs = (
        records[records["method"] == label].set_index(["dataset", "fold"]).reindex(columns=columns)
        for label in (new, old)
    )
    both = ours.index.intersection(theirs.index)
    ours, theirs = (part.loc[both].groupby("dataset").mean() for part in (ours, theirs))
    ratios = ours / theirs
    ratios["log_loss"] = (ours["log_loss"] + OFFSET) / (theirs["log_loss"] + OFFSET)
    ratios.insert(0, "splits", both.get_level_values("dataset").value_counts())
    return ratios.assign(own_log_loss=ours["log_loss"], own_seconds=ours["cpu_seconds"])


def summarise(ratios: pd.DataFrame) -> dict[str, object]:
    """Return geometric means over the sets, with a 95% bootstrap interval for the log loss."""
    loss, seconds = ratios["log_loss"], ratios["own_seconds"]
    low = high = gmean(loss)
    if loss.nunique() > 1:
        found = bootstrap([np.log(loss)], np.mean, method="percentile", random_state=0)
        low, high = np.exp(found.confidence_interval)
    return {
        **{"sets": len(loss), "log_loss": gmean(loss), "low": low, "high": high},
        **{"median": loss.median(), "wins": int((loss < 1).sum()), "losses": int((loss > 1).sum())},
        **{"worst": loss.max(), "worst_set": loss.idxmax(), "time": gmean(ratios["cpu_seconds"])},
        "total_time": seconds.sum() / (seconds / ratios["cpu_seconds"]).sum(),
        "prediction": gmean(ratios["predict_seconds"]),
    }
