"""Degenerate and barely estimable input."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm.errors import ConvergenceError
from tests.frames import METHODS, get_method_name, make_grouped_frame

parametrize_methods = pytest.mark.parametrize("method", METHODS, ids=get_method_name)


@pytest.mark.parametrize(
    ("modify_data", "message"),
    [
        (lambda data: data[:0], "no rows"),
        (lambda data: data[:1], "constant"),
        (lambda data: data.assign(amount=3.0), "'amount' is constant"),
        (lambda data: data.assign(x=np.nan), "No row can be used.*'center.x.' in 60"),
        (lambda data: data.assign(x=[np.inf, 1, 2] * 20), "'x' is infinite in 20"),
        (lambda data: data.assign(amount=[-np.inf, 1, 2] * 20), "'amount' is infinite in 20"),
        (lambda data: data.assign(x=data.x * 1e200), "'center.x.'.*units"),
        (lambda data: data.to_dict(), "DataFrame, not dict"),
    ],
)
def test_degenerate_data_is_rejected(learn_groups, data, modify_data, message):
    with pytest.raises(catglm.CatglmError, match=message):
        learn_groups("amount ~ g + center(x)", modify_data(data))


def test_log_of_zero_is_rejected(fit_predictor, data):
    with pytest.raises(catglm.CatglmError, match=r"'np.log\(y\)' is infinite"):
        fit_predictor("amount ~ np.log(y)", data)
    with pytest.raises(catglm.CatglmError, match=r"'np.log\(trials\)' is infinite"):
        fit_predictor("amount ~ np.log(trials)", data)(data.assign(trials=0))


@parametrize_methods
def test_fewer_rows_than_coefficients(data, method):
    with pytest.raises(catglm.CatglmError, match="coefficients for 4 estimation rows"):
        catglm.ols("amount ~ g + poly(x, 5)", data[:8]).fit(2, method, inference="split")
    with pytest.raises(catglm.CatglmError, match="coefficients for 6 estimation rows"):
        catglm.ols("amount ~ g + poly(x, 5)", data[:6]).fit(2, method)


@parametrize_methods
@pytest.mark.parametrize("rescale", [lambda x: x * 1e9, lambda x: x * 1e-9, lambda x: x + 1e9])
def test_a_numeric_on_a_large_scale(method, rescale):
    data = make_grouped_frame()
    unscaled, scaled = (
        catglm.logit("event ~ g + h + x", frame).fit(2, method)
        for frame in (data, data.assign(x=rescale(data.x)))
    )
    assert scaled.groups == unscaled.groups
    assert_allclose(scaled.tvalues[1:], unscaled.tvalues[1:], rtol=1e-5)


@parametrize_methods
@pytest.mark.parametrize("replacements", [{}, {"d": "a"}], ids=["duplicated", "nested"])
def test_collinear_factors(method, replacements):
    data = make_grouped_frame().assign(duplicate=lambda d: d.g.replace(replacements))
    res = catglm.ols("y ~ g + duplicate + x", data).fit(2, method)
    rows = data.iloc[res.estimation_rows]
    expected = smf.ols("y ~ g.isin(['b', 'c']) + x", rows).fit()
    assert res.deviance <= expected.ssr * (1 + 1e-9)
    assert res.params.notna().sum() == np.linalg.matrix_rank(res.model.exog)


@pytest.mark.parametrize("n_groups", [2, "auto"])
def test_a_formula_with_no_factor(data, n_groups):
    res = catglm.ols("amount ~ x", data).fit(n_groups)
    assert (res.groups, res.nobs) == ({}, 60)
    assert_allclose(res.pvalues, smf.ols("amount ~ x", data).fit().pvalues)


@pytest.mark.parametrize("rare_level", ["0", "z"], ids=["reference", "other"])
def test_a_group_with_no_estimation_rows(data, rare_level):
    data.loc[0, ["g", "amount"]] = [rare_level, 1000.0]
    res = catglm.ols("amount ~ g + x", data).fit(2, "tree", inference="split")
    assert res.groups["g"][1] == [rare_level]
    assert res.params.isna().tolist() == [False, True, False]
    assert "omitted" in str(res.summary())
    with pytest.warns(catglm.CatglmWarning, match="no estimation rows"):
        assert res.predict(data[:2]).isna().tolist() == [True, False]


def test_a_fit_with_no_interior_maximum(data):
    family = sm.families.Poisson(sm.families.links.Identity())
    counts = data.assign(y=np.where(data.x > 0.5, 10 * data.trials, 0))
    with pytest.raises(ConvergenceError, match="log or logit link"):
        catglm.glm("y ~ g + x", counts, family).fit(n_groups=None)
