"""Inspection in the user's own columns: importances, Shapley values, drift and leakage."""
