"""Users' frames and vectors as validated numpy arrays in row order."""

import datetime as dt
import operator
import unicodedata
from collections.abc import Iterable
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types
from pandas.io.stata import StataMissingValue

from catglm import limits
from catglm.errors import DataError, LimitError, format_values, suggest_name

_NUMERIC_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def to_pandas_frame(data: Any) -> pd.DataFrame:
    """Return a shallow pandas copy of a pandas or polars frame.

    Column names become strings, so that a formula refers to the column 2019 as `2019`.
    """
    if isinstance(data, pd.DataFrame):
        frame = data.copy(deep=False)
        if not all(isinstance(name, str) for name in data.columns):
            frame.columns = [str(name) for name in data.columns]
        return frame
    if nw.dependencies.is_polars_dataframe(data):
        columns = nw.from_native(data, eager_only=True).iter_columns()
        return pd.DataFrame({c.name: _convert_series(c) for c in columns}, copy=False)
    hint = "Call its collect()." if hasattr(data, "collect") else "Use pandas.DataFrame(data)."
    raise DataError(f"data must be a pandas or polars DataFrame, not {type(data).__name__}. {hint}")


def _convert_series(column: nw.Series) -> pd.Series:
    """Convert without pyarrow. An Enum keeps its order; a Categorical is read as strings."""
    dtype = column.dtype
    if dtype in (nw.String, nw.Categorical, nw.Enum):
        strings = column.cast(nw.String)
        unique = dtype.categories if isinstance(dtype, nw.Enum) else strings.unique().drop_nulls()
        labels = [None, *unique]
        codes = strings.replace_strict(labels, range(-1, len(unique)), return_dtype=nw.Int32)
        values = pd.Series(pd.Categorical.from_codes(codes.to_numpy(), labels[1:]))
        return values if dtype == nw.Enum else values.astype(object)  # rows share their strings
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128):
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and column.null_count():  # floats would merge long identifiers
        missing = column.is_null().to_numpy()
        return pd.Series(pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), missing))
    values = pd.Series(column.to_numpy(), copy=False)
    time_zone = getattr(dtype, "time_zone", None)
    return values.dt.tz_localize("UTC").dt.tz_convert(time_zone) if time_zone else values


def get_column(data: pd.DataFrame, name: str) -> pd.Series:
    """Return the unique column `name`, with a RangeIndex."""
    if name not in data.columns:
        raise DataError(f"The data has no column {name!r}. {suggest_name(name, data.columns)}")
    values = data[name]
    if not isinstance(values, pd.Series):
        raise DataError(f"The data has several columns named {name!r}. Rename or drop all but one.")
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    values = pd.Series(values.array, dtype=values.dtype, name=name, copy=False)
    labels = values.cat.categories if is_categorical(values) else values
    if labels.dtype != object:
        return convert_dates(values)
    if (inferred := types.infer_dtype(labels)) == "string":
        return values
    if inferred.startswith("mixed"):  # such as a spreadsheet's numbers or dates with blank cells
        is_code = [isinstance(value, StataMissingValue) for value in values.tolist()]  # .a to .z
        values = clean_labels(values.mask(values.isna().to_numpy() | is_code), name)
    if is_categorical(values):
        return values.cat.rename_categories(convert_dates(values.cat.categories.to_series()).array)
    return convert_dates(values)


def convert_dates(values: pd.Series) -> pd.Series:
    """Python's dates, datetimes and timedeltas in pandas' dtypes; other values as they are."""
    if values.dtype != object and not (
        isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M"
    ):
        return values
    inferred = types.infer_dtype(values)
    if inferred in ("date", "datetime", "datetime64") and values.notna().any():
        time_zones = {getattr(value, "tzinfo", None) for value in values.dropna().unique()}
        return pd.to_datetime(values.astype(object), utc=len(time_zones) > 1)
    return pd.to_timedelta(values) if inferred == "timedelta" else values


def is_blank(value: Any) -> bool:
    """Whether a value is a blank string (missing in Stata and SPSS) or an Arrow NaN."""
    return not value.strip() if isinstance(value, str) else pd.isna(value) is True


def normalize_label(value: Any) -> Any:
    """One form for equivalent labels: composed Unicode text, and a date as its midnight."""
    if isinstance(value, str):
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    return pd.Timestamp(value) if type(value) is dt.date else value


def factorize_values(values: pd.Series, name: str) -> tuple[np.ndarray, pd.Index]:
    try:
        return pd.factorize(values)
    except TypeError, NotImplementedError:
        raise DataError(
            f"{name!r} holds lists or other compound values. Give each row one label."
        ) from None


def clean_labels(values: pd.Series, name: str) -> pd.Series:
    """`values` with blank labels missing, and the others in the form of `normalize_label`."""
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "f":
        return pd.Series(values.array).mask(np.isnan(to_floats(values, name)))  # NaN is not null
    if values.dtype.kind not in "OU" or not (is_categorical(values) or _may_hold_labels(values)):
        return values
    if is_categorical(values):
        codes, distinct = values.array.codes, values.array.categories
    else:
        codes, distinct = factorize_values(values, name)
    labels = distinct.tolist()
    cleaned = [None if is_blank(label) else normalize_label(label) for label in labels]
    if all(map(operator.is_, labels, cleaned, strict=True)):
        return values
    new_codes, categories = pd.factorize(pd.Series(cleaned, dtype=object))
    is_ordered = is_categorical(values) and values.array.ordered
    result = pd.Series(
        pd.Categorical.from_codes(np.append(new_codes, -1)[codes], categories.tolist(), is_ordered)
    )
    return result if is_categorical(values) else result.astype(values.dtype)


