"""Imports point one way, as docs/architecture.md says. Those inside functions count too."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Each may import only from those before it. The empty name is the package's root.
LAYERS = [
    *("_version", "_device", "_utils", "ops", "_target", "_tables", "_learners", "_method"),
    *("_after_fit", "cluster", "margin", "_estimators", "plot", "", "_cli", "__main__"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "mc3_gpu").rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


IMPORTS = {name: set(imported_by(path)) & set(MODULES) for name, path in MODULES.items()}


def layer(module):
    return LAYERS.index([*module.split("."), ""][1])


def test_no_module_imports_from_a_higher_layer():
    pairs = [(module, other) for module, others in IMPORTS.items() for other in others]
    assert len(pairs) > len(MODULES)
    assert [(module, other) for module, other in pairs if layer(other) > layer(module)] == []


def test_there_is_no_cycle_between_modules():
    TopologicalSorter(IMPORTS).prepare()


def test_init_files_only_re_export():
    allowed = ast.Import | ast.ImportFrom | ast.Expr
    statements = [
        (name, ast.unparse(node)[:40])
        for name, path in MODULES.items()
        for node in (ast.parse(path.read_text("utf-8")).body if path.stem == "__init__" else [])
        if not isinstance(node, allowed) and not ast.unparse(node).startswith("__all__")
    ]
    assert statements == []
