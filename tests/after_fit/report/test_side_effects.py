"""What a report shows of rows, and what writing one leaves alone."""

import re
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mc3_gpu._utils.warn import ignore_warnings
from tests.helpers import customers, quick, reloaded

pytest.importorskip("jinja2")
matplotlib = pytest.importorskip("matplotlib")


def text_of(path):
    return " ".join(re.sub("<[^>]+>", " ", path.read_text("utf-8")).split())


def test_ignoring_warnings_leaves_other_threads_alone():
    with warnings.catch_warnings(record=True, action="always") as seen:
        filters = list(warnings.filters)
        with ignore_warnings():
            warnings.warn("own", stacklevel=1)
            other = threading.Thread(target=warnings.warn, args=["other"])
            other.start()
            other.join()
        assert warnings.filters == filters
    assert [str(warning.message) for warning in seen] == ["other"]


@pytest.mark.slow
def test_reports_from_threads_leave_the_process_as_it_was(tmp_path):
    model = quick().fit(*customers(100))
    model.report(tmp_path / "first.html")
    before = list(warnings.filters), dict(matplotlib.rcParams)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(model.report, [tmp_path / f"{k}.html" for k in range(3)]))
    assert (warnings.filters, dict(matplotlib.rcParams)) == before


@pytest.mark.slow
def test_mistakes_are_positions_unless_rows_are_asked_for(tmp_path):
    model, (X, y), path = quick().fit(*customers(200)), customers(100, 1), tmp_path / "page.html"
    X = X.set_index(X["id"].rename(None))
    worst = (model.predict_proba(X).max(axis=1) * (model.predict(X) != y)).argmax()
    model.report(path, X, y)
    assert f"Predicted Probability {worst} {y[worst]}" in text_of(path)
    model.report(path, X, y, show_rows=True)
    assert X.index[worst] in text_of(path) and f"tenure {X['tenure'].iloc[worst]}" in text_of(path)


def test_out_of_fold_scores_keep_their_rule_after_recalibration(tmp_path):
    model, (X, y) = quick(scoring="balanced_accuracy").fit(*customers(300)), customers(600, 1)
    rare = (y == "kept") | (np.arange(600) % 6 == 0)
    reloaded(model.recalibrate(X[rare], y[rare])).report(path := tmp_path / "page.html")
    assert model.threshold_ < 0.2 and "recalibrated" in text_of(path)
    assert f"Balanced accuracy {model.oof_score_:.3f}" in text_of(path)


def test_a_report_never_replaces_a_model(tmp_path):
    model = quick().fit(*customers(100))
    model.save(path := tmp_path / "model.mc3")
    with pytest.raises(FileExistsError, match="saved model"):
        model.report(path)
