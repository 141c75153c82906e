"""Cross-fitting: folds, tuning, and out-of-fold probabilities with their scores."""
