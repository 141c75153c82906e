"""A fitted model as one HTML file, for a reader who was not there."""
