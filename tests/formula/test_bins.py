"""bins(), against pandas.cut and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from cut_points import count_permuted_income_groups, fit_steps, has_true_cuts
from hypothesis import given
from hypothesis import strategies as st

import catglm
from catglm.formula.bins import BinSpec, find_round_number
from catglm.sklearn import LevelGrouper

FORMULA = "y ~ bins(x, missing='level', special=[-1]) + g"
LOW, HIGH = pd.Interval(-np.inf, 40), pd.Interval(40, np.inf)


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x = rng.choice([np.nan, -1, *range(20, 60)], 2000, p=[0.1, 0.1, *[0.02] * 40])
    frame = pd.DataFrame({"x": x, "g": rng.choice(["a", "b"], 2000), "t": rng.uniform(1, 2, 2000)})
    return frame.assign(y=rng.poisson(frame.t * np.where((x > 40) | (x == -1), 6, 1)))


@pytest.mark.parametrize("method", ["grasp", "binarize", "fuse", "tree"])
@pytest.mark.parametrize("formula", [FORMULA, FORMULA.replace("+", "*")])
def test_special_levels_join_any_bin(data, method, formula):
    results = catglm.poisson(formula, data, exposure="t").fit(method=method)
    assert results.groups["x"] == [[LOW, "missing"], [HIGH, -1]]


def test_rating_table_margins_and_predictions_match_statsmodels(data, tmp_path):
    model = catglm.poisson(FORMULA, data, exposure="t")
    results = model.fit({"x": 2}, inference="naive", cov_type="nonrobust")
    coded = data.assign(high=((data.x > 40) | (data.x == -1)).astype(float))
    expected = smf.poisson("y ~ high + g", coded, exposure=coded.t).fit(disp=0)
    results.save(tmp_path / "model.json")
    for fit in (results, catglm.load(tmp_path / "model.json")):
        table, totals = fit.groups_table(), coded.groupby("high")[["y", "t"]].sum()
        assert table.group.tolist() == ["(-inf, 40] + missing", "(40, inf) + -1"]
        np.testing.assert_allclose(
            table[["exposure", "mean_response"]].T, [totals.t, totals.y / totals.t]
        )
        np.testing.assert_allclose(table.coefficient, [0, expected.params["high"]])
        np.testing.assert_allclose(
            table.loc[1, ["lower", "upper"]].tolist(), expected.conf_int().loc["high"]
        )
        np.testing.assert_allclose(fit.predict(data), expected.predict(coded, exposure=coded.t))
    means = [expected.predict(coded.assign(high=v), exposure=coded.t).mean() for v in (0.0, 1.0)]
    assert results.get_margeff().margeff[0] == pytest.approx(means[1] - means[0])


def test_margins_separate_the_steps_from_the_slope(data):
    results = catglm.ols("y ~ bins(x) + x", data).fit()
    np.testing.assert_allclose(results.get_margeff().margeff, results.params.iloc[1:])


def test_given_intervals_need_not_be_candidates(data):
    intervals = pd.IntervalIndex.from_breaks([-np.inf, 30.5, 47.25, np.inf])
    groups = {"x": [[interval] for interval in intervals]}
    results = catglm.ols("y ~ bins(x, max_bins=4)", data).fit(groups=groups)
    assert results.groups == groups
    expected = data.groupby(pd.cut(data.x, intervals)).y.transform("mean")
    np.testing.assert_allclose(results.predict(data), expected)
    refit = catglm.ols(results.formula, data).fit(None)
    np.testing.assert_allclose(refit.params, results.params)


def test_transformers_bin_new_rows(data):
    new = pd.DataFrame({"x": [-1e9, 40, 40.001, np.nan, -1], "g": "a"})
    transformed = catglm.FormulaTransformer(FORMULA, "poisson").fit(data).transform(new)
    assert transformed.x.cat.codes.tolist() == [0, 0, 1, 0, 1]
    grouper = LevelGrouper(bins={"x": {"missing": "level", "special": [-1]}})
    assert grouper.fit(data[["x", "g"]], data.y).transform(new)[:, 0].tolist() == [0, 0, 1, 0, 1]


def test_a_code_without_rows_is_unseen(data):
    results = catglm.ols("y ~ bins(x, special=[999])", data).fit()
    with pytest.raises(catglm.CatglmError, match="not fitted on: 999"):
        results.predict(pd.DataFrame({"x": [999]}))


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=2, unique=True)
)
def test_round_number_separates_the_same_values(bounds):
    low, high = sorted(bounds)
    assert low <= find_round_number(low, high) < high


def test_round_numbers_are_short():
    ranges = [(25, 26), (29_871.3, 30_412.9), (0.1234, 0.1262), (-7.7, -7.2), (-1, 3)]
    assert [find_round_number(*bounds) for bounds in ranges] == [25, 30_000, 0.125, -7.5, 0]


@pytest.mark.parametrize("max_bins", [2, 5, 64])
def test_a_frequent_value_leaves_the_other_bins_to_the_rest(max_bins):
    values = np.append(np.full(9000, 0.25), np.random.default_rng(0).normal(size=1000))
    edges = BinSpec(max_bins).find_edges(values, None, "x")
    sizes = np.sort(np.bincount(np.searchsorted(edges, values)))
    assert 0.85 * max_bins <= len(sizes) <= max_bins
    assert max_bins == 2 or sizes[-1] == 9000


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("bins(g)", "must hold numbers"),
        ("bins(x, max_bins=1)", "max_bins"),
        ("bins(x, max_bins=10**6)", "limit"),
        ("bins(x, special=['a'])", "list of numbers"),
        ("bins(x, width=3)", "takes a column"),
        ("bins(x) + C(x)", "both"),
        ("bins(x) + bins(x, 5):g", "different arguments"),
    ],
)
def test_bad_arguments_are_refused(data, terms, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.ols(f"y ~ {terms}", data)


def test_true_cuts_are_found():
    assert sum(has_true_cuts(fit_steps("gaussian", 3000, 1, "carve", s)) for s in range(5)) == 5


@pytest.mark.parametrize("inference", ["carve", "naive"])
def test_ordinal_factors_do_not_follow_outliers(inference):
    fits = (fit_steps("lognormal", 1500, 0.0, inference, seed) for seed in range(15))
    assert sum(len(results.groups["x"]) > 1 for results in fits) <= 1
    assert count_permuted_income_groups(inference, 0) == 1
