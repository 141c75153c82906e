"""Measure what a sentence encoder adds on airline tweets, and what it costs, on one thread.

`text` is the default preset on the table as it is, and `vectors` the same with a further column of
the encoder's vectors. `embedding` has the learner of that name make them.
"""

from collections.abc import Sequence
from typing import Literal

import pandas as pd

from bench import ONE_THREAD
from bench.datasets import Split, pop_labels, read_frame
from bench.records import evaluate
from mc3_gpu import MC3RClassifier

METHODS = ("text", "vectors", "embedding")


def run(
    methods: Sequence[Literal[*METHODS]] = METHODS,
    encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    rows: int = 3000,
) -> pd.DataFrame:
    tweets = read_frame("text/airline_tweets").sample(2 * rows, random_state=0)
    found = {}
    for method in methods:
        model, (X, y) = MC3RClassifier(**ONE_THREAD), pop_labels(tweets)
        if method == "vectors":
            from sentence_transformers import SentenceTransformer

            X["vector"] = list(SentenceTransformer(encoder).encode(X["text"].tolist()))
        elif method == "embedding":
            tune = {"embedding": {"model": [encoder]}}
            model.set_params(learners=["default", "embedding"], tune=tune)
        split = Split("tweets", 0, X[:rows], y[:rows], X[rows:], y[rows:])
        found[method] = evaluate(model, split)[0]
    return pd.DataFrame(found).T[["log_loss", "accuracy", "cpu_seconds", "predict_seconds"]]
