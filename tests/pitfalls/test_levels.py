"""Factor levels that are unseen, absent, misspelt, or stored in an unusual dtype."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm

GROUPS = [["a", "c"], ["b"]]


def compute_expected_predictions(data):
    return smf.ols("amount ~ I(g == 'b') + x", data).fit().predict(data)


def test_unseen_level(fit_predictor, data):
    predict = fit_predictor("amount ~ g + x", data)
    new_data = pd.DataFrame({"g": ["b", "new", "a", None], "x": 0.5})
    with pytest.raises(catglm.CatglmError, match="'g'.*'new'.*unseen="):
        predict(new_data)
    assert predict(new_data, unseen="nan").isna().tolist() == [False, True, False, True]
    largest = predict(new_data, unseen="largest")
    assert largest[1] == largest[2] != largest[0]


def test_unseen_level_of_a_factor_with_one_group(fit_predictor, data):
    predict = fit_predictor("amount ~ g + x", data, n_groups=1)
    with pytest.raises(catglm.CatglmError, match="'g'.*'new'"):
        predict(data.assign(g="new"))
    assert_allclose(predict(data[["x"]]), smf.ols("amount ~ x", data).fit().predict(data))


def test_unseen_level_in_transform(data, save_and_load):
    res = catglm.ols("amount ~ g", data).fit(groups={"g": GROUPS})
    for model in (res, save_and_load(res)):
        with pytest.raises(catglm.CatglmError, match="'g'.*'new'"):
            model.transform(data.assign(g="new"))
        assert set(model.transform(data.assign(g="new"), unseen="largest").g) == {"a + c"}


def test_unseen_category_without_rows_is_ignored(fit_predictor, data):
    new_data = data.assign(g=pd.Categorical(data.g, ["new", "c", "b", "a"]))
    assert_allclose(
        fit_predictor("amount ~ g + x", data)(new_data), compute_expected_predictions(data)
    )


def test_category_without_rows_and_factor_with_one_level(data):
    data = data.assign(g=pd.Categorical(data.g, ["absent", "a", "b", "c"]), country="DE")
    res = catglm.ols("amount ~ g + country", data).fit(n_groups=None)
    assert list(res.params.index) == ["Intercept", "g[T.b]", "g[T.c]"]
    assert res.params["Intercept"] == pytest.approx(data.amount[data.g == "a"].mean())
    assert "'absent'" in str(res.summary())
    assert "one level in the rows used: country" in str(res.summary())


def test_a_level_whose_rows_are_all_incomplete_is_not_a_level(learn_groups, data):
    data.loc[:1, ["g", "x"]] = ["0", np.nan]
    assert learn_groups("amount ~ g + x", data) == {"g": GROUPS}


@pytest.mark.parametrize(
    "dtype",
    [
        *(object, "string[python]", "string[pyarrow]", "category"),
        *(pd.ArrowDtype(arrow_type) for arrow_type in (pa.string(), pa.large_string())),
        pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_text_of_any_dtype_is_a_factor(fit_predictor, data, dtype):
    data.loc[0, "g"] = None
    typed = data.assign(g=data.g.astype(object).astype(dtype))
    assert_allclose(
        fit_predictor("amount ~ g + x", typed)(typed),
        [np.nan, *compute_expected_predictions(data[1:])],
    )


@pytest.mark.parametrize(
    "dtype", ["int8", "float32", float, "Int64", "int64[pyarrow]", object, str]
)
def test_numbered_levels_in_another_dtype(fit_predictor, data, dtype):
    numbered = data.assign(g=data.g.map({"a": 1, "b": 2, "c": 3}))
    predict = fit_predictor("amount ~ g + x", numbered.astype({"g": "category"}))
    assert_allclose(predict(numbered.astype({"g": dtype})), compute_expected_predictions(data))


def test_single_precision_levels(fit_predictor, data):
    doses = data.assign(g=data.g.map({"a": 0.1, "b": 0.2, "c": 0.3}))
    predict = fit_predictor("amount ~ C(g) + x", doses.astype({"g": "float32"}))
    assert_allclose(predict(doses), compute_expected_predictions(data))


def test_dates_as_levels(fit_predictor, data):
    dated = data.assign(g=pd.to_datetime(data.g.map({"a": "2020", "b": "2021", "c": "2022"})))
    assert_allclose(
        fit_predictor("amount ~ C(g) + x", dated)(dated), compute_expected_predictions(data)
    )
    with pytest.raises(catglm.CatglmError, match=r"'g' holds datetime.*C\(g\)"):
        catglm.ols("amount ~ g", dated)


def test_blank_text_is_missing(learn_groups, data):
    data.loc[:3, "g"] = ["", " ", "", ""]
    assert learn_groups("amount ~ g + x", data) == {"g": GROUPS}


def test_levels_with_equal_str_are_rejected(learn_groups, data):
    mixed = data.assign(g=pd.Series([1, "1", 2] * 20, dtype=object))
    with pytest.raises(catglm.CatglmError, match="'g' holds the levels 1, '1'"):
        learn_groups("amount ~ C(g)", mixed)


def test_levels_that_differ_in_case_or_spacing(learn_groups, data):
    with pytest.warns(catglm.CatglmWarning, match="'g'.*'Own', 'own', 'own '") as caught:
        learn_groups("amount ~ g", data.assign(g=["Own", "own", "own "] * 20))
    assert caught[0].filename.endswith("conftest.py")


@pytest.mark.parametrize("pattern", ["{},5", "{} ", "{}", "${}.00", "{}%"])
def test_numbers_stored_as_strings(learn_groups, data, pattern):
    data["g"] = [pattern.format(i % 12) for i in range(60)]
    with pytest.raises(catglm.CatglmError, match=r"'g' holds numbers as text.*C\(g\)"):
        learn_groups("amount ~ g", data)
    assert sum(map(len, learn_groups("amount ~ C(g)", data)["g"])) == 12


def test_identifier_as_implicit_factor_is_rejected(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match=r"'person'.*identifier.*C\(person\)"):
        learn_groups("amount ~ .", data.assign(person=[f"P{i}" for i in range(60)]))


def test_numeric_column_as_strings_in_new_rows(fit_predictor, data):
    with pytest.raises(catglm.CatglmError, match="'x' must hold numbers.*'1,5'"):
        fit_predictor("amount ~ g + x", data)(data.assign(x="1,5"))


def test_lists_as_values(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match="'g' holds lists"):
        learn_groups("amount ~ g", data.assign(g=[[1]] * 60))


@pytest.mark.parametrize("quoted", ["`{}`", "C(`{}`)", "Q({!r})", "C(Q({!r}))"])
@pytest.mark.parametrize("name", ["job type", "own.home", "class", "C", "it's", "1", ".", "a:b ~"])
def test_factor_names_that_require_quoting(data, save_and_load, name, quoted):
    renamed, formula = data.rename(columns={"g": name}), f"amount ~ {quoted.format(name)} + x"
    res = catglm.ols(formula, renamed).fit(groups={name: GROUPS}, protect=False)
    assert_allclose(save_and_load(res).predict(renamed), compute_expected_predictions(data))
    transformer = catglm.FormulaTransformer(formula, groups=res.groups).fit(renamed)
    exported = smf.ols(transformer.formula_, transformer.transform(renamed)).fit()
    assert_allclose(exported.fittedvalues, compute_expected_predictions(data))


@pytest.mark.parametrize("name", ["net pay", "own.home", "lambda", "center", "np", "I", "_0", "µg"])
def test_special_column_names_in_expressions(fit_predictor, data, name):
    renamed = data.rename(columns={"x": name}).assign(**{f"{name} 2": 1.0})
    formula = f"amount ~ g + center(np.multiply(`{name} 2`, `{name}`))"
    assert_allclose(fit_predictor(formula, renamed)(renamed), compute_expected_predictions(data))


def test_column_labels_that_are_not_text(data):
    renamed = data[["amount", "g", "x"]].rename(columns={"g": 2019})
    transformer = catglm.FormulaTransformer("amount ~ .").fit(renamed)
    assert transformer.groups_ == {"2019": GROUPS}
    assert set(transformer.transform(renamed)[2019]) == {"a + c", "b"}


def test_repeated_column_name(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match="several columns named 'g'"):
        learn_groups("amount ~ g", data.rename(columns={"h": "g"}))
