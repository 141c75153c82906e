"""The steps and the report of `python -m bench.card`: what only a real GPU can tell."""
