"""What the estimators put into model files, pickles and skops files."""
