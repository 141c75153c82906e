"""Learners written once for NumPy and CuPy, sharing work across folds and grid points."""

from mc3_gpu._learners.native.additive import Additive
from mc3_gpu._learners.native.bayes import KdeBayes, NaiveBayes
from mc3_gpu._learners.native.boosting import Boosting
from mc3_gpu._learners.native.kernel import Kernel
from mc3_gpu._learners.native.knn import Knn
from mc3_gpu._learners.native.lda import Lda
from mc3_gpu._learners.native.linear import Logistic, Sgd, Svm
from mc3_gpu._learners.native.mlp import Mlp

LEARNERS = (Logistic, Svm, Sgd, Knn, NaiveBayes, KdeBayes, Lda, Mlp, Kernel, Additive)
GPU_ONLY = {cls.name: cls for cls in (Boosting,)}
"""Their NumPy form is only a reference: on a CPU, a library is faster."""
