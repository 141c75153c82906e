"""The docstrings are the reference: they must be whole, true to the signatures, and run."""

import ast
import doctest
import importlib
import inspect
import pkgutil
import re
import sys

import pytest
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB

import mc3_gpu
from mc3_gpu import MC3RClassifier, MC3Regressor, MC3SClassifier, cluster, margin
from mc3_gpu._learners.catalogue import BUILT_IN, PRETRAINED, REGRESSORS
from mc3_gpu._method.presets.presets import PRESETS

MODULES = [mc3_gpu] + [
    importlib.import_module(f"mc3_gpu.{found.name}")
    for found in pkgutil.iter_modules(mc3_gpu.__path__)
    if not found.name.startswith("_")
]
EXPORTED = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if name != "__version__"
}


def members(cls):
    """Its methods and properties, inherited ones too, less those that scikit-learn wrote."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name)
        member = member.fget if isinstance(member, property) else inspect.unwrap(member)
        ours = inspect.isfunction(member) and member.__module__.startswith("mc3_gpu")
        if ours and not name.startswith("_"):
            yield member


CLASSES = {name: value for name, value in EXPORTED.items() if inspect.isclass(value)}
METHODS = {member.__qualname__: member for cls in CLASSES.values() for member in members(cls)}
PUBLIC = EXPORTED | METHODS
# Their classes' examples show these.
WITHOUT_EXAMPLE = (
    "MarginBaggingClassifier.",
    "MislabelFilterClassifier.",
    "LocallyWeightedClustering.",
)
WITHOUT_EXAMPLE += ("DistilledModel.fit", "DistilledModel.report_")
NEEDS = {".explain(": "shap", ".report(": "jinja2", ".to_onnx(": "onnx", "plot.": "matplotlib"}
QUICK = {
    MC3RClassifier: {"learners": ["lda"]},
    MC3Regressor: {"learners": ["linear"]},
    MC3SClassifier: {"learners": ["lda"]},
    margin.MarginBaggingClassifier: {"n_estimators": 3, "max_rounds": 1},
    margin.MislabelFilterClassifier: {"estimator": GaussianNB(), "voters": ["lda"]},
    cluster.LocallyWeightedClustering: {"n_clusters": 2, "n_members": 2},
}


def text_of(value):
    """Its own docstring: `inspect.getdoc` would take a base's in its place."""
    return inspect.cleandoc(value.__doc__ or "")


def entries(value, section):
    """(name, type, description) for each entry in a section of its docstring."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", text_of(value) + "\n", flags=re.M)
    body = dict(zip(parts[1::2], parts[2::2], strict=True)).get(section, "")
    return re.findall(r"^(\S+)(?: : (.*))?\n((?:    .*\n|\n)*)", body, re.M)


def test_the_search_finds_modules_and_every_kind_of_member():
    assert {"mc3_gpu.load", "mc3_gpu.plot.levels", "mc3_gpu.ops.consensus"} <= set(EXPORTED)
    assert {
        "SavableEstimator.save",
        "BaseMC3.preset",
        "TableClassifier.threshold_",
        "MislabelFilterClassifier.predict_proba",
    } <= set(METHODS)
    assert all(module.__doc__ for module in MODULES)


@pytest.mark.parametrize("name", PUBLIC)
def test_it_describes_each_parameter_with_its_default(name):
    value = PUBLIC[name]
    assert text_of(value), "It has no docstring."
    assert not re.search(r"``|:\w+:`", text_of(value)), "Docstrings are rendered as Markdown."
    parameters = [
        p for p in inspect.signature(value).parameters.values() if p.name not in ("self", "cls")
    ]
    described = entries(value, "Parameters")
    assert [entry[0].lstrip("*") for entry in described] == [p.name for p in parameters]
    for parameter, (_, kind, description) in zip(parameters, described, strict=True):
        assert description.strip(), parameter.name
        stated = kind.partition(", default ")[2]
        default = ast.literal_eval(stated) if stated else parameter.empty
        assert repr(default) == repr(parameter.default), parameter.name


@pytest.mark.parametrize("name", [name for name in PUBLIC if not name.startswith(WITHOUT_EXAMPLE)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_its_example_runs(name):
    text = text_of(PUBLIC[name])
    for sign, module in NEEDS.items():
        if sign in text:
            pytest.importorskip(module)
    test = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    assert test.examples, "It has no example."
    report = []
    failed, _ = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    assert not failed, "".join(report)


@pytest.mark.parametrize("name", [name for name, cls in CLASSES.items() if hasattr(cls, "fit")])
def test_it_lists_its_fitted_attributes(name):
    cls, (X, y) = CLASSES[name], load_iris(return_X_y=True, as_frame=True)
    if cls is mc3_gpu.DistilledClassifier:
        model = MC3RClassifier(["lda"], max_levels=1).fit(X, y).distill(X, n_rows=100)
    elif cls is mc3_gpu.DistilledRegressor:
        model = MC3Regressor(["linear"], max_levels=1).fit(X, y).distill(X, n_rows=100)
    else:
        model = cls(**QUICK[cls]).fit(X, y)
    fitted = {name for name in dir(model) if name.endswith("_") and not name.startswith("_")}
    assert {entry[0] for entry in entries(cls, "Attributes")} == fitted


def test_learners_names_every_preset_and_built_in_learner():
    description = entries(MC3RClassifier, "Parameters")[0][2]
    assert {*PRESETS, *BUILT_IN, *PRETRAINED} <= set(re.findall(r'"(\w+)"', description))
    description = entries(MC3Regressor, "Parameters")[0][2]
    assert {*MC3Regressor._presets, *REGRESSORS} <= set(re.findall(r'"(\w+)"', description))
