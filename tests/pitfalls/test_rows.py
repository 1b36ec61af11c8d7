"""Responses, missing values, the index, weights and exposure."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm

BINOMIAL, POISSON = sm.families.Binomial(), sm.families.Poisson()


def assert_same_fit(actual, oracle):
    assert_allclose([*actual.params, *actual.bse], [*oracle.params, *oracle.bse], rtol=1e-5)


@pytest.mark.parametrize(
    ("labels", "dtype", "event"),
    [
        (["no", "yes"], object, "yes"),
        (["no", "Yes"], "string", "Yes"),
        ([False, True], bool, True),
        ([False, True], "boolean", True),
        ([False, True], object, True),
        (["works", "fails"], pd.CategoricalDtype(["works", "fails", "unused"]), "fails"),
        ([1, 2], "category", 2),
        ([0, 1], pd.CategoricalDtype([1, 0]), 1),
    ],
)
def test_two_valued_response(data, save_and_load, labels, dtype, event):
    labelled = data.assign(y=data.y.map(labels.__getitem__).astype(dtype))
    res = catglm.logit("y ~ g + x", labelled).fit(n_groups=None)
    assert_same_fit(res, smf.glm("y ~ g + x", data, family=BINOMIAL).fit())
    assert f"y = {event}" in str(save_and_load(res).summary())


def test_response_coded_one_and_two(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match="'y' holds 1, 2.*event="):
        learn_groups("y ~ g", data.assign(y=data.y + 1), "binomial")


def test_event_chooses_the_class(data):
    res = catglm.logit("y ~ g + x", data.assign(y=2 - data.y), event=1).fit(n_groups=None)
    assert_same_fit(res, smf.glm("y ~ g + x", data, family=BINOMIAL).fit())


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        ("poisson", [-9, 1, 2], "holds -9,"),
        ("gamma", [0, 1, 2], "holds 0,.*positive"),
        ("binomial", ["no", "yes", "n/a"], "3 values"),
        ("gaussian", ["1.5", "2", "n/a"], "numbers.*'n/a'"),
        ("gaussian", ["9", "10", "10"], "must hold numbers"),
    ],
)
def test_response_outside_the_family(learn_groups, data, family, values, message):
    with pytest.raises(catglm.CatglmError, match=f"'y'.*{message}"):
        learn_groups("y ~ g", data.assign(y=values * 20), family)


@pytest.mark.filterwarnings("ignore:cov_type not fully supported")  # statsmodels, the oracle
def test_missing_mask_covers_every_input(data):
    data = data.assign(firm=data.index % 12, w=1.0 + data.index % 3, base=data.x.abs())
    for row, column in enumerate(["y", "g", "x", "w", "base", "trials", "firm"]):
        data[column] = data[column].mask(data.index == row)
    model = catglm.poisson("y ~ g + x", data, var_weights="w", offset="base", exposure="trials")
    res = model.fit(n_groups=None, cov_type="CR1", cluster="firm")
    complete = data[7:]
    options = {"var_weights": complete.w, "offset": complete.base, "exposure": complete.trials}
    oracle = smf.glm("y ~ g + x", complete, family=POISSON, **options)
    clusters = {"groups": complete.firm.astype(int)}
    assert_same_fit(res, oracle.fit(cov_type="cluster", cov_kwds=clusters))
    assert list(res.estimation_rows) == list(range(7, 60))
    assert "7 for missing values" in str(res.summary())


@pytest.mark.parametrize("term", ["x", "center(x)", "C(y)"])
@pytest.mark.parametrize("missing_value", ["", pd.NaT, "Arrow NaN"], ids=repr)
def test_other_missing_value_representations(data, term, missing_value):
    expected = smf.ols(f"amount ~ {term}", data[1:]).fit().fittedvalues
    for name in "xy":
        if missing_value == "Arrow NaN":
            data[name] = pd.arrays.ArrowExtensionArray(pa.array([np.nan, *1.0 * data[name][1:]]))
        else:
            data[name] = pd.Series([missing_value, *data[name][1:]], dtype=object)
    assert_allclose(catglm.ols(f"amount ~ {term}", data).fit().predict(data), [np.nan, *expected])


def test_blank_clusters_and_masked_weights_are_missing(data):
    data["firm"] = ["", " ", *(f"firm {i % 6}" for i in range(58))]
    model = catglm.ols("amount ~ x", data, var_weights=np.ma.masked_equal(np.arange(1, 61), 60))
    res = model.fit(cov_type="cluster", cov_kwds={"groups": "firm"})
    assert (res.nobs, res.n_clusters) == (57, {"firm": 6})


def test_missing_raise_names_the_columns(learn_groups, data):
    with pytest.raises(catglm.CatglmError, match="'x' in 2 rows"):
        learn_groups("y ~ g + x", data.assign(x=data.x.mask(data.index < 2)), missing="raise")


@pytest.mark.parametrize("option", ["var_weights", "freq_weights", "offset", "exposure"])
def test_series_are_aligned_by_index(data, option):
    model = catglm.poisson("y ~ g + x", data, **{option: data.trials[::-1]})
    res = model.fit(n_groups=None, cov_type="nonrobust")
    assert_same_fit(res, smf.glm("y ~ g + x", data, family=POISSON, **{option: data.trials}).fit())
    with pytest.raises(catglm.CatglmError, match=f"index.*{option}"):
        catglm.poisson("y ~ g", data, **{option: data.trials.set_axis(range(1, 61))})


def test_clusters_are_aligned_by_index(data):
    firm = pd.Series(data.index // 7)
    res = catglm.logit("y ~ x", data).fit(cov_type="CR1", cluster=firm[::-1])
    model = smf.glm("y ~ x", data, family=BINOMIAL)
    oracle = model.fit(cov_type="cluster", cov_kwds={"groups": firm})
    assert_same_fit(res, oracle)


@pytest.mark.parametrize("term", ["x", "center(x)", "scale(x)", "poly(x, 1)", "I(x + 1)"])
def test_missing_value_with_a_duplicate_index(fit_predictor, data, term):
    expected = smf.ols("amount ~ g + x", data[1:]).fit().fittedvalues
    data.loc[0, "x"] = np.nan
    data.index = data.index // 2
    predictions = fit_predictor(f"amount ~ g + {term}", data, n_groups=None)(data)
    assert predictions.index.equals(data.index)
    assert_allclose(predictions, [np.nan, *expected])


def test_residuals_preserve_the_index(data):
    data.loc[0, "x"] = np.nan
    data.index = pd.MultiIndex.from_arrays([data.h, data.g])
    res = catglm.ols("amount ~ g + x", data).fit()
    assert res.resid_response.index.equals(data.index[res.estimation_rows])


def test_new_rows_may_be_empty_or_all_incomplete(fit_predictor, data):
    predict = fit_predictor("amount ~ g + bs(x, df=4) + center(trials)", data)
    assert len(predict(data[:0])) == 0
    assert predict(data[:2].assign(x=None, g=None)).isna().all()


def test_exposure_is_used_and_required(data, save_and_load):
    res = catglm.poisson("y ~ g + x", data, exposure="trials").fit(n_groups=None)
    oracle = smf.glm("y ~ g + x", data, family=POISSON, exposure=data.trials).fit()
    for model in (res, save_and_load(res)):
        assert_allclose(model.predict(data), oracle.fittedvalues, rtol=1e-6)
        assert_allclose(model.predict(data, exposure=1), oracle.predict(data), rtol=1e-6)
        with pytest.raises(catglm.CatglmError, match="exposure.*'trials'"):
            model.predict(data.drop(columns="trials"))


def test_an_offset_given_as_an_array_is_not_reused(data):
    res = catglm.poisson("y ~ g", data, offset=data.x.to_numpy()).fit(n_groups=None)
    with pytest.raises(catglm.CatglmError, match="Pass offset="):
        res.predict(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "trials"}, "freq_weights=.*var_weights="),
        ({"exposur": "trials"}, "Did you mean 'exposure'"),
        ({"var_weights": "x"}, "var_weights='x' is negative"),
        ({"freq_weights": "amount"}, "whole numbers.*var_weights="),
        ({"freq_weights": np.zeros(60)}, "every weight is zero"),
        ({"var_weights": [1, 2]}, "60 rows"),
        ({"exposure": "y"}, "'y' must be positive"),
    ],
)
def test_invalid_weights_and_keywords_are_rejected(learn_groups, data, options, message):
    with pytest.raises(catglm.CatglmError, match=message):
        learn_groups("y ~ g", data, "poisson", **options)


def test_keywords_in_the_wrong_call(data):
    with pytest.raises(catglm.CatglmError, match=r"Pass it to fit\(\)"):
        catglm.ols("y ~ g", data, cov_type="HC1")
    with pytest.raises(catglm.CatglmError, match="Pass it to the model"):
        catglm.ols("y ~ g", data).fit(keep=["g"])
    with pytest.raises(catglm.CatglmError, match="Did you mean 'cov_type'"):
        catglm.ols("y ~ g", data).fit(covtype="HC1")


@pytest.mark.parametrize("option", ["var_weights", "freq_weights"])
def test_zero_weights_drop_the_row(data, option):
    res = catglm.ols("amount ~ g + x", data, **{option: 1 * (data.index > 4)}).fit(n_groups=None)
    oracle = smf.ols("amount ~ g + x", data[5:]).fit()
    assert_same_fit(res, oracle)
    assert (res.nobs, res.aic) == (55, pytest.approx(oracle.aic))
