import shutil
import subprocess
from unittest import mock

import numpy as np
import pytest

from mc3_gpu._device import cupy_overrides, kernels
from mc3_gpu.ops._meta import compute_meta_features
from tests.gpu_support.emulator.build import entry_points

SOURCES = sorted(kernels.source_directory().glob("*.cu"))


@pytest.fixture(scope="module")
def nvrtc():
    module = pytest.importorskip("cupy_backends.cuda.libs.nvrtc")
    try:
        module.getVersion()
    except (RuntimeError, OSError) as error:
        pytest.skip(f"NVRTC does not load: {error}")
    return module


def compile_with_nvrtc(nvrtc, code, architecture):
    program = nvrtc.createProgram(code, "kernel.cu", [], [])
    options = [*kernels.COMPILE_OPTIONS, "-ftz=true", f"--gpu-architecture=sm_{architecture}"]
    try:
        nvrtc.compileProgram(program, options)
        return nvrtc.getCUBIN(program), nvrtc.getProgramLog(program)
    except nvrtc.NVRTCError:
        return b"", nvrtc.getProgramLog(program)
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("architecture", [60, 75, 80, 90])
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_nvrtc_compiles(nvrtc, source, architecture):
    if architecture not in nvrtc.getSupportedArchs():
        pytest.skip(f"This NVRTC has no sm_{architecture}.")
    code = source.read_text()
    binary, log = compile_with_nvrtc(nvrtc, code, architecture)
    assert entry_points(code)
    assert all(f".text.{name}\0".encode() in binary for name in entry_points(code)), log
    assert "kernel.cu(" not in log, log


def test_nvrtc_rejects_what_a_host_compiler_accepts(nvrtc):
    binary, log = compile_with_nvrtc(nvrtc, "__global__ void f(float* x) { *x = INFINITY; }", 75)
    assert not binary
    assert "INFINITY" in log


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed.")
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
@pytest.mark.slow
def test_nvcc_compiles_each_file_alone(source, tmp_path):
    shutil.copy(source, tmp_path)
    command = ["nvcc", "-std=c++17", "-arch=sm_75", "-Werror=all-warnings", "-ptx", source.name]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_source_is_compiled_once_for_each_device(standin, monkeypatch):
    compiled, original = [], standin.RawModule
    monkeypatch.setattr(standin, "RawModule", lambda **kw: compiled.append(kw) or original(**kw))
    for dtype in (np.float32, np.float64, np.float32):
        compute_meta_features(standin.ones((2, 2, 1), dtype))
    assert len(compiled) == 1
    monkeypatch.setattr(standin.cuda.runtime, "getDevice", lambda: 1)
    compute_meta_features(standin.ones((2, 2, 1)))
    assert len(compiled) == 2


def test_sources_inside_the_package_come_first(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "__file__", str(tmp_path / "mc3_gpu/_device/kernels.py"))
    with pytest.raises(FileNotFoundError, match="Reinstall"):
        kernels.source_directory()
    for directory in (tmp_path / "kernels", tmp_path / "mc3_gpu/_kernels"):
        directory.mkdir(parents=True)
        (directory / "some.cu").touch()
        assert kernels.source_directory() == directory.resolve()


@pytest.mark.parametrize(("n_items", "blocks"), [(300, 2), (10**6, 5)])
def test_a_striding_kernel_gets_one_wave_of_blocks(standin, monkeypatch, n_items, blocks):
    monkeypatch.setattr("tests.gpu_support.standin.cuda.RESIDENT_BLOCKS", 5)
    monkeypatch.setattr("tests.gpu_support.emulator.run", run := mock.Mock())
    kernels.launch("adam", "adam", kernels.blocks_for(n_items))
    assert run.call_args.args[2] == blocks


def test_reductions_do_without_cub_only_during_our_work(cupy):
    before = cupy._core.get_reduction_accelerators()
    with cupy_overrides:
        with cupy_overrides:
            pass
        assert cupy._core.get_reduction_accelerators() == []
    assert cupy._core.get_reduction_accelerators() == before != []
