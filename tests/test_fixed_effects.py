import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm


def make_panel(firm_count=60, year_count=8, seed=0):
    """An unbalanced panel in which `x` and `job` are confounded with the firm."""
    rng, row_count = np.random.default_rng(seed), firm_count * year_count
    firm, year = np.divmod(np.arange(row_count), year_count)
    effect = rng.standard_normal(firm_count)[firm]
    job = np.clip(np.round(2.5 + effect + 1.5 * rng.standard_normal(row_count)), 0, 5).astype(int)
    x = rng.standard_normal(row_count) + effect
    eta = 0.4 * x - 0.7 * effect + 0.05 * year + 0.8 * (job % 2)
    columns = {"firm": firm, "year": year, "job": np.array([*"abcdef"])[job], "x": x}
    columns |= {"shift": rng.integers(5, size=row_count), "w": rng.uniform(0.5, 2, row_count)}
    columns |= {"y": eta + rng.standard_normal(row_count), "count": rng.poisson(np.exp(eta - 1))}
    columns["event"] = (rng.logistic(size=row_count) < eta).astype(int)
    return pd.DataFrame(columns)[rng.random(row_count) < 0.9]


@pytest.fixture(scope="module")
def panel():
    return make_panel()


@pytest.fixture(scope="module")
def irregular_panel(panel):
    """With two singletons, a firm without counts, and a set of firms and years of its own."""
    data = panel.copy()
    data.loc[data.firm > 45, "year"] += 100
    data.loc[data.firm == 3, "count"] = 0
    data.loc[data.index[[50, 90]], "firm"] = [900, 901]
    return data


@pytest.mark.parametrize(
    "effects", ["firm", "firm + year", "firm + year + shift", "firm + year^shift"]
)
@pytest.mark.parametrize("response", ["y", "count"])
@pytest.mark.parametrize(
    ("cov_type", "vcov", "weights"),
    [("nonrobust", "iid", None), ("HC1", "hetero", "w"), ("cluster", {"CRV1": "firm"}, "w")],
)
def test_estimates_equal_pyfixest(irregular_panel, effects, response, cov_type, vcov, weights):
    pyfixest = pytest.importorskip("pyfixest")
    formula, options = f"{response} ~ x + C(job) | {effects}", {"vcov": vcov, "weights": weights}
    with warnings.catch_warnings(action="ignore"):
        if response == "y":
            expected = pyfixest.feols(formula, irregular_panel, fixef_tol=1e-10, **options)
        else:
            options |= {"iwls_tol": 1e-13, "iwls_maxiter": 100, "fixef_tol": 1e-10}
            options["ssc"] = pyfixest.ssc(k_adj=vcov != "iid")  # a known scale needs no factor
            expected = pyfixest.fepois(formula, irregular_panel, **options)
    family = "gaussian" if response == "y" else "poisson"
    model = catglm.glm(formula, irregular_panel, family, var_weights=weights)
    results = model.fit(
        None, cov_type=cov_type, cov_kwds={"groups": "firm"} if "CRV1" in vcov else None
    )

    assert_allclose(results.params[expected.coef().index], expected.coef(), atol=1e-6)
    assert results.nobs == expected._N
    assert_allclose(results.bse[expected.coef().index], expected.se(), atol=1e-6)
    if response == "y":
        assert_allclose(results.rsquared_within, expected._r2_within)


