"""The view that adds derived columns: target encodings, and ratios and differences.

It is fitted on a fold's training rows alone, and puts its columns before the table's.
"""

from __future__ import annotations

import operator
import zlib
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from mc3_gpu._device import Array, bin_sums, free_bytes, to_host
from mc3_gpu._method.views import search
from mc3_gpu._method.views.allowed_rows import AllowedRows
from mc3_gpu._method.views.encodings import (
    INNER_FOLDS,
    Encoding,
    dense_ranks,
    factorize,
    hash_columns,
    read_keys,
)
from mc3_gpu._method.views.formulas import Formula
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.scaling import MAX_INDICATORS
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache, FittedView, View
from mc3_gpu._target.base import MAX_ENCODING_TARGETS
from mc3_gpu._utils.serializable import serializable

# A fold's encodings are kept for the next learner if they are this small, or if the free memory
# would hold so many of them.
MAX_KEPT_BYTES, CACHED_VIEWS = 1 << 24, 40


@serializable("derived_view")
@dataclass(eq=False)
class Derived:
    """The derived columns of one fold. Their inputs are numbered as in `read_keys`."""

    formulas: list[Formula]
    encodings: list[Encoding]
    width: int
    """The number of columns added. Zeros pad it, so that folds can train side by side."""

    def describe(self, sources: list[str]) -> list[str]:
        """Describe each derived column, given the name of the user's column behind each input."""
        signs = {"difference": " - ", "ratio": " / "}
        formulas = [signs[f.operation].join(sources[c] for c in f.columns) for f in self.formulas]
        return formulas + [" & ".join(sources[c] for c in e.columns) for e in self.encodings]

    def transform(self, features: Features) -> Features:
        """Return the features of new rows with the derived columns in front."""
        encoded = [e.transform(read_keys(features, e.columns)) for e in self.encodings]
        return self.prepend(features, encoded)

    def prepend(self, features: Features, encoded: list[Array]) -> Features:
        """Put the formulas' columns and the `encoded` blocks before the table of `features`."""
        xp = features.xp
        blocks = [formula.transform(features.table_raw) for formula in self.formulas] + encoded
        spare = self.width - sum(block.shape[1] for block in blocks)
        extra = xp.concatenate([*blocks, xp.zeros((len(features), spare), np.float32)], axis=1)
        # Trees split many categories better by their encodings than one against the rest.
        categories = [0 if count > MAX_INDICATORS else count for count in features.table_categories]
        return replace(
            features,
            table_raw=xp.concatenate([extra, features.table_raw], axis=1),
            table_scaled=xp.concatenate(
                [xp.where(xp.isnan(extra), np.float32(0), extra), features.table_scaled], axis=1
            ),
            table_categories=(0,) * self.width + tuple(categories),
            typed=None,
        )


@dataclass(frozen=True)
class DerivedView(View):
    """The features with the derived columns that each fold's own search finds."""

    reads: str | None = "derived"
    uses_labels = True

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        """Return each fold's fitted view and derived features, all padded to one width."""
        fitted = [_get_fitted_view(data, fold, cache) for fold in folds]
        width = max(view.width for view, _ in fitted)
        padded = [(replace(view, width=width), encoded) for view, encoded in fitted if width]
        return [(view, view.prepend(data.features, encoded)) for view, encoded in padded]


def _get_fitted_view(data: TrainingSet, fold: Fold, cache: Cache) -> tuple[Derived, list[Array]]:
    """Return `_fit_view` for a fold, through the cache that all learners and levels share."""
    seed = zlib.crc32(np.ascontiguousarray(fold.train).data)
    key = seed, len(fold.train)

    found = cache.get(key, partial(search.search_fold, data, fold, seed))
    size = (
        4 * data.n_rows * len(found.keys) * (1 + min(data.target.n_outputs, MAX_ENCODING_TARGETS))
    )
    fit = partial(_fit_view, data, fold, found, seed)
    if size > MAX_KEPT_BYTES and size * CACHED_VIEWS > free_bytes(data.xp):
        return cache.peek((*key, "fitted")) or fit()
    return cache.get((*key, "fitted"), fit)


def _fit_view(
    data: TrainingSet, fold: Fold, found: search.Findings, seed: int
) -> tuple[Derived, list[Array]]:
    """Fit what the search `found`. Return the view, and all rows' values under each encoding."""
    formulas = []
    if found.formulas:
        rows = data.to_device(fold.train[:: max(1, len(fold.train) // search.MAX_ROWS)])
        sample = to_host(data.features.table_raw[rows])
        formulas = [Formula.fit(*formula, sample, data.xp) for formula in found.formulas]
    encodings, encoded = _encode(data, fold, found.keys, seed) if found.keys else ([], [])
    return Derived(formulas, encodings, len(formulas) + sum(e.shape[1] for e in encoded)), encoded


def _encode(
    data: TrainingSet, fold: Fold, column_sets: list[tuple[int, ...]], seed: int
) -> tuple[list[Encoding], list[Array]]:
    """Fit an encoding for each set of columns, and return them with all rows' encoded values.

    No row's values depend on its own label.
    """
    features, xp, train = data.features, data.xp, data.to_device(fold.train)
    target, y = data.target.coarsen(data.host_y, fold.train)
    targets = data.to_device(target.encoding_targets(y[fold.train]))
    weights, allowed = data.w[train], AllowedRows.among(data, fold.train, seed)
    parts = np.random.default_rng(seed).integers(INNER_FOLDS, size=fold.train.max() + 1)
    parts = data.to_device(parts[fold.train])
    keys = [read_keys(features, columns) for columns in column_sets]
    known = factorize([own[train] for own in keys])

    # A key spells out its numbers, and a number that only one row had is private to that row.
    kinds = features.table_categories
    numeric = {c for columns in column_sets for c in columns if c < len(kinds) and not kinds[c]}
    repeated = {c: _is_repeated(features.table_raw[:, c][train]) for c in numeric}
    public = [xp.ones(len(distinct), bool) for distinct, _ in known]
    for columns, mask, (_, codes) in zip(column_sets, public, known, strict=True):
        if flags := [repeated[c] for c in columns if c in numeric]:
            mask[codes] = reduce(operator.and_, flags)
    counts = to_host(xp.stack([mask.sum() for mask in public])).tolist()

    encodings, encoded = [], []
    for at, columns in enumerate(column_sets):
        if allowed is None:
            encoding, own = Encoding.fit(columns, known[at], targets, weights, parts, target)
        else:
            encoding, own = Encoding.fit_dependent(columns, known[at], targets, weights, allowed)
        if counts[at] < len(encoding.keys):
            encoding = encoding.keep_only(public[at], counts[at])
        encodings.append(encoding)
        encoded.append(encoding.transform(keys[at]))
        encoded[-1][train] = own
    return encodings, encoded


def _is_repeated(values: Array) -> Array:
    """Return a mask of the `values` (n,) that occur more than once."""
    [codes] = dense_ranks(hash_columns([values])[None])
    return bin_sums(codes, len(values))[codes] > 1
