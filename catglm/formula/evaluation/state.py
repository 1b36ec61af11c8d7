"""Row-wise replacements for operations that learn from other rows, and how to fit them."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.data.columns import is_categorical, to_floats
from catglm.data.levels import find_level_indices
from catglm.errors import format_values
from catglm.formula.evaluation.operands import Operation, are_equal, find_matches, select_rows
from catglm.formula.evaluation.probes import CHECK_ROW_COUNT, run_probe

# Special forms that the fit wraps around an operation. It receives incomplete rows; it also reads
# adjacent rows; or it has a value only for the columns whose digest follows.
ALL_ROWS, LAGGED, FITTED_ROWS = "_all_rows", "_lagged", "_fitted_rows"
SPECIAL_FORMS = (ALL_ROWS, LAGGED, FITTED_ROWS)


class RowDependenceError(Exception):
    """An operation has no fitted value for new rows. The message completes 'it ...'."""


class Replacement(NamedTuple):
    """The call ``function(operand, *arguments)``, where `function` is in `REPLACEMENTS`."""

    function: str
    operand: str
    arguments: tuple[Any, ...]


def rescale_values(values: Any, origin: float, slope: float, intercept: float) -> Any:
    return intercept + slope * (values - origin)


def cut_values(values: Any, edges: list[Any], labels: list[Any] | None, right: bool) -> Any:
    return pd.cut(values, edges, right, False if labels is None else labels, include_lowest=True)


def look_up_values(values: Any, keys: list[Any], results: list[Any]) -> pd.Series:
    codes, distinct = pd.factorize(values)
    indices = np.array(find_level_indices(distinct, keys), dtype=int)
    if (indices < 0).any():
        unseen = format_values(distinct[indices < 0].tolist())
        raise RowDependenceError(f"was computed from the fitted rows, in which {unseen} is absent")
    return pd.Series(pd.Series(results).array.take(indices[codes]))


def categorize_values(values: Any, categories: list[Any], ordered: bool) -> pd.Categorical:
    """`values` with the fitted categories first, so that their codes and order are as fitted."""
    codes, distinct = pd.factorize(values)
    indices = np.array(find_level_indices(distinct, categories), dtype=int)
    unseen = distinct[indices < 0].tolist()
    if unseen and ordered:
        raise RowDependenceError(f"uses the fitted order of categories, without {unseen[0]!r}")
    indices[indices < 0] = len(categories) + np.arange(len(unseen))
    return pd.Categorical.from_codes(indices[codes], [*categories, *unseen], ordered)


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "_rescale": rescale_values,
    "_cut": cut_values,
    "_look_up": look_up_values,
    "_categorize": categorize_values,
}
GENERATED_FUNCTIONS = (*SPECIAL_FORMS, *REPLACEMENTS)


def fit_rescaling(operation: Operation, result: pd.Series) -> Replacement | None:
    """For code such as scikit-learn's ``scale``, which is linear on any rows."""
    (name, operand), *others = operation.operands.items()
    if others or operand.kind not in "iuf" or not (line := _fit_line(operand.values, result)):
        return None
    values = pd.Series(line[0] + (operand.values.max() - line[0]) * np.linspace(0, 1, 9) ** 3)
    actual = (run_probe(operation.replace_operand(name, values)) or {}).get("")
    is_linear = actual is not None and _fit_line(values, actual)
    return Replacement("_rescale", name, line) if is_linear else None


def _fit_line(values: pd.Series, result: pd.Series) -> tuple[float, float, float] | None:
    """The arguments of `rescale_values` that give `result`, if there are any."""
    if result.dtype.kind not in "if":
        return None
    x, y = to_floats(values, ""), to_floats(result, "")
    low, high = np.nanargmin(x), np.nanargmax(x)
    if not (x[low] < x[high] and (extent := abs(y[high] - y[low])) > 0):
        return None
    line = float(x[low]), float((y[high] - y[low]) / (x[high] - x[low])), float(y[low])
    return line if np.allclose(rescale_values(x, *line), y, 0, 1e-9 * extent, True) else None


def fit_cut(with_edges: Operation, result: pd.Series) -> Replacement | None:
    """For code that, like ``pd.cut``, also returns its edges when given ``retbins=True``."""
    (name, operand), *others = with_edges.operands.items()
    try:
        edges = pd.Index(with_edges.compute_value()[1]).tolist()
        # pandas extends the edge at the open end beyond the data.
        right = bool(edges[-1] <= operand.values.max())
    except Exception:
        return None
    arguments = edges, result.cat.categories.tolist() if is_categorical(result) else None, right
    rows = np.arange(0, len(result), 1 + len(result) // CHECK_ROW_COUNT)
    replay = replace(with_edges, function=lambda names: cut_values(names[name], *arguments))
    is_equal = not others and are_equal(
        run_probe(replay.take_rows(rows)), select_rows({"": result}, rows)
    )
    return Replacement("_cut", name, arguments) if is_equal else None


def fit_table(operation: Operation, result: pd.Series) -> Replacement | None:
    """For code such as a group mean, whose result is constant within the values of an operand."""
    counts = {name: operand.values.nunique() for name, operand in operation.operands.items()}
    for name in sorted(counts, key=counts.__getitem__):
        if counts[name] > len(result) / 2:
            break
        codes, keys = pd.factorize(operation.operands[name].values)
        rows, is_present = np.zeros(len(keys), dtype=int), codes >= 0
        rows[codes[is_present]] = np.flatnonzero(is_present)
        if (find_matches(result.iloc[rows[codes]], result) | ~is_present).all():
            values = result.iloc[rows].astype(object).to_numpy(na_value=None).tolist()
            return Replacement("_look_up", name, (keys.tolist(), values))
    return None


def compute_digest(columns: Iterable[pd.Series]) -> str:
    """Identifies the values of `columns`, and the order of the rows."""
    hashes = sum(pd.util.hash_pandas_object(values, index=False).to_numpy() for values in columns)
    return hashlib.sha256(np.asarray(hashes).tobytes()).hexdigest()
