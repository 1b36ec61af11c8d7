"""Effects of a factor with many levels, against statsmodels' predictions at each level."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod import families

import catglm
from catglm.engine.design import Design

LEVEL_COUNT = 150


@pytest.fixture(scope="module")
def data():
    rng, level = np.random.default_rng(0), np.arange(4500) % LEVEL_COUNT
    frame = pd.DataFrame({"f": level, "d": np.arange(4500) // 2250, "x": rng.normal(size=4500)})
    eta = rng.normal(0, 0.4, LEVEL_COUNT)[level] + 0.3 * frame.x + 0.2 * frame.d
    return frame.assign(y=rng.gamma(9, np.exp(eta) / 9), share=rng.beta(3 * np.exp(eta), 3))


def compute_expected_effects(results, data, at, method):
    """From dense designs at each level, with statsmodels' link."""
    link, params, values, gradients = results.family.link, results.params, [], []
    for level in range(LEVEL_COUNT):
        columns = {"Intercept": 1.0, "x": data.x, "C(d)[T.1]": data.d}
        prefix = f"C(f)[T.{level}]"
        columns |= {prefix: 1.0, f"C(f)[{level}]": 1.0}
        columns |= {f"{prefix}:C(d)[T.1]": data.d, f"{prefix}:x": data.x}
        design = pd.DataFrame({k: v for k, v in columns.items() if k in params}, data.index)
        design = design.mean().to_frame().T if at == "mean" else design
        eta = (design @ params[design.columns]).to_numpy()
        mean, slope = link.inverse(eta), link.inverse_deriv(eta)
        mean, slope = (np.log(mean), slope / mean) if method == "eydx" else (mean, slope)
        values.append(mean.mean())
        gradients.append(design.mul(slope, axis=0).mean().reindex(params.index, fill_value=0.0))
    gradients = np.array(gradients[1:]) - gradients[0].to_numpy()
    return np.array(values[1:]) - values[0], gradients @ results.cov_params().values @ gradients.T


@pytest.mark.parametrize(
    ("formula", "family", "at", "method"),
    [
        ("share ~ C(f) + x", families.Binomial(), "overall", "dydx"),
        ("share ~ 0 + C(f) + x", families.Binomial(families.links.Probit()), "overall", "eydx"),
        ("share ~ C(f)*C(d) + x", families.Binomial(), "overall", "dydx"),
        ("share ~ C(f)*x", families.Binomial(), "mean", "dydx"),
        ("y ~ C(f)*x", families.Gaussian(), "overall", "dydx"),
        ("y ~ C(f) + x", families.Gamma(families.links.Log()), "overall", "dydx"),
    ],
)
def test_effects_need_fewer_passes_than_levels(data, formula, family, at, method, monkeypatch):
    results = catglm.glm(formula, data, family).fit(None, cov_type="nonrobust")
    calls, rmatvec = [], Design.rmatvec
    monkeypatch.setattr(Design, "rmatvec", lambda *args: calls.append(1) or rmatvec(*args))
    margins = results.get_margeff(at, method)
    assert len(calls) < LEVEL_COUNT  # a pass over the rows makes two calls
    values, cov = compute_expected_effects(results, data, at, method)
    is_level = np.char.startswith(margins.names, "C(f)")
    assert_allclose(margins.margeff[is_level], values, atol=1e-9)
    assert_allclose(margins.margeff_cov[np.ix_(is_level, is_level)], cov, rtol=1e-6, atol=1e-10)


def test_separated_level_keeps_its_limit_and_the_other_errors(data):
    data = data.assign(event=(data.share > 0.5) & (data.f != 7))
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        results = catglm.logit("event ~ C(f) + x", data).fit(None)
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        effects = results.get_margeff().summary_frame()
    assert effects.index[effects["Std. Err."].isna()].tolist() == ["C(f)[T.7]"]
    assert_allclose(effects["dy/dx"]["C(f)[T.7]"], -results.predict(data.assign(f=0)).mean())


def test_levels_of_an_absorbed_one_hot_factor_are_listed(monkeypatch):
    rng, level = np.random.default_rng(0), np.arange(4400) % 1100
    data = pd.DataFrame({"f": level, "x": rng.normal(size=4400), "y": rng.normal(size=4400)})
    results = catglm.ols("y ~ C(f) + x", data).fit(None)
    effects = results.get_margeff().summary_frame()
    assert_allclose(effects.iloc[:, :2].T, [results.params[1:], results.bse[1:]], atol=1e-9)
    monkeypatch.setattr("catglm.results.dummies._MAX_MARGINS_COEFFICIENTS", 1000)
    margins = results.get_margeff()
    assert margins.names == ["x"] and "not listed" in margins.note
