"""Expressions from files of format version 1, evaluated as they were when fitted."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import is_boolean, is_numeric, to_floats
from catglm.errors import emit_warning
from catglm.formula.evaluation.operands import MAX_EXACT_INTEGER, Columns, expand_rows, to_columns

_ALL_ROWS_CALL = re.compile(
    r"\b(isna|isnan|notna|isnull|notnull|fillna|nan_to_num|isfinite|lag|shift|diff)\("
)
_STATISTIC_CALL = re.compile(
    r"\b(?:nan)?(mean|median|std|var|min|max|sum|quantile|percentile|rank|qcut|zscore)\("
    r"|\b(cut)\([^,]*, (?:bins=)?\d"
)


def evaluate_version_1(
    function: Callable[[Mapping[str, Any]], Any], inputs: Columns, code: str, text: str
) -> Columns | None:
    """`function` is the compiled `code`, and `text` the expression as it was written."""
    if statistic := _STATISTIC_CALL.search(code):
        emit_warning(
            f"{text} takes {statistic[1] or statistic[2]}() from the new rows, because the file "
            "does not hold its fitted value. Fit the model again and save it."
        )
    missing = np.any([_convert_numbers(values).isna() for values in inputs.values()], axis=0)
    missing &= _ALL_ROWS_CALL.search(code) is None
    complete = {k: _convert_numbers(v[~missing].reset_index(drop=True)) for k, v in inputs.items()}
    columns = to_columns(function(complete), np.count_nonzero(~missing))
    return columns and expand_rows(columns, missing)


def _convert_numbers(values: pd.Series) -> pd.Series:
    if not is_numeric(values):
        return values
    if not values.hasnans and is_boolean(values):
        return values.astype(bool)
    if not values.hasnans and values.dtype.kind in "iu" and values.abs().max() > MAX_EXACT_INTEGER:
        return values
    return pd.Series(to_floats(values, ""))
