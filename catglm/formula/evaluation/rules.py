"""How each class of operation treats its operands' types and missing values."""

import ast
from typing import Any

import numpy as np
import pandas as pd

from catglm.formula.evaluation.operands import (
    Columns,
    Operand,
    Operation,
    expand_rows,
    mask_rows,
    normalize_values,
    to_columns,
)
from catglm.formula.evaluation.probes import may_overflow, run_probe

_LOGICAL_OPERATORS = (ast.BitAnd, ast.BitOr, ast.BitXor, ast.Invert)


def apply_operator(node: ast.expr, operation: Operation) -> Columns | None:
    """An arithmetic, comparison or logical operator."""
    operation = operation.map_operands(lambda v: Operand(v.values) if v.is_array else v)
    operator = getattr(node, "op", None)
    if isinstance(operator, _LOGICAL_OPERATORS):
        kinds = [operand.kind for operand in operation.operands.values()]
        if isinstance(operator, ast.BitXor) and kinds != ["b", "b"]:
            raise TypeError("^ is the exclusive or of two conditions.")
        operation = operation.map_operands(_to_logical)
        return to_columns(operation.compute_value(), operation.row_count)
    if operator is not None:
        operation = operation.map_operands(
            lambda v: v.cast_numbers(int if v.values.dtype == bool else "Int64", "b")
        )
    return apply_elementwise(operation)


def _to_logical(operand: Operand) -> Operand:
    if operand.kind == "b":
        return operand
    if not (operand.values.isin((0, 1)) | operand.missing).all():
        raise TypeError("&, | and ~ take conditions. Put each in brackets: (a > 1) & (b < 2).")
    return Operand(normalize_values(operand.values.astype("boolean")))


def apply_elementwise(operation: Operation) -> Columns | None:
    """An operator or a ufunc. Integers that would overflow become floats."""
    missing = operation.missing
    # Other missing values pass through such code, which is faster than leaving out their rows.
    if any(v.values.dtype == object and v.missing.any() for v in operation.operands.values()):
        columns = apply_elementwise(_select_complete_rows(operation))
        return columns and expand_rows(columns, missing)
    try:
        columns = to_columns(_compute_or_retry(operation), operation.row_count)
    except TypeError:
        if not missing.all():
            raise
        return {"": pd.Series(np.full(len(missing), np.nan))}  # the operands' types are unknown
    is_integer = columns and any(values.dtype.kind in "iu" for values in columns.values())
    if columns and is_integer and not missing.all() and may_overflow(operation):
        floats = to_columns(operation.cast_numbers(float).compute_value(), operation.row_count)
        columns = columns if floats is None or _are_close(columns, floats) else floats
    return columns and mask_rows(columns, missing)


def _are_close(integers: Columns, floats: Columns) -> bool:
    return all(np.allclose(v.astype(float), floats[k], equal_nan=True) for k, v in integers.items())


def apply_selection(operation: Operation, condition_name: str) -> Columns | None:
    """``np.where``: missing where the condition or the selected value is."""
    condition = operation.operands[condition_name]
    if condition.kind == "b" and condition.missing.any():
        filled = condition.values.to_numpy(bool, na_value=False)
        operation = operation.replace_operand(condition_name, filled)
    columns = operation.compute_with_missing()
    return columns and mask_rows(columns, condition.missing)


def apply_across_rows(operation: Operation, complete: Columns | None = None) -> Columns:
    """Code that reads other rows sees the incomplete ones too, if it can skip missing values.

    `complete` is the result of `apply_to_complete_rows`, if that is known.
    """
    expected = complete or apply_to_complete_rows(operation)[1] or {}
    actual = run_probe(operation) if operation.missing.any() else None
    if actual is None or actual.keys() != expected.keys():
        return expected
    if any(values.isna().sum() > expected[k].isna().sum() for k, values in actual.items()):
        return expected
    is_numeric = all(values.dtype.kind == "f" for values in actual.values())
    return actual if is_numeric else mask_rows(actual, operation.missing)


def _select_complete_rows(operation: Operation) -> Operation:
    missing = operation.missing
    return operation.take_rows(np.flatnonzero(~missing)) if missing.any() else operation


def _compute_or_retry(operation: Operation) -> Any:
    """The value on integers and booleans, or on floats if the code rejects those."""
    try:
        return operation.compute_value()
    except TypeError, ValueError, OverflowError:
        if not any(operand.kind in "biu" for operand in operation.operands.values()):
            raise
        return operation.cast_numbers(float).compute_value()


def apply_to_complete_rows(operation: Operation) -> tuple[Any, Columns | None]:
    """The value on the complete rows, and its columns on all rows if it has one entry a row."""
    complete = _select_complete_rows(operation)
    value = _compute_or_retry(complete)
    columns = to_columns(value, complete.row_count)
    return value, columns and expand_rows(columns, operation.missing)
