"""The loop over levels: folds, tuning, selection and combiners."""
