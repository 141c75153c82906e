"""The benchmark's tables from OpenML, saved once as Parquet files."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd
from sklearn.datasets import fetch_openml

IDS = {
    "titanic": 40704,
    "spambase": 44,
    "magic": 1120,
    "creditcard": 42477,
    "adult": 1590,
    "diabetes": 4541,
    "iris": 61,
    "segment": 36,
    "waveform": 60,
    "satimage": 182,
    "letter": 6,
    "mammography": 310,
}


def save_tables(folder: Path, names: Collection[str]) -> list[Path]:
    """Download those of the named tables that `folder` lacks, and return all their files."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.parquet" for name in IDS if name in names]
    for path in paths:
        if not path.exists():
            X, y = fetch_openml(data_id=IDS[path.stem], as_frame=True, return_X_y=True)
            draft = path.with_suffix(".draft")
            _match_paper(path.stem, X, y).to_parquet(draft, index=False)
            draft.replace(path)
    return paths


def _match_paper(name: str, X: pd.DataFrame, y: pd.Series) -> pd.DataFrame:
    # Magic is sorted by class, so a row number would give the answer away.
    X = X.drop(columns=["ID", "id", "encounter_id", "patient_nbr"], errors="ignore")
    if name == "diabetes":
        X, y = X.astype({column: str for column in X if column.endswith("_id")}), y != "NO"
    elif name == "waveform":
        X = X.iloc[:, :21]  # OpenML's version adds 19 columns of noise
    elif name == "titanic":
        X = X.astype(str)  # its numbers are codes
    text = dict.fromkeys(X.select_dtypes("category"), object)
    return X.astype(text).assign(target=y.astype(str))
