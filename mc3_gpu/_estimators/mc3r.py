"""`MC3RClassifier`: recursive MC3, which adds levels until its learners agree."""

from __future__ import annotations

from typing import Any

from mc3_gpu._estimators.mc3_classifier import BaseMC3Classifier
from mc3_gpu._utils.serializable import set_module


@set_module("mc3_gpu")
class MC3RClassifier(BaseMC3Classifier):
    """An ensemble for tables, whose learners retrain on each other's probabilities.

    This is recursive MC3. Every learner is cross-fitted on the table. A further level also sees the
    out-of-fold probabilities of the one below, and levels are added while they help and the
    learners' consensus still moves. A combiner then merges the learners. Text, categories, dates
    and missing values need no preparation.

    Parameters
    ----------
    learners : str or list, default "default"
        The members of a preset ("fast", "default", "best", "extreme", "rapids") or of the "paper",
        chosen and sized to suit the table. Or a list of up to 64 entries, each one of:

        - such a name;
        - a built-in learner: "logistic", "lda", "naive_bayes", "kde_bayes", "additive", "sparse",
          "svm", "sgd", "knn", "kernel", "mlp", "tree", "forest", "extra_trees", "boosting", or the
          pretrained "tabicl" or "embedding";
        - `(name, built-in learner)`, to have one again under another name;
        - `(name, classifier)` or `(name, classifier, view)`, for your own. It needs
          `predict_proba` or `decision_function`, and gets labels from 0. The view is "scaled"
          (the default: standardised, one-hot and imputed), "codes" (raw numbers and category
          codes, with NaN if missing) or "table" (a pandas frame with your names and dtypes);
        - `(name, FromColumns(...))`, for probabilities that were made elsewhere.

        An entry with the name of a preset's member takes its place.
    tune : bool or dict, default True
        True searches the built-in grids, and False none. `{learner: {parameter: values}}` tunes
        only the learners that it names. A SciPy distribution for the values draws ten points.
    cv : int, splitter or list of (train, test), default 5
        The folds of every level; a number means stratified ones. With `TimeSeriesSplit`, learners
        and combiner train on earlier rows only. Repeated folds are averaged.
    time : str, int or None, default None
        The name of a column of dates or numbers, or its position if `X` has no names. Each fold
        then trains on earlier times only, and the model is refitted on all rows. Rows may come in
        any order, and `cv` must be a number. With `groups`, held-out rows are also of new groups.
    horizon : str, Timedelta or float, default 0
        How long after its `time` a row's label becomes known: such as "90D", or a number for a
        numeric column. Folds and encodings use only the labels that were known at the time.
    tuning_cv : int, splitter or None, default None
        Folds nested within each fold, for tuning. None tunes on `cv`, at no extra fit.
    n_iter : int, default 1
        Passes on different folds, the paper's Iter. Each learner keeps the parameters of its best.
    protocol : "crossfit" or "halves", default "crossfit"
        The same folds at every level, or the paper's random halves, which need a number in `cv`.
    scoring : str or scorer, default "neg_log_loss"
        A scikit-learn scorer or its name. It picks grid points and, with `combiner="auto"`, the
        combiner. A metric such as F1 serves the scorer's `pos_label`, or the class that the labels
        name (1, yes, true), or else the rarer word or the higher number.
    decision : "auto", "argmax" or "scoring", default "auto"
        How `predict` picks a class. "argmax" takes the most probable, and "scoring" follows a rule
        fitted to `scoring`: a threshold, class weights or cut points. "auto" follows that rule
        where the metric takes classes, as F1 does, and the most probable class does not serve it.
    selection : "useful", "all" or "greedy", default "useful"
        Whose probabilities the next level sees: those of the best learners and of any that adds
        to them, everyone's, or those of the paper's greedy search.
    diversity : "entropy" or "nmi", default "entropy"
        How greedy selection measures diversity: by how evenly the learners are right and wrong
        on a row, or as 1 minus their mean normalised mutual information (NMI).
    alpha : float, default 0.5
        From 0 to 1. Greedy selection maximises `alpha * mean AUC + (1 - alpha) * diversity`.
    consensus : "nmi" or "binary", default "nmi"
        How the agreement of two learners is measured: by the NMI of their classes, or as the
        fraction of rows on which those are equal. A level's consensus is the mean over all pairs.
    tol : float, default 0.02
        No level is added once consensus changes by less than this, or a level does not help. With
        0 the fit runs to `max_levels`.
    max_levels : int, default 3
        The most levels. With 1 the learners are only combined, and not stacked.
    combiner : "weighted", "vote", "fwlc", "fwlc_paper" or "auto", default "weighted"
        "weighted" is a calibrated weighted average, over the levels that lower log loss. "vote" is
        the last level's majority, and "fwlc" weighs that level's learners anew for each row.
        "auto" takes the best of those three by `scoring`. "fwlc_paper" is FWLC as the paper prints
        it, and predicts badly.
    refit : bool or "auto", default "auto"
        With False, new rows go through each learner's fold models, averaged. With True, each
        learner in use is fitted once more on all rows, and that model alone predicts. "auto"
        refits where no fold trains on some rows, as in time order. Out-of-fold values stay.
    device : "auto", "cpu" or "cuda", default "auto"
        "auto" takes a working GPU unless the table is small, and falls back to the CPU if that
        fails. "cuda" raises an error instead.
    engine : "auto", "cuml", "native" or "sklearn", default "auto"
        Whose version of the built-in learners to prefer. A learner or a tuned parameter that it
        lacks goes to the next engine that has it.
    class_weight : "balanced", dict or None, default None
        A dict is `{label: weight}`. Probabilities, and so decisions, become those of the
        reweighted classes. Reported scores leave these weights out.
    monotonic_cst : dict or None, default None
        `{column: 1 or -1}`: the second of two classes gets likelier, or less likely, as a numeric
        column rises. The model is then one level of tree learners; naming another is an error.
    time_limit : float or None, default None
        Seconds after which no learner starts; those running and the combiner still finish. The
        model keeps what is done, with a warning, and so depends on the machine's speed. If no
        learner finishes, `fit` raises `TimeoutError`.
    n_jobs : int or None, default -1
        Threads for fitting and predicting, your own learners included; -1 is all cores, and None
        is one. Results do not depend on it, PyTorch's rounding aside.
    client : dask.distributed.Client or None, default None
        Fits the learners on that cluster's workers.
    checkpoint : path or None, default None
        A folder for finished learners, from which a killed fit resumes.
    random_state : int, RandomState or None, default None
        Seeds the folds, and every learner or splitter that has no seed of its own.
    verbose : "auto", 0 or 1, default "auto"
        "auto" shows a bar in a terminal or notebook once a fit, or other long work, has run for
        three seconds. 0 is silent. 1 also names each learner and the best score so far, in plain
        lines on standard error when that is piped. Messages go to the logger `mc3_gpu`.

    Attributes
    ----------
    classes_ : array of shape (classes,)
        The sorted labels, in the order of every array of probabilities.
    oof_proba_ : array of shape (rows, classes)
        Out-of-fold probabilities of the training rows, with the combiner cross-fitted too. NaN
        where a row was never held out.
    oof_score_ : float
        Their `scoring`, under the decision rule; higher is better.
    oof_learner_proba_ : dict
        Each learner's out-of-fold probabilities, with the keys and shapes of `learner_proba`.
    folds_ : array of shape (rows,)
        The first fold that held out each row, or -1.
    positive_class_ : label or None
        Of two classes, the one that `threshold_`, F1 and the report are about.
    threshold_ : float or None
        The probability above which `positive_class_` is predicted. It can be assigned.
    n_levels_ : int
        The number of levels that were fitted, whether they helped or not.
    consensus_ : array of shape (n_levels_,)
        Each level's consensus, from 0 to 1.
    combiner_ : str
        The combiner in use.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> clf = MC3RClassifier(["logistic", "knn"], random_state=0).fit(X[::2], y[::2])
    >>> clf.predict(X[1::50]).tolist()
    [0, 1, 2]
    >>> clf.score(X[1::2], y[1::2]) > 0.9
    True
    >>> clf.oof_proba_.shape
    (75, 3)
    """

    _variant = "MC3-R"

    def __init__(
        self,
        learners: Any = "default",
        *,
        tune: Any = True,
        cv: Any = 5,
        time: str | int | None = None,
        horizon: Any = 0,
        tuning_cv: Any = None,
        n_iter: int = 1,
        protocol: str = "crossfit",
        scoring: Any = "neg_log_loss",
        decision: str = "auto",
        selection: str = "useful",
        diversity: str = "entropy",
        alpha: float = 0.5,
        consensus: str = "nmi",
        tol: float = 0.02,
        max_levels: int = 3,
        combiner: str = "weighted",
        refit: bool | str = "auto",
        device: str = "auto",
        engine: str = "auto",
        class_weight: Any = None,
        monotonic_cst: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = -1,
        client: Any = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: int | str = "auto",
    ) -> None:
        self.learners = learners
        self.tune = tune
        self.cv = cv
        self.time = time
        self.horizon = horizon
        self.tuning_cv = tuning_cv
        self.n_iter = n_iter
        self.protocol = protocol
        self.scoring = scoring
        self.decision = decision
        self.selection = selection
        self.diversity = diversity
        self.alpha = alpha
        self.consensus = consensus
        self.tol = tol
        self.max_levels = max_levels
        self.combiner = combiner
        self.refit = refit
        self.device = device
        self.engine = engine
        self.class_weight = class_weight
        self.monotonic_cst = monotonic_cst
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.client = client
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose
