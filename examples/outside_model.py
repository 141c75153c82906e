"""From a raw file, through a model that was trained elsewhere, to a submission.

python examples/outside_model.py [FOLDER]

It makes up its own files, in FOLDER or the current one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mc3_gpu import FromColumns, MC3RClassifier, load

SENSORS = [f"Sensor{k}" for k in range(6)]


def write_parts(folder: Path, n: int = 1200) -> None:
    """A part fails when its readings are unusually far from zero, or unusually near."""
    rng = np.random.default_rng(0)
    readings, line = rng.normal(size=(n, 6)), rng.choice(["Line A", "Line B", "Line C"], n)
    risk = 8 * np.abs(np.linalg.norm(readings, axis=1) - 2.3) + (line == "Line C") - 4
    parts = pd.DataFrame(readings.round(3), columns=SENSORS).assign(Line=line)
    parts.insert(0, "PartId", [f"P-{k:04}" for k in range(n)])
    parts["Failed"] = np.where(risk + rng.logistic(size=n) > 0, "yes", "no")
    parts[: 2 * n // 3].to_csv(folder / "train.csv", index=False)
    parts[2 * n // 3 :].drop(columns="Failed").to_csv(folder / "test.csv", index=False)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
write_parts(folder)
X, test = (pd.read_csv(folder / name, index_col="PartId") for name in ("train.csv", "test.csv"))
y = X.pop("Failed")
MC3RClassifier.preset("fast", random_state=0).fit(X, y).save(folder / "model.mc3")

# Later, and with any tool: out-of-fold values on the same folds, and values for the test rows.
clf = load(folder / "model.mc3")
svm = make_pipeline(StandardScaler(), CalibratedClassifierCV(SVC(C=30, gamma=0.2), cv=3))
folds = PredefinedSplit(clf.folds_)
X["svm"] = cross_val_predict(svm, X[SENSORS], y, cv=folds, method="predict_proba")[:, 1]
test["svm"] = svm.fit(X[SENSORS], y).predict_proba(test[SENSORS])[:, 1]

before = -clf.oof_score_
after = -clf.extend([("svm", FromColumns(["svm"]))], X, y).oof_score_
print(clf.leaderboard()[["learner", "weight", "log_loss"]].to_string(index=False))
print(f"The out-of-fold log loss goes from {before:.3f} to {after:.3f}.")

submission = pd.Series(clf.predict_proba(test)[:, 1], test.index, name="Failed")
submission.to_csv(folder / "submission.csv")
unsure = clf.predict_set(test, coverage=0.9, by_class=True).sum(axis=1) != 1
print(f"Wrote {len(test)} predictions, of which {unsure.sum()} are worth a second look.")
