import datetime as dt
import subprocess
import sys
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import catglm
from catglm.data.columns import to_pandas_frame

FORMULA = "y ~ job + C(year) + np.log(age)"


@pytest.mark.parametrize(
    "dtype", [pl.String, pl.Categorical, pl.Enum(["clerk", "farmer", "miner", "nurse"])], ids=str
)
def test_polars_results_match_pandas(data, dtype):
    data.loc[3, "job"] = None
    data["year"] = data["year"].astype("Int64").mask(data.index == 5)
    frame = pl.from_pandas(data).with_columns(pl.col("job").cast(dtype))
    actual, expected = (catglm.logit(FORMULA, rows).fit(method="tree") for rows in (frame, data))
    assert actual.groups == expected.groups
    pd.testing.assert_series_equal(actual.params, expected.params)
    assert_allclose(actual.predict(frame), expected.predict(data))
    transformed = actual.transform(frame)
    labels = expected.transform(data)["job"]
    assert transformed["job"].dtype == pl.Enum(labels.cat.categories.tolist())
    assert transformed["job"].to_list() == [None if pd.isna(v) else v for v in labels]
    assert transformed["year"].null_count() == 1
    assert transformed.drop("job", "year").equals(frame.drop("job", "year"))


def test_enum_defines_the_order_and_the_reference(data):
    order = ["nurse", "farmer", "miner", "clerk"]
    frame = pl.from_pandas(data).with_columns(pl.col("job").cast(pl.Enum(order)))
    results = catglm.logit("y ~ job", frame, ordered=["job"]).fit(method="tree")
    assert results.groups == {"job": [order[:2], order[2:]]}


def test_polars_needs_no_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import catglm, polars as pl
frame = pl.DataFrame({"g": ["a", "b", "c", None] * 9, "y": [0.0, 5.0, 0.1, 1.0] * 9})
frame = frame.with_columns(pl.col("y") + pl.int_range(36) / 99, e=pl.col("g"))
frame = frame.cast({"e": pl.Enum(["c", "b", "a"])})
results = catglm.ols("y ~ e", frame).fit(method="tree")
print(results.transform(frame)["e"].to_list()[:4], results.predict(frame).count())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout.strip() == "['c + a', 'b', 'c + a', None] 27", process.stderr


def test_a_categorical_response_does_not_depend_on_the_order_of_the_rows(data):
    answers = pl.Series(["yes" if y else "no" for y in data["y"]])
    frame = pl.from_pandas(data).with_columns(answer=answers).sort("y", descending=True)
    results = catglm.logit("answer ~ age", frame.cast({"answer": pl.Categorical})).fit()
    assert_allclose(results.params, catglm.logit("y ~ age", data).fit().params)


def test_conversion_matches_polars_for_every_dtype():
    timestamps = pl.Series([dt.datetime(2020, 3, 29, 5), None])
    frame = pl.DataFrame(
        {
            "count": [1, None],
            "flag": [True, None],
            "all_null": pl.Series([None, None], dtype=pl.String),
            "decimal": [Decimal("1.5"), None],
            "date": timestamps.dt.date(),
            "timestamp": timestamps.dt.replace_time_zone("Europe/Madrid"),
            "duration": [dt.timedelta(hours=1), None],
            "struct": [{"a": 1, "b": 2}, None],
        }
    )
    actual, expected = to_pandas_frame(frame), frame.to_pandas()
    assert actual.iloc[1].isna().all()
    assert actual.drop(columns="all_null").iloc[0].equals(expected.drop(columns="all_null").iloc[0])


def test_transform_adds_an_event_column_with_nulls():
    frame = pl.DataFrame({"is paid": ["no", "yes", "yes", "no", None] * 6, "g": list("abc") * 10})
    transformed = catglm.FormulaTransformer("`is paid` ~ g", "binomial").fit_transform(frame)
    assert transformed["is paid_event"].to_list() == [0, 1, 1, 0, None] * 6
