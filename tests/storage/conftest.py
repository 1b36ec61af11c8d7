import json

import numpy as np
import pandas as pd
import pytest

import catglm


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    n = 400
    frame = pd.DataFrame(
        {
            "g": rng.choice(list("abcde"), n),
            "h": rng.choice(["u", "v", "w"], n),
            "x": rng.uniform(1, 3, n),
            "t": rng.uniform(1, 2, n),
            "firm": rng.integers(40, size=n),
        }
    )
    signal = 0.5 * frame["g"].isin(["b", "d"]) + 0.1 * frame["x"]
    frame["y"] = rng.gamma(20, (1 + signal) / 20)
    frame["k"] = rng.poisson(frame["t"] * np.exp(signal))
    frame["b"] = rng.binomial(1, 0.15 + signal / 2)
    return frame


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


@pytest.fixture
def assert_round_trip(path):
    """Save and load, assert equal summaries and predictions, and return the loaded model."""

    def save_and_load(results, rows, **functions):
        results.save(path)
        loaded = catglm.load(path, functions)
        assert str(loaded.summary()) == str(results.summary())
        # On a subset of rows, a transform without its saved state would give other values.
        predicted = loaded.predict(rows.iloc[:25])
        assert predicted.notna().any()
        pd.testing.assert_series_equal(predicted, results.predict(rows.iloc[:25]), check_exact=True)
        return loaded

    return save_and_load


@pytest.fixture
def edit_document(data, path):
    """A function that sets `key_path` in a saved model to `value` (``...`` deletes it)."""
    catglm.ols("y ~ g + h + center(x)", data).fit(method=catglm.Grasp(restarts=2)).save(path)
    text = path.read_text()

    def replace_value(key_path, value):
        parent = document = json.loads(text)
        for key in key_path[:-1]:
            parent = parent[key]
        if value is ...:
            del parent[key_path[-1]]
        else:
            parent[key_path[-1]] = value
        path.write_text(json.dumps(document))
        return path

    replace_value.original = json.loads(text)
    return replace_value
