"""What the report says of a classifier: its scores, calibration, segments and confusions."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._after_fit.report.scores import Estimate, Metric, ScoredRows
from mc3_gpu._after_fit.report.tables import N_MISTAKES, Records
from mc3_gpu._after_fit.short_names import shorten_all
from mc3_gpu._target.metrics import FLOOR

MAX_CLASSES, MAX_PAIRS = 30, 10
CLASS_WIDTH = 40
THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)
BUDGETS = (0.05, 0.1, 0.2, 0.3, 0.5)
CALIBRATION_BINS = 10
# As fractions of the rarer outcome's frequency: a smaller calibration error does not matter, and
# if chance alone could cause the larger one, the rows are too few to judge by.
SMALL_ERROR, LARGE_ERROR = 0.1, 0.5


@dataclass(eq=False, kw_only=True)
class ClassifiedRows(ScoredRows):
    """Rows whose outputs are probabilities, with true and `predicted` class indices.

    `predicted` follows the decision `rule`. Of two classes, recall is about `positive`.
    """

    predicted: np.ndarray
    positive: int

    template = "classes.html"
    output_name, stratum_name, loss_name = "probability", "class", "log loss"

    @classmethod
    def from_model(cls, model: Any, table: Any, **fields: Any) -> Self:
        """Build from `fields`, adding each row's decision and the model's positive class."""
        proba, fields["labels"] = fields["outputs"], fields["labels"].astype(np.int64)
        positive = model._find_positive() if proba.shape[1] == 2 else 0
        return cls(**fields, predicted=decide(proba, fields["rule"]), positive=positive)

    def make_baseline(self, model: Any, training: Self | None) -> Self:
        """Return these rows as predicted by the class frequencies, of training if known."""
        own = self.confusion_matrix() if training is None else training.confusion_matrix()
        counts = model._state.class_counts if training is None else None
        counts = own.sum(axis=1) if counts is None else counts
        proba = np.broadcast_to(counts / counts.sum(), self.outputs.shape)
        return replace(
            self, outputs=proba, predicted=np.full(len(self), counts.argmax()), rule=None
        )

    @property
    def n_classes(self) -> int:
        return self.outputs.shape[1]

    @cached_property
    def ranked_classes(self) -> list[int]:
        """The classes to rank against the rest: none if all rows have the same class."""
        found = np.unique(self.labels).tolist()
        return [] if len(found) < 2 else [self.positive] if self.n_classes == 2 else found

    def confusion_matrix(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the sums of weights by true class (rows) and predicted class (columns)."""
        n, weights = self.n_classes, self.weights if weights is None else weights
        return np.bincount(self.labels * n + self.predicted, weights, n * n).reshape(n, n)

    def row_losses(self, outputs: np.ndarray) -> np.ndarray:
        """Return each row's log loss under the probabilities `outputs`."""
        return -np.log(np.maximum(outputs[np.arange(len(self)), self.labels], FLOOR), dtype=float)

    @staticmethod
    def measure_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """Return each row's total variation distance between two sets of probabilities."""
        return np.abs(after - before).sum(axis=1) / 2

    def compute_scores(
        self, only: Collection[str] = (), intervals: bool = True
    ) -> dict[str, Estimate]:
        """Return the classification metrics by name, or `only` some, with any `intervals`."""
        y, predicted, k, binary = self.labels, self.predicted, self.positive, self.n_classes == 2
        losses = self.row_losses(self.outputs)
        rankings = [_Ranking(self.outputs[:, c], y == c) for c in self.ranked_classes]

        def f1(weights: np.ndarray) -> Any:
            matrix = self.confusion_matrix(weights)
            each = 2 * matrix.diagonal() / (matrix.sum(axis=0) + matrix.sum(axis=1))
            return each[k] if binary else np.nanmean(each)

        def balanced_accuracy(weights: np.ndarray) -> Any:
            matrix = self.confusion_matrix(weights)
            return np.nanmean(matrix.diagonal() / matrix.sum(axis=1))

        found: dict[str, Estimate | Metric | None] = {
            "Accuracy": self.estimate_proportion(y == predicted),
            "AUC": lambda weights: np.nanmean([ranking.auc(weights) for ranking in rankings]),
            "Log loss": lambda weights: losses @ weights / weights.sum(),
            "Average precision": (rankings[0].precision if rankings else Estimate(np.nan))
            if binary
            else None,
            "Balanced accuracy": balanced_accuracy,
            "Precision": self.estimate_proportion(y == k, predicted == k) if binary else None,
            "Recall": self.estimate_proportion(predicted == k, y == k) if binary else None,
            "F1" if binary else "Macro F1": f1,
        }
        count = self.n_resamples * intervals
        return {
            name: score
            if isinstance(score, Estimate)
            else self.bootstrap(score, count, (0, np.inf if name == "Log loss" else 1))
            for name, score in found.items()
            if score is not None and (not only or name in only)
        }

    def describe(
        self, model: Any, baseline: Self, segments: dict[Any, dict[str, np.ndarray]]
    ) -> dict[str, Any]:
        """Return the template's variables on calibration, thresholds, segments and mistakes."""
        classes, binary = shorten_all(get_class_names(model), CLASS_WIDTH), self.n_classes == 2
        return {
            "classes": classes,
            "binary": binary,
            "positive": classes[self.positive],
            "commonest": classes[baseline.predicted[0]],
            "calibration": judge_calibration(self),
            "segments": {name: tabulate_segments(self, each) for name, each in segments.items()},
            "thresholds": binary and tabulate_thresholds(self, model._get_threshold(self.rule)),
            "budgets": binary and tabulate_budgets(self),
            "by_class": [] if binary else tabulate_classes(self, classes),
            "pairs": [] if binary else tabulate_confused_pairs(self, classes),
            "mistakes": tabulate_mistakes(self, classes),
        }


