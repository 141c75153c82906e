"""Checks uses of cuML against the source inside a real wheel, which needs no GPU or install.

Much of that source is Cython, which `ast` cannot parse, so it is read as text. Public
signatures are plain Python.
"""

import ast
import inspect
import os
import re
import zipfile
from pathlib import Path

import pytest

VARIABLE = "MC3_CUML_WHEELS"


def find_wheel(version):
    """Skips if nobody has asked for the check, and fails if someone has and it cannot run."""
    folder = os.environ.get(VARIABLE)
    if not folder:
        pytest.skip(f"Set {VARIABLE} to a folder and run .ci/fetch-cuml to get cuML's wheels.")
    year, month = map(int, version.split("."))
    wheels = sorted(Path(folder).glob(f"cuml_cu12-{year}.{month}.*.whl"))
    if not wheels:
        pytest.fail(f"{VARIABLE}={folder} has no wheel of cuML {version}. Run .ci/fetch-cuml.")
    return wheels[-1]


class Source:
    def __init__(self, wheel):
        self.modules = {}
        with zipfile.ZipFile(wheel) as archive:
            for path in archive.namelist():
                if match := re.fullmatch(r"(cuml/.+?)(?:/__init__)?\.pyx?", path):
                    name = match[1].replace("/", ".").removesuffix(".__init__")
                    self.modules[name] = archive.read(path).decode()

    def problem(self, use):
        """Why this release would refuse a `cuml_standin.Use`, or None."""
        label = f"{use.module}.{use.name}"
        if self._definition(use.module, use.name) is None:
            return f"{label} does not exist"
        if use.member is None:
            return None
        lineage = self._lineage(use.module, use.name)
        bodies = [_without_prose(body) for body in lineage]
        if use.call is None:
            stored = rf"^ +self\.{use.member} = "
            found = any(re.search(stored, body, re.M) for body in bodies)
            return None if found else f"{label} never sets {use.member}"
        signatures = [found for body in bodies if (found := _signature(body, use.member))]
        if not signatures:
            return f"{label} has no method {use.member}"
        if refusal := _refusal(signatures, use.call):
            return f"{label}.{use.member}: {refusal}"
        for choice in use.call.choices:
            if not any(re.search(rf"['\"]{re.escape(choice)}['\"]", body) for body in lineage):
                return f"{label} does not mention the choice {choice!r}"
        return None

    def _definition(self, module, name):
        """The module that defines `name`, following imports, and the definition's text."""
        text = self.modules.get(module, "")
        block = rf"^(?:class {name}\b|def {name}\(|{name} =).*?(?=^[^\s)#]|\Z)"
        if match := re.search(block, text, re.M | re.S):
            return module, match[0]
        for origin, names in re.findall(r"^from (\S+) import (\([^)]*\)|.*)", text, re.M):
            if name in re.findall(r"\w+", names):
                return self._definition(origin, name)
        return None

    def _lineage(self, module, name):
        """The text of a class and of its ancestors within cuML, nearest first."""
        if (found := self._definition(module, name)) is None:
            return []
        module, body = found
        header = re.match(r"class \w+\(([^)]*)\)", body)
        parents = re.findall(r"\w+", header[1]) if header else []
        return [body, *(text for parent in parents for text in self._lineage(module, parent))]


def _without_prose(text):
    return re.sub(r'""".*?"""|#[^\n]*', "", text, flags=re.S)


def _signature(body, method):
    match = re.search(rf"^    def {method}\((.*?)\)(?: ->[^:]+)?: *$", body, re.M | re.S)
    if match is None:
        return None
    arguments = ast.parse(f"def f({match[1]}): pass").body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    arguments.defaults = [ast.Constant(0) for _ in arguments.defaults]
    arguments.kw_defaults = [default and ast.Constant(0) for default in arguments.kw_defaults]
    return inspect.signature(eval(f"lambda {ast.unparse(arguments)}: None"))


def _refusal(signatures, call):
    """Keywords that a method gathers in **kwargs must suit the one that it overrides."""
    positional, keywords = [None] * (1 + call.n_positional), dict.fromkeys(call.keywords)
    for signature in signatures:
        try:
            bind = signature.bind if signature is signatures[0] else signature.bind_partial
            bind(*positional, **keywords)
        except TypeError as error:
            return str(error)
        keywords = {key: None for key in keywords if key not in signature.parameters}
        if not keywords:
            return None
    return f"nothing takes the keywords {sorted(keywords)}"
