"""What a model makes of the user's own columns: importances, explanations, drift and leaks."""
