"""The GPU path where LightGBM, XGBoost, cuML, PyTorch or CuPy's settings have a say."""

import re
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import lightgbm
import pytest
from threadpoolctl import threadpool_info

from mc3_gpu import MC3RClassifier
from mc3_gpu._device import free_bytes, total_bytes
from mc3_gpu._device.faults import describe_gpu_failure
from mc3_gpu._learners.pretrained import base, embedding
from mc3_gpu._learners.trees import limit_lightgbm
from tests.helpers import blobs

XGBoostError = type("XGBoostError", (ValueError,), {"__module__": "xgboost.core"})


@pytest.mark.parametrize(
    ("error", "is_gpu"),
    [
        (XGBoostError("common.cu: 15: cudaErrorIllegalAddress"), True),
        (RuntimeError("CUDA error: device-side assert triggered"), True),
        (RuntimeError("cuBLAS error encountered: CUBLAS_STATUS_NOT_INITIALIZED"), True),
        (XGBoostError("value 2 for Parameter subsample exceed bound"), False),
        (ValueError("y holds 'CUDA error', which is not in classes_"), False),
    ],
)
def test_cuda_errors_of_other_libraries_are_the_gpus(error, is_gpu):
    wrapped = RuntimeError("A learner failed.")
    wrapped.__cause__ = error
    assert (describe_gpu_failure(wrapped) is not None) == is_gpu


def test_cupys_memory_limit_counts_as_the_size_of_the_gpu(standin, monkeypatch):
    monkeypatch.setattr(standin.cuda.MemoryPool, "get_limit", lambda _: 10_000)
    held = standin.zeros(1000, "float32")
    assert (total_bytes(standin), free_bytes(standin)) == (10_000, 10_000 - held.nbytes)


def test_lightgbms_threads_are_limited_for_each_thread_and_never_for_the_process():
    def count_threads(limit):
        with limit_lightgbm(limit):
            return {i["num_threads"] for i in threadpool_info() if "libgomp.so" in i["filepath"]}

    with limit_lightgbm(1), ThreadPoolExecutor(1) as pool:
        assert pool.submit(count_threads, 3).result() <= {3}
    with mock.patch.object(lightgbm, "Booster", wraps=lightgbm.Booster) as booster:
        MC3RClassifier(["boosting"], cv=2, max_levels=1, device="cpu").fit(*blobs(60))
    trained = [call.args for call in booster.call_args_list if call.args]
    assert trained and not any("num_threads" in params for params, _ in trained)


def test_pytorch_is_not_given_a_gpu_that_it_has_no_kernels_for(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", mock.Mock(side_effect=RuntimeError("no kernel image")))
    assert not base.has_cuda()


def test_sentence_transformers_that_would_run_a_folders_code_is_refused(tmp_path):
    old = mock.Mock(__version__="5.4.1")
    modules = {"sentence_transformers": old, "transformers.utils": mock.Mock()}
    with (
        mock.patch.dict("sys.modules", modules),
        pytest.raises(ImportError, match=re.escape(">=6")),
    ):
        embedding.load_encoder(tmp_path, "")
    assert not old.SentenceTransformer.called


@pytest.mark.slow
def test_the_rapids_preset_takes_cuml_for_all_six_learners(cuml_standin):
    model = MC3RClassifier.preset("rapids", device="cuda", cv=2, max_levels=1, tune=False)
    board = model.fit(*blobs(120)).leaderboard()[:-1]
    assert len(board) == 6 and set(board["engine"]) == {"cuml"} and model.combiner_ == "fwlc"
