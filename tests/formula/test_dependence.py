"""Expressions that read other rows: the fitted state is reused, or new rows are refused."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats  # noqa: F401
from sklearn import preprocessing  # noqa: F401
from sklearn.preprocessing import scale  # noqa: F401

import catglm


def standardize_values(values):
    return (values - values.mean()) / values.std()


def winsorize_values(values):
    return values.clip(*values.quantile([0.02, 0.98]))


def impute_mean(values):
    return values.fillna(values.mean())


STORED_TERMS = [
    "pd.cut(z, 3, labels=['low', 'mid', 'high'])",
    "pd.cut(k, 4, right=False)",
    "pd.qcut(z, 4)",
    "pd.qcut(k, [0, 0.1, 0.5, 1], labels=False)",
    "pd.cut(day, 3, labels=False)",
    "pd.cut(z, z.quantile([0, 0.5, 1]), include_lowest=True, labels=False)",
    "I(z - z.mean())",
    "I(z > np.median(k) / 20)",
    "I((z - z[g == 'a'].mean())**2)",
    "I(z / z.iloc[-1])",
    "I(z * len(z))",
    "z.clip(z.quantile(0.1), z.quantile(0.9))",
    "I(z - z.groupby(firm).transform('mean'))",
    "firm.map(z.groupby(firm).mean())",
    "g.map(g.value_counts())",
    "I(g.astype('category').cat.codes)",
    "I(pd.factorize(g)[0])",
    "scale(z)",
    "I(preprocessing.minmax_scale(k)**2)",
    "I(preprocessing.StandardScaler().fit_transform(z.to_frame())[:, 0])",
    "stats.zscore(z)",
    "standardize_values(np.log(z))",
    "center(z / z.max())",
    "offset(np.log(z / z.mean()))",
    "offset(scale(z))",
]
REFUSED_TERMS = [
    "z.rank()",
    "z.cumsum()",
    "I(z.groupby(firm).rank())",
    "I(z.ewm(span=3).mean())",
    "winsorize_values(z)",
    "I(stats.boxcox(z)[0])",
    "offset(z.rank() / 100)",
    "C(z.rank() > 50)",
]


def assert_fits_as_in_pandas(results, term, data):
    helpers = {"I": lambda v: v, "C": lambda v: v, "center": lambda v: v - v.mean()}
    values = eval(term, {**globals(), **data, **helpers, "offset": helpers["I"]})
    column = "offset(value)" if term.startswith("offset") else "value"
    expected = catglm.ols(f"y ~ x + {column}", data.assign(value=values)).fit(None)
    assert_allclose(results.params, expected.params, rtol=1e-7)


def list_subsets(data, seed):
    rng = np.random.default_rng(seed)
    return [data[data.z > 3], data[::-1], *(data.sample(n, random_state=rng) for n in (1, 2, 30))]


@pytest.mark.parametrize("term", STORED_TERMS)
def test_prediction_does_not_depend_on_other_rows(data, save_and_load, term):
    results = catglm.ols(f"y ~ x + {term}", data).fit(None)
    assert_fits_as_in_pandas(results, term, data)
    for model in (results, save_and_load(results), pickle.loads(pickle.dumps(results))):
        assert list(model.params.index) == list(results.params.index)
        for rows in list_subsets(data, len(term)):
            assert_allclose(model.predict(rows), results.fittedvalues[rows.index])


@pytest.mark.parametrize("term", REFUSED_TERMS)
def test_other_dependence_refuses_new_rows(data, term):
    results = catglm.ols(f"y ~ x + {term}", data).fit(None)
    assert_fits_as_in_pandas(results, term, data)
    assert_allclose(results.predict(data), results.fittedvalues)
    for rows in list_subsets(data, len(term)):
        with pytest.raises(catglm.CatglmError, match="depends on the other rows.*as a column"):
            results.predict(rows)


def test_loaded_model_refuses_new_rows_too(data, save_and_load):
    results = catglm.ols("y ~ winsorize_values(z)", data).fit()
    loaded = save_and_load(results, functions={"winsorize_values": winsorize_values})
    assert_allclose(loaded.predict(data), results.fittedvalues)
    with pytest.raises(catglm.CatglmError, match="depends on the other rows"):
        loaded.predict(data[:1])


def test_dependence_that_only_new_rows_reveal_is_refused(data):
    results = catglm.ols("y ~ impute_mean(z)", data).fit()
    assert_allclose(results.predict(data[:5]), results.fittedvalues[:5])
    with pytest.raises(catglm.CatglmError, match="depends on the other rows"):
        results.predict(data.assign(z=data.z.mask(data.index == 7)))


@pytest.mark.parametrize(
    "term", ["stats.zscore(z)", "I(z - np.quantile(z, 0.5))", "pd.qcut(z, 3, labels=False)"]
)
def test_statistics_skip_missing_values(data, term):
    results = catglm.ols(f"y ~ x + {term}", data.assign(z=data.z.mask(data.index < 9))).fit(None)
    assert_fits_as_in_pandas(results, term, data[9:])


def test_group_means_fill_missing_values(data):
    data["z"] = data.z.mask(data.index < 9)
    term = "z.fillna(z.groupby(firm).transform('mean'))"
    results = catglm.ols(f"y ~ x + {term}", data).fit(None)
    assert_fits_as_in_pandas(results, term, data)
    assert_allclose(results.predict(data[:3]), results.fittedvalues[:3])


def test_group_mean_of_a_new_group_is_refused(data):
    results = catglm.ols("y ~ I(z.groupby(firm).transform('mean'))", data).fit()
    with pytest.raises(catglm.CatglmError, match="99 is absent"):
        results.predict(data.assign(firm=99))


def test_value_beyond_the_fitted_edges_is_missing(data):
    results = catglm.ols("y ~ pd.cut(z, 3)", data).fit(None)
    with pytest.warns(catglm.CatglmWarning, match="no value in 1 rows"):
        assert results.predict({"z": [3.0, 9.0]}).isna().tolist() == [False, True]


@pytest.mark.parametrize(
    "term", ["lag(z)", "z.diff()", "z.groupby(firm).shift()", "z.rolling(3).mean()"]
)
def test_lags_are_taken_within_the_new_rows(data, term):
    results = catglm.ols(f"y ~ I({term})", data).fit()
    values = eval(term, {**data[50:], "lag": pd.Series.shift})
    assert_allclose(results.predict(data[50:]), results.params @ [values * 0 + 1, values])


@pytest.mark.parametrize("inference", ["carve", "split", "naive"])
def test_transform_and_margins_reuse_the_state(data, inference):
    formula = "y ~ pd.qcut(k, 5) + I((z - z.mean())**2) + g"
    results = catglm.ols(formula, data).fit(inference=inference)
    pd.testing.assert_frame_equal(results.transform(data[:3]), results.transform(data)[:3])
    transformer = catglm.FormulaTransformer(formula).fit(data)
    assert_allclose(transformer.model_matrix(data[:3]), transformer.model_matrix(data)[:3])
    smooth = catglm.ols("y ~ I((z - z.mean())**2) + g", data).fit(inference=inference)
    slopes = 2 * smooth.params.iloc[-1] * (data.z - data.z.mean())
    actual = smooth.get_margeff().summary_frame().loc["z", "dy/dx"]
    assert actual == pytest.approx(slopes[smooth.estimation_rows].mean(), abs=1e-6)


def test_version_1_expressions_keep_their_fitted_meaning(data, tmp_path):
    """Version 1 read integers as floats, and the sum of booleans as their logical or."""
    data = data.assign(code=data.code.astype(float))
    results = catglm.ols("y ~ I(late | overdrawn) + C(code.astype(str))", data).fit(None)
    results.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text().replace("late | overdrawn", "late + overdrawn"))
    for variable in (*document["design"]["numerics"], *document["design"]["factors"]):
        del variable["expression"]["types"], variable["expression"]["label"]
    path.write_text(json.dumps(document | {"version": 1}))
    catglm.load(path).save(path)
    assert_allclose(catglm.load(path).predict(data.astype({"code": int})), results.fittedvalues)
