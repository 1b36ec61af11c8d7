import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special
from statsmodels.tools.numdiff import approx_fprime

import catglm

METHODS = ("dydx", "eyex", "dyex", "eydx")


@pytest.fixture
def data():
    rng, n = np.random.default_rng(4), 500
    frame = pd.DataFrame({"f": rng.choice(list("abc"), n), "x": rng.uniform(1, 4, n)})
    frame = frame.assign(z=rng.normal(size=n), d=rng.integers(2, size=n), k=rng.integers(5, size=n))
    frame = frame.assign(t=rng.uniform(1, 3, n), w=rng.integers(1, 4, n))
    eta = 0.5 * (frame.f == "b") * frame.x - 0.4 * frame.z + 0.3 * frame.d - 0.5
    return frame.assign(y=rng.binomial(1, special.expit(eta)), n=rng.poisson(frame.t * np.exp(eta)))


@pytest.mark.parametrize(
    "options",
    [{"at": at, "method": m} for at in ("overall", "mean", "median") for m in METHODS]
    + [{"at": "zero"}, {"dummy": True}, {"dummy": True, "at": "mean"}, {"count": True}],
    ids=str,
)
def test_additive_model_equals_statsmodels(data, options):
    formula = "y ~ x + z + k" if options.get("at") == "median" else "y ~ x + z + d + k"
    family = sm.families.Binomial(sm.families.links.Probit())
    fits = catglm.probit(formula, data).fit(), smf.glm(formula, data, family=family).fit(tol=1e-13)
    frames = (fit.get_margeff(**options).summary_frame() for fit in fits)
    pd.testing.assert_frame_equal(*frames, rtol=1e-5, atol=1e-8)


def compute_numerical_effect(fit, change):
    """The effect `change(predict)` and its error, by numerical derivatives in statsmodels."""

    def compute_effect(params):
        def predict(frame):
            matrix = fit._transform_predict_exog(frame)[0]
            return fit.model.predict(params, matrix, exposure=frame.t.to_numpy())

        return np.average(change(predict), weights=fit.model.freq_weights)

    gradient = approx_fprime(fit.params.to_numpy(), compute_effect, 1e-5, centered=True).ravel()
    return compute_effect(fit.params.to_numpy()), np.sqrt(gradient @ fit.cov_params() @ gradient)


@pytest.mark.parametrize(
    "terms", ["f*np.log(x)", "f + x*I(x**2) + x:z", "f + bs(x, df=4, lower_bound=0, upper_bound=5)"]
)
def test_transforms_interactions_and_exposure(data, terms):
    options = {"exposure": "t", "freq_weights": "w"}
    results = catglm.poisson(f"n ~ {terms}", data, **options).fit(None, cov_type="nonrobust")
    actual = results.get_margeff().summary_frame()
    fit = smf.glm(
        f"n ~ {terms}", data, family=sm.families.Poisson(), exposure=data.t, freq_weights=data.w
    ).fit(tol=1e-13)
    changes = {
        "f[T.b]": lambda p: p(data.assign(f="b")) - p(data.assign(f="a")),
        "x": lambda p: (p(data.assign(x=data.x + 1e-4)) - p(data.assign(x=data.x - 1e-4))) / 2e-4,
    }
    for name, change in changes.items():
        assert_allclose(actual.loc[name].iloc[:2], compute_numerical_effect(fit, change), rtol=2e-5)


def test_interaction_reverses_the_sign_of_the_coefficient():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 20_000))
    y = rng.binomial(1, special.expit(2 * a + 2 * b - 6 * a * b))
    results = catglm.logit("y ~ C(a)*C(b)", pd.DataFrame({"a": a, "b": b, "y": y})).fit()
    expected = (special.expit(2) - 0.5 + special.expit(-2) - special.expit(2)) / 2
    margins = results.get_margeff()
    assert expected < 0 < results.params["C(a)[T.1]"]
    assert (np.abs(margins.margeff - expected) < 3 * margins.margeff_se).all()
    at_one = results.get_margeff(atexog={"b": 1}).margeff[0]
    assert_allclose(at_one, y[(a == 1) & (b == 1)].mean() - y[(a == 0) & (b == 1)].mean())
    assert "C(a)[T.1]" in str(margins.summary()) and "dy/dx" in str(margins.summary())


