"""Stores estimators in model files, pickles and skops files."""
