"""Leverage and influence against tests/oracles/influence.R, and the plain statsmodels fit."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm

ORACLES = Path(__file__).parents[1] / "oracles"
EXPECTED = json.loads((ORACLES / "influence.json").read_text())
DATA = pd.DataFrame(json.loads((ORACLES / "pitfalls.json").read_text())["data"])
DATA = DATA.assign(single=DATA.g.mask(DATA.index == 0, "single"), firm=DATA.index % 30)
MODELS = {
    "ols": ("amount ~ g + x", {}),
    "weighted": ("amount ~ g + x", {"var_weights": "trials"}),
    "single_row": ("amount ~ single + x", {}),
    "gaussian_log": ("amount ~ g + x", {"link": "log"}),
    "inverse_gaussian_log": ("amount ~ g + x", {"family": "inverse_gaussian", "link": "log"}),
    "probit": ("y ~ g + x", {"family": "binomial", "link": "probit"}),
    "frequency": ("y ~ g + x", {"family": "binomial", "freq_weights": "trials"}),
}
INDEXES = [DATA.index // 2, pd.MultiIndex.from_frame(DATA[["g", "h"]]), [np.nan] * 60]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("index", INDEXES, ids=["repeated", "multi", "missing"])
def test_influence_equals_r(name, index):
    formula, options = MODELS[name]
    data = DATA.set_axis(index).assign(x=lambda d: d.x * 1e6 + 1e9)
    results = catglm.glm(formula, data, **options).fit(None, cov_type="HC1")
    frame = results.get_influence().summary_frame()
    assert frame.index.equals(data.index)
    for column, values in EXPECTED[name].items():
        expected = np.array(values, dtype=float)
        if name == "single_row" and column == "dfb_x":
            expected[0] = np.nan  # R gives zero for a row of leverage 1
        assert_allclose(frame[column].to_numpy()[:12], expected, 1e-4, 1e-7, err_msg=column)
    assert_allclose(results.get_hat_matrix_diag(), frame.hat_diag)


def test_leverage_of_a_carved_fit_is_that_of_its_groups():
    results = catglm.probit("y ~ g + x", DATA).fit()
    family = sm.families.Binomial(sm.families.links.Probit())
    expected = smf.glm("y ~ g + x", results.transform(DATA), family=family).fit(tol=1e-12)
    for observed in (False, True):
        actual, oracle = (fit.get_influence(observed) for fit in (results, expected))
        assert_allclose(results.get_hat_matrix_diag(observed), oracle.hat_matrix_diag, rtol=1e-5)
        assert_allclose(actual.cooks_distance, oracle.cooks_distance, rtol=1e-5)


def test_undefined_influence_is_refused():
    results = catglm.glm("amount ~ g + x", DATA, link="log").fit(None)
    for method in (results.get_hat_matrix_diag, results.get_influence):
        with pytest.raises(catglm.CatglmError, match="negative in .* observed=False"):
            method(observed=True)
    with pytest.raises(catglm.CatglmError, match="every row exactly"):
        catglm.ols("I(2 * x) ~ x", DATA).fit().get_influence()


@pytest.mark.parametrize(
    "options",
    [
        {"cov_type": "cluster", "cov_kwds": {"groups": DATA.index.to_numpy() % 59}},
        {"cov_type": "HC3"},
        {"cov_type": "HAC", "cov_kwds": {"maxlags": 2}},
    ],
    ids=lambda options: options["cov_type"],
)
def test_statsmodels_fit_keeps_the_covariance(options):
    plain = catglm.ols("amount ~ h", DATA).fit(None, **options).to_statsmodels()
    expected = smf.ols("amount ~ h", DATA).fit(use_t=True, **options)
    assert plain.cov_type == options["cov_type"]
    assert_allclose([*plain.bse, *plain.pvalues], [*expected.bse, *expected.pvalues])
    assert_allclose(plain.t_test([0, 1]).pvalue, expected.t_test([0, 1]).pvalue)
    assert_allclose(plain.get_prediction().se_mean, expected.get_prediction().se_mean)


def test_score_test_is_as_robust_as_the_fit():
    model, extra = catglm.poisson("trials ~ g", DATA), DATA[["x"]].to_numpy()
    expected = smf.glm("trials ~ g", DATA, family=sm.families.Poisson()).fit()
    for cov_type, oracle_type in [(None, "HC0"), ("nonrobust", "nonrobust")]:
        plain = model.fit(None, cov_type=cov_type).to_statsmodels()
        actual = plain.score_test(extra, return_object=True)
        oracle = expected.score_test(extra, cov_type=oracle_type, return_object=True)
        assert_allclose(actual.statistic, oracle.statistic, rtol=1e-6)
    with pytest.raises(catglm.CatglmError, match="no score test under cov_type='cluster'"):
        model.fit(None, cluster="firm").to_statsmodels().score_test(extra)
