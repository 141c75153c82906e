import re
import shutil

import pytest

from mc3_gpu._device import kernels
from mc3_gpu.ops import _selfcheck
from mc3_gpu.ops._selfcheck import check_kernels
from tests.gpu_support.emulator.build import entry_points
from tests.gpu_support.standin import installed

BARRIER = "__syncthreads();"
BARRIERS = [
    (path.name, match.start())
    for path in sorted(kernels.source_directory().glob("*.cu"))
    for match in re.finditer(re.escape(BARRIER), path.read_text())
]


def test_working_kernels_have_no_problem(checked_cupy):
    assert set(check_kernels(checked_cupy).values()) == {None}


def test_every_entry_point_is_run(standin):
    check_kernels(standin)
    sources = [path.read_text() for path in kernels.source_directory().glob("*.cu")]
    assert set(standin.counters.launches) == {name for s in sources for name in entry_points(s)}


def test_wrong_and_missing_kernels_are_reported(cupy, tmp_path, monkeypatch):
    for path in kernels.source_directory().glob("*.cu"):
        if path.stem != "fwlc_scores":
            (tmp_path / path.name).write_text(path.read_text().replace("* largest", "* entropy"))
    monkeypatch.setattr(kernels, "source_directory", lambda: tmp_path)
    kernels.clear_caches()
    try:
        problems = check_kernels(cupy)
    finally:
        kernels.clear_caches()
    assert "differs from its NumPy reference" in problems.pop("meta_features")
    assert "FileNotFoundError" in problems.pop("fwlc_scores")
    assert set(problems.values()) == {None}


@pytest.mark.usefixtures("standin")
@pytest.mark.parametrize(("source", "position"), BARRIERS)
def test_removing_any_barrier_is_caught(source, position, tmp_path, monkeypatch):
    shutil.copytree(kernels.source_directory(), tmp_path, dirs_exist_ok=True)
    code = (tmp_path / source).read_text()
    (tmp_path / source).write_text(code[:position] + code[position + len(BARRIER) :])
    monkeypatch.setattr(kernels, "source_directory", lambda: tmp_path)
    cases = [case for case in _selfcheck._make_cases() if case[0].startswith(source[:-3])]
    monkeypatch.setattr(_selfcheck, "_make_cases", lambda: cases)
    with installed(checked=True) as cupy:
        problems = " ".join(filter(None, check_kernels(cupy).values()))
    assert re.search("race in shared|uninitialised shared", problems)
