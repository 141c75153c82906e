import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.model_selection import TimeSeriesSplit

from mc3_gpu import MC3SClassifier, plot

Figure = pytest.importorskip("matplotlib.figure").Figure

X, Y = make_classification(150, 6, n_informative=4, n_classes=3, random_state=0)
BINARY = np.where(Y == 0, "no", "yes")


def fitted(y, **params):
    learners = ["logistic", "lda", "naive_bayes"]
    clf = MC3SClassifier(learners=learners, tune=False, selection="all", combiner="vote")
    return clf.set_params(random_state=0, **params).fit(X, y)


@pytest.fixture(scope="module")
def clf():
    return fitted(Y)


@pytest.fixture
def ax():
    return Figure().subplots()


def line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata().T


def accuracy(clf, level, name):
    return accuracy_score(Y, clf.oof_learner_proba_[level, name].argmax(axis=1))


def test_levels(clf, ax):
    assert plot.levels(clf, ax=ax) is ax
    means = [np.mean([accuracy(clf, level, name) for name in clf.learners]) for level in (1, 2)]
    assert_allclose(line(ax, "mean accuracy"), [[1, 2], means], rtol=1e-5)
    assert_allclose(line(ax, "consensus")[1], clf.consensus_)


def test_gains(clf, ax):
    plot.gains(clf, ax=ax)
    names = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    assert sorted(names) == sorted(clf.learners)
    for level, label in ((1, "first level"), (2, "last level")):
        assert_allclose(line(ax, label)[0], [accuracy(clf, level, n) for n in names], rtol=1e-5)


@pytest.mark.parametrize("rows", [None, X[:40]])
def test_agreement(clf, ax, rows):
    plot.agreement(clf, rows, level=2, ax=ax)
    probas = clf.oof_learner_proba_ if rows is None else clf.learner_proba(rows)
    votes = [probas[2, label.get_text()].argmax(axis=1) for label in ax.get_yticklabels()]
    assert_allclose(
        ax.images[0].get_array(), [[accuracy_score(a, b) for a in votes] for b in votes]
    )


def test_calibration_matches_scikit_learn_on_the_held_out_rows(ax):
    clf = fitted(BINARY, cv=TimeSeriesSplit(3), combiner="weighted")
    plot.calibration(clf, BINARY, bins=4, ax=ax)
    rows = ~np.isnan(clf.oof_proba_[:, 1])
    curve = calibration_curve(BINARY[rows], clf.oof_proba_[rows, 1], pos_label="yes", n_bins=4)
    assert not rows.all()
    assert_allclose(line(ax, "this model"), curve[::-1], rtol=1e-5)


def test_calibration_of_many_classes_shows_confidence_against_accuracy(clf, ax):
    plot.calibration(clf, Y, X=X, bins=1, ax=ax)
    expected = [[clf.predict_proba(X).max(axis=1).mean()], [clf.score(X, Y)]]
    assert_allclose(line(ax, "this model"), expected, rtol=1e-5)


def test_new_axes_are_made_and_can_be_drawn(clf, tmp_path):
    from matplotlib import pyplot

    figure = plot.gains(clf, metric="log_loss").figure
    figure.savefig(tmp_path / "gains.png")
    pyplot.close(figure)
    assert pyplot.imread(tmp_path / "gains.png").std() > 0


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda clf: plot.levels(clf, metric="f1"), "unknown"),
        (lambda clf: plot.agreement(clf, level=3), r"\[1, 2\]"),
        (lambda clf: plot.calibration(clf, Y[:5]), "150 rows"),
        (lambda clf: plot.calibration(clf, Y + 1), "holds 3"),
        (lambda clf: plot.calibration(clf, Y, bins=0), "bins=0"),
    ],
)
def test_bad_arguments(clf, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(clf)


def test_an_unfitted_classifier_is_refused():
    with pytest.raises(NotFittedError):
        plot.agreement(MC3SClassifier())


def test_importing_needs_neither_matplotlib_nor_pyarrow():
    code = "import sys; sys.modules.update(matplotlib=None, pyarrow=None); import mc3_gpu.plot"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""
