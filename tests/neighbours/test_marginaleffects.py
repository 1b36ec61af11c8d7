import marginaleffects as me
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm.marginaleffects import Adapter

# marginaleffects calls a method that polars has deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:.*get_categories:DeprecationWarning")
VALUE_COLUMNS = ["estimate", "std_error"]


def test_effects_equal_those_of_statsmodels_on_the_recoded_rows(data, groups):
    results = catglm.logit("y ~ job*age", data).fit(groups=groups, cov_type="HC0")
    data["high"] = data["job"].isin(groups["job"][1]).astype(int)
    reference = smf.glm("y ~ high*age", data, family=sm.families.Binomial()).fit(cov_type="HC0")
    expected = me.avg_slopes(reference).to_pandas().set_index("term")[VALUE_COLUMNS]
    actual = me.avg_slopes(Adapter(results)).to_pandas().set_index("contrast")
    assert_allclose(
        actual.loc["dY/dX", VALUE_COLUMNS].astype(float), expected.loc["age"], rtol=1e-3
    )
    for contrast in ("farmer - clerk", "nurse - clerk"):
        assert_allclose(
            actual.loc[contrast, VALUE_COLUMNS].astype(float), expected.loc["high"], rtol=1e-5
        )
    assert actual.loc["miner - clerk", "estimate"] == 0


@pytest.mark.parametrize(("inference", "row_count"), [("carve", 800), ("split", 400)])
def test_predictions_use_the_estimation_rows_the_exposure_and_the_transforms(
    data, inference, row_count
):
    data = data.rename(columns={"job": "job type"})
    model = catglm.poisson("visits ~ `job type` + center(age)", data, exposure="t")
    results = model.fit(method="tree", inference=inference)
    actual = me.predictions(Adapter(results)).to_pandas()
    expected = results.get_prediction().summary_frame()
    assert len(actual) == len(results.estimation_rows) == row_count
    assert_allclose(actual[VALUE_COLUMNS], expected[["mean", "mean_se"]], rtol=1e-5)
    grid = me.datagrid(model=Adapter(results), age=[30, 50], **{"job type": "nurse"})
    assert_allclose(
        me.predictions(Adapter(results), newdata=grid)["estimate"], results.predict(grid)
    )


def test_numbers_in_c_are_levels_and_tests_follow_the_fit(data):
    data["band"] = pd.cut(data["age"], [0, 40, 99])
    results = catglm.ols("wage ~ C(year) + band", data).fit(
        None, cov_type="cluster", cov_kwds={"groups": "firm"}
    )
    actual = me.avg_comparisons(Adapter(results)).to_pandas().set_index("contrast")
    actual = actual.loc[["1995 - 1990", "2000 - 1990", "(40, 99] - (0, 40]"]]
    assert_allclose(actual["estimate"], results.params[1:])
    assert_allclose(actual[["conf_low", "conf_high"]], results.conf_int()[1:], rtol=1e-5)


def test_frequency_weights_equal_repeated_rows(data, groups):
    data["n"] = 1 + data["firm"] % 3
    weighted = catglm.logit("y ~ job + age", data, freq_weights="n").fit(groups=groups)
    repeated = catglm.logit("y ~ job + age", data.loc[data.index.repeat(data["n"])])
    assert_allclose(
        me.avg_predictions(Adapter(weighted), by="job", wts="freq_weights").to_pandas()[
            VALUE_COLUMNS
        ],
        me.avg_predictions(Adapter(repeated.fit(groups=groups)), by="job").to_pandas()[
            VALUE_COLUMNS
        ],
        rtol=1e-5,
    )


def test_a_loaded_model_takes_its_rows_as_an_argument(data, groups, tmp_path):
    results = catglm.logit("y ~ job + age", data).fit(groups=groups)
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    with pytest.raises(catglm.CatglmError, match="needs the rows"):
        Adapter(loaded)
    # A logit with an intercept reproduces the mean response.
    assert_allclose(me.avg_predictions(Adapter(loaded, data))["estimate"], data["y"].mean())


def test_invalid_estimates_and_errors_raise(data):
    shrunk = Adapter(catglm.logit("y ~ job + age", data).fit("auto", shrink=True))
    with pytest.raises(catglm.CatglmError, match="shrink=True.*vcov=False"):
        me.avg_predictions(shrunk)
    assert np.isfinite(me.avg_predictions(shrunk, vcov=False)["estimate"][0])
    with pytest.raises(catglm.CatglmError, match="cov_type="):
        me.avg_predictions(shrunk, vcov="HC3")
    incomplete = data[(data["job"] != "nurse") | (data["noise"] != "q")]
    empty_cell = Adapter(catglm.ols("wage ~ job*noise", incomplete).fit(None))
    assert_allclose(me.avg_predictions(empty_cell)["estimate"], incomplete["wage"].mean())
    with pytest.raises(catglm.CatglmError, match="cannot estimate"), pytest.warns(UserWarning):
        me.avg_comparisons(empty_cell, variables="job")


def assert_slope_equals_margeff(results, adapter, variable, **options):
    actual = me.avg_slopes(adapter, variables=variable, **options).to_pandas()[VALUE_COLUMNS]
    expected = results.get_margeff().summary_frame().loc[variable].iloc[:2]
    assert_allclose(actual.iloc[0, 0], expected.iloc[0], rtol=1e-5)
    # marginaleffects takes forward differences in the coefficients.
    assert_allclose(actual.iloc[0, 1], expected.iloc[1], rtol=5e-3)


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]", "int16", object])
def test_slope_does_not_depend_on_the_dtype(data, dtype):
    data["born"] = (2020 - data.age.round()).astype(dtype)
    results = catglm.logit("y ~ job + born", data).fit()
    assert_slope_equals_margeff(results, Adapter(results), "born")


def test_single_precision_levels_and_thresholds(data):
    data["dose"] = (0.07 + data.firm % 3 / 100).astype("float32")
    for term in ("C(dose)", "I(dose >= 0.08)"):
        results = catglm.logit(f"y ~ {term} + age", data).fit(None)
        assert_allclose(me.predictions(Adapter(results))["estimate"], results.fittedvalues)


def test_whole_weights_apply_by_default(data, tmp_path):
    data = data.assign(n=1 + 9 * (data.age > 50), failures=lambda d: d.n - d.y)
    for model in (
        catglm.logit("y + failures ~ job + age", data),
        catglm.logit("y ~ job + age", data, freq_weights="n"),
    ):
        results = model.fit()
        assert_slope_equals_margeff(results, Adapter(results), "age")
    results.save(tmp_path / "model.json")
    adapter = Adapter(catglm.load(tmp_path / "model.json"), data, weights="n")
    assert_slope_equals_margeff(results, adapter, "age")


def test_fractional_weights_need_the_wts_argument(data):
    results = catglm.logit("y ~ job + age", data, sample_weights=(data.age / 20) ** 4).fit()
    with pytest.warns(catglm.CatglmWarning, match='wts="model_weights"'):
        adapter = Adapter(results)
    assert_slope_equals_margeff(results, adapter, "age", wts="model_weights")


@pytest.mark.parametrize("grid", ["balanced", "mean", "median"])
def test_named_grids(data, grid):
    results = catglm.poisson("visits ~ job + C(year) + age", data, exposure="t").fit()
    actual = me.predictions(Adapter(results), newdata=grid).to_pandas()
    assert len(actual) == (12 if grid == "balanced" else 1)
    assert_allclose(actual["estimate"], results.predict(actual))
