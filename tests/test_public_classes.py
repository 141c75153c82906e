"""Pickle and skops know the public classes by their public names."""

import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from mc3_gpu import DistilledClassifier, MC3RClassifier, MC3Regressor, MC3SClassifier
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier

TESTS = Path(__file__).parent
# Users have these names in their files, and in their lists of what skops may trust.
NAMES = {
    "mc3_gpu.MC3RClassifier": MC3RClassifier,
    "mc3_gpu.MC3Regressor": MC3Regressor,
    "mc3_gpu.MC3SClassifier": MC3SClassifier,
    "mc3_gpu.DistilledClassifier": DistilledClassifier,
    "mc3_gpu.margin.MarginBaggingClassifier": MarginBaggingClassifier,
    "mc3_gpu.margin.MislabelFilterClassifier": MislabelFilterClassifier,
    "mc3_gpu.cluster.LocallyWeightedClustering": LocallyWeightedClustering,
}


def unfitted(cls):
    return cls(None) if cls is MislabelFilterClassifier else cls()


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_names_the_public_module(name):
    data = pickle.dumps(unfitted(NAMES[name]), 0)
    assert "\n".join(name.rsplit(".", 1)).encode() in data and b"._" not in data
    assert type(pickle.loads(data)) is NAMES[name]


@pytest.mark.parametrize("name", NAMES)
def test_skops_trusts_the_public_name(name):
    skops = pytest.importorskip("skops.io")
    assert type(skops.loads(skops.dumps(unfitted(NAMES[name])), trusted=[name])) is NAMES[name]


@pytest.mark.slow
def test_it_imports_without_docstrings():
    code = "import mc3_gpu; assert mc3_gpu.MC3SClassifier.__doc__ is None"
    assert subprocess.run([sys.executable, "-OO", "-c", code], cwd=TESTS.parent).returncode == 0
