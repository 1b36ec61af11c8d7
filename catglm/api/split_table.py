"""`split_table`: the two-group splits of one factor, scored as a tree scores them."""

from typing import Any

import numpy as np
import pandas as pd

from catglm import limits
from catglm.data.columns import (
    align_values,
    is_categorical,
    is_numeric,
    require_finite,
    require_nonnegative,
    to_floats,
)
from catglm.data.levels import EncodedColumn, check_spelling, encode_levels, find_level_order
from catglm.engine.linalg import limit_blas_threads
from catglm.errors import (
    CatglmError,
    DataError,
    LimitError,
    format_values,
    require_choice,
    require_count,
)
from catglm.families.family import build_family
from catglm.families.registry import resolve_family
from catglm.formula.variables import to_list
from catglm.search.impurity import CRITERIA, Impurity

# The size limit of the allocated tables: splits by levels, and splits by classes.
_MAX_ENTRIES = 30_000_000
_CLASS_CRITERIA = ("gini", "entropy")


def split_table(
    y: Any,
    factor: Any,
    criterion: str = "sse",
    ordered: Any = False,
    *,
    weights: Any = None,
    family: Any = None,
    top: int | None = None,
) -> pd.DataFrame:
    """The splits of a factor's levels into two groups, best first.

    An ordered factor has its K - 1 cuts. An unordered one has all ``2**(K-1) - 1`` splits up to
    16 levels, and beyond that the K - 1 cuts of its levels sorted by mean response, which hold
    the best split unless there are more than two classes.

    Parameters
    ----------
    y, factor : Series, array or list
        Series are aligned by index, and rows with a missing value are left out. Numbers in
        `factor` are labels, and so are those in `y` under "gini" and "entropy".
    criterion : {"sse", "gini", "entropy", "deviance"}
        The children's total squared error or deviance, or their size-weighted mean Gini
        impurity or entropy (in bits).
    ordered : bool or list
        True for category or numeric order, or the levels from lowest to highest.
    weights : Series, array or list, optional
    family : str or statsmodels family, optional
        For "deviance". By default multinomial for labels and two-valued responses, Poisson for
        counts, and Gaussian for other numbers.
    top : int, optional
        The maximum number of splits to return.

    Returns
    -------
    DataFrame
        `left` and `right` (tuples of levels; the first level is on the left), `score`, and its
        `reduction` from that of the unsplit rows.
    """
    require_choice("criterion", criterion, CRITERIA)
    if top is not None:
        require_count("top", top)
    if family is not None and criterion != "deviance":
        raise CatglmError("family= applies only to criterion='deviance'. Leave it out.")
    response, encoded, row_weights = _read_inputs(y, factor, weights)
    is_text = any(isinstance(level, str) for level in encoded.levels)
    if not isinstance(ordered, (bool, np.bool_)) and ordered is not None:
        order = find_level_order(encoded.levels, to_list(ordered), "factor")
        encoded, ordered = encoded.reorder_levels(order), True
    elif ordered and is_text and not is_categorical(_to_series(factor, "factor")):
        raise DataError(
            "factor is plain text, so its order is not known. List its levels from lowest to "
            f"highest: ordered=[{format_values(encoded.levels)}]."
        )
    with limit_blas_threads():
        impurity = _build_impurity(criterion, family, response, encoded, row_weights)
        return _build_table(impurity, encoded.levels, bool(ordered), top, criterion)


def _build_table(
    impurity: Impurity, levels: list[Any], ordered: bool, top: int | None, criterion: str
) -> pd.DataFrame:
    is_exhaustive = not ordered and len(levels) <= limits.ENUMERATED_LEVELS
    if not (ordered or is_exhaustive or impurity.is_sortable):
        raise LimitError(
            f"With more than two classes every split must be evaluated, and factor has "
            f"{len(levels):,} levels where the limit is {limits.ENUMERATED_LEVELS}. Merge rare "
            "levels, give an order, or split one class against the rest."
        )
    splits = impurity.list_all_splits() if is_exhaustive else impurity.list_cuts(ordered)
    best = splits.scores.argsort(kind="stable")[:top]
    if len(best) * len(levels) > _MAX_ENTRIES:
        raise LimitError(
            f"{len(best):,} splits of {len(levels):,} levels are too many to tabulate. "
            f"Pass top={_MAX_ENTRIES // len(levels)} or less."
        )
    labels = np.fromiter(levels, dtype=object, count=len(levels))
    left, right = [], []
    for split in best.tolist():
        sides = sorted(splits.get_sides(split), key=np.ndarray.min)
        left.append(tuple(labels[sides[0]].tolist()))
        right.append(tuple(labels[sides[1]].tolist()))
    divisor = impurity.totals[:, 0].sum() if criterion in _CLASS_CRITERIA else 1.0
    scores = np.maximum(splits.scores[best], 0.0) / divisor
    reduction = np.maximum(impurity.unsplit_impurity / divisor - scores, 0.0)
    return pd.DataFrame({"left": left, "right": right, "score": scores, "reduction": reduction})


