"""What sets each cluster apart, in the user's own columns and values."""

from __future__ import annotations

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.drift import Tally
from mc3_gpu._after_fit.inspection.probe import host_cells
from mc3_gpu._after_fit.inspection.profile import Profile, first_features
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.inputs import Table, take_rows


def description(
    encoder: TableEncoder, table: Table, raw: np.ndarray, labels: np.ndarray
) -> pd.DataFrame:
    """`raw` is the encoded `table`."""
    cells = host_cells(table, encoder, [column.position for column in encoder.used])
    profile, names = Profile.fit(encoder, table, raw, raw), encoder.describe()["column"]

    def typical(rows: np.ndarray) -> pd.Series:
        found = [
            cells[column.position].iloc[rows[_middle(raw[rows, feature], column.categories[0])]]
            for column, feature in zip(encoder.used, first_features(encoder), strict=True)
        ]
        return pd.Series(found, dtype=object)

    columns, overall = names[cells.columns].to_numpy(), typical(np.arange(len(raw)))
    parts = []
    for cluster in np.unique(labels):
        rows = np.flatnonzero(labels == cluster)
        part = {"cluster": cluster, "size": len(rows), "column": columns, "typical": typical(rows)}
        tally = Tally.of(profile, encoder, [(take_rows(table, rows), raw[rows])])
        part |= {"overall": overall, "distance": tally.distances()}
        parts.append(pd.DataFrame(part).sort_values("distance", ascending=False, kind="stable"))
    return pd.concat(parts, ignore_index=True)


def _middle(values: np.ndarray, n_codes: int) -> int:
    """The position of the commonest category or the median number; of a gap, if most are."""
    gaps = np.isnan(values)
    if gaps.mean() > 0.5:
        return int(gaps.argmax())
    if n_codes:
        return int((values == np.bincount(values[~gaps].astype(np.int64)).argmax()).argmax())
    return int(np.argsort(values)[((~gaps).sum() - 1) // 2])
