"""Column types and arguments from real files, in every interface."""

import datetime as dt
import io
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.io.stata import StataMissingValue

import catglm
from catglm.sklearn import LevelGrouper

COMPOSED, DECOMPOSED = (unicodedata.normalize(form, "café") for form in ("NFC", "NFD"))


@pytest.mark.parametrize("option", ["exposure", "offset", "var_weights", "freq_weights"])
@pytest.mark.parametrize(
    "convert", [lambda t: t, lambda t: t[::-1], np.asarray, list, lambda t: pl.Series(t.tolist())]
)
def test_dot_excludes_a_column_given_by_its_values(data, option, convert):
    data = data[["y", "x"]].assign(t=1 + data.index % 3)
    results = catglm.poisson("y ~ .", data, **{option: convert(data.t)}).fit()
    assert list(results.params.index) == ["Intercept", "x"]


def test_dot_keeps_a_column_that_only_lends_its_name(data):
    model = catglm.ols("amount ~ .", data[["amount", "trials"]], var_weights=1 / data.trials)
    assert "trials" in model.fit().params


DATE_FORMS = {
    "datetime64": lambda days: days,
    "date": lambda days: days.dt.date,
    "datetime": lambda days: days.astype(object),
    "category": lambda days: days.dt.date.astype("category"),
    "arrow": lambda days: days.dt.date.astype("date32[pyarrow]"),
    "text": lambda days: days.dt.strftime("%Y-%m-%d"),
}


@pytest.fixture
def dated(data):
    return data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(data.index % 4, "D"))


@pytest.mark.parametrize("form", ["date", "datetime", "arrow"])
@pytest.mark.parametrize("blank", [None, ""])
def test_date_objects_are_not_an_implicit_factor(learn_groups, dated, form, blank):
    days = DATE_FORMS[form](dated.day)
    days = days if blank is None else days.astype(object).mask(dated.index == 0, blank)
    with pytest.raises(catglm.CatglmError, match=r"'day' holds datetime64.*C\(day\)"):
        learn_groups("amount ~ day", dated.assign(day=days))


def test_timedelta_objects_are_not_an_implicit_factor(data):
    with pytest.raises(catglm.CatglmError, match="'wait' holds timedelta64"):
        catglm.ols("y ~ wait", data.assign(wait=data.trials.map(dt.timedelta).astype(object)))


@pytest.mark.parametrize("fitted_form", ["datetime64", "date", "category"])
@pytest.mark.parametrize("term", ["C(day)", "I(day.dt.day)"])
def test_days_match_across_types(fit_predictor, dated, fitted_form, term):
    fitted_rows = dated.assign(day=DATE_FORMS[fitted_form](dated.day))
    predict = fit_predictor(f"amount ~ {term}", fitted_rows, n_groups=None)
    expected = catglm.ols(f"amount ~ {term}", dated).fit(None).fittedvalues
    for convert in DATE_FORMS.values():
        assert_allclose(predict(dated.assign(day=convert(dated.day))), expected)


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128])
def test_long_polars_identifiers_are_exact(data, dtype):
    identifiers = pl.Series([None, *(10**17 + index % 12 for index in range(59))], dtype=dtype)
    frame = pl.DataFrame({"y": data.amount.tolist(), "x": data.x.tolist(), "id": identifiers})
    for groups in ("id", identifiers, identifiers.to_list()):
        results = catglm.ols("y ~ x", frame).fit(cov_type="cluster", cov_kwds={"groups": groups})
        assert (results.nobs, *results.n_clusters.values()) == (59, 12)
    assert len(catglm.ols("y ~ C(id)", frame).fit(None).params) == 12
    assert len(catglm.ols("y ~ C(id % 2)", frame).fit(None).params) == 2


def test_unused_polars_columns_of_any_type_are_ignored(data):
    frame = pl.DataFrame({"y": data.amount.tolist(), "x": data.x.tolist()}).with_columns(
        wide=pl.lit(2**100, dtype=pl.Int128),
        empty=pl.lit(None),
        binary=pl.lit(b"a"),
        price=pl.lit(1).cast(pl.Decimal(38, 2)),
        time=pl.lit(dt.time(1)),
    )
    expected = catglm.ols("amount ~ x", data).fit().params
    assert_allclose(catglm.ols("y ~ x", frame).fit().params, expected)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("term", ["g", f"I(g == '{COMPOSED}')", f"g.isin(['{DECOMPOSED}'])"])
def test_unicode_spellings_are_one_level(fit_predictor, data, dtype, term):
    def rename_levels(first, second):
        return data.assign(g=data.g.replace({"a": first, "c": second}).astype(dtype))

    expected = catglm.ols("amount ~ I(g == 'b')", data).fit().fittedvalues
    for fitted_rows in (rename_levels(COMPOSED, DECOMPOSED), rename_levels(DECOMPOSED, DECOMPOSED)):
        predict = fit_predictor(f"amount ~ {term}", fitted_rows)
        assert_allclose(predict(rename_levels(DECOMPOSED, COMPOSED)), expected)