def get_class_names(model: Any) -> list[str]:
    """Return the classes as text, in the spelling of the training file if there was one."""
    return model._state.notes.get("labels") or [str(label) for label in model.classes_.tolist()]


def judge_calibration(rows: ClassifiedRows) -> dict[str, Any]:
    """Return the expected calibration error as `error`, and a `verdict`: good, poor or unknown.

    It is about the positive of two classes, or else the most probable, in bins of equally many
    rows. Only an error that is large, and beyond chance for a calibrated model, is poor.
    """
    chosen = rows.positive if rows.n_classes == 2 else rows.outputs.argmax(axis=1)
    stated, hits = rows.outputs[np.arange(len(rows)), chosen], rows.labels == chosen
    edges = np.quantile(stated, np.arange(1, CALIBRATION_BINS) / CALIBRATION_BINS)
    bins, w = np.searchsorted(edges, stated), rows.weights / rows.weights.sum()
    error = np.abs(np.bincount(bins, w * (hits - stated))).sum()
    errors = np.sqrt(np.bincount(bins, w**2 * stated * (1 - stated)))
    by_chance = np.quantile(
        abs(np.random.default_rng(0).normal(size=(2000, len(errors)))) @ errors, 0.99
    )
    rarer = max(min(w @ each, 1 - w @ each) for each in (stated, hits))
    if error > max(by_chance, SMALL_ERROR * rarer):
        return {"error": error, "verdict": "poor"}
    verdict = "unknown" if by_chance > LARGE_ERROR * rarer else "good"
    return {"error": error, "verdict": verdict, "by_chance": error <= by_chance}


def tabulate_segments(rows: ClassifiedRows, segments: dict[str, np.ndarray]) -> Records:
    """Return the scores and class frequencies in each segment, and its `weakness`.

    Recall is that of the positive class, or else the mean over the classes. `weakness` is how far
    it lies below that of all rows, in lengths of its interval's upper half. So neither a few
    unlucky rows nor the narrow interval of a large, good segment make it the weakest.
    """
    records, recall = [], "Recall" if rows.n_classes == 2 else "Balanced accuracy"
    overall = rows.compute_scores(only=[recall], intervals=False)[recall].value
    for name, members in segments.items():
        part = rows.take(members)
        is_positive, flagged = part.labels == part.positive, part.predicted == part.positive
        record: dict[str, Any] = part.compute_scores(only=("AUC", "Accuracy", recall))
        record |= {"name": name, "rows": len(part), "recall": record[recall]}
        record |= {"positives": is_positive.sum(), "found": (is_positive & flagged).sum()}
        record |= {"flagged": flagged.mean(), "predicted": part.outputs[:, part.positive].mean()}
        record["baseline"] = np.bincount(part.labels).max() / len(part)
        value, high = record[recall].value, record[recall].high
        if np.isnan(high) and rows.n_classes > 2:  # all resamples agree, as when all are wrong
            high = record["Accuracy"].high
        records.append(record | {"weakness": (overall - value) / np.maximum(high - value, 1e-9)})
    return records


