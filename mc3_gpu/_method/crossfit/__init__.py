"""Cross-fitting: folds, tuning, and out-of-fold predictions with their scores."""
