"""The public estimators, their base classes, and the steps of `fit`, `extend` and `predict`."""