def tabulate_classes(rows: ClassifiedRows, classes: list[str]) -> Records:
    """Return each class's recall, precision and commonest confusion, the lowest recall first."""
    matrix, correct, records = rows.confusion_matrix(), rows.labels == rows.predicted, []
    recalls = matrix.diagonal() / np.maximum(matrix.sum(axis=1), 1e-300)
    for k in sorted(np.unique(rows.labels).tolist(), key=recalls.__getitem__)[:MAX_CLASSES]:
        wrong = np.where(np.arange(len(matrix)) == k, 0, matrix[k])
        record: dict[str, Any] = {"name": classes[k], "rows": int((rows.labels == k).sum())}
        record["recall"] = rows.estimate_proportion(correct, rows.labels == k)
        record["precision"] = rows.estimate_proportion(correct, rows.predicted == k)
        records.append(record | {"taken_for": classes[wrong.argmax()] if wrong.any() else ""})
    return records


def tabulate_confused_pairs(rows: ClassifiedRows, classes: list[str]) -> Records:
    """Return the pairs of classes that are confused in the most rows, with the counts each way."""
    counts = rows.confusion_matrix(np.ones(len(rows))).astype(np.int64)
    totals = np.triu(counts + counts.T, 1)
    pairs = np.argwhere(totals)[np.argsort(-totals[totals > 0], kind="stable")[:MAX_PAIRS]]
    return [
        {"first": classes[i], "second": classes[j], "forth": counts[i, j], "back": counts[j, i]}
        for i, j in (pair if counts[*pair] >= counts.T[*pair] else pair[::-1] for pair in pairs)
    ]


def tabulate_thresholds(rows: ClassifiedRows, in_use: float) -> Records:
    """Return precision, recall and the fraction flagged, at a few thresholds and at `in_use`."""
    cuts = sorted({in_use, *(t for t in THRESHOLDS if abs(t - in_use) > 0.005)})
    return [_score_threshold(rows, cut, in_use=cut == in_use) for cut in cuts]


def tabulate_budgets(rows: ClassifiedRows) -> Records:
    """Return the same for the lowest thresholds that flag at most each fraction in `BUDGETS`."""
    proba = rows.outputs[:, rows.positive]
    levels = 1 - np.array(BUDGETS) - 1e-12
    cuts = np.quantile(proba, levels, weights=rows.weights, method="inverted_cdf")
    pairs = zip(BUDGETS, cuts.tolist(), strict=True)
    return [_score_threshold(rows, cut, in_use=False) | {"budget": top} for top, cut in pairs]


def _score_threshold(rows: ClassifiedRows, threshold: float, in_use: bool) -> dict[str, Any]:
    """Return precision, recall and the flagged fraction; of the actual decisions if `in_use`."""
    is_positive, above = rows.labels == rows.positive, rows.outputs[:, rows.positive] > threshold
    flagged = rows.predicted == rows.positive if in_use else above
    return {
        "threshold": threshold,
        "in_use": in_use,
        "precision": rows.estimate_proportion(is_positive, flagged),
        "recall": rows.estimate_proportion(flagged, is_positive),
        "flagged": rows.estimate_proportion(flagged).value,
    }


def tabulate_mistakes(rows: ClassifiedRows, classes: list[str]) -> Records:
    """Return the misclassified rows with the highest probability for the predicted class."""
    confidence = rows.outputs[np.arange(len(rows)), rows.predicted]
    wrong = np.flatnonzero(rows.labels != rows.predicted)
    return [
        {"position": i, "row": rows.names[i], "probability": confidence[i], "cells": []}
        | {"true": classes[rows.labels[i]], "predicted": classes[rows.predicted[i]]}
        for i in wrong[np.argsort(-confidence[wrong], kind="stable")[:N_MISTAKES]]
    ]


class _Ranking:
    """The rows ranked by their `score` for one class, sorted once for all resamples."""

    def __init__(self, score: np.ndarray, is_positive: np.ndarray) -> None:
        distinct, ranks = np.unique(-score, return_inverse=True)
        self._bins, self._size = (2 * ranks + is_positive).astype(np.int32), 2 * len(distinct)

    def _sum_by_score(self, weights: np.ndarray) -> np.ndarray:
        """Return the weights (2, scores) of negatives and positives, from the top score down."""
        return np.bincount(self._bins, weights, self._size).reshape(-1, 2).T

    def auc(self, weights: np.ndarray) -> float:
        """Return the area under the ROC curve for these row weights."""
        negative, positive = self._sum_by_score(weights)
        return negative @ (positive.cumsum() - positive / 2) / (negative.sum() * positive.sum())

    def precision(self, weights: np.ndarray) -> float:
        """Return the average precision for these row weights."""
        negative, positive = self._sum_by_score(weights)
        flagged = np.maximum((positive + negative).cumsum(), 1e-300)
        return positive @ (positive.cumsum() / flagged) / positive.sum()
