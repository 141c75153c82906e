"""Races XGBoost on the card against LightGBM on the host, and finds the crossover."""

from __future__ import annotations

import math
from itertools import pairwise

from bench import speed
from bench.card.isolation import Outcome
from bench.measuring import timed_fit
from mc3_gpu import MC3RClassifier
from mc3_gpu._learners.cuml_engine import learner_problem
from mc3_gpu._learners.cuml_engine.boosting import MIN_CELLS

ENGINES = {"XGBoost": "cuml", "LightGBM": "native"}


def race(rows: int, library: str) -> Outcome:
    """Each library has a step of its own, so a slow one cannot take the other's result with it."""
    if problem := learner_problem("boosting"):  # which also starts both libraries
        return {"status": "skipped", "reason": str(problem)}
    model = MC3RClassifier(
        ["boosting"], max_levels=1, device="cuda", engine=ENGINES[library], random_state=0
    )
    data = speed.load("susy", rows)
    return {"library": library, "rows": rows, "cells": data[0].size} | timed_fit(model, *data)


def crossover(races: list[Outcome]) -> str:
    """Interpolated between the last size that LightGBM wins and the next, on log scales."""
    seconds = {(step["cells"], step["library"]): step["fit_s"] for step in races}
    leads = [
        (cells, math.log(seconds[cells, "LightGBM"] / seconds[cells, "XGBoost"]))
        for cells in sorted({cells for cells, _ in seconds})
        if all((cells, library) in seconds for library in ENGINES)
    ]
    if not leads:
        return "No crossover: the boosters did not both finish at any size."
    if leads[-1][1] <= 0:
        found = f"above {leads[-1][0]:,} cells, the most that both finished"
    elif turns := [pair for pair in pairwise(leads) if pair[0][1] <= 0]:
        (small, behind), (large, ahead) = turns[-1]
        cells = small * (large / small) ** (behind / (behind - ahead))
        found = f"at about {float(f'{cells:.2g}'):,.0f} cells"
    else:
        found = f"below {leads[0][0]:,} cells, the fewest that were tried"
    return (
        f"The crossover to XGBoost lies {found}. `MIN_CELLS` in "
        f"`mc3_gpu/_learners/cuml_engine/boosting.py` is {MIN_CELLS:,}."
    )
