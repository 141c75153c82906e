"""The progress bar: when it shows, what it counts, and how it is silenced."""

import io
import re
import sys
import threading

import pytest

from mc3_gpu import MC3Regressor, MC3SClassifier
from mc3_gpu._method.running import progress
from tests.helpers import base_table, quick, reloaded


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.redrawn = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "so far" in text and threading.current_thread() is not threading.main_thread():
            self.redrawn.set()
        return super().write(text)


@pytest.fixture
def watch(monkeypatch):
    """Return a function that replaces standard error, and sets how long the bar stays away."""

    def start(stream, quiet_seconds=0):
        monkeypatch.setattr(sys, "stderr", stream)
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
        return stream

    return start


def test_the_default_shows_a_bar_for_each_level_and_the_refit(watch, capsys):
    terminal = watch(Terminal())
    MC3SClassifier(["logistic", "lda"], cv=3, refit=True).fit(*base_table(90))
    bars = set(re.findall(r"\r(Level[^%]*?) +0%.*?\| 0/(\d+) fits, .*? left", terminal.getvalue()))
    assert {("Level 1", "6"), ("Level 2", "6"), ("Level 1, refit", "2")} <= bars
    assert "best so far" not in terminal.getvalue() and capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("stream", "quiet_seconds", "verbose"),
    [(Terminal, 0, 0), (Terminal, 3600, "auto"), (io.StringIO, 0, "auto")],
    ids=["silenced", "short work", "piped"],
)
def test_nothing_is_written(stream, quiet_seconds, verbose, watch):
    stream = watch(stream(), quiet_seconds)
    X, y = base_table(90)
    clf = quick(verbose=verbose).fit(X, y)
    clf.importances(X, y, n_repeats=1)
    clf.distill(X, n_rows=100)
    assert stream.getvalue() == ""


def test_a_notebook_gets_the_bar_although_it_is_no_terminal(watch, monkeypatch):
    stream = watch(io.StringIO())
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    X, y = base_table(90)
    MC3Regressor(["linear"], max_levels=1, cv=3).fit(X, y * 1.5)
    assert "0/3 fits" in stream.getvalue()


def test_other_long_work_of_a_loaded_model_has_a_bar(watch):
    X, y = base_table(90)
    clf = reloaded(quick().fit(X, y), keep_rows=True)
    terminal = watch(Terminal())
    clf.extend(["lda"], X, y).importances(X, y, n_repeats=2)
    clf.distill(X, n_rows=100)
    for text in ("0/3 fits", f"0/{2 * X.shape[1]} shuffles", "0/100 rows", "epochs"):
        assert text in terminal.getvalue()


def test_the_bar_counts_units_and_measures_their_cost(watch):
    terminal = watch(Terminal())
    with progress.Progress(1).bar("Work", 10, "fits") as add_progress:
        add_progress(0.5, 1)
        add_progress(0.2)
    last = terminal.getvalue().split("\r")[-1]
    assert re.fullmatch(r"Work  70%.*\| 3/10 fits, [\d:]+ so far, [\d:]+ left\s*", last)


def test_the_bar_appears_while_the_first_task_is_still_running(watch):
    terminal, threads = watch(Terminal(), quiet_seconds=0.1), set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), progress.Progress("auto").bar("Work", 10, "fits"):
        assert terminal.redrawn.wait(60)
        raise KeyboardInterrupt
    assert not [t for t in set(threading.enumerate()) - threads if "redraw" in t.name]


def test_verbose_1_adds_the_best_score_to_the_bar(watch):
    terminal = watch(Terminal())
    clf = quick(verbose=1).fit(*base_table(90))
    score = clf.leaderboard()["score"][0]
    assert re.search(rf"100%.*3/3 fits.*best so far {score:.4f}", terminal.getvalue())


def test_another_word_for_verbose_is_refused():
    with pytest.raises(ValueError, match='Use "auto", 0 or 1'):
        quick(verbose="yes").fit(*base_table(90))


def test_piped_progress_is_a_line_for_each_learner(capsys):
    clf = quick(["lda", "logistic", "knn"], verbose=1).fit(*base_table(90))
    lines = re.findall(
        r"^Level 1, (\w+): neg_log_loss (\S+), best so far (\S+) ", capsys.readouterr().err, re.M
    )
    scores = clf.leaderboard()[:-1].set_index("learner")["score"]
    assert {name: float(s) for name, s, _ in lines} == pytest.approx(scores.to_dict(), abs=1e-4)
    assert float(lines[-1][2]) == pytest.approx(scores.max(), abs=1e-4)
