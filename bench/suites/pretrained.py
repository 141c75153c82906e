"""What a sentence encoder adds on airline tweets, and what it costs, on one thread.

python -m bench.pretrained DATA_FOLDER [text] [vectors] [embedding] [--model NAME]

`text` is the default preset on the table as it is, and `vectors` the same with a further column of
the encoder's vectors. `embedding` has the learner of that name make them.
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, log_loss
from threadpoolctl import threadpool_limits

from mc3_gpu import MC3RClassifier

TRAIN_ROWS = TEST_ROWS = 3000
PARTS = ("text", "vectors", "embedding")


def tweets(folder: Path) -> tuple[pd.DataFrame, pd.Series]:
    table = pd.read_parquet(folder / "text" / "airline_tweets.parquet")
    table = table.sample(TRAIN_ROWS + TEST_ROWS, random_state=0)
    return table, table.pop("target")


def vectors(texts: pd.Series, model: str, out: Path) -> np.ndarray:
    """Made as a user would make them, and kept for the next run."""
    cache = out / f"{Path(model).name}.npy"
    if not cache.exists():
        from sentence_transformers import SentenceTransformer

        out.mkdir(parents=True, exist_ok=True)
        np.save(cache, SentenceTransformer(model).encode(texts.tolist()))
    return np.load(cache)


def measured(model: MC3RClassifier, X: pd.DataFrame, y: pd.Series) -> str:
    with threadpool_limits(1):
        start = time.process_time()
        model.fit(X[:TRAIN_ROWS], y[:TRAIN_ROWS])
        fitted = time.process_time()
        proba, truth = model.predict_proba(X[TRAIN_ROWS:]), y[TRAIN_ROWS:]
    return (
        f"log loss {log_loss(truth, proba):.4f}, "
        f"accuracy {accuracy_score(truth, model.classes_[proba.argmax(axis=1)]):.4f}, "
        f"CPU seconds {fitted - start:.1f} to fit and {time.process_time() - fitted:.1f} to predict"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.pretrained", description=__doc__)
    add = parser.add_argument
    add("folder", type=Path)
    add("parts", nargs="*", default=PARTS)
    add("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    add("--members", action="store_true", help="also print the leaderboards")
    add("--out", type=Path, default=Path(__file__).parent / "out" / "pretrained")
    args = parser.parse_args()
    X, y = tweets(args.folder)
    for part in args.parts:
        model, table = MC3RClassifier(device="cpu", n_jobs=1, random_state=0), X
        if part == "vectors":
            table = X.assign(vector=list(vectors(X["text"], args.model, args.out)))
        elif part == "embedding":
            tune = {"embedding": {"model": [args.model]}}
            model.set_params(learners=["default", "embedding"], tune=tune)
        elif part != "text":
            parser.error(f"{part!r} is none of {PARTS}")
        print(f"{part}: {measured(model, table, y)}", flush=True)
        if args.members:
            shown = ["level", "learner", "weight", "log_loss", "seconds"]
            print(model.leaderboard()[shown].to_string(float_format="%.4f"))


if __name__ == "__main__":
    main()
