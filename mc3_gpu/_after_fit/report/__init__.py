"""The report: a fitted model and its scores as one self-contained HTML file."""
