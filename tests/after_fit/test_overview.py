"""What a fit shows of itself: the leaderboard's last row and the notebook."""

import copy
import re

import numpy as np
import pytest
from sklearn import config_context, metrics

from mc3_gpu._cli.output import print_levels
from tests.helpers import base_table, customers, quick, reloaded

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_last_row_is_the_whole_model_out_of_fold():
    X, y = base_table(90)
    weights = 1.0 + np.arange(90) % 4
    clf = reloaded(quick(["logistic", "lda"]).fit(X, y, weights))
    board, proba = clf.leaderboard(), clf.oof_proba_
    expected = {
        "log_loss": metrics.log_loss(y, proba, sample_weight=weights),
        "accuracy": metrics.accuracy_score(y, proba.argmax(axis=1), sample_weight=weights),
        "score": clf.oof_score_,
    }
    assert board.iloc[-1][list(expected)].to_dict() == pytest.approx(expected, rel=1e-4)
    assert board["level"].tolist() == [1, 1, 2] and board["level"].dtype.kind == "i"
    assert board["weight"].sum() == pytest.approx(1) and np.isnan(board["weight"].iloc[-1])


def test_the_whole_model_is_shown_without_a_level_or_a_weight(capsys):
    clf = quick(["logistic", "lda"]).fit(*base_table(90))
    cells = re.findall(r"<td>(.*?)</td>", clf._repr_mimebundle_()["text/html"].split("<tr>")[-1])
    assert cells[:3] == ["", "ensemble", ""]
    print_levels(clf)
    *_, learner, whole = (line.split() for line in capsys.readouterr().out.splitlines())
    assert learner[:2] == ["1", "lda"] and whole[0] == "ensemble" and len(whole) == len(learner) - 2


def test_each_learners_row_is_a_key_of_its_probabilities():
    X, y = base_table(90)
    clf = copy.deepcopy(quick(["logistic", "lda"]).fit(X, y))
    keys = [(row.level, row.learner) for row in clf.leaderboard().itertuples()]
    assert list(clf.oof_learner_proba_) == list(clf.learner_proba(X)) == keys[:-1]


def test_a_notebook_shows_the_score_and_the_fits_warnings_with_markup_as_text():
    X, y = customers(200)
    y = np.where(y == "left", MARKUP, "kept")
    clf = quick([("<b>mine</b>", "logistic")])
    assert "max_levels" in clf._repr_mimebundle_()["text/html"]
    with pytest.warns(UserWarning, match="<script>"):
        clf.fit(X.assign(**{"<script>": y}), y)
    page = reloaded(clf)._repr_mimebundle_()["text/html"]
    assert f"{clf.oof_score_:.4f}" in page and "ensemble" in page and "max_levels" not in page
    for text in (MARKUP, "<script>", "<b>mine</b>"):
        assert text not in page and text.replace("<", "&lt;").replace(">", "&gt;") in page
    with config_context(display="text"):
        assert list(clf._repr_mimebundle_()) == ["text/plain"]
