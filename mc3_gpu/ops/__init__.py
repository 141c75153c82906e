"""MC3's building blocks. Each takes NumPy or CuPy arrays and answers in kind."""

from mc3_gpu.ops._api import consensus, fwlc_fit, fwlc_predict, meta_features, pairwise_nmi

__all__ = ["consensus", "fwlc_fit", "fwlc_predict", "meta_features", "pairwise_nmi"]
