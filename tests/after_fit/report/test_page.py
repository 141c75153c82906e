"""The figures on the report's page, against scikit-learn's."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from sklearn import metrics

from mc3_gpu import load
from tests.after_fit.saving.make_fixture import table
from tests.helpers import base_table, customers, quick, reloaded

pytest.importorskip("jinja2")
pytest.importorskip("matplotlib")

MARKUP = '<script>alert("$\\x$")</script>'


def numbers_in_row(page, name):
    """The numbers in the table's row of that name."""
    cells = re.search(
        rf"<tr[^>]*><th>{name}(?: <small>weakest</small>)?</th>(.*?)</tr>", page, re.S
    )[1]
    return [float(number) for number in re.findall(r"\d+\.?\d*", re.sub("<.*?>", " ", cells))]


@pytest.mark.slow
def test_a_page_with_test_rows_and_markup_everywhere(tmp_path):
    def marked(seed):
        X, y = customers(300, seed)
        X["contract"] = X["contract"].replace({"monthly": MARKUP + "m", "yearly": "\x01\u597d"})
        return X.rename(columns={"contract": MARKUP + "c"}), np.where(y == "left", MARKUP, "kept")

    (X, y), (new, new_y) = marked(0), marked(1)
    clf = quick([(MARKUP, "logistic"), "lda"], scoring="matthews_corrcoef", decision="scoring")
    clf = reloaded(clf.fit(X, y))
    new["charge"] = np.nan
    clf.report(tmp_path / "report.html", new, new_y, segments=[MARKUP + "c", "region"])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(" in page and "&lt;/script&gt;m" in page
    assert set(re.findall(r'(?:src|href)="(\w+):', page)) == {"data"}
    pictures = [base64.b64decode(data) for data in re.findall(r'base64,([^"]+)', page)]
    tags = {e.tag.split("}")[1] for svg in pictures for e in ElementTree.fromstring(svg).iter()}
    assert len(pictures) == 9 and "text" in tags and "script" not in tags

    with pytest.warns(UserWarning, match="empty"):
        proba, predicted = clf.predict_proba(new)[:, 1], clf.predict(new)
    tested, low, high, out_of_fold, _, _, base = numbers_in_row(page, "AUC")
    assert tested == round(metrics.roc_auc_score(new_y, proba), 3) and low < tested < high
    assert (out_of_fold, base) == (round(metrics.roc_auc_score(y, clf.oof_proba_[:, 1]), 3), 0.5)
    assert numbers_in_row(page, "matthews_corrcoef")[0] == round(
        metrics.matthews_corrcoef(new_y, predicted), 3
    )
    north = new["region"] == "north"
    expected = [north.sum(), round(metrics.roc_auc_score(new_y[north], proba[north]), 3)]
    assert numbers_in_row(page, "north")[:2] == expected
    assert "<b>charge</b> is empty" in page and "better than the baseline" not in page


@pytest.mark.slow
def test_a_page_without_test_rows_leads_with_what_is_wrong(tmp_path):
    X, y = base_table(90)
    y = np.r_[3, np.random.default_rng(0).permutation(y)[1:]]
    with pytest.warns(UserWarning, match="no training rows"):
        clf = reloaded(quick().fit(X, y, weights := 1.0 + np.arange(90) % 2))
    clf.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    header = page[: page.index("</header>")]
    assert "no training rows of class 3" in header and "better than the baseline" in header
    expected = metrics.accuracy_score(y, clf.oof_proba_.argmax(axis=1), sample_weight=weights)
    assert numbers_in_row(page, "Accuracy")[0] == round(expected, 3) and "Test rows" not in page


@pytest.mark.slow
def test_a_model_of_the_first_release_needs_test_rows(tmp_path):
    clf, (X, y) = (
        load(Path(__file__).parents[1] / "saving/fixtures/v1-weighted.mc3"),
        table(),
    )
    with pytest.raises(ValueError, match="Pass labelled test rows, or refit"):
        clf.report(tmp_path / "report.html")
    clf.report(tmp_path / "report.html", X, y)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert numbers_in_row(page, "Accuracy")[0] == round(clf.score(X, y), 3)


def test_bad_arguments_leave_the_earlier_report(tmp_path):
    (X, y), path = customers(100), tmp_path / "report.html"
    clf = quick().fit(X, y)
    path.write_text("earlier")
    for arguments, message in [
        ({"y": y}, "without X"),
        ({"X": X, "segments": ["region"]}, "Pass labelled rows"),
        ({"X": X, "y": y, "segments": "regoin"}, "'regoin', which X lacks"),
        ({"X": X, "y": np.full(100, "gone")}, "'gone'"),
    ]:
        with pytest.raises(ValueError, match=message):
            clf.report(path, **arguments)
    assert path.read_text() == "earlier"