def _to_series(values: Any, name: str) -> pd.Series:
    values = values.to_pandas() if hasattr(values, "to_pandas") else values
    is_list = isinstance(values, (list, tuple, range))
    if not is_list and np.ndim(values) != 1:
        raise DataError(f"{name} must hold one value a row: a Series, an array or a list.")
    return pd.Series(values, dtype=object).infer_objects() if is_list else pd.Series(values)


def _read_inputs(y: Any, factor: Any, weights: Any) -> tuple[pd.Series, EncodedColumn, np.ndarray]:
    """The complete rows of positive weight, with only the levels that occur in them."""
    inputs = {"y": y, "factor": factor} | ({} if weights is None else {"weights": weights})
    columns = {name: _to_series(values, name) for name, values in inputs.items()}
    if len({len(column) for column in columns.values()}) > 1:
        lengths = ", ".join(f"{name} has {len(column):,}" for name, column in columns.items())
        raise DataError(f"The numbers of rows differ: {lengths}. Give one value a row in each.")
    indexed = [name for name, values in inputs.items() if isinstance(values, pd.Series)]
    for name in indexed:
        columns[name] = align_values(inputs[name], inputs[indexed[0]].to_frame(), name)
    response, encoded = columns["y"], encode_levels(columns["factor"], "factor")
    row_weights = to_floats(columns.get("weights", pd.Series(1.0, response.index)), "weights")
    require_nonnegative(row_weights, "weights")
    observed = response.notna() if is_numeric(response) else encode_levels(response, "y").codes >= 0
    usable = np.asarray(observed) & (encoded.codes >= 0) & (row_weights > 0)
    encoded = EncodedColumn(encoded.codes[usable], encoded.levels).drop_unused_levels()
    if len(encoded.levels) < 2:
        raise DataError(
            f"factor needs two levels, but its complete rows have {len(encoded.levels)}."
        )
    check_spelling(encoded.levels, "factor")
    return response[usable], encoded, row_weights[usable]


def _build_impurity(
    criterion: str, family: Any, response: pd.Series, encoded: EncodedColumn, weights: np.ndarray
) -> Impurity:
    is_binary, numeric = response.nunique() <= 2, is_numeric(response)
    as_classes = criterion == "deviance" and family is None and (is_binary or not numeric)
    if as_classes or criterion in _CLASS_CRITERIA:
        return Impurity.from_classes(criterion, _tabulate_classes(response, encoded, weights))
    if is_binary and not numeric:
        response = pd.Series(encode_levels(response, "y").drop_unused_levels().codes)
    y = to_floats(response, "y")
    require_finite(y, "y")
    if criterion == "sse" or (family is None and ((y < 0) | (y % 1 > 0)).any()):
        return Impurity.from_response(None, encoded.codes, y, weights)
    family = build_family(resolve_family("poisson" if family is None else family))
    is_too_low = y.min() <= 0 if family.requires_positive_response else y.min() < 0
    if (is_too_low and not family.is_gaussian) or (family.is_binomial and y.max() > 1):
        raise DataError(
            f"y spans {y.min():g} to {y.max():g}, outside the range of the {family.name} family. "
            "Choose another family=."
        )
    return Impurity.from_response(family, encoded.codes, y, weights)


def _tabulate_classes(y: pd.Series, encoded: EncodedColumn, weights: np.ndarray) -> np.ndarray:
    """Sum `weights` into a (levels, classes) table."""
    classes = encode_levels(y, "y").drop_unused_levels()
    shape = len(encoded.levels), len(classes.levels)
    is_continuous = shape[1] > 2 and any(isinstance(label, float) for label in classes.levels)
    if is_continuous or shape[1] * max(shape[0], 2**limits.ENUMERATED_LEVELS) > _MAX_ENTRIES:
        raise DataError(
            f"y has {shape[1]:,} different values ({format_values(classes.levels, 3)}), which are "
            "not class labels. For a numeric response use criterion='sse'."
        )
    cells = np.ravel_multi_index((encoded.codes, classes.codes), shape)
    return np.bincount(cells, weights, shape[0] * shape[1]).reshape(shape)
