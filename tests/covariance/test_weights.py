"""Weights whose scale has no meaning."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm


@pytest.fixture(scope="module")
def data():
    rng, size = np.random.default_rng(0), 400
    frame = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "noise", "other"])
    frame["g"], frame["w"] = rng.choice(list("abcdef"), size), rng.uniform(0.3, 2, size)
    mean = np.exp(0.6 * frame.g.isin(list("ace")) + 0.3 * frame.x)
    return frame.assign(
        binary=rng.binomial(1, mean**2 / (1 + mean**2)),
        proportion=rng.binomial(4, mean / (1 + mean)) / 4,
        count=rng.poisson(mean),
        amount=rng.gamma(2, mean),
    )


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("binary", "binomial", {"cov_type": "HC1", "n_groups": "auto"}),
        ("proportion", "binomial", {"n_groups": "auto"}),
        ("count", "poisson", {"method": catglm.Grasp(restarts=2)}),
        ("count", "quasipoisson", {"method": "tree"}),
        ("amount", "tweedie", {"method": catglm.Binarize(restarts=2)}),
        ("amount", "gamma", {"n_groups": "auto"}),
    ],
)
def test_scale_of_variance_weights_changes_no_selection_or_test(data, response, family, options):
    formula, link = f"{response} ~ g + x + noise + other", None if family == "binomial" else "log"
    expected, *others = (
        catglm.glm(formula, data, family, link=link, var_weights=scale * data.w)
        .fit(**options)
        .step()
        for scale in (1.0, 1e-5, 1e5)
    )
    assert len(expected.groups["g"]) > 1
    for results in others:
        assert (results.groups, results.formula) == (expected.groups, expected.formula)
        assert_allclose(results.pvalues, expected.pvalues, atol=1e-6)


def test_sample_weights_are_robust_and_scale_free(data):
    expected = smf.wls("amount ~ x", data, weights=data.w).fit(cov_type="HC1", use_t=True)
    small, large = (
        catglm.ols("amount ~ x", data, sample_weights=s * data.w).fit() for s in (1, 1e6)
    )
    assert_allclose(large.pvalues, expected.pvalues, rtol=1e-6)
    assert_allclose([large.aic, large.deviance], [small.aic, small.deviance])


def test_transformer_uses_sample_weights(data):
    # The heavy rows separate a from b and c; the more numerous light rows separate c.
    levels, is_heavy = np.resize(list("abc"), 300), np.arange(300) < 60
    y = np.where(is_heavy, levels == "a", levels == "c") + 0.1 * data.noise[:300]
    frame = pd.DataFrame({"y": y, "g": levels, "w": np.where(is_heavy, 1000, 1)})
    assert ["a"] in catglm.FormulaTransformer("y ~ .", sample_weights="w").fit(frame).groups_["g"]
    assert ["c"] in catglm.FormulaTransformer("y ~ g").fit(frame).groups_["g"]
