"""Embeds free text by latent semantic analysis (LSA): TF-IDF, then a truncated SVD."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from mc3_gpu._after_fit.inspection.category_counts import read_column_texts
from mc3_gpu._after_fit.inspection.profile import feature_offsets
from mc3_gpu._device import to_host
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.text import TfIdf
from mc3_gpu._tables.inputs import Table
from mc3_gpu._utils.serializable import serializable

# About k components separate k clusters, and many more would only add noise.
TOPICS_PER_CLUSTER, MAX_TOPICS = 2, 64
# The topics are found in this many distinct texts, and in their commonest terms.
MAX_TEXTS, MAX_TERMS = 20_000, 20_000
CHUNK_TEXTS = 2048


@serializable("topics")
@dataclass(eq=False)
class Topics:
    """The LSA of the text column `encoder.used[column]`, which replaces its word indicators."""

    column: int
    tf_idf: TfIdf
    terms: np.ndarray
    components: np.ndarray
    centre: np.ndarray

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit_text_columns(
        cls, encoder: TableEncoder, table: Table, n_clusters: int, rng: np.random.RandomState
    ) -> list[Topics]:
        """Fit an LSA to each text column of `table`, with enough topics for `n_clusters`."""
        found, count = [], min(TOPICS_PER_CLUSTER * n_clusters, MAX_TOPICS)
        for j, column in enumerate(encoder.used):
            if column.kind != "text":
                continue
            cells = read_column_texts(encoder, table, j)
            some = rng.permutation(len(cells.values) - 1)[:MAX_TEXTS]
            tf_idf, matrix = TfIdf.fit(cells.values[some], cells.counts().to_numpy()[some])
            terms = np.sort(np.argsort(-matrix.getnnz(axis=0), kind="stable")[:MAX_TERMS])
            if len(terms):
                matrix = matrix[:, terms]
                axes = randomized_svd(matrix, min(count, *matrix.shape), random_state=rng)[2].T
                found.append(cls(j, tf_idf, terms, axes.copy(), (matrix @ axes).mean(axis=0)))
        return found

    def find_features(self, encoder: TableEncoder) -> np.ndarray:
        """Return the positions of this text's lengths and word indicators in the encoded table."""
        column = encoder.used[self.column]
        end = feature_offsets(encoder)[self.column] + len(column.categories)
        return np.arange(end - len(column.readings[-1].categories), end)

    def transform(self, encoder: TableEncoder, table: Table) -> np.ndarray:
        """Return the texts' centred embeddings (rows, topics), scaled to unit length."""
        cells = read_column_texts(encoder, table, self.column)
        batches = np.array_split(cells.values, math.ceil(len(cells.values) / CHUNK_TEXTS))
        parts = [self.tf_idf.transform(texts)[:, self.terms] @ self.components for texts in batches]
        points = normalize(np.concatenate(parts) - self.centre)
        return points.astype(np.float32)[to_host(cells.codes)]
