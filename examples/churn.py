"""From a raw customer file to decisions, reasons and a drift check.

python examples/churn.py [FOLDER]

It makes up its own files, in FOLDER or the current one, and needs `mc3-gpu[explain,plot]`.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.metrics import f1_score
from sklearn.model_selection import train_test_split

from mc3_gpu import MC3RClassifier, load, plot


def write_customers(path: Path, n: int = 2000) -> None:
    """As a billing system exports them. Short contracts and new customers churn most."""
    rng = np.random.default_rng(0)
    contract = rng.choice(["Month-to-month", "One year", "Two year"], n, p=[0.5, 0.3, 0.2])
    tenure, monthly = rng.integers(0, 72, n), rng.uniform(20, 110, n)
    risk = 2 * (contract == "Month-to-month") - tenure / 22 + monthly / 80 - 2
    table = {
        "CustomerID": [f"C-{k:05}" for k in range(n)],
        "Region": rng.choice(["North", "South", "East", "West"], n),
        "Contract": contract,
        "Tenure": tenure,
        "MonthlyCharge": [f"${charge:.2f}" for charge in monthly],
        "LastCall": np.where(rng.random(n) < 0.3, " ", rng.integers(1, 400, n).astype(str)),
        "Paperless": rng.choice(["Yes", "No"], n),
        "Churn": np.where(risk + rng.logistic(size=n) > 0, "Yes", "No"),
    }
    pd.DataFrame(table).to_csv(path, index=False)


folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
write_customers(folder / "customers.csv")
X = pd.read_csv(folder / "customers.csv", index_col="CustomerID")
y = X.pop("Churn")
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# Decisions: the threshold is fitted to F1, and saved with the model.
clf = MC3RClassifier(scoring="f1", random_state=0).fit(X_train, y_train)
clf.save(folder / "churn.mc3")
clf = load(folder / "churn.mc3")
risk = pd.Series(clf.predict_proba(X_test)[:, 1], X_test.index)
f1 = f1_score(y_test, clf.predict(X_test), pos_label="Yes")
print(f"F1 is {f1:.3f} at the threshold {clf.threshold_:.2f}", end=", ")
print(f"and {f1_score(y_test == 'Yes', risk > 0.5):.3f} at 0.5.")

# Reasons: for the model as a whole, and for the customers most at risk.
importances = clf.importances(X_test, y_test)
print(importances.round(3))
at_risk = X_test.loc[risk.nlargest(5).index]
explanation = clf.explain(at_risk)
reasons = pd.DataFrame(explanation.values[:, :, 1], at_risk.index, X.columns)
print(reasons.round(2))

# Drift: next month, the billing system renames its contracts. `predict` would warn too.
next_month = X_test.assign(Contract=X_test["Contract"].replace({"Month-to-month": "Monthly"}))
drift = clf.drift(next_month)
print(drift[["column", "distance", "finding"]].round(2))

figure, axes = plt.subplots(2, 2, figsize=(10, 6), layout="constrained")
plot.thresholds(clf, y_train, ax=axes[0, 0])
plot.importances(importances, ax=axes[0, 1])
plot.explanation(explanation, ax=axes[1, 0])
plot.drift(drift, ax=axes[1, 1])
figure.savefig(folder / "churn.png", dpi=80)
