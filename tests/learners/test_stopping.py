"""When a network stops training."""

import pytest

from mc3_gpu._learners.budget import OverfitStopping


def count_checks(losses, patience=10):
    stopping = OverfitStopping(patience)
    for loss in losses:
        stopping.record(loss)
        if stopping.done:
            break
    return stopping.checks


@pytest.mark.parametrize(
    ("losses", "checks"),
    [
        pytest.param([0.6, 0.5, 0.52, 0.54, 0.56, 0.58, 0.6], 5, id="overfitting"),
        pytest.param([0.6, 0.5, 0.55, 0.6, 0.58, 0.62, 0.3, 0.2], 8, id="noise"),
        pytest.param([0.69 + 0.0005 * k for k in range(9)] + [0.3, 0.2], 11, id="plateau"),
        pytest.param([1 - 0.03 * k for k in range(20)] + [0.5, 0.6, 0.7, 0.2], 24, id="late noise"),
        pytest.param([0.5] * 30, 11, id="no progress"),
    ],
)
def test_patience_is_spent_on_a_plateau_but_not_on_overfitting(losses, checks):
    assert count_checks(losses) == checks
