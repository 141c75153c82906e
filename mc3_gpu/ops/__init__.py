"""MC3's array operations. Each takes NumPy or CuPy arrays, and returns the same kind."""

from mc3_gpu.ops._api import consensus, fwlc_fit, fwlc_predict, meta_features, pairwise_nmi

__all__ = ["consensus", "fwlc_fit", "fwlc_predict", "meta_features", "pairwise_nmi"]
