import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm.postestimation.linear_constraints import read_constraints

NAMES = ["x", "x2", "x:x2", "C(f)[T.a + b, c]", "C(f)[T.a]", "C(f)[T.a] = [1)]", "I(x - 1)", "e5"]


@pytest.mark.parametrize(
    ("text", "weights", "values"),
    [
        ("x", [{0: 1}], [0]),
        ("x2=x:x2", [{1: 1, 2: -1}], [0]),
        ("C(f)[T.a + b, c] + C(f)[T.a] = 1e-5, e5", [{3: 1, 4: 1}, {7: 1}], [1e-5, 0]),
        ("C(f)[T.a] = [1)] == -2*I(x - 1)", [{5: 1, 6: 2}], [0]),
        (
            "(x = x2 = 3), ((x - 1)/2 = `x:x2`*4)",
            [{0: 1, 1: -1}, {1: 1}, {0: 0.5, 2: -4}],
            [0, 3, 0.5],
        ),
        (["x = 1", "x2,\n e5"], [{0: 1}, {1: 1}, {7: 1}], [1, 0, 0]),
        (("x", "x2"), [{0: 1}, {1: 1}], [0, 0]),
        ({"x2": 2}, [{1: 1}], [2]),
        (pd.DataFrame({"e5": [2], "x": [1]}), [{7: 2, 0: 1}], [0]),
        ((np.eye(8)[:2], [1, 2]), [{0: 1}, {1: 1}], [1, 2]),
    ],
)
def test_constraints_are_parsed(text, weights, values):
    matrix, targets = read_constraints(text, NAMES)
    assert [{i: w for i, w in enumerate(row) if w} for row in matrix] == weights
    assert list(targets) == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x3 = 0", "'x3' in .* is not a coefficient"),
        ("C(f)[T.aa] = 0", r"Did you mean 'C\(f\)\[T.a\]'"),
        ("print(x)", "not a coefficient"),
        ("x*x2", "not a linear"),
        ("x**2", "not a linear"),
        ("1/x", "not a linear"),
        ("x = ", "not a linear"),
        ("", "not a linear"),
        ("x - x = 1", "no coefficient"),
        ([1, 0], "a column for each"),
        ((np.eye(8), [1, 2]), "one value in q"),
        ({"y": 0}, "not a coefficient"),
    ],
)
def test_invalid_constraints_raise(text, message):
    with pytest.raises(catglm.CatglmError, match=message):
        read_constraints(text, NAMES)


@pytest.fixture
def data():
    rng, n = np.random.default_rng(3), 600
    frame = pd.DataFrame({"g": rng.choice(list("abcd"), n), "h": rng.choice(list("uvwz"), n)})
    return frame.assign(y=rng.normal(size=n), x=rng.normal(size=n), firm=rng.integers(4, size=n))


@pytest.mark.parametrize("empty", ["au", "cv"])
@pytest.mark.parametrize("cov_type", ["nonrobust", "HC1"])
def test_empty_cell_reduces_df_by_one(data, empty, cov_type):
    data = data[data.g + data.h != empty]
    results = catglm.ols("y ~ g*h + x", data).fit(None, cov_type=cov_type)
    row = results.wald_test_terms().table.loc["g:h"]
    assert row.df_constraint == 8 and row.pvalue > 0
    if cov_type == "nonrobust":
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            unrestricted, restricted = (smf.ols(f"y ~ g{sign}h + x", data).fit() for sign in "*+")
            assert_allclose(
                row[["statistic", "pvalue"]], unrestricted.compare_f_test(restricted)[:2]
            )
    assert_allclose(results.t_test("g[T.b]").pvalue, results.pvalues["g[T.b]"])
    (omitted,) = results.params.index[results.params.isna()]
    with pytest.warns(catglm.CatglmWarning, match="cannot be estimated"):
        test = results.t_test(f"{omitted} = x, x")
    assert np.isnan(test.effect[0]) and test.pvalue[1] > 0 and "c0" in test.note
    constraint = (results.params.index == "x")[None] * 2.0
    assert_allclose(results.cov_params(constraint), 4 * results.bse["x"] ** 2)


def test_redundant_constraints_count_once_and_contradictions_raise(data):
    results = catglm.ols("y ~ g + x", data).fit(None)
    redundant = results.f_test("g[T.b] = g[T.c], g[T.c] = g[T.d], g[T.b] = g[T.d]")
    assert redundant.df_num == 2
    assert_allclose(redundant.fvalue, results.f_test("g[T.b] = g[T.c] = g[T.d]").fvalue)
    with pytest.raises(catglm.CatglmError, match="contradict"):
        results.wald_test("x = 0, 2*x = 1")


def test_joint_test_is_scale_invariant(data):
    tests = (
        catglm.ols("y ~ g + x", data.assign(x=data.x * unit)).fit(None).f_test("x, g[T.b]")
        for unit in (1, 1e9)
    )
    assert_allclose(*(test.fvalue for test in tests))


def test_four_clusters_cannot_test_nine_restrictions(data):
    model = catglm.ols("y ~ g*h + x", data)
    results = model.fit(None, cov_type="cluster", cov_kwds={"groups": "firm"})
    with pytest.warns(catglm.CatglmWarning, match="4 clusters are too few for 9 restrictions"):
        table = results.wald_test_terms().table
    assert np.isnan(table.pvalue["g:h"]) and table.pvalue["x"] > 0
    assert np.isnan(results.fvalue)
    custom_test = results.t_test("x", cov_p=model.fit(None).cov_params())
    assert_allclose(custom_test.sd, model.fit(None).bse["x"])


def test_robust_wald_is_withheld_on_sparse_cells(data):
    data = data.assign(cell=np.arange(len(data)) // 5)
    results = catglm.ols("y ~ C(cell) + g", data).fit(None, cov_type="HC1")
    with pytest.warns(catglm.CatglmWarning, match="too few rows bear on the 119 restrictions"):
        table = results.wald_test_terms().table
    assert np.isnan(table.pvalue["C(cell)"]) and table.pvalue["g"] > 0


def test_infinite_and_shrunk_coefficients_are_not_tested(data):
    data = data.assign(event=(data.y > 0) & (data.g != "c"))
    with pytest.warns(catglm.CatglmWarning):
        results = catglm.logit("event ~ g + x", data).fit(None)
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        assert np.isnan(results.wald_test("g[T.b], g[T.c]").pvalue)
    assert results.wald_test("g[T.b], x").pvalue > 0
    with pytest.warns(catglm.CatglmWarning, match="shrink"):
        assert np.isnan(catglm.ols("y ~ g + x", data).fit(shrink=True).t_test("x").pvalue)
