"""Whole numbers that stand for labels: the codes of a factor, and the classes of a target."""

import numpy as np
import pandas as pd

from catglm.data.columns import is_numeric, to_floats
from catglm.families.family import MIN_POSITIVE

# Above these counts of distinct values, a target of whole numbers or of labels is not classes.
_MAX_NUMBERED_CLASSES, _MAX_CLASSES = 20, 100
_MAX_TREND_DEGREE = 3


def is_factor_code(values: np.ndarray, targets: np.ndarray) -> bool:
    """Whether `values` number levels from 0 or 1, with no smooth trend in `targets` (columns).

    A trend is a polynomial with a lower BIC than both a constant and a mean for each value.
    """
    distinct = np.unique(values[~np.isnan(values)])
    if not len(distinct) or (distinct % 1).any() or not -1 <= distinct[0] <= 1:
        return False
    if distinct[-1] > 2 * len(distinct):
        return False
    is_known = ~np.isnan(values) & np.isfinite(targets).all(axis=1)
    points, codes, sizes = np.unique(values[is_known], return_inverse=True, return_counts=True)
    if len(points) < 3:
        return True
    targets = targets[is_known] - targets[is_known].mean(axis=0)
    means = pd.DataFrame(targets).groupby(codes).mean().to_numpy()
    within, degrees = (
        np.square(targets - means[codes]).sum(),
        min(len(points) - 2, _MAX_TREND_DEGREE),
    )
    basis = np.vander(points / points[-1], degrees + 1, increasing=True) * np.sqrt(sizes)[:, None]
    weighted = means * np.sqrt(sizes)[:, None]
    explained = np.square(np.linalg.qr(basis)[0].T @ weighted).sum(axis=1).cumsum()
    errors = within + np.append(np.square(weighted).sum() - explained, 0.0)
    column_counts = np.append(np.arange(degrees + 1) + 1, len(points))
    criteria = len(targets) * np.log(np.maximum(errors, 1e-12 * abs(errors[0]) + MIN_POSITIVE))
    return int(np.argmin(criteria + column_counts * np.log(len(targets)))) in (0, degrees + 1)


def encode_classes(target: pd.Series) -> np.ndarray | None:
    """An indicator column for each class, with NaN for a missing one; None if not classes."""
    codes, classes = pd.factorize(target)
    if is_numeric(target):
        if len(classes) > _MAX_NUMBERED_CLASSES or (to_floats(target, "y") % 1 > 0).any():
            return None
    elif len(classes) > _MAX_CLASSES:
        return None
    return np.vstack([np.eye(len(classes)), np.full(len(classes), np.nan)])[codes]


def score_classes(indicators: np.ndarray, factors: pd.DataFrame) -> np.ndarray:
    """Each row's class score: the first principal component of the levels' class shares.

    No score depends on how the classes are numbered.
    """
    is_known = ~np.isnan(indicators[:, 0])
    centered = pd.DataFrame(indicators[is_known] - indicators[is_known].mean(axis=0))
    between = np.zeros((indicators.shape[1],) * 2)
    for _, column in factors[is_known].items():
        levels = centered.groupby(pd.factorize(column)[0])
        between += levels.sum().to_numpy().T @ levels.mean().to_numpy()
    return indicators @ np.linalg.eigh(between)[1][:, -1]
