"""The site builds, and its pages name what the code has."""

import importlib
import inspect
import re
import subprocess
import sys

import pytest

from mc3_gpu import __version__
from mc3_gpu._cli.arguments import build_parser
from mc3_gpu._learners.catalogue import BUILT_IN, PRETRAINED
from mc3_gpu._method.presets.presets import PRESETS
from mc3_gpu._tables.features.features import Shape
from tests.docs.pages import PAGES, ROOT

MODULES = ["mc3_gpu", *(f"mc3_gpu.{name}" for name in ("plot", "margin", "cluster", "ops"))]


def public_names():
    """With every method and property that a class has from this package."""
    for module in map(importlib.import_module, MODULES):
        for name in set(module.__all__) - {"__version__"}:
            yield f"{module.__name__}.{name}"
            value = getattr(module, name)
            for base in value.__mro__ if inspect.isclass(value) else ():
                for member, own in vars(base).items():
                    code = own.fget if isinstance(own, property) else getattr(own, "__func__", own)
                    ours = inspect.isfunction(code) and code.__module__.startswith("mc3_gpu")
                    if ours and not member.startswith("_"):
                        yield f"{module.__name__}.{name}.{member}"


@pytest.mark.slow
def test_the_site_builds_with_every_public_name_and_loads_nothing_from_elsewhere(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    html = "".join(page.read_text("utf-8") for page in tmp_path.glob("*.html"))
    assert set(public_names()) - set(re.findall(r'id="(mc3_gpu[\w.]*)"', html)) == set()
    assert not re.findall(r'<(?:link|script|img)\b[^>]*(?:href|src)="(?:https?:)?//[^"]*', html)
    assert 'id="mc3_gpu.MC3RClassifier(time_limit)"' in html and "DaskCollection" not in html


def test_the_site_states_this_version_and_no_page_names_an_earlier_one():
    assert f"site_name: mc3_gpu {__version__}\n" in (ROOT / "mkdocs.yml").read_text("utf-8")
    released = re.findall(r"^## (\d+\.\d+\.\d+)", (ROOT / "CHANGELOG.md").read_text("utf-8"), re.M)
    earlier = set(released) - {__version__}
    named = [(page.name, v) for page in PAGES for v in earlier if v in page.read_text("utf-8")]
    assert earlier and not named


@pytest.mark.parametrize(
    ("words", "guide"),
    [
        ("GroupKFold", "customers-and-time"),
        ("leakage", "leakage"),
        ("imbalanced", "api"),
        ("hyperparameter", "api"),
        ("missing values", "columns"),
    ],
)
def test_a_common_search_is_a_heading_of_its_guide(words, guide):
    """The site's search ranks headings far above text."""
    heading = re.compile(rf"^#+ .*{words}", re.M | re.I)
    assert [page.stem for page in PAGES if heading.search(page.read_text("utf-8"))] == [guide]


def test_the_table_of_learners_has_each_ones_presets_and_parameters():
    section = (ROOT / "docs/api.md").read_text("utf-8").split("## Learners")[1].split("###")[0]
    rows = re.findall(r"^\| `(\w+)` \| (.*?) \| (.*?) \|", section, re.M)
    shape = Shape(n_rows=1000, n_columns=10, n_classes=2, has_tokens=True, n_texts=1)
    members = {
        name: {r.learner for r in preset(shape) if r.wanted} for name, preset in PRESETS.items()
    }
    members["extreme"] -= members["best"]  # the table names only the smallest of these three
    members["best"] -= members["default"]
    assert {
        name: (set(presets.split(", ")) - {"none"}, set(re.findall(r"`(\w+)`", parameters)))
        for name, presets, parameters in rows
    } == {
        name: ({preset for preset in members if name in members[preset]}, set(learner.defaults))
        for name, learner in (BUILT_IN | PRETRAINED).items()
    }


def test_the_guide_to_the_command_line_has_every_command_and_no_unknown_option():
    page = (ROOT / "docs/command-line.md").read_text("utf-8")
    [commands] = [action.choices for action in build_parser()._actions if action.choices]
    helps = " ".join(command.format_help() for command in commands.values())
    assert set(re.findall(r"(?<!\.)mc3 ([a-z]+)", page)) == set(commands)
    assert set(re.findall(r"--[a-z][a-z-]+", page)) <= set(re.findall(r"--[a-z-]+", helps))
