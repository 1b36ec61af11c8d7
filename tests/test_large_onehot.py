"""One-hot factors that are absorbed, against statsmodels' dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm import limits
from catglm.engine import absorption
from catglm.formula import dummies
from tests.test_fixed_effects import make_panel

FORMULA = "~ x + C(firm, Treatment(3)) + job"


@pytest.fixture(autouse=True)
def absorb_small_factors(monkeypatch):
    monkeypatch.setattr(dummies, "_MAX_DENSE_LEVELS", 20)


@pytest.fixture(scope="module")
def panel():
    return make_panel(30, 20)


def fit_statsmodels(response, family, data, **options):
    data = data.assign(firm=pd.Categorical(data.firm, [3, *sorted({*data.firm} - {3})]))
    family = getattr(sm.families, family.title())()
    return smf.glm(f"{response} ~ x + C(firm) + job", data, family=family).fit(tol=1e-12, **options)


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_dummies_equal_those_of_statsmodels(panel, response, family, cov_type):
    keywords = {"groups": np.arange(len(panel)) % 170} if cov_type == "cluster" else None
    options = {"cov_type": cov_type, "cov_kwds": keywords}
    results = catglm.glm(response + FORMULA, panel, family).fit(None, **options)
    expected, names = fit_statsmodels(response, family, panel, **options), results.params.index

    assert len(results.coefficients.coef) == 6 and len(names) == len(expected.params)
    assert_allclose(results.params, expected.params[names], atol=1e-6)
    assert_allclose(results.bse, expected.bse[names], rtol=1e-5)
    assert_allclose(results.cov_params(), expected.cov_params().loc[names, names], atol=1e-6)
    for hypothesis in ("x = 1", "C(firm)[T.5] = C(firm)[T.6] + x"):
        assert_allclose(results.t_test(hypothesis).sd, expected.t_test(hypothesis).sd[0], rtol=1e-5)
    assert_allclose(results.get_prediction(panel).se_mean, expected.get_prediction().se_mean, 1e-5)
    assert (results.df_resid, results.n_categorical) == (expected.df_resid, 34)


def test_dummies_within_their_clusters_have_no_errors(panel):
    results = catglm.ols("y" + FORMULA, panel, keep=["firm"]).fit(cluster="firm")
    assert results.bse.filter(like="firm").isna().all()
    assert results.bse.filter(regex="^x|job").notna().sum() == 2
    assert results.groups == {"job": [["a", "c", "e"], ["b", "d", "f"]]}


def test_a_level_without_counts_is_infinite(panel):
    data = panel.assign(count=panel["count"] * (panel.firm != 7))
    results = catglm.poisson("count" + FORMULA, data).fit(None)
    assert results.params[~np.isfinite(results.params)].to_dict() == {"C(firm)[T.7]": -np.inf}
    assert results.bse.isna().sum() == 1 and results.nobs == len(data)


def test_the_onehot_fit_and_the_protected_slope_absorb_a_grouped_factor(panel, monkeypatch):
    monkeypatch.setattr(absorption, "_MAX_DUMMIES", 20)
    results = catglm.ols("y" + FORMULA, panel).fit()
    expected = fit_statsmodels("y", "gaussian", panel)
    assert_allclose(results.onehot.params, expected.params[results.onehot.params.index])
    assert_allclose([results.params.x, results.bse.x], [expected.params.x, expected.bse.x])
    assert abs(results.resid.mean()) < 0.1


def test_a_kept_factor_past_the_limit_fits_prints_and_saves(panel, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COEFFICIENTS", 25)
    results = catglm.ols("y" + FORMULA, panel, keep=["firm"]).fit().step()
    results.save(tmp_path / "model.json")
    loaded, text = catglm.load(tmp_path / "model.json"), str(results.summary())

    assert "not shown: C(firm) (29)" in text and "[T.5]" not in text and "Dropped" not in text
    assert str(loaded.summary()) == text and "C(firm, Treatment(3))" in loaded.formula
    pd.testing.assert_frame_equal(loaded.conf_int(), results.conf_int())
    assert_allclose(loaded.predict(panel), results.fittedvalues)
    with pytest.raises(catglm.CatglmError, match="covariance matrix is not formed"):
        results.cov_params()
