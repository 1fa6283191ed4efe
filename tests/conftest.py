import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import robustreg as rr

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def boston():
    return rr.datasets.load_boston()


@pytest.fixture
def frame():
    """Skewed errors, whole-number and real predictors, a factor, clusters and two kinds of weight."""
    rng = np.random.default_rng(7)
    n = 120
    data = pd.DataFrame(
        {
            "x": rng.normal(size=n),
            "z": rng.uniform(1, 5, n),
            "k": rng.integers(20, 120, n),
            "g": rng.choice(["a", "b", "c"], n),
            "firm": np.arange(n) // 4,
            "year": np.arange(n) % 24,
            "w": rng.uniform(0.2, 3, n),
            "f": rng.integers(1, 4, n),
        }
    )
    data["y"] = 1 + 2 * data.x - data.z + (data.g == "b") + rng.lognormal(0, 1.6, n)
    return data


@pytest.fixture(params=["adaptive", "one-step", "two-step"])
def method(request):
    return request.param
