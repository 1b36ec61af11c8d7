import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from tests.frames import G_GROUPS, METHODS, get_method_name, make_grouped_frame

DATA = make_grouped_frame()


@pytest.mark.parametrize("method", METHODS, ids=get_method_name)
def test_recovers_the_true_groups(method):
    transformer = catglm.FormulaTransformer("y ~ g + h + C(k) + x", method=method).fit(DATA)
    assert transformer.groups_ == {"g": G_GROUPS, "h": [["u", "w"], ["v"]], "k": [[1, 2], [3]]}


def test_transform_replaces_only_the_grouped_columns():
    data = DATA.set_axis(DATA.index // 2)
    transformed = catglm.FormulaTransformer("y ~ g + h + x", keep="h").fit_transform(data)
    assert list(transformed.g) == list(np.where(data.g.isin(["a", "d"]), "a + d", "b + c"))
    pd.testing.assert_frame_equal(transformed.drop(columns="g"), data.drop(columns="g"))


def test_polars_in_polars_out():
    transformer = catglm.FormulaTransformer("y ~ g + x").fit(pl.from_pandas(DATA))
    transformed = transformer.transform(pl.from_pandas(DATA))
    assert transformed["g"].to_list() == list(transformer.transform(DATA).g)


@pytest.mark.parametrize("response", ["event", "answer", "flag", "I(y > 0)", "`the answer`"])
def test_statsmodels_reproduces_the_model(response):
    answer = DATA.event.map({0: "no", 1: "yes"}).mask(DATA.index < 5)
    data = DATA.assign(answer=answer, flag=DATA.event == 1, **{"the answer": answer})
    formula = f"{response} ~ g*x + h"
    transformer = catglm.FormulaTransformer(formula, "binomial").fit(data)
    actual = catglm.logit(formula, data).fit(groups=transformer.groups_)
    family = sm.families.Binomial()
    expected = smf.glm(transformer.formula_, transformer.transform(data), family=family).fit()
    assert expected.nobs == actual.nobs
    assert_allclose(np.sort(expected.params), np.sort(actual.params), atol=1e-7)


def test_a_column_that_is_also_a_number_keeps_its_values():
    data = DATA.assign(k_group=DATA.z)
    transformer = catglm.FormulaTransformer("y ~ C(k) + k:x + k_group").fit(data)
    transformed = transformer.transform(data)
    assert transformed[["k", "k_group"]].equals(data[["k", "k_group"]])
    actual = catglm.ols("y ~ C(k) + k:x + k_group", data).fit(groups=transformer.groups_)
    assert smf.ols(transformer.formula_, transformed).fit().ssr == pytest.approx(actual.deviance)


def test_model_matrix_keeps_incomplete_rows_as_nan():
    transformer = catglm.FormulaTransformer("y ~ g + x").fit(DATA)
    new = pd.DataFrame({"g": ["b", None, "a"], "x": [2.0, 1.0, np.nan]}, index=[7, 7, 3])
    matrix = transformer.model_matrix(new)
    assert list(matrix.index) == [7, 7, 3]
    assert_allclose(matrix, [[1, 1, 2], [np.nan] * 3, [np.nan] * 3])


def test_pickle_round_trip():
    transformer = catglm.FormulaTransformer("y ~ g + bs(z, df=4) + np.abs(x)").fit(DATA)
    copy = pickle.loads(pickle.dumps(transformer))
    assert copy.model_matrix(DATA[:5]).equals(transformer.model_matrix(DATA)[:5])


def test_formula_warns_that_it_omits_the_offset():
    transformer = catglm.FormulaTransformer("count ~ g + offset(x)", "poisson").fit(DATA)
    with pytest.warns(catglm.CatglmWarning, match="offset"):
        assert transformer.formula_ == "count ~ C(g)"


def test_unfitted_transformer_and_unknown_keyword_raise():
    with pytest.raises(catglm.CatglmError, match=r"Call fit\(data\) first"):
        catglm.FormulaTransformer("y ~ g").transform(DATA)
    with pytest.raises(catglm.CatglmError, match="Did you mean 'n_groups'"):
        catglm.FormulaTransformer("y ~ g", ngroups=3)
