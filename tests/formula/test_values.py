"""The types and missing values of expressions, against columns computed in plain Python."""

import datetime as dt  # noqa: F401
import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import catglm


def compute_fifth_power(values):
    return values**5 / 1e15


def parse_sector(codes):
    return codes.astype(str).str.zfill(4).str[:2].astype(int)


def classify_sign(values):
    return np.where(values > 0, "positive", "other")


def impute_zero(values):
    return values.where(values.notna(), 0)


# Each term, the columns that it reads, and its value on one complete row.
TERMS = {
    "I(late + overdrawn)": lambda late, overdrawn: late + overdrawn,
    "I(late - overdrawn)": lambda late, overdrawn: late - overdrawn,
    "I((x > 0) + (z > 3))": lambda x, z: (x > 0) + (z > 3),
    "np.add(late, overdrawn)": lambda late, overdrawn: late + overdrawn,
    "late.add(overdrawn)": lambda late, overdrawn: late + overdrawn,
    "I(x * np.exp(late))": lambda x, late: x * math.exp(late),
    "I(~late)": lambda late: not late,
    "I(late ^ overdrawn)": lambda late, overdrawn: late != overdrawn,
    "C(code.astype(str).str.zfill(4).str[:2])": lambda code: f"{code:04}"[:2],
    "C((code // 100).astype(str).str[-1])": lambda code: str(code // 100)[-1],
    "code.map(lambda value: len(str(value)))": lambda code: len(str(code)),
    "parse_sector(code)": lambda code: code // 100,
    "I(day.dt.year**3)": lambda day: day.year**3,
    "I(day.dt.year**6)": lambda day: float(day.year**6),
    "I(day >= dt.date(2010, 1, 1))": lambda day: day.year >= 2010,
    "I(k * k * k)": lambda k: k**3,
    "compute_fifth_power(k * 1000 + firm)": lambda k, firm: (k * 1000 + firm) ** 5 / 1e15,
    "I(np.c_[x, z] @ [1, 2])": lambda x, z: x + 2 * z,
    "I(k**-1)": lambda k: 1 / k,
    "np.power(k, 11)": lambda k: float(k**11),
    "I(dose >= 0.08)": lambda dose: dose >= 0.08,
    "I(dose == 0.1)": lambda dose: dose == 0.1,
    "dose.isin([0.07, 0.1])": lambda dose: dose != 0.08,
    "C(pd.cut(dose, [0, 0.07, 0.1], labels=False))": lambda dose: str(dose > 0.07),
    "I(g == 'a')": lambda g: g == "a",
    "I(g != 'a')": lambda g: g != "a",
    "g.isin(['a', 'b'])": lambda g: g in "ab",
    "g.str.startswith('a')": lambda g: g == "a",
    "x.between(-1, 1)": lambda x: -1 <= x <= 1,
    "late.astype(bool)": lambda late: late,
    "np.digitize(z, [2, 4])": lambda z: (z >= 2) + (z >= 4),
    "np.where(x > 0, 1, 0)": lambda x: x > 0,
    "classify_sign(x)": lambda x: str(x > 0),
    "np.select([x > 1, x > 0], [2, 1])": lambda x: (x > 1) + (x > 0),
}
DTYPES = {
    ("late", "overdrawn"): ["bool", "boolean", object, "bool[pyarrow]", "Sparse[bool]"],
    ("k", "code"): ["int16", "uint16", "int64", "Int32", object, "int32[pyarrow]"],
    ("dose",): ["float32", "Float32", "float[pyarrow]", "float64", object],
    ("x", "z"): ["float64", "Float64", "double[pyarrow]", object, "Sparse[float]"],
    ("g",): ["str", object, "category", "string[python]"],
    ("day",): ["datetime64[s]", object, "timestamp[ms][pyarrow]"],
}


def fit_onehot(term, data):
    return catglm.ols(f"y ~ {term}", data).fit(None)


def convert_dtypes(data, rng):
    """Random dtypes, with missing values in each that can hold them."""
    converted = data.copy()
    for names, dtypes in DTYPES.items():
        for name in names:
            dtype = dtypes[rng.integers(len(dtypes))]
            converted[name] = data[name].astype(dtype)
            if dtype not in ("bool", "int16", "uint16", "int64") and "Sparse" not in str(dtype):
                converted[name] = converted[name].mask(rng.random(len(data)) < 0.1)
    return converted


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("term", TERMS)
def test_expression_fits_and_predicts_as_its_precomputed_column(data, term, seed):
    rng, compute_value = np.random.default_rng([seed, *term.encode()]), TERMS[term]
    names = list(compute_value.__code__.co_varnames)
    values = pd.Series([compute_value(*row) for row in data[names].astype(object).to_numpy()])
    fitted_rows, new_rows = convert_dtypes(data, rng), convert_dtypes(data, rng)
    for rows in (fitted_rows, new_rows):
        rows["value"] = values.mask(rows[names].isna().to_numpy(bool).any(axis=1))
    actual, expected = (
        fit_onehot(term, fitted_rows),
        fit_onehot("C(value)" if isinstance(values[0], str) else "value", fitted_rows),
    )
    assert_allclose(actual.params, expected.params, rtol=1e-7)
    assert_allclose(actual.predict(new_rows), expected.predict(new_rows), rtol=1e-7)


def read_term(term, **columns):
    """The term's value in each row, or None where the row is dropped."""
    data = pd.DataFrame(columns)
    frame = catglm.ols(f"y ~ 0 + {term}", data.assign(y=np.arange(len(data)))).frame
    values = dict(zip(frame.rows, frame.sample.x.numerics[0][0], strict=True))
    return [values.get(row) for row in range(len(data))]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(lag(x) > 2)", [None, 0, None, 1, 1, None]),
        ("I(z.diff(2) >= 0)", [None, None, None, 1, None, 0]),
        ("I(lag(g) == 'a')", [None, 1, None, 0, None, 1]),
        ("I(g == 'a')", [1, None, 0, None, 1, 0]),
        ("g.isna()", [0, 1, 0, 1, 0, 0]),
        ("I(g.fillna('a') == 'a')", [1, 1, 0, 1, 1, 0]),
        ("np.isnan(x)", [0, 1, 0, 0, 1, 0]),
        ("x.fillna(0)", [1, 0, 3, 4, 0, 6]),
        ("np.nan_to_num(x)", [1, 0, 3, 4, 0, 6]),
        ("impute_zero(x)", [1, 0, 3, 4, 0, 6]),
        ("x.fillna(x.mean())", [1, 3.5, 3, 4, 3.5, 6]),
        ("x.combine_first(z)", [1, 1, 3, 4, None, 6]),
        ("I(x.fillna(0) > z)", [1, 0, None, 1, None, 1]),
        ("np.where(x.isna(), -1, x**2)", [1, -1, 9, 16, -1, 36]),
        ("np.where(z > 0, 9, x)", [1, 9, None, 9, None, 6]),
        ("x.ge(0)", [1, None, 1, 1, None, 1]),
        ("I((x > 2).fillna(False))", [0, 0, 1, 1, 0, 1]),
        # R's three-valued logic
        ("I((x > 3) & (z > 0))", [0, None, 0, 1, None, 0]),
        ("I((x > 3) | (z > 0))", [0, 1, None, 1, None, 1]),
    ],
)
def test_missing_values_propagate_unless_tested_or_filled(term, expected):
    x, z = [1, np.nan, 3, 4, np.nan, 6], [0, 1, np.nan, 1, np.nan, 0]
    assert read_term(term, x=x, z=z, g=["a", "", "b", " ", "a", "b"]) == expected


