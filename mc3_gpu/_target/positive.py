"""Which of two classes a metric such as F1 is about."""

from __future__ import annotations

import re

import numpy as np

NO = {"no", "n", "false", "f", "0", "0.0", "-1", "neg", "negative"}
YES = {"yes", "y", "true", "t", "1", "1.0", "pos", "positive"}
_NEGATED = re.compile(r"(?:non|not|no)[\W_]*(.+)")


def named_positive(classes: np.ndarray) -> int | None:
    """Its position, if the labels say which it is: as 1, no/yes or "not spam"/"spam" do."""
    if classes.dtype.kind in "biuf":
        return classes.tolist().index(1) if 1 in classes else None
    words = [str(label).strip().casefold() for label in classes]
    for k in (1, 0):
        negated = _NEGATED.fullmatch(words[1 - k])
        if (words[k] in YES and words[1 - k] in NO) or (negated and negated[1] == words[k]):
            return k
    return None


def positive_class(classes: np.ndarray, counts: np.ndarray | None) -> int:
    """The one that the labels name, or else the higher of two numbers or the rarer of two words.

    A model saved without the `counts` of its classes was fitted to serve the second.
    """
    if (named := named_positive(classes)) is not None:
        return named
    return int(counts is None or classes.dtype.kind in "iuf" or counts[1] <= counts[0])
