"""Public classes stand where they say they do, and earlier releases' pickles find theirs."""

import inspect
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mc3_gpu import DistilledClassifier, MC3RClassifier, MC3SClassifier
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier

TESTS = Path(__file__).parent
# Users have these names in their files, and in their lists of what skops may trust.
NAMES = {
    "mc3_gpu.MC3RClassifier": MC3RClassifier,
    "mc3_gpu.MC3SClassifier": MC3SClassifier,
    "mc3_gpu.DistilledClassifier": DistilledClassifier,
    "mc3_gpu.margin.MarginBaggingClassifier": MarginBaggingClassifier,
    "mc3_gpu.margin.MislabelFilterClassifier": MislabelFilterClassifier,
    "mc3_gpu.cluster.LocallyWeightedClustering": LocallyWeightedClustering,
}
FORMER_PATHS = {
    "_classifier.estimators.MC3RClassifier": "MC3RClassifier",
    "_classifier.estimators.MC3SClassifier": "MC3SClassifier",
    "margin._bagging.MarginBaggingClassifier": "MarginBaggingClassifier",
    "margin._filter.MislabelFilterClassifier": "MislabelFilterClassifier",
    "cluster._estimator.LocallyWeightedClustering": "LocallyWeightedClustering",
    "_cascade.combiners.Weighted": "Weighted",
    "_cascade.combiners.Fwlc": "Fwlc",
    "_crossfit.calibration.Pool": "LogitBlend",
    "_learners.native.mlp.Network": "Network",
    "_views.derived.OnView": "OnView",
}


def unfitted(cls):
    return cls(None) if cls is MislabelFilterClassifier else cls()


@pytest.mark.parametrize("cls", NAMES.values())
def test_inspect_finds_the_source(cls):
    source = inspect.getsource(cls)
    assert source.startswith(f"class {cls.__name__}(") and "def __init__(" in source


@pytest.mark.parametrize("name", NAMES)
def test_a_pickle_names_the_public_module(name):
    data = pickle.dumps(unfitted(NAMES[name]), 0)
    assert "\n".join(name.rsplit(".", 1)).encode() in data and b"._" not in data
    assert type(pickle.loads(data)) is NAMES[name]


@pytest.mark.parametrize("name", NAMES)
def test_skops_trusts_the_public_name(name):
    skops = pytest.importorskip("skops.io")
    assert type(skops.loads(skops.dumps(unfitted(NAMES[name])), trusted=[name])) is NAMES[name]


@pytest.mark.parametrize("path", FORMER_PATHS)
def test_pickle_finds_a_class_that_has_moved(path):
    module, name = path.rsplit(".", 1)
    assert pickle.loads(f"cmc3_gpu.{module}\n{name}\n.".encode()).__name__ == FORMER_PATHS[path]


def test_a_released_pickle_of_a_fitted_ensemble_opens_with_plain_pickle():
    with zipfile.ZipFile(TESTS / "after_fit/saving/fixtures/pickled/v2-nested.mc3") as archive:
        found = [pickle.loads(archive.read(n)) for n in archive.namelist() if n.endswith(".pkl")]
    assert any(isinstance(model, MC3RClassifier) and hasattr(model, "classes_") for model in found)


@pytest.mark.slow
def test_it_imports_without_docstrings():
    code = "import mc3_gpu; assert mc3_gpu.MC3SClassifier.__doc__ is None"
    assert subprocess.run([sys.executable, "-OO", "-c", code], cwd=TESTS.parent).returncode == 0
