"""Classifies an operation by running it on a few rows."""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from catglm.data.columns import is_numeric
from catglm.formula.evaluation.operands import (
    Columns,
    Operation,
    are_equal,
    find_matches,
    select_rows,
)

_MAX_SAFE_MAGNITUDE = 2.0**62
_PROBE_ROW_COUNT = 16
CHECK_ROW_COUNT = 4096  # for properties that a few rows can have by chance


def run_probe(operation: Operation) -> Columns | None:
    """The result, or None if the operation rejects these rows."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return operation.compute_with_missing()
        except Exception:
            return None


def _list_spread_rows(row_count: int, limit: int = _PROBE_ROW_COUNT) -> list[int]:
    return np.linspace(row_count - 1, 0, min(limit, row_count)).astype(int).tolist()


def _take_probe_rows(operation: Operation, limit: int = _PROBE_ROW_COUNT) -> Operation:
    rows = [*operation.special_rows, *_list_spread_rows(operation.row_count, limit)]
    return operation.take_rows(rows)


def requires_floats(operation: Operation) -> bool:
    """Whether fixed-width integers or booleans give another result than exact numbers do."""
    if not operation.row_count or not any(v.kind in "biu" for v in operation.operands.values()):
        return False
    probe = _take_probe_rows(operation)
    probe = probe.take_rows(np.flatnonzero(~probe.missing))
    result, approximation = run_probe(probe), run_probe(probe.cast_numbers(float))
    if result is None or approximation is None or not all(map(is_numeric, result.values())):
        return False
    # Floats also differ where the code prints them or needs more than 53 bits.
    return not are_equal(result, approximation) and not are_equal(
        result, run_probe(probe.cast_numbers(object))
    )


def may_overflow(operation: Operation) -> bool:
    """Whether an element-wise result is large at some combination of the operands' extremes."""
    operands = operation.operands
    corners = np.array(list(product(*(v.special_rows or [0] for v in operands.values()))))
    extremes = {
        k: v.take_rows(rows) for (k, v), rows in zip(operands.items(), corners.T, strict=True)
    }
    result = run_probe(replace(operation, operands=extremes).cast_numbers(float)) or {}
    return any(values.abs().max() > _MAX_SAFE_MAGNITUDE for values in result.values())


def handles_missing(operation: Operation) -> bool:
    """Whether the operation tests an operand for missing values, or fills them."""
    if not operation.row_count:
        return False
    probe = _take_probe_rows(operation)
    return _tests_missing(probe) or any(_fills_missing(probe, operation, k) for k in probe.operands)


def _tests_missing(probe: Operation) -> bool:
    result = (run_probe(probe) or {}).get("")
    if len(probe.operands) > 1 or result is None or result.dtype.kind != "b":
        return False
    if result[~probe.missing].nunique() > 1:
        return False
    (name,) = probe.operands
    result = run_probe(probe.replace_operand(name, [-1e30, 0.0, 0.5, 1e30, np.nan]))
    expected = pd.Series([False] * 4 + [True])
    return are_equal(result, {"": expected}) or are_equal(result, {"": ~expected})


def _fills_missing(probe: Operation, operation: Operation, name: str) -> bool:
    """Whether the result is the operand `name` wherever that is present, and is not otherwise."""
    count = probe.row_count
    probe = probe.take_rows(np.tile(np.arange(count), 2))
    values = probe.operands[name].values
    # The shift exposes code that returns its operand only for values such as 0 and 1.
    values = values + 0.25 if values.dtype.kind in "iuf" else values
    values = values.astype("boolean") if values.dtype == bool else values
    probe = probe.replace_operand(name, values.mask(np.arange(2 * count) >= count))
    if (result := _get_completion(probe, name)) is None:
        return False
    on_floats = (run_probe(probe.cast_numbers(float)) or {}).get("")
    # Code that turns numbers into booleans does not fill NaN: it compares it.
    if on_floats is not None and on_floats.dtype == bool:
        return False
    filled = result[probe.operands[name].missing].dropna()
    is_filled = not filled.astype(str).isin(("nan", "None", "<NA>", "NaT")).all()
    return (
        is_filled
        and _get_completion(_take_probe_rows(operation, CHECK_ROW_COUNT), name) is not None
    )


def _get_completion(operation: Operation, name: str) -> pd.Series | None:
    """The result, if it equals the operand `name` wherever that is present."""
    result, operand = (run_probe(operation) or {}).get(""), operation.operands[name]
    if result is None or not (find_matches(result, operand.values) | operand.missing).all():
        return None
    return result


def is_rowwise(operation: Operation, result: Columns | None, reads_missing: bool) -> bool:
    """Whether rows give the same `result` alone, or in another order, as among all rows."""
    rows = np.flatnonzero(~operation.missing | reads_missing)
    if result is None or len(rows) < 2:
        return True
    special = dict.fromkeys([rows[len(rows) // 2], *operation.special_rows])
    # A single row is repeated, since some code squeezes an array of length 1.
    subsets = [[row, row] for row in special if reads_missing or not operation.missing[row]]
    has_succeeded = False
    for subset in [rows[_list_spread_rows(len(rows))], *subsets]:
        if (actual := run_probe(operation.take_rows(subset))) is not None:
            if not are_equal(actual, select_rows(result, subset)):
                return False
            has_succeeded = True
    return has_succeeded


def is_lag(operation: Operation) -> bool:
    """Whether the order of rows matters, and a run of them only loses values at its ends."""
    for length in (min(operation.row_count, CHECK_ROW_COUNT), operation.row_count):
        rows = np.arange(length // 7 + 1, length - length // 11 - 1)
        result, actual = (run_probe(operation.take_rows(r)) for r in (np.arange(length), rows))
        if result is None or actual is None or actual.keys() != result.keys():
            return False
        expected = select_rows(result, rows)
        if not all((find_matches(v, expected[k]) | v.isna()).all() for k, v in actual.items()):
            return False
        if any(values.notna().any() for values in actual.values()):
            backward = run_probe(operation.take_rows(rows[::-1]))
            is_symmetric = are_equal(backward, select_rows(actual, rows[-1] - rows))
            return not is_symmetric and any(values.hasnans for values in actual.values())
    return True
