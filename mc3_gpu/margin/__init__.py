"""Ensemble margins, and their use to thin a training set and to find wrong labels."""

from typing import Any

from mc3_gpu.margin._bagging import BaseMarginBagging
from mc3_gpu.margin._filter import BaseMislabelFilter
from mc3_gpu.margin._measures import ensemble_margin, margin_diversity
from mc3_gpu.margin._mislabels import find_mislabeled

__all__ = [
    "MarginBaggingClassifier",
    "MislabelFilterClassifier",
    "ensemble_margin",
    "find_mislabeled",
    "margin_diversity",
]


class MarginBaggingClassifier(BaseMarginBagging):
    """Bagging that drops its highest-margin, most redundant training rows round by round.

    Each round fits a new ensemble on the remaining rows. The last round whose score is within
    `tol` of the best is kept. No class is cut below five rows.

    Parameters
    ----------
    estimator : classifier or None, default None
        What to bag. None is fully grown trees, by cuML on a GPU; on a CPU they learn from at most
        100,000 rows. Any other runs on the CPU and sees standardised, one-hot columns.
    n_estimators : int, default 50
        The number of voters in each round.
    margin : "unsupervised" or "supervised", default "unsupervised"
        Which margin orders the rows: that of `ensemble_margin` without the labels, or with them.
    criterion : "accuracy" or "hardest_class", default "accuracy"
        A round's score: overall accuracy, or the lowest accuracy of any class.
    drop_fraction : float, default 0.05
        The share of the original training rows that each round drops.
    max_rounds : int, default 15
        The most dropping rounds; a few poor ones in a row end it sooner. 0 is plain bagging.
    tol : float, default 0.001
        How much score may be given up for fewer rows.
    validation_fraction : float or None, default None
        The share of rows that score the rounds and are never trained on. None scores on all
        training rows, the dropped ones included.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.
    n_jobs : int or None, default None
        Threads on the CPU; None is one, and -1 is all cores.
    random_state : int, RandomState or None, default None
        Seeds the bags, the validation rows and the order of ties.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    kept_rows_ : array of shape (kept,)
        The positions of the rows that the final ensemble learnt from.
    history_ : DataFrame
        For each round: `round`, `n_rows`, `accuracy`, `hardest_class`, and `score`, which
        repeats the one that `criterion` names. Round 0 is plain bagging.
    best_round_ : int
        The round that was kept.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu.margin import MarginBaggingClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MarginBaggingClassifier(n_estimators=10, max_rounds=3, random_state=0).fit(X, y)
    >>> clf.history_["n_rows"].tolist()
    [150, 142, 134, 126]
    >>> clf.predict(X[::50]).tolist()
    [0, 1, 2]
    """

    _variant = "margin_bagging"

    def __init__(
        self,
        estimator: Any = None,
        *,
        n_estimators: int = 50,
        margin: str = "unsupervised",
        criterion: str = "accuracy",
        drop_fraction: float = 0.05,
        max_rounds: int = 15,
        tol: float = 0.001,
        validation_fraction: float | None = None,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.margin = margin
        self.criterion = criterion
        self.drop_fraction = drop_fraction
        self.max_rounds = max_rounds
        self.tol = tol
        self.validation_fraction = validation_fraction
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state


class MislabelFilterClassifier(BaseMislabelFilter):
    """Removes or relabels suspect rows, then fits `estimator` on what results.

    The rows that lose their out-of-fold vote are ranked by margin, as in `find_mislabeled`. For
    each cut, that share of them is cleaned and `estimator` is scored on validation rows. The best
    cut, or the smallest of equals, is applied to all rows. No class is cut below five rows.

    Parameters
    ----------
    estimator : classifier
        It gets rows and labels as they were given, and keeps its own device and threads.
    action : "remove" or "relabel", default "remove"
        Whether a suspect row is left out, or gets the class that won its vote.
    cuts : sequence of floats, default (0.0, 0.25, 0.5, 0.75, 1.0)
        The shares of the outvoted rows to try, each at the cost of a fit. A single one needs no
        validation.
    validation_fraction : float, default 0.2
        The share of rows held out to choose the cut, unless `fit` is given validation rows.
    scoring : str, scorer or None, default None
        What chooses the cut; None is accuracy.
    voters : list or None, default None
        As in `find_mislabeled`.
    cv : int, default 5
        As in `find_mislabeled`.
    device : "auto", "cpu" or "cuda", default "auto"
        As in `find_mislabeled`.
    n_jobs : int or None, default None
        As in `find_mislabeled`.
    random_state : int, RandomState or None, default None
        Seeds the vote, the validation rows, and `estimator` where that has no seed of its own.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels.
    estimator_ : classifier
        A copy of `estimator`, fitted on the cleaned rows.
    mislabeled_ : DataFrame
        The rows that were removed or relabelled, laid out as by `find_mislabeled`.
    cut_ : float
        The cut that was applied.
    history_ : DataFrame
        For each cut tried: `cut`, `n_cleaned` and the validation `score`. Empty for a single cut.
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu.margin import MislabelFilterClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> y[0] = 2  # a wrong label
    >>> tree = DecisionTreeClassifier()
    >>> clf = MislabelFilterClassifier(tree, cuts=[1.0], voters=["knn"], random_state=0).fit(X, y)
    >>> clf.predict(X[:1]).tolist()
    [0]
    """

    _variant = "mislabel_filter"

    def __init__(
        self,
        estimator: Any,
        *,
        action: str = "remove",
        cuts: Any = (0.0, 0.25, 0.5, 0.75, 1.0),
        validation_fraction: float = 0.2,
        scoring: Any = None,
        voters: Any = None,
        cv: int = 5,
        device: str = "auto",
        n_jobs: int | None = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.action = action
        self.cuts = cuts
        self.validation_fraction = validation_fraction
        self.scoring = scoring
        self.voters = voters
        self.cv = cv
        self.device = device
        self.n_jobs = n_jobs
        self.random_state = random_state
