"""Our own learners, written once for NumPy and CuPy, sharing work across folds and grid points."""

from mc3_gpu._learners.native.basis_expansion import Additive, Kernel
from mc3_gpu._learners.native.boosting import Boosting
from mc3_gpu._learners.native.generative import KdeBayes, Lda, NaiveBayes
from mc3_gpu._learners.native.knn import Knn
from mc3_gpu._learners.native.linear import Logistic, Sgd, Svm
from mc3_gpu._learners.native.mlp import Mlp

__all__ = [
    "Additive",
    "Boosting",
    "KdeBayes",
    "Kernel",
    "Knn",
    "Lda",
    "Logistic",
    "Mlp",
    "NaiveBayes",
    "Sgd",
    "Svm",
]
