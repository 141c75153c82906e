"""Two versions' records, set by set."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.stats import bootstrap, gmean

# Added to each log loss, so that a nearly separable set cannot carry the mean.
OFFSET = 0.02


def by_set(records: pd.DataFrame, new: str, old: str) -> pd.DataFrame:
    """Ratios of `new` to `old`, on the splits that both have run."""
    ours, theirs = (
        records[records["method"] == label].set_index(["dataset", "fold"]) for label in (new, old)
    )
    both = ours.index.intersection(theirs.index)
    columns = ["log_loss", "error", "cpu_seconds", "predict_seconds"]
    ours, theirs = (part.loc[both, columns].groupby("dataset").mean() for part in (ours, theirs))
    ratios = ours / theirs
    ratios["log_loss"] = (ours["log_loss"] + OFFSET) / (theirs["log_loss"] + OFFSET)
    ratios.insert(0, "splits", both.get_level_values("dataset").value_counts())
    return ratios.assign(own_log_loss=ours["log_loss"], own_seconds=ours["cpu_seconds"])


def summary(ratios: pd.DataFrame) -> dict[str, object]:
    """The geometric mean over sets, with its 95% bootstrap interval."""
    loss = ratios["log_loss"]
    low = high = gmean(loss)
    if loss.nunique() > 1:
        found = bootstrap([np.log(loss)], np.mean, method="percentile", random_state=0)
        low, high = np.exp(found.confidence_interval)
    return {
        "sets": len(loss),
        "log_loss": gmean(loss),
        "low": low,
        "high": high,
        "median": loss.median(),
        "wins": int((loss < 1).sum()),
        "losses": int((loss > 1).sum()),
        "worst": loss.max(),
        "worst_set": loss.idxmax(),
        "time": gmean(ratios["cpu_seconds"]),
        "total_time": ratios["own_seconds"].sum()
        / (ratios["own_seconds"] / ratios["cpu_seconds"]).sum(),
        "prediction": gmean(ratios["predict_seconds"]),
    }
