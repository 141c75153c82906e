"""Writes the tables on which no default was tuned, as Parquet files for the benchmark.

    python -m bench.accuracy.held_out OUT [FILE ...]

scikit-learn's three sets need no file. The others are recognised by their columns.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import pandas as pd
from sklearn import datasets

BUNDLED = ("breast_cancer", "digits", "wine")
# By target column: the set's name, and its id column.
COMPETITIONS = {
    "Survived": ("kaggle_titanic", "PassengerId"),
    "Transported": ("spaceship", "PassengerId"),
    "Churn": ("telco", "customerID"),
}


def prepared(path: Path) -> tuple[str, pd.DataFrame]:
    """Text becomes categories, so that every peer can read it. Parquet is taken as it is."""
    if path.suffix == ".parquet":
        return path.stem, pd.read_parquet(path)
    frame = pd.read_csv(path, na_values=[" "])
    target = next((column for column in COMPETITIONS if column in frame), None)
    if target is None:
        raise SystemExit(f"{path} has none of the target columns {list(COMPETITIONS)}.")
    name, identifier = COMPETITIONS[target]
    frame = frame.drop(columns=identifier).rename(columns={target: "target"})
    for column in frame.columns.drop("target"):
        if not pd.api.types.is_numeric_dtype(frame[column]):
            frame[column] = frame[column].astype("string").astype("category")
    return name, frame


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("files", nargs="*", type=Path)
    args = parser.parse_args(argv)
    tables = {name: getattr(datasets, f"load_{name}")(as_frame=True).frame for name in BUNDLED}
    args.out.mkdir(parents=True, exist_ok=True)
    for name, frame in (tables | dict(map(prepared, args.files))).items():
        frame.to_parquet(args.out / f"{name}.parquet")


if __name__ == "__main__":
    main()
