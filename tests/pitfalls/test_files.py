"""Frames read from Stata, SPSS, Excel, CSV and Parquet files."""

import pandas as pd
import pyreadstat
import pytest

import catglm

FORMULA = "y ~ purpose + savings + job + housing + C(installment_rate) + telephone + age"
FORMATS = {
    "dta": (lambda data, path: data.to_stata(path, write_index=False), pd.read_stata),
    "sav": (pyreadstat.write_sav, pd.read_spss),
    "xlsx": (lambda data, path: data.to_excel(path, index=False), pd.read_excel),
    "csv": (lambda data, path: data.to_csv(path, index=False), pd.read_csv),
    "parquet": (pd.DataFrame.to_parquet, pd.read_parquet),
}


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("labelled", [False, True], ids=["text", "categories"])
def test_german_credit_file_round_trip(german, tmp_path, suffix, labelled):
    german = german[
        ["y", "purpose", "savings", "job", "housing", "installment_rate", "telephone", "age"]
    ]
    german = german.assign(job=german.job.mask(german.index < 3), age=german.age.shift(5))
    text_columns = german.select_dtypes(exclude="number").columns
    write_file, read_file = FORMATS[suffix]
    path = tmp_path / f"german.{suffix}"
    write_file(
        german.astype(dict.fromkeys(text_columns, "category")) if labelled else german, str(path)
    )
    expected, actual = (
        catglm.logit(FORMULA, data).fit(method=catglm.Grasp(restarts=5))
        for data in (german, read_file(path))
    )
    assert actual.groups == expected.groups
    pd.testing.assert_series_equal(actual.params, expected.params, rtol=1e-10)
    pd.testing.assert_series_equal(expected.predict(read_file(path)), expected.predict(german))


def test_stata_ordered_flag_is_ignored(learn_groups, data, tmp_path):
    data.astype({"g": "category"}).to_stata(tmp_path / "data.dta")
    loaded = pd.read_stata(tmp_path / "data.dta")
    assert loaded.g.cat.ordered
    assert learn_groups("amount ~ g + x", loaded) == {"g": [["a", "c"], ["b"]]}
    assert ["a", "c"] not in learn_groups("amount ~ g + x", loaded, ordered=["g"])["g"]


def test_numeric_column_with_one_value_label(learn_groups, data, tmp_path):
    data = data.assign(age=[*range(20, 39), 99] * 3, children=[0, 1, 2, 3, 9] * 12)
    labels = {"age": {99: "refused"}, "children": {9: "refused"}}
    data.to_stata(tmp_path / "data.dta", value_labels=labels)
    loaded = pd.read_stata(tmp_path / "data.dta")
    with pytest.raises(catglm.CatglmError, match="'age'.*'refused'.*convert_categoricals"):
        learn_groups("amount ~ age", loaded)
    with pytest.warns(catglm.CatglmWarning, match="'children' holds mostly numbers"):
        learn_groups("amount ~ children", loaded)


def test_spss_sorts_ordinal_labels(data, tmp_path):
    data["g"] = data.g.map({"a": 1, "b": 2, "c": 3})
    labels = {"g": {1: "low", 2: "medium", 3: "high"}}
    pyreadstat.write_sav(data, str(tmp_path / "data.sav"), variable_value_labels=labels)
    loaded = pd.read_spss(tmp_path / "data.sav")
    summary = str(catglm.ols("amount ~ g", loaded, ordered=["g"]).fit().summary())
    assert " < ".join(loaded.g.cat.categories) in summary
    model = catglm.ols("amount ~ g", loaded, ordered={"g": ["low", "medium", "high"]})
    assert "low < medium < high" in str(model.fit().summary())


def test_string_factor_requires_an_explicit_order(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match="'g' is plain text.*ordered={'g'"):
        learn_groups("amount ~ g", data, ordered=["g"])
