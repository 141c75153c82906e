"""Monotone constraints on the whole model.

Trees can keep them, and so does a convex blend or a vote of such trees. A derived column or an
upper level could undo them, so a constrained model has neither.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from mc3_gpu._learners.base import Params
from mc3_gpu._learners.catalogue import get_built_in
from mc3_gpu._method.presets.presets import Specification
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.numeric import Number


def resolve_signs(params: Params, encoder: TableEncoder, n_classes: int) -> tuple[int, ...]:
    """Turn `monotonic_cst` into 1, -1 or 0 for each encoded column, or () if all would be 0.

    Raises ValueError if the constraint is invalid, or cannot be kept for this target, column or
    combiner.
    """
    given = params["monotonic_cst"]
    if given is None:
        return ()
    if not isinstance(given, Mapping) or any(sign not in (-1, 0, 1) for sign in given.values()):
        raise ValueError(
            f"monotonic_cst={given!r} is not valid. Use {{column: 1}} for a rising prediction "
            "or probability of the second class, and -1 for a falling one."
        )
    wanted = {_find_column(key, encoder): (key, int(sign)) for key, sign in given.items() if sign}
    if wanted and n_classes > 2:
        raise ValueError(
            f"monotonic_cst needs two classes, and y has {n_classes}. Merge them, or leave it out."
        )
    if wanted and params["combiner"] not in ("weighted", "vote"):
        raise ValueError(
            f"combiner={params['combiner']!r} weighs the learners by the columns, so it cannot "
            'keep monotonic_cst. Use "weighted" or "vote".'
        )
    signs: list[int] = []
    for column in encoder.used:
        key, sign = wanted.get(column.position, (None, 0))
        if sign and [type(parser) for parser in column.readings] != [Number]:
            raise ValueError(
                f"monotonic_cst names {key!r}, which is read as {column.kind}, not as a number. "
                "Replace it with numbers in the order meant."
            )
        signs += [sign] * len(column.categories)
    return tuple(signs) if any(signs) else ()


def _find_column(key: Any, encoder: TableEncoder) -> int:
    """Return the position of the user's column with this name or position, or raise."""
    names = list(encoder.feature_names_in or [])
    if key in names:
        return names.index(key)
    if isinstance(key, Integral) and 0 <= int(key) < encoder.n_features_in:
        return int(key)
    raise ValueError(
        f"monotonic_cst names {key!r}, which is not a column. Use a column's name, or its "
        f"position from 0 to {encoder.n_features_in - 1}."
    )


def apply_constraints(
    specs: dict[str, Specification], asked: set[str], shape: Shape
) -> dict[str, Specification]:
    """Give the table's constraints to the learners that can keep them, and drop the others.

    Dropping one that the user `asked` for by name is an error.
    """
    monotone = tuple(name for name, cls in get_built_in(shape.target).items() if cls.monotone)
    kept = {
        name: replace(spec, fixed=spec.fixed | {"monotonic_cst": shape.monotonic_cst})
        for name, spec in specs.items()
        if isinstance(spec.learner, str) and spec.learner in monotone
    }
    if unable := [name for name in specs if name in asked and name not in kept]:
        raise ValueError(
            f"The learners {unable} cannot keep monotonic_cst. Leave them out: the presets and "
            f"{monotone} can."
        )
    return kept
