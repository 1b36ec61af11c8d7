from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import catglm
from catglm.engine.estimate import fit_estimate
from catglm.engine.layout import Term
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import DataError
from catglm.families.family import build_family
from tests.engine.samples import (
    FAMILIES,
    build_crossed_matrix,
    build_layout,
    fit_statsmodels,
    make_sample,
)

MAIN = (Term(), Term((0,)), Term((), (0,)))


@pytest.fixture(autouse=True)
def _limit_threads():
    with limit_blas_threads():
        yield


@pytest.mark.parametrize("family", FAMILIES)
def test_equals_statsmodels_with_weights_and_an_offset(family):
    sample = make_sample(family)
    actual = fit_estimate(build_layout(sample), sample)
    expected = fit_statsmodels(sample, build_crossed_matrix(sample.x))
    assert_allclose(actual.coef, expected.params, atol=1e-6)
    assert_allclose(actual.deviance, expected.deviance, rtol=1e-9)
    assert_allclose(actual.bread, expected.normalized_cov_params, atol=1e-6)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_score_is_the_derivative_of_the_deviance(family):
    sample = make_sample(family, n=50)
    eta, step = np.linspace(-1, 1, 50), 1e-6 * np.eye(50)
    derivative = (sample.compute_deviance(eta + step) - sample.compute_deviance(eta - step)) / 2e-6
    assert_allclose(sample.compute_derivatives(eta).score, -derivative / 2, atol=1e-5)


@pytest.mark.parametrize("family", ["logit", "probit", "poisson"])
def test_a_level_of_zeros_diverges_alone_and_leaves_the_others_as_without_it(family):
    sample = make_sample(family, weighted=False)
    separated = sample.x.codes[0] == 4
    sample = replace(sample, y=sample.y * ~separated)
    actual = fit_estimate(build_layout(sample, MAIN), sample)

    assert (actual.separated == separated).all()
    assert np.flatnonzero(actual.divergent.any(axis=1)).tolist() == [4]
    rest, finite = sample.take_rows(np.flatnonzero(~separated)), [0, 1, 2, 3, 5]
    expected = fit_statsmodels(rest, build_crossed_matrix(rest.x)[:, [0, 1, 2, 3, 7]])
    assert_allclose(actual.coef[finite], expected.params, atol=1e-5)
    assert_allclose(actual.bread.diagonal()[finite], expected.bse**2, rtol=1e-4)


def test_a_raw_cubic_in_the_year_fits_like_a_centred_one():
    sample = make_sample("gaussian", weighted=False)
    year = np.round(2000 + 8 * sample.x.numerics[0][0])
    raw = replace(sample, x=replace(sample.x, numerics=(np.array([year, year**2, year**3]),)))
    actual = fit_estimate(build_layout(raw, (Term(), Term((), (0,)))), raw)
    centred = sm.OLS(sample.y, np.vander(year - 2000, 4)).fit()
    assert actual.rank == 4
    assert_allclose(actual.eta, centred.fittedvalues, atol=1e-6)
    assert_allclose(actual.coef[3], centred.params[0], rtol=1e-5)


@pytest.mark.parametrize("link", [sm.families.links.Identity(), sm.families.links.Sqrt()])
def test_an_optimum_at_a_finite_bound_has_not_converged(link):
    sample = make_sample("poisson", weighted=False)
    sample = replace(sample, family=build_family(sm.families.Poisson(link)))
    layout = build_layout(sample, MAIN[:2])
    assert fit_estimate(layout, sample).converged
    assert not fit_estimate(
        layout, replace(sample, y=sample.y * (sample.x.codes[0] != 4))
    ).converged


def test_a_constant_predictor_is_broadcast_to_every_chunk():
    sample = make_sample("poisson", n=70_000)
    mean = np.full(70_000, np.e)
    assert_allclose(
        sample.compute_deviance(np.ones(1)),
        FAMILIES["poisson"].deviance(sample.y, mean, sample.weights),
    )
    assert_allclose(
        sample.compute_derivatives(np.ones(1)).score, sample.weights * (sample.y - mean)
    )


def test_standard_errors_are_accurate_under_extreme_weight_ratios():
    data = pd.DataFrame({"y": [0.9, 1.0, 1.1, 1.9, 2.0, 2.1], "a": list("aaabbb")})
    weights = np.repeat([0.7, 1e12], 3)
    res = catglm.ols("y ~ a", data, var_weights=weights).fit(n_groups=None)
    # The intercept is the mean of the first level's three rows.
    assert_allclose(res.bse["Intercept"], np.sqrt(res.scale / (3 * 0.7)), rtol=1e-6)


def test_negligible_weights_are_refused_only_where_a_coefficient_needs_them():
    data = pd.DataFrame({"y": [0.9, 1.0, 1.4, 1.9, 2.0, 2.1], "a": list("aaabbb")})
    res = catglm.ols("y ~ a", data, var_weights=np.r_[1e-20, np.ones(5)]).fit(n_groups=None)
    assert_allclose(res.params, [1.2, 0.8])
    with pytest.raises(DataError, match="weights are under 1e-13"):
        catglm.ols("y ~ a", data, var_weights=np.repeat([1e-20, 1], 3)).fit(n_groups=None)
