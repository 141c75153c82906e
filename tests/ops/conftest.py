import numpy as np
import pytest


@pytest.fixture(params=["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def xp(request):
    """Each array namespace in turn. Emulated kernels have every memory access checked."""
    return np if request.param == "numpy" else request.getfixturevalue("checked_cupy")