def test_unicode_spellings_merge_in_responses_clusters_and_fixed_effects(data):
    spelled = pd.Series([COMPOSED, DECOMPOSED] * 30)
    data["firm"] = spelled + (data.index // 6).astype(str)
    data["drink"] = spelled.where(data.y == 1, "ale")
    results = catglm.logit("drink ~ x", data).fit(cov_type="cluster", cov_kwds={"groups": "firm"})
    assert_allclose(results.params, catglm.logit("y ~ x", data).fit().params)
    assert results.n_clusters == {"firm": 10}
    expected = catglm.ols("amount ~ x + C(firm)", data).fit(None).params["x"]
    assert catglm.ols("amount ~ x | firm", data).fit().params["x"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "formula", ["amount ~ x", "x ~ g", "amount ~ np.log(x)", "y ~ center(x)", "y ~ I(x > 1)"]
)
@pytest.mark.parametrize("cell", ["kg", "<0.01", ".a"])
def test_message_quotes_the_cell_that_is_not_a_number(data, formula, cell):
    text = data.astype({"x": object}).assign(x=[cell, *data.x[1:]]).to_csv(index=False)
    with pytest.raises(catglm.CatglmError, match=f"'x'.*'{cell}'"):
        catglm.ols(formula, pd.read_csv(io.StringIO(text)))


@pytest.mark.parametrize("formula", ["amount ~ v", "v ~ x", "amount ~ C(v)", "amount ~ I(v > 1)"])
def test_stata_extended_missing_values_are_missing(data, formula):
    values = [StataMissingValue(101), StataMissingValue(102), *(1.0 + data.index[2:] % 3)]
    rows = data.assign(v=pd.Series(values, dtype=object))
    results = catglm.ols(formula, rows).fit(None)
    expected = rows[2:].astype({"v": float})
    assert_allclose(results.params, catglm.ols(formula, expected).fit(None).params)
    assert results.nobs == 58


@pytest.mark.parametrize("term", ["C(k)", "k", "C(k > 0)", "k:h"])
@pytest.mark.parametrize("dtype", ["Sparse[int]", "Sparse[float]", "Sparse[bool]"])
def test_sparse_columns_are_read_as_dense(fit_predictor, data, term, dtype):
    sparse = data.assign(k=pd.Series(data.index % 3).astype(dtype))
    dense = sparse.assign(k=sparse.k.sparse.to_dense())
    expected = catglm.ols(f"amount ~ {term}", dense).fit(None).fittedvalues
    assert_allclose(fit_predictor(f"amount ~ {term}", sparse, n_groups=None)(sparse), expected)


SIZES = ["XS", "S", "M", "L", "XL", "XXL"]


@pytest.mark.parametrize(
    ("levels", "order", "new_values", "nearest"),
    [
        ([1, 4, 10], None, [-5, 2, 3, 7, 7.5, "99"], [1, 1, 4, 4, 10, 10]),
        (["S", "M", "XXL"], SIZES, ["XS", "L", "XL"], ["S", "M", "XXL"]),
        (pd.Categorical(["S", "M", "XXL"], SIZES), None, ["XS", "L", "XL"], ["S", "M", "XXL"]),
        (pd.to_datetime(["2020", "2022", "2030"]), None, [dt.date(2023, 5, 1)], ["2022-01-01"]),
    ],
)
def test_unseen_ordinal_value_takes_the_nearest_level(
    data, save_and_load, levels, order, new_values, nearest
):
    data["k"] = pd.Series(levels).take(data.index % 3).array
    options = {"ordered": {"k": order}}
    results = catglm.ols("amount ~ C(k)", data, **options).fit(None)
    new_rows, expected = pd.DataFrame({"k": new_values}), pd.DataFrame({"k": nearest})
    for model in (results, save_and_load(results)):
        assert_allclose(model.predict(new_rows, unseen="nearest"), results.predict(expected))
        with pytest.raises(catglm.CatglmError, match="unseen='nearest'"):
            model.predict(new_rows)
    transformer = catglm.FormulaTransformer("amount ~ C(k)", **options).fit(data)
    assert transformer.transform(new_rows, "nearest").equals(transformer.transform(expected))


def test_nearest_without_an_order(data):
    data["size"] = np.take(SIZES[:3], data.index % 3)
    results = catglm.ols("amount ~ g + size", data, ordered={"size": SIZES[:3]}).fit()
    new_rows = data[:1].assign(g="new")
    assert results.predict(new_rows, "nearest").equals(results.predict(new_rows, "largest"))
    with pytest.raises(catglm.CatglmError, match="'huge' has no position in the order of 'size'"):
        results.predict(new_rows.assign(size="huge"), "nearest")


def test_level_grouper_takes_the_nearest_level(data):
    features = pd.DataFrame({"k": 10 * (data.index % 3)})
    grouper = LevelGrouper(ordered=["k"], unseen="nearest").fit(features, features.k**2 + data.x)
    actual, expected = (grouper.transform(pd.DataFrame({"k": k})) for k in ([-1, 99], [0, 20]))
    assert_allclose(actual, expected)


@pytest.mark.parametrize("inference", ["carve", "split"])
@pytest.mark.parametrize("term", ["lag(x)", "x.diff()", "offset(lag(x))", "x.rank()"])
def test_new_exposure_reuses_the_fitted_terms(data, inference, term):
    model = catglm.poisson(
        f"y ~ g + {term}", data, exposure="trials", offset=0.1 * data.x.to_numpy()
    )
    results = model.fit(inference=inference)
    trials = data.trials[results.estimation_rows]
    assert_allclose(results.predict(exposure="trials"), results.predict())
    assert_allclose(results.predict(exposure=1), results.predict() / trials)
    assert_allclose(
        results.get_prediction(exposure=2 * trials).predicted_mean, 2 * results.predict()
    )
