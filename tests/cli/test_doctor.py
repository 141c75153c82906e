"""`mc3 doctor`."""

import re
from types import SimpleNamespace

import pytest
import sklearn

from mc3_gpu._cli import doctor, main
from mc3_gpu._learners import catalogue
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._learners.native.generative import Lda
from tests.gpu_support import cuml_estimators


def has_row(report, *cells):
    return re.search("^  " + " +".join(map(re.escape, cells)), report, re.M) is not None


def kernels_give(monkeypatch, problem):
    monkeypatch.setattr(doctor, "check_kernels", lambda xp: {"meta_features": problem})
    few = SimpleNamespace(NATIVE=[Lda], GPU_ONLY={}, NATIVE_REGRESSORS=[], GPU_ONLY_REGRESSORS={})
    monkeypatch.setattr(doctor, "catalogue", few)


def test_without_a_gpu_it_says_why_and_succeeds(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "gpu_problem", lambda: "no CUDA device is visible")
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert has_row(report, "GPU", "none: no CUDA device is visible")
    assert has_row(report, "scikit-learn", sklearn.__version__)
    assert all(re.search(rf"^  {name} +\w+ +cpu$", report, re.M) for name in BUILT_IN)
    assert has_row(report, "linear regressor", "native", "cpu")


@pytest.mark.slow
def test_the_kernels_are_checked_on_the_gpu(cupy, capsys):
    status = doctor.run()
    report = capsys.readouterr().out
    assert status == 0, report
    assert has_row(report, "kernel meta_features", "ok")
    assert has_row(report, "lda", "native", "cuda")
    assert has_row(report, "native mlp regressor", "ok")
    assert all(has_row(report, f"native {cls.name}", "ok") for cls in catalogue.NATIVE)


def test_a_native_learner_that_departs_from_the_cpu_fails(standin, monkeypatch, capsys):
    kernels_give(monkeypatch, None)
    solve = standin.linalg.solve
    monkeypatch.setattr(standin.linalg, "solve", lambda a, b: solve(a, b) / 4)
    assert doctor.run() == 1
    assert has_row(capsys.readouterr().out, "native lda", "FAILED: in a self-test")


def test_every_library_learner_is_checked(cuml, xgboost, monkeypatch, capsys):
    kernels_give(monkeypatch, None)
    assert doctor.run() == 0
    report = capsys.readouterr().out
    assert has_row(report, "forest", "cuml", "cuda") and has_row(report, "sgd", "native", "cuda")
    assert has_row(report, "cuml sgd", "ok") and has_row(report, "xgboost boosting", "ok")
    assert has_row(report, "cuml forest regressor", "ok")


def test_a_wrong_kernel_fails_but_a_missing_library_does_not(standin, monkeypatch, capsys):
    kernels_give(monkeypatch, "off by 0.5")
    assert doctor.run() == 1
    report = capsys.readouterr().out
    assert has_row(report, "kernel meta_features", "FAILED: off by 0.5")
    assert has_row(report, "cuml svm", "skipped: cuML is not installed")
    assert has_row(report, "forest", "sklearn", "cpu")
    assert "Failed checks: 1." in report


def test_a_broken_learner_fails_and_takes_its_next_engine(cuml_standin, monkeypatch, capsys):
    kernels_give(monkeypatch, None)
    monkeypatch.delattr(cuml_estimators.GaussianNB, "fit")
    assert doctor.run() == 1
    report = capsys.readouterr().out
    assert has_row(report, "cuml naive_bayes", "FAILED:")
    assert has_row(report, "naive_bayes", "native", "cuda")