def _may_hold_labels(values: pd.Series) -> bool:
    """False where a pass over the values shows that `clean_labels` would change nothing."""
    if isinstance(values.dtype, pd.StringDtype) and values.dtype.storage == "pyarrow":
        text = values.str
        return bool((text.isspace() | ~text.isascii() | (values == "")).any())
    return values.dtype != object or types.is_hashable(values.iloc[0] if len(values) else None)


def is_numeric(values: pd.Series) -> bool:
    """Whether the values are numbers or booleans, in any dtype."""
    if values.dtype == object:
        return types.infer_dtype(values, skipna=True) in _NUMERIC_TYPES
    if is_categorical(values) or types.is_complex_dtype(values.dtype):
        return False
    return types.is_bool_dtype(values.dtype) or types.is_numeric_dtype(values.dtype)


def is_boolean(values: pd.Series) -> bool:
    """Whether the values are booleans, in any dtype."""
    if values.dtype == object:
        return types.infer_dtype(values, skipna=True) == "boolean"
    return types.is_bool_dtype(values.dtype)


def is_integer(values: pd.Series) -> bool:
    """Whether the values are integers, in any dtype."""
    return values.dtype.kind in "iu" or (
        values.dtype == object and types.infer_dtype(values) == "integer"
    )


def is_categorical(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.CategoricalDtype)


def to_floats(values: pd.Series, name: str) -> np.ndarray:
    """A new float array, with NaN for missing values."""
    if is_categorical(values):
        categories = values.cat.categories.to_series()
        if is_numeric(categories):
            return np.append(to_floats(categories, name), np.nan).take(values.cat.codes.to_numpy())
    if is_numeric(values):
        return values.to_numpy(dtype=float, na_value=np.nan, copy=True)
    distinct = pd.Series(values.dropna().astype(str).unique())
    if distinct.empty:
        return np.full(len(values), np.nan)
    invalid = distinct[pd.to_numeric(distinct, errors="coerce").isna()]
    raise DataError(
        f"{name!r} must hold numbers, but holds {values.dtype} values such as "
        f"{format_values((invalid if len(invalid) else distinct)[:3])}. "
        "Convert it, for instance with pandas.to_numeric."
    )


def read_numbers(columns: Iterable[pd.Series], name: str) -> np.ndarray:
    """A (columns, rows) array."""
    arrays = [to_floats(values, name) for values in columns]
    return arrays[0][None] if len(arrays) == 1 else np.array(arrays)


def require_finite(values: np.ndarray, name: str) -> None:
    if n_infinite := np.count_nonzero(np.isinf(values)):
        raise DataError(
            f"{name!r} is infinite in {n_infinite:,} rows (the log of zero is a common cause). "
            "Drop those rows, or set the values to NaN."
        )


def require_nonnegative(values: np.ndarray, name: str) -> None:
    require_finite(values, name)
    if n_negative := np.count_nonzero(values < 0):
        raise DataError(f"{name} is negative in {n_negative:,} rows. Drop or correct them.")


def check_magnitude(values: np.ndarray, name: str) -> None:
    """Reject `values` whose products would overflow or underflow."""
    require_finite(values, name)
    largest = max(-values.min(), values.max())
    if largest and not 1 / limits.MAGNITUDE <= largest <= limits.MAGNITUDE:
        raise LimitError(
            f"The largest magnitude of {name!r} is {largest:.3g}, and it must lie from "
            f"{1 / limits.MAGNITUDE:.0e} to {limits.MAGNITUDE:.0e}. Change its units, and set any "
            "missing-value code to NaN."
        )


def align_values(source: Any, data: pd.DataFrame, option: str) -> pd.Series:
    """A column name, a Series aligned by index, or an array, as one value for each row."""
    values = _resolve_values(source, data, option)
    return values if is_numeric(values) else clean_labels(values, option)


def find_source_columns(source: Any, data: pd.DataFrame, option: str) -> list[str]:
    """The columns that an argument of `align_values` names, or whose numbers it holds."""
    if not types.is_list_like(source) and not nw.dependencies.is_polars_series(source):
        return [source] if isinstance(source, str) else []
    numbers = to_floats(align_values(source, data, option), option)
    name = getattr(source, "name", None)
    columns = [(k, v) for k, v in data.items() if k == name] or data.items()
    return [
        str(key)
        for key, values in columns
        if all(
            is_numeric(values.iloc[rows])
            and np.array_equal(to_floats(values.iloc[rows], option), numbers[rows], equal_nan=True)
            for rows in (slice(100), slice(None))
        )
    ]


def _resolve_values(source: Any, data: pd.DataFrame, option: str) -> pd.Series:
    if isinstance(source, str):
        if source not in data.columns:
            raise DataError(
                f"{option}={source!r} is not a column. {suggest_name(source, data.columns)}"
            )
        return get_column(data, source)
    if isinstance(source, pd.Series):
        if not source.index.equals(data.index):
            if source.index.has_duplicates or not data.index.isin(source.index).all():
                raise DataError(
                    f"The index of the Series given as {option} does not match the data's. "
                    "Give a column name, or an array in the order of the rows."
                )
            source = source.reindex(data.index)
        return source.reset_index(drop=True)
    if nw.dependencies.is_polars_series(source):
        values = _convert_series(nw.from_native(source, series_only=True)).array
    elif isinstance(source, (pd.Index, pd.api.extensions.ExtensionArray)):
        values = source
    else:
        values = np.asanyarray(source, dtype=object if isinstance(source, (list, tuple)) else None)
    if values.shape != (len(data),):
        raise DataError(
            f"{option} has shape {values.shape}, but the data has {len(data):,} rows. "
            "Give a column name, a Series, or one value a row."
        )
    return pd.Series(values, dtype=object if values.dtype == object else None)
