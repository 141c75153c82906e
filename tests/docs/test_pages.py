"""The code of every page runs, and the outputs that a page shows are what its code prints."""

import contextlib
import functools
import re
from pathlib import Path

import distributed
import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mc3_gpu._cli.arguments import build_parser
from tests.docs.pages import PAGES, WITH_RESULTS, Example, examples, pictures

EXAMPLES = [example for page in PAGES for example in examples(page)]
RUN = [example for example in EXAMPLES if not example.skip_reason]
GUIDES = sorted({example.page for example in RUN} - set(WITH_RESULTS))
TUTORIAL, PLOTS, CUSTOMERS = WITH_RESULTS
NUMBER = re.compile(r"-?\d+\.\d+")
# Beyond one unit of the last digit shown, for the rounding of other processors and libraries.
TOLERANCE = 0.004


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture
def workers_in_threads(monkeypatch):
    """Processes take long to start, and tests/estimators/test_cluster.py has real ones."""
    cluster = functools.partial(distributed.LocalCluster, processes=False, dashboard_address=None)
    with contextlib.ExitStack() as stack:

        def closed_later(make):
            return lambda *args, **options: stack.enter_context(make(*args, **options))

        monkeypatch.setattr("dask.distributed.LocalCluster", closed_later(cluster))
        monkeypatch.setattr("dask.distributed.Client", closed_later(distributed.Client))
        yield


def is_like(shown, printed):
    """Tell whether all lines match in order: the same words, and decimals within tolerance."""
    words = [[NUMBER.sub("#", line).split() for line in t.splitlines()] for t in (shown, printed)]
    return words[0] == words[1] and all(
        abs(float(one) - float(other)) <= TOLERANCE + 10 ** -len(one.partition(".")[2])
        for one, other in zip(NUMBER.findall(shown), NUMBER.findall(printed), strict=True)
    )


def run_and_compare(page):
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    again = "If the page is stale, run `python -m tests.docs.pages`."
    for example in examples(page):
        printed = example.run(names)
        if not example.is_command and (printed or example.output):
            shown = text[example.output] if example.output else ""
            assert is_like(shown, printed), f"{example} prints\n{printed}{again}"
    for picture, made in pictures(page).items():
        assert picture.exists() and made.exists(), again
        if made.suffix == ".png":
            new = plt.imread(made)
            assert new.shape == plt.imread(picture).shape and new.std() > 0.05, again
    return names


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning:__main__")  # the page shows no warning
def test_the_tutorial_prints_what_it_shows_and_its_claims_hold():
    made = run_and_compare(TUTORIAL)
    X, y, clf, small = (made[name] for name in ("X_test", "y_test", "clf", "small"))
    whole, lean, distilled = (
        roc_auc_score(y, model.predict_proba(X)[:, 1]) for model in (clf, made["lean"], small)
    )
    assert whole > lean > 0.75 and distilled > lean - 0.01
    least = clf.importances(X, y, n_repeats=2)["column"][-2:]
    assert set(least) == {"CustomerID", "Paid"} and clf.threshold_ == 0.3
    assert np.allclose(made["probabilities"], small.predict_proba(made["customer"]), atol=1e-4)


@pytest.mark.slow
def test_the_guide_to_customers_and_time_prints_what_it_shows():
    made = run_and_compare(CUSTOMERS)
    (wrong_claim, wrong), (right_claim, right) = (made["aucs"](made[n]) for n in ("wrong", "right"))
    assert wrong_claim > wrong + 0.05 and right_claim < right + 0.03 and right > wrong


@pytest.mark.slow
def test_the_page_of_plots_draws_its_picture():
    assert all(ax.has_data() for ax in run_and_compare(PLOTS)["axes"].flat)


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_a_page_runs_and_writes_the_files_that_it_names(page, workers_in_threads):
    names = {"__name__": "__main__"}  # in an empty folder, so the page makes all that it uses
    for example in (example for example in RUN if example.page == page):
        example.run(names)
        written = r"""(?:--(?:out|oof|onnx|model) |\.(?:save|report|to_onnx)\(")([\w.]+)"""
        for name in re.findall(written, example.code):
            assert Path(name).stat().st_size > 0, f"{example} left {name} empty"


@pytest.mark.parametrize(
    "example", [each for each in EXAMPLES if each.skip_reason], ids=lambda e: f"{e} {e.skip_reason}"
)
def test_what_cannot_run_here_is_at_least_well_formed(example):
    if example.is_command:
        assert build_parser().parse_args(example.arguments).command
    else:
        assert example.compiled().co_names


def test_code_is_found_in_every_form_and_a_broken_command_fails():
    page = Path("page.md")
    page.write_text(
        "```python\nprint(1)\n```\n\n```text\n1\n```\n\n- A list:\n\n  ```sh\n"
        "  pip install . && mc3 predict \\\n    lost.mc3 a.csv --out b.csv  # fails\n  ```\n"
    )
    code, command = examples(page)
    assert code.run({}) == page.read_text()[code.output] == "1\n"
    assert command.arguments == ["predict", "lost.mc3", "a.csv", "--out", "b.csv"]
    with pytest.raises(AssertionError, match="status 1"):
        command.run({})
    assert Example(page, 1, 'fit(device="cuda")').skip_reason == "needs a GPU"


def test_an_output_may_differ_in_its_last_digit_only():
    shown = "lda  0.405\nmlp  0.389\n"
    assert is_like(shown, "lda 0.407\nmlp 0.388\n")
    for other in (
        "lda 0.389\nmlp 0.405\n",
        "lda 0.405\nmlp 0.396\n",
        "mlp 0.389\nlda 0.405\n",
        "lda 0.405\nknn 0.389\n",
        "lda 0.405\n",
        shown + "knn 0.481\n",
    ):
        assert not is_like(shown, other)
