"""`environment.yml` asks for what `pyproject.toml` does."""

import re
import tomllib
from pathlib import Path

from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
LINES = re.findall(r"^  - (\S+)$", (ROOT / "environment.yml").read_text(), re.M)
CONDA_NAMES = {
    "cupy-cuda12x": "cupy",
    "cuml-cu12": "cuml",
    "matplotlib": "matplotlib-base",
    "xgboost": "rapids-xgboost",
}


def bounds(requirements):
    parts = (re.match(r"([\w.-]+)(?:\[.*\])?(.*)", line).groups() for line in requirements)
    return {CONDA_NAMES.get(name, name): rest for name, rest in parts}


def test_it_lists_every_dependency_within_the_same_bounds():
    extras, listed = PROJECT["optional-dependencies"], bounds(LINES)
    needed = [*PROJECT["dependencies"], *extras["cuda12"], f"python{PROJECT['requires-python']}"]
    optional = bounds(line for name in extras if name != "cuda13" for line in extras[name])
    wanted = {name: rest for name, rest in optional.items() if name in listed} | bounds(needed)
    for name, rest in wanted.items():
        assert name in listed, f"environment.yml lacks {name}{rest}"
        if name == "rapids-xgboost":  # its version is that of RAPIDS, which chooses XGBoost's
            assert listed[name] == listed["cuml"]
        elif pinned := re.fullmatch(r"=([\d.]+)", listed[name]):
            assert pinned[1] in SpecifierSet(rest), name
        else:
            assert SpecifierSet(listed[name]) == SpecifierSet(rest), name


def test_it_lists_nothing_that_the_project_does_not_use():
    wanted = bounds(sum(PROJECT["optional-dependencies"].values(), PROJECT["dependencies"]))
    own = {"rapidsai", "conda-forge", "nodefaults", "python", "pip", "cuda-version"}
    assert set(bounds(LINES)) - set(wanted) - own == {"cudf", "dask-cuda"}
