"""`mc3 demo`: a real fit that needs no file and no network."""

from __future__ import annotations

import argparse
import time

from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import train_test_split

from mc3_gpu import MC3RClassifier
from mc3_gpu._cli.printing import print_levels

TRAINING_ROWS = 500  # few, so that a laptop answers soon


def run(args: argparse.Namespace) -> int:
    X, y = load_digits(return_X_y=True)
    split = train_test_split(X, y, train_size=TRAINING_ROWS, stratify=y, random_state=0)
    X_train, X_test, y_train, y_test = split
    print(
        f"Training MC3-R on {len(X_train):,} handwritten digits with {X.shape[1]} pixels each.",
        flush=True,
    )
    start = time.perf_counter()
    clf = MC3RClassifier(device=args.device, random_state=0, verbose=1).fit(X_train, y_train)
    print(f"Trained in {time.perf_counter() - start:.1f} s on device {clf.device_}.")
    print_levels(clf)
    accuracy = accuracy_score(y_test, clf.predict(X_test))
    loss = log_loss(y_test, clf.predict_proba(X_test))
    print(f"\nTest accuracy {accuracy:.4f}, log loss {loss:.4f}, on {len(X_test):,} unseen rows.")
    return 0
