import json
from pathlib import Path

import pandas as pd
import pytest

import catglm


@pytest.fixture(scope="session")
def r_oracle():
    return json.loads((Path(__file__).parents[1] / "oracles" / "pitfalls.json").read_text())


@pytest.fixture
def data(r_oracle):
    """60 rows: the factors g (a, b, c) and h (u, v), the number x, and several responses."""
    return pd.DataFrame(r_oracle["data"])


@pytest.fixture
def save_and_load(tmp_path):
    def save_and_load(res):
        res.save(tmp_path / "model.json")
        return catglm.load(tmp_path / "model.json")

    return save_and_load


@pytest.fixture(params=["results", "loaded", "transformer"])
def fit_predictor(request, save_and_load):
    """Fit OLS and return the predict function of the results, loaded model or transformer."""

    def fit_model(formula, data, **options):
        res = catglm.ols(formula, data).fit(inference="naive", **options)
        if request.param != "transformer":
            return (res if request.param == "results" else save_and_load(res)).predict
        transformer = catglm.FormulaTransformer(formula, **options).fit(data)
        return lambda new_data, **unseen: transformer.model_matrix(new_data, **unseen) @ res.params

    return fit_model


@pytest.fixture(params=["model", "transformer"])
def learn_groups(request):
    """Return the groups that a model, or the transformer, learns from all rows."""

    def fit_groups(formula, data, family="gaussian", **options):
        if request.param == "model":
            return catglm.glm(formula, data, family, **options).fit(inference="naive").groups
        return catglm.FormulaTransformer(formula, family, **options).fit(data).groups_

    return fit_groups
