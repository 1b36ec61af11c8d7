import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm


def build_cluster_options(groups, **keywords):
    return {"cov_type": "cluster", "cov_kwds": {"groups": groups, **keywords}}


@pytest.fixture
def data():
    rng, n = np.random.default_rng(2), 2000
    return pd.DataFrame(
        {
            "f": rng.integers(40, size=n),
            "g": rng.integers(25, size=n),
            "x": rng.normal(size=n),
            "firm": rng.integers(300, size=n),
            "year": rng.integers(200, size=n),
            "y": rng.normal(size=n),
        }
    )


@pytest.mark.parametrize("kind", ["HC2", "HC3", "firm", "row", "uncorrected", "twoway", "HAC"])
def test_high_cardinality_factors_equal_statsmodels_ols(data, kind):
    options = {
        "firm": build_cluster_options(data.firm.to_numpy()),
        "row": build_cluster_options(np.arange(len(data))),
        "uncorrected": build_cluster_options(
            data.firm.to_numpy(), use_correction=False, df_correction=False
        ),
        "twoway": build_cluster_options(data[["firm", "year"]].to_numpy()),
        "HAC": {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}},
    }.get(kind, {"cov_type": kind})
    actual = catglm.ols("y ~ C(f)*x + C(g)", data).fit(None, **options)
    expected = smf.ols("y ~ C(f)*x + C(g)", data).fit(use_t=True, **options)
    names = expected.params.index
    assert_allclose(actual.cov_params().loc[names, names], expected.cov_params(), atol=1e-10)
    assert_allclose(actual.pvalues[names], expected.pvalues, rtol=1e-6)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_level_of_one_row_has_no_robust_error(data, cov_type):
    data = data.assign(h=np.where(data.index == 7, "z", np.where(data.f < 20, "a", "b")))
    results = catglm.ols("y ~ h + x", data).fit(None, cov_type=cov_type)
    expected = smf.ols("y ~ h + x", data.drop(7)).fit(cov_type=cov_type)
    assert np.isnan(results.pvalues["h[T.z]"])
    assert_allclose(results.bse[expected.bse.index], expected.bse, rtol=1e-3)
    with pytest.warns(catglm.CatglmWarning, match="single row"):
        assert np.isnan(results.t_test("h[T.z] - h[T.b]").pvalue)
    with pytest.warns(catglm.CatglmWarning, match="1 predictions have no standard error"):
        assert np.flatnonzero(np.isnan(results.get_prediction().se_mean)).tolist() == [7]
    assert np.isfinite(catglm.ols("y ~ h + x", data).fit(None).bse).all()


def test_one_treated_cluster_has_no_clustered_error(data):
    data = data.assign(one=data.g == 3, several=data.g > 15)
    results = catglm.ols("y ~ one + several + x", data).fit(**build_cluster_options("g"))
    assert list(results.bse.index[results.bse.isna()]) == ["one"]
    assert "single cluster" in results.coefficients.reasons[1]


def test_cluster_fixed_effects_keep_the_slope_standard_error(data):
    results = catglm.ols("y ~ C(f) + x", data).fit(None, **build_cluster_options("f"))
    expected = smf.ols("y ~ C(f) + x", data).fit(**build_cluster_options(data.f))
    assert list(results.bse.dropna().index) == ["x"]
    assert_allclose(results.bse["x"], expected.bse["x"])


def test_negative_two_way_variance_is_withheld():
    row, column = np.divmod(np.arange(16), 4)
    data = pd.DataFrame({"row": row, "column": column, "y": (row + column) % 2 * 1.0})
    results = catglm.ols("y ~ 1", data).fit(**build_cluster_options(["row", "column"]))
    assert results.bse.isna().all() and results.conf_int().isna().all(axis=None)
    with pytest.warns(catglm.CatglmWarning, match="not positive"):
        assert np.isnan(results.wald_test("Intercept = 0").pvalue)


def test_exact_fit_has_no_p_values(data):
    results = catglm.ols("y ~ x + g", data.assign(y=0.3 * data.x + 0.1)).fit()
    assert results.pvalues.isna().all() and "exactly" in results.coefficients.withheld
