"""Every public member inherited from statsmodels works or raises a CatglmError."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.genmod.generalized_linear_model import GLM, GLMResults

import catglm

UNSUPPORTED = {
    *("initialize", "load", "remove_data", "score_test", "summary2"),
    *("plot_added_variable", "plot_ceres_residuals", "plot_partial_residuals"),
}
UNSUPPORTED_BY_MODEL = {"fit", "fit_constrained", "fit_regularized", "from_formula"} | UNSUPPORTED


@pytest.fixture
def data():
    rng, n = np.random.default_rng(6), 300
    frame = pd.DataFrame({"f": rng.choice(list("abc"), n), "x": rng.normal(size=n)})
    frame = frame.assign(twice=2 * frame.x, t=rng.uniform(1, 2, n), y=1 + rng.poisson(3, n))
    return frame.set_axis(np.arange(n)[::-1] * 3)


def fit_model(data, formula="y ~ f + x + twice", family="poisson"):
    model = catglm.glm(formula, data, family, exposure="t" if family == "poisson" else None)
    return model.fit(groups={"f": [["a"], ["b", "c"]]}, cov_type="HC1")


def evaluate_member(owner, name, arguments):
    member = getattr(owner, name)
    return member(*arguments.get(name, ())) if callable(member) else member


def list_public_names(cls):
    return [name for name in dir(cls) if not name.startswith("_")]


@pytest.mark.parametrize("family", ["poisson", "gamma", "gaussian"])
def test_every_member_ignores_an_omitted_column_or_raises(data, family, tmp_path):
    results, full_rank = fit_model(data, family=family), fit_model(data, "y ~ f + x", family)
    arguments = dict.fromkeys(("t_test", "f_test", "wald_test"), ("x",))
    arguments |= {"info_criteria": ["bic"], "t_test_pairwise": ["f"], "save": [tmp_path / "m.json"]}
    for name in list_public_names(GLMResults):
        if name in UNSUPPORTED:
            with pytest.raises(catglm.CatglmError, match=r"\(\)|\(path\)"):
                evaluate_member(results, name, arguments)
        elif name in ("get_margeff", "wald_test_terms"):
            with pytest.warns(catglm.CatglmWarning, match="twice"):
                evaluate_member(results, name, arguments)
        else:
            value, expected = (
                evaluate_member(results, name, arguments),
                evaluate_member(full_rank, name, arguments),
            )
            if isinstance(expected, (pd.Series, pd.DataFrame)):
                value = value.reindex_like(expected)
                assert len(expected) in (3, len(data)), name
            if isinstance(expected, (float, np.ndarray, pd.Series, pd.DataFrame)):
                assert np.isfinite(np.asarray(value)).all(), name
                assert_allclose(value, expected, rtol=1e-7, atol=1e-9, err_msg=name)


def test_every_member_of_the_model_equals_statsmodels_or_raises(data):
    results = fit_model(data, "y ~ f + x")
    reference = results.to_statsmodels().model
    for name in list_public_names(GLM):
        takes_mean = name in ("estimate_scale", "estimate_tweedie_power", "loglike_mu")
        arguments = {name: [results.mu if takes_mean else results.params.to_numpy()]}
        if name in UNSUPPORTED_BY_MODEL:
            with pytest.raises(catglm.CatglmError):
                evaluate_member(results.model, name, arguments)
        elif name == "get_distribution":
            assert_allclose(evaluate_member(results.model, name, arguments).mean(), results.mu)
        elif name in ("endog_names", "exog_names"):
            expected = {"endog_names": "y", "exog_names": ["Intercept", "f[T.b + c]", "x"]}
            assert getattr(results.model, name) == expected[name]
        elif name.endswith("_name"):  # weights, offset and exposure are unnamed arrays
            assert getattr(results.model, name) is None
        elif name != "estimate_tweedie_power":  # its root needs Tweedie data
            assert_allclose(
                *(evaluate_member(m, name, arguments) for m in (results.model, reference)),
                atol=1e-9,
            )


def test_loaded_model_tests_and_predicts_without_rows(data, tmp_path):
    results = fit_model(data, "y ~ f + x")
    results.save(tmp_path / "m.json")
    for copy in (catglm.load(tmp_path / "m.json"), pickle.loads(pickle.dumps(results))):
        for call in (
            lambda r: r.t_test("x = f[T.b + c]").summary_frame(),
            lambda r: r.wald_test_terms().summary_frame(),
            lambda r: r.get_prediction(data).summary_frame(),
            lambda r: r.conf_int(),
        ):
            pd.testing.assert_frame_equal(call(copy), call(results))
    with pytest.raises(catglm.CatglmError, match="needs the rows"):
        catglm.load(tmp_path / "m.json").get_margeff()


def test_predict_accepts_statsmodels_argument_forms(data):
    results = fit_model(data, "y ~ f + x")
    expected, row = results.predict(data), data.iloc[0]
    pd.testing.assert_series_equal(results.predict(), expected)
    pd.testing.assert_series_equal(results.predict(exog=data), expected)
    assert_allclose(results.predict(data.to_dict("list")), expected)
    assert_allclose([results.predict(row), results.predict(row.to_dict())], expected.iloc[0])
    assert_allclose(results.predict(exposure=1), expected / data.t)
    with pytest.raises(catglm.CatglmError, match="raw columns"):
        results.predict(results.model.exog, transform=False)
    with pytest.raises(catglm.CatglmError, match="does not make a frame"):
        results.predict({"f": ["a"], "x": [1, 2]})


def test_interval_limits_are_ordered_under_a_decreasing_link(data):
    results = fit_model(data, "y ~ f + x", "gamma")
    frame = results.get_prediction({"f": "a", "x": [0.0, -25.0, 25.0]}).summary_frame()
    assert ((frame.mean_ci_lower > 0) & (frame.mean_ci_lower < frame["mean"])).all()
    assert (frame["mean"] < frame.mean_ci_upper).all() and np.isinf(frame.mean_ci_upper).any()


def test_members_of_least_squares_are_absent_elsewhere(data):
    results = fit_model(data)
    assert not any(hasattr(results, name) for name in ("rsquared", "fvalue", "resid", "ssr"))
    with pytest.raises(catglm.CatglmError, match="alpha"):
        results.conf_int(95)


def test_fitted_stepped_and_loaded_results_share_one_class(data, tmp_path):
    results = fit_model(data, "y ~ f + x")
    results.save(tmp_path / "m.json")
    loaded = catglm.load(tmp_path / "m.json")
    for instance in (results, results.step(), results.onehot, loaded):
        assert type(instance) is catglm.Results
    with pytest.raises(catglm.CatglmError, match="needs the rows"):
        _ = loaded.fitted


def test_record_is_built_on_first_use(data):
    results = fit_model(data, "y ~ f + x")
    aic = results.aic
    assert "record" not in vars(results)
    assert results.record.statistics.aic == aic


def test_cov_params_selects_columns(data):
    results = fit_model(data, "y ~ f + x")
    cov = results.cov_params().to_numpy()
    assert results.cov_params(column=1) == cov[1, 1]
    assert_allclose(results.cov_params(column=[2, 0]), cov[np.ix_([2, 0], [2, 0])])
