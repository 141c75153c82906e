import io
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import calibration_curve
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, recall_score
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB

from mc3_gpu import MC3SClassifier, plot
from tests.helpers import customers, quick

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


def get_line(ax, label):
    (found,) = (each for each in ax.lines if each.get_label() == label)
    return found.get_xydata().T


def accuracy(clf, level, name):
    return accuracy_score(Y, clf.oof_learner_proba_[level, name].argmax(axis=1))


def test_levels(clf, ax):
    assert plot.levels(clf, ax=ax) is ax
    means = [np.mean([accuracy(clf, level, name) for name in clf.learners]) for level in (1, 2)]
    assert_allclose(get_line(ax, "mean accuracy"), [[1, 2], means], rtol=1e-5)
    assert_allclose(get_line(ax, "consensus")[1], clf.consensus_)


def test_gains(clf, ax):
    plot.gains(clf, ax=ax)
    names = [label.get_text().split()[0] for label in ax.get_yticklabels()]
    assert sorted(names) == sorted(clf.learners)
    for level, label in ((1, "first level"), (2, "last level")):
        assert_allclose(get_line(ax, label)[0], [accuracy(clf, level, n) for n in names], rtol=1e-5)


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
    assert_allclose(get_line(ax, "this model"), curve[::-1], rtol=1e-5)


def test_calibration_of_many_classes_shows_confidence_against_accuracy(clf, ax):
    plot.calibration(clf, Y, X=X + 0.01, bins=1, ax=ax)
    expected = [[clf.predict_proba(X + 0.01).max(axis=1).mean()], [clf.score(X + 0.01, Y)]]
    assert_allclose(get_line(ax, "this model"), expected, rtol=1e-5)


def test_thresholds_show_recall_and_the_one_in_use(ax):
    clf = fitted(BINARY, scoring="f1", decision="scoring")
    cuts, recall = get_line(plot.thresholds(clf, BINARY, ax=ax), "recall")
    assert recall[40] == recall_score(BINARY == "yes", clf.oof_proba_[:, 1] >= cuts[40])
    assert ax.lines[-1].get_xdata()[0] == clf.threshold_


@pytest.mark.parametrize(
    "draw",
    [
        lambda clf, X, y, ax: plot.gains(clf, ax=ax),
        lambda clf, X, y, ax: plot.agreement(clf, ax=ax),
        lambda clf, X, y, ax: plot.calibration(clf, y, ax=ax),
        lambda clf, X, y, ax: plot.thresholds(clf, y, ax=ax),
        lambda clf, X, y, ax: plot.importances(clf.importances(X, y), ax=ax),
        lambda clf, X, y, ax: plot.drift(clf.drift(X), ax=ax),
        lambda clf, X, y, ax: plot.explanation(clf.explain(X[:1]), ax=ax),
    ],
)
def test_dollar_signs_stay_text(draw, ax):
    from matplotlib import rc_context

    name, (X, y) = "$5_$10", customers(90)
    X, y = X.rename(columns={"tenure": name}), np.where(y == "left", name, "$")
    draw(quick(["lda", (name, GaussianNB())]).fit(X, y), X, y, ax)
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    assert any(name in text and "</text>" in text for text in svg.getvalue().splitlines())


def test_bars_hold_the_values_with_the_largest_on_top(clf, ax):
    explanation = clf.explain(X[:2])
    plot.explanation(explanation, 1, label=2, top=3, ax=ax)
    bars = sorted(ax.patches, key=lambda bar: -bar.get_y())
    expected = sorted(explanation.values[1, :, 2], key=abs, reverse=True)[:3]
    assert_allclose([bar.get_width() for bar in bars], expected)
    assert ax.get_title().endswith(f"{clf.predict_proba(X[1:2])[0, 2]:.2f}")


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
