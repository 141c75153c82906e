"""The real XGBoost on the CPU, made to take and give the CuPy stand-in's arrays."""

import json
from unittest import mock

import xgboost

from tests.gpu_support.standin.array import ndarray, wrap


def installed():
    return mock.patch.multiple(
        xgboost,
        Booster=Booster,
        QuantileDMatrix=QuantileDMatrix,
        build_info=lambda: {"USE_CUDA": True, "CUDA_VERSION": [12, 9]},
    )


def _opened(array):
    assert array is None or isinstance(array, ndarray), "XGBoost was given a host array"
    return None if array is None else array._host


class QuantileDMatrix(xgboost.QuantileDMatrix):
    def __init__(self, data, *, label=None, weight=None, base_margin=None, **options):
        arrays = {"label": label, "weight": weight, "base_margin": base_margin}
        arrays = {name: _opened(array) for name, array in arrays.items()}
        super().__init__(_opened(data), **arrays, **options, nthread=1)


class Booster(xgboost.Booster):
    reported_device = "cuda:0"

    def __init__(self, params, cache):
        assert params["device"] == "cuda" and params["tree_method"] == "hist"
        assert params["grow_policy"] == "depthwise", "it would wait after every split"
        assert params["max_depth"], "a GPU tree needs a bound"
        assert params.get("colsample_bynode", 1) == 1, "it would wait at every node"
        super().__init__(params | {"device": "cpu", "validate_parameters": True}, cache)

    def save_config(self):
        config = json.loads(super().save_config())
        assert config["learner"]["generic_param"]["device"] == "cpu"
        config["learner"]["generic_param"]["device"] = self.reported_device
        return json.dumps(config)

    def inplace_predict(self, data, *, base_margin=None, **options):
        scores = super().inplace_predict(_opened(data), base_margin=_opened(base_margin), **options)
        return wrap(scores.copy())

    def boost(self, dtrain, iteration, *, grad, hess):
        super().boost(dtrain, iteration, grad=_opened(grad), hess=_opened(hess))

    def predict(self, *args, **kwargs):
        raise AssertionError("Booster.predict answers on the host")

    def __getitem__(self, rounds):
        sliced = super().__getitem__(rounds)
        sliced.__class__ = Booster
        return sliced
