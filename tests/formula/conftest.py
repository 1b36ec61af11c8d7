import numpy as np
import pandas as pd
import pytest

import catglm


@pytest.fixture
def data():
    rng, row_count = np.random.default_rng(0), 120
    frame = pd.DataFrame({"g": rng.choice(list("abcd"), row_count)})
    frame["x"], frame["z"] = rng.normal(size=row_count), rng.uniform(1, 5, row_count)
    frame["k"], frame["firm"] = rng.integers(1, 100, row_count), rng.integers(8, size=row_count)
    frame["late"], frame["overdrawn"] = rng.random((2, row_count)) < 0.5
    frame["code"] = rng.choice([111, 191, 1110, 1910, 2010], row_count)
    frame["dose"] = rng.choice([0.07, 0.08, 0.1], row_count)
    frame["day"] = pd.to_datetime(rng.integers(2000, 2021, row_count).astype(str))
    frame["y"] = frame.x + frame.z + rng.normal(size=row_count)
    return frame


@pytest.fixture
def save_and_load(tmp_path):
    def save_and_load(results, **options):
        results.save(tmp_path / "model.json")
        return catglm.load(tmp_path / "model.json", **options)

    return save_and_load