def test_spline_is_differentiated_up_to_its_boundary(data):
    data = data.assign(v=data.x**3 + 1e-7 * data.z)
    margins = catglm.ols("v ~ bs(x, df=5)", data).fit().get_margeff()
    assert_allclose(margins.margeff, 3 * (data.x**2).mean(), rtol=1e-6)


def test_thresholds_give_discrete_differences(data):
    results = catglm.ols("z ~ k + I(k > 2) + np.floor(k / 2) + I(f == 'b')", data).fit()
    effects = results.get_margeff().summary_frame()["dy/dx"]
    assert list(effects.index) == ["k", "I(k > 2)", "f[T.b]", "f[T.c]"]
    assert_allclose(effects, [*results.params.iloc[[1, 2, 4]], 0], atol=1e-9)


def test_column_that_is_a_factor_and_a_number_is_set_in_both_terms(data):
    results = catglm.logit("y ~ C(k) + k:x", data).fit(groups={"k": [[0, 1], [2, 3, 4]]})
    effects = results.get_margeff().summary_frame()["dy/dx"]
    change = results.predict(data.assign(k=1)) - results.predict(data.assign(k=0))
    assert_allclose(effects["C(k)[T.1]"], change.mean())


def test_regressor_that_is_also_the_exposure(data):
    results = catglm.poisson("n ~ np.log(t)", data, exposure="t").fit()
    elasticity = results.get_margeff(method="eyex")
    assert_allclose(elasticity.margeff, 1 + results.params.iloc[1], rtol=1e-6)
    assert_allclose(elasticity.margeff_se, results.bse.iloc[1], rtol=1e-6)


def test_effects_that_need_an_empty_cell_or_an_infinite_coefficient(data):
    incomplete = data[(data.f != "c") | (data.d == 0)]
    with pytest.warns(catglm.CatglmWarning, match="no row shows"):
        effects = catglm.logit("y ~ f*C(d) + x", incomplete).fit(None).get_margeff().summary_frame()
    assert list(effects.index[effects["dy/dx"].isna()]) == ["f[T.c]", "C(d)[T.1]"]
    with pytest.warns(catglm.CatglmWarning):
        results = catglm.logit("y ~ f + x", data.assign(y=data.y * (data.f != "c"))).fit(None)
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        margins = results.get_margeff()
    assert np.isfinite(margins.margeff).all()
    assert list(np.isnan(margins.margeff_se)) == [False, True, False]


def test_invalid_options_raise(data):
    results = catglm.logit("y ~ f + np.log(x)", data).fit(None)
    for options, message in [
        ({"at": "all"}, "not known"),
        ({"atexog": {"xx": 1}}, "Did you mean 'x'"),
        ({"atexog": {"x": [1, 2]}}, "one value"),
        ({"atexog": {"f": "q"}}, "not fitted on"),
        ({"at": "zero"}, "infinite"),
    ]:
        with pytest.raises(catglm.CatglmError, match=message):
            results.get_margeff(**options)
    with pytest.raises(catglm.CatglmError, match="other rows"):
        catglm.logit("y ~ lag(x)", data).fit().get_margeff()


def test_fitted_statistic_is_held_fixed(data):
    margins = catglm.logit("y ~ I(x - x.mean())", data).fit().get_margeff()
    expected = smf.logit("y ~ x", data).fit(disp=False).get_margeff()
    assert_allclose([margins.margeff, margins.margeff_se], [expected.margeff, expected.margeff_se])