def test_dropped_rows_are_counted(irregular_panel):
    results = catglm.poisson("count ~ x | firm", irregular_panel).fit()
    totals = irregular_panel.groupby("firm")["count"].transform("sum")
    constant_count = ((totals == 0) & (irregular_panel.firm < 900)).sum()
    assert results.provenance.dropped == {
        "singleton fixed effects": 2,
        "constant response in a fixed effect": constant_count,
    }
    predictions = results.predict(irregular_panel)
    assert predictions.isna().sum() == constant_count + 2
    assert_allclose(predictions.dropna(), results.fittedvalues)
    assert "2 for singleton fixed effects" in str(results.summary())


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("count", "poisson"), ("event", "binomial")]
)
def test_results_equal_those_of_dummies(panel, response, family):
    options = {"n_groups": None, "cov_type": "nonrobust", "bias_correction": False}
    results = catglm.glm(f"{response} ~ x + job | firm + year", panel, family).fit(**options)
    rows = panel.iloc[results.estimation_rows]
    formula = f"{response} ~ x + job + C(firm) + C(year)"
    expected = smf.glm(formula, rows, family=getattr(sm.families, family.title())()).fit(tol=1e-12)

    assert_allclose(results.bse, expected.bse[results.params.index], rtol=1e-5)
    for name in ("df_resid", "df_model", "deviance", "null_deviance", "aic"):
        assert_allclose(getattr(results, name), getattr(expected, name), rtol=1e-7)
    assert_allclose(
        results.predict(rows.assign(x=1.0)), expected.predict(rows.assign(x=1.0)), rtol=1e-6
    )
    effects = results.get_fixed_effects()
    assert_allclose(effects["year"][1:], expected.params.filter(like="year"), atol=1e-6)
    assert_allclose(effects["firm"].iloc[0], expected.params["Intercept"], atol=1e-6)
    margins = results.get_margeff()
    dummies = catglm.glm(formula, rows, family).fit(**options).get_margeff()
    assert_allclose(margins.margeff, dummies.margeff[:6], atol=1e-6)
    assert_allclose(margins.margeff_se, dummies.margeff_se[:6], rtol=1e-4)


def test_margins_include_the_variance_of_effects_nested_in_the_clusters():
    """A Poisson model's average slope is its coefficient times the mean response."""
    rng, row_count = np.random.default_rng(0), 2000
    data = pd.DataFrame({"firm": np.arange(row_count) % 200, "x": rng.standard_normal(row_count)})
    data["y"] = rng.poisson(np.exp(1 + 1.2 * data.x))
    results = catglm.poisson("y ~ x | firm", data).fit(cluster="firm")

    mean, slope = data.y.mean(), results.params["x"]
    expected = np.hypot(mean * results.bse["x"], slope * np.sqrt(mean / row_count))
    assert_allclose(results.get_margeff().margeff_se, expected, rtol=0.08)


def test_a_saved_model_predicts_and_prints_the_same(irregular_panel, tmp_path):
    data = irregular_panel.assign(firm=irregular_panel.firm.map("f{}".format))
    results = catglm.ols("y ~ x + job | firm + year:shift", data).fit(None)
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")

    pd.testing.assert_series_equal(loaded.predict(data), results.predict(data))
    assert str(loaded.summary()) == str(results.summary())
    for name, effects in results.get_fixed_effects().items():
        pd.testing.assert_series_equal(loaded.get_fixed_effects()[name], effects)


def test_predictions_that_the_effects_do_not_identify_are_nan(irregular_panel):
    data = irregular_panel.assign(size=irregular_panel.firm % 7 * 0.1)
    results = catglm.ols("y ~ x + size | firm + year", data).fit()
    rows = pd.DataFrame({"x": 0.0, "firm": 1, "year": [2, 102, 2], "size": [0.1, 0.1, 0.5]})

    assert np.isnan(results.params["size"])
    with pytest.warns(UserWarning, match="2 rows"):
        assert results.predict(rows).isna().tolist() == [False, True, True]
    with pytest.raises(catglm.CatglmError, match="'firm' holds levels.*777"):
        results.predict(rows.assign(firm=777))
    assert results.predict(rows.assign(firm=777), unseen="nan").isna().all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | firm | year", "after one '|'"),
        ("y ~ x | firm[x]", "cannot be a fixed effect"),
        ("y ~ x | firms", "firms"),
        ("y ~ x | y", "cannot be a predictor"),
        ("y ~ x | firm:year", "has one row"),
    ],
)
def test_invalid_fixed_effects_are_rejected(panel, formula, message):
    with pytest.raises(catglm.CatglmError, match=message.replace("|", r"\|")):
        catglm.ols(formula, panel)
