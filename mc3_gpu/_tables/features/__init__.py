"""What learners are given: features, labels and folds."""