def test_comparison_with_an_undefined_value_is_missing():
    with pytest.warns(catglm.CatglmWarning, match="no value in 1 rows"):
        assert read_term("I(np.log(x) > 0)", x=[-1.0, 0.5, 2.0]) == [None, 0, 1]


def test_filling_applies_to_new_rows_when_the_fit_had_no_missing_value(data, save_and_load):
    results = fit_onehot("x.fillna(x.median()) + z.fillna(0)", data)
    expected = results.predict(data[:2].assign(x=data.x.median(), z=0.0))
    assert_allclose(save_and_load(results).predict(data[:2].assign(x=None, z=np.nan)), expected)


def test_integer_codes_survive_a_missing_value_in_new_rows(data, save_and_load):
    results = fit_onehot("C(code.astype(str).str.zfill(4).str[:2])", data)
    new_rows = data.assign(code=data.code.mask(data.index == 0))
    assert_allclose(save_and_load(results).predict(new_rows), [np.nan, *results.fittedvalues[1:]])


def test_new_rows_take_the_fitted_order_of_categories(data, save_and_load):
    sizes = pd.Categorical(data.g, list("dbca"), ordered=True)
    results = fit_onehot("I(g > 'b') + I(g.cat.codes)", data.assign(g=sizes))
    for new_rows in (data, data.astype({"g": "category"})):
        assert_allclose(save_and_load(results).predict(new_rows), results.fittedvalues)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(day.dt.month^2)", r"\*\*, not \^"),
        ("I(k^2)", r"\*\*, not \^"),
        ("I(late^2)", r"\*\*, not \^"),
        ("I(g.str.len()^2)", r"\*\*, not \^"),
        ("I(2^k)", r"\*\*, not \^"),
        ("I(k == 1 | firm)", "in brackets"),
        ("I(~k)", "take conditions"),
    ],
)
def test_bitwise_operators_reject_numbers(data, term, message):
    with pytest.raises(catglm.CatglmError, match=message):
        fit_onehot(term, data)


def test_code_that_writes_to_its_argument_leaves_the_frame_unchanged(data):
    def clip_in_place(values):
        values[values < 0] = 0
        return values

    original = data.copy()
    assert_allclose(catglm.ols("y ~ clip_in_place(x)", data).fit().model.exog[:, 1], data.x.clip(0))
    pd.testing.assert_frame_equal(data, original)


def test_logical_operators_accept_dummies():
    assert read_term("I(~a & b)", a=[0, 1, 0], b=[1.0, 1.0, 0.0]) == [1, 0, 0]


@pytest.mark.parametrize(
    ("terms", "suggestion"),
    [("z + z**2", r"z\*\*2"), ("z + z^3", r"z\*\*3"), ("z*z", r"z\*\*2"), ("z + z:z", r"z\*\*2")],
)
def test_power_outside_i_warns(data, terms, suggestion):
    with pytest.warns(catglm.CatglmWarning, match=rf"I\({suggestion}\)"):
        assert list(fit_onehot(terms, data).params.index) == ["Intercept", "z"]
