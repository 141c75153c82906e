"""What is known of a training table before any of it is fitted."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    n_rows: int
    n_columns: int
    n_classes: int
    has_tokens: bool = False
    """Whether a column holds free text, or more categories than get indicators."""
    signs: tuple[int, ...] = ()
    """For each encoded column, the direction in which the model must move with it, if any."""
    vector_numbers: int = 0
    """The sizes of the vector columns, added up. `n_columns` counts only their components."""
    n_texts: int = 0
    """How many columns hold free text."""
