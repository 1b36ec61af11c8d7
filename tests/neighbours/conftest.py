import numpy as np
import pandas as pd
import pytest


class MarginaleffectsModule(pytest.Module):
    """A test module that is skipped where marginaleffects is not installed (Python 3.15)."""

    def collect(self):
        pytest.importorskip("marginaleffects")
        return super().collect()


def pytest_pycollect_makemodule(module_path, parent):
    if module_path.name == "test_marginaleffects.py":
        return MarginaleffectsModule.from_parent(parent, path=module_path)


@pytest.fixture
def data():
    """`job` has two true groups and `noise` has no effect."""
    rng = np.random.default_rng(1)
    row_count = 800
    frame = pd.DataFrame(
        {
            "job": rng.choice(["clerk", "farmer", "miner", "nurse"], row_count),
            "noise": rng.choice(["p", "q", "r"], row_count),
            "year": rng.choice([1990, 1995, 2000], row_count),
            "age": rng.uniform(20, 60, row_count),
            "t": rng.uniform(1, 2, row_count),
            "firm": rng.integers(30, size=row_count),
        }
    )
    linear_predictor = frame["job"].isin(["farmer", "nurse"]) * 1.5 + (frame["year"] == 2000) - 2
    linear_predictor += frame["age"] / 40
    frame["y"] = rng.binomial(1, 1 / (1 + np.exp(-linear_predictor)))
    frame["wage"] = 10 + linear_predictor + rng.standard_normal(row_count)
    frame["visits"] = rng.poisson(frame["t"] * np.exp(linear_predictor))
    return frame


@pytest.fixture
def groups():
    return {"job": [["clerk", "miner"], ["farmer", "nurse"]]}
