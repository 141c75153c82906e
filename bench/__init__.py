"""Benchmarks. In a checkout, `python -m bench --help` lists the suites."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "bench" / "results"  # the records behind the docs' figures, kept in git
OUT = ROOT / "bench" / "out"  # reports, pictures and downloads, which git ignores
ONE_THREAD = {"device": "cpu", "n_jobs": 1, "random_state": 0}  # arguments of our estimators


class UsageError(Exception):
    """A mistake on the command line, which the runner prints without a traceback."""
