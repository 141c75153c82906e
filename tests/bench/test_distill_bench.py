import pandas as pd
import pytest

from bench.suites import distill


def test_ratios_are_the_students_figures_over_the_other_models():
    lines = {
        (name, model): {"log_loss": loss, "agreement": 1.0}
        for name, losses in {"a": (0.2, 0.4), "b": (0.4, 0.2), "c": (0.1, 0.8)}.items()
        for model, loss in zip(("ensemble", "student"), losses, strict=True)
    }
    found = distill.ratios(pd.DataFrame.from_dict(lines, orient="index"), "ensemble")["log_loss"]
    assert found.to_dict() == pytest.approx(
        {"a": 2, "b": 0.5, "c": 8, "geometric mean": 2, "median": 2, "worst": 8}
    )
