"""Our own learners, written once for NumPy and CuPy, sharing work across folds and grid points."""

from mc3_gpu._learners.native.basis_expansion import (
    Additive,
    AdditiveRegressor,
    Kernel,
    KernelRegressor,
)
from mc3_gpu._learners.native.boosting import Boosting, BoostingRegressor
from mc3_gpu._learners.native.generative import KdeBayes, Lda, NaiveBayes
from mc3_gpu._learners.native.knn import Knn, KnnRegressor
from mc3_gpu._learners.native.linear import Logistic, Ridge, Sgd, Svm
from mc3_gpu._learners.native.mlp import Mlp, MlpRegressor

__all__ = [
    "Additive",
    "AdditiveRegressor",
    "Boosting",
    "BoostingRegressor",
    "KdeBayes",
    "Kernel",
    "KernelRegressor",
    "Knn",
    "KnnRegressor",
    "Lda",
    "Logistic",
    "Mlp",
    "MlpRegressor",
    "NaiveBayes",
    "Ridge",
    "Sgd",
    "Svm",
]
