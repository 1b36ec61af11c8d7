"""Average predictions at every level of a large factor, from a few passes over the rows.

Within a cell of the variables that a factor interacts with, a level only shifts the linear
predictor. The average is a smooth function of that shift, so it is interpolated.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.interpolate import BarycentricInterpolator

from catglm.engine.layout import FactorColumns

# The nodes of the first interpolant, and the passes that it takes to accept it.
_INITIAL_NODES, MIN_PASSES = 17, 33
_RELATIVE_TOLERANCE, _ROUNDING = 1e-9, 1e-14


class Estimand(NamedTuple):
    """An average, its gradient in the coefficients, and the same gradient on the link scale.

    `effect_gradient` is the gradient in the fixed effects, if there are any.
    """

    value: float
    gradient: np.ndarray
    linear: np.ndarray
    effect_gradient: np.ndarray

    def subtract(self, other: Estimand, span: float = 1.0) -> Estimand:
        return Estimand._make((a - b) / span for a, b in zip(self, other, strict=True))


def interpolate_level_means(
    average: Callable[[float, int], Estimand],
    patterns: np.ndarray,
    columns: FactorColumns,
    coef: np.ndarray,
) -> Iterator[Estimand]:
    """The estimand of each level.

    `patterns` has the distinct rows of the last level's columns. `average(shift, index)` gives
    the part of that level's estimand from the rows of one pattern, with their predictor shifted.
    """
    level_count = int(columns.level.max()) + 1
    # A reference has no column; its index points past the coefficients.
    indices = np.full((level_count, columns.n_slots), len(coef))
    indices[columns.level, columns.slot] = columns.columns
    effects = np.append(coef, 0.0)[indices]
    shared = np.setdiff1d(np.arange(len(coef)), columns.columns)
    used = np.append(shared, indices[-1])

    def evaluate(index: int, shift: float) -> np.ndarray:
        value, gradient, linear, effect_gradient = average(shift, index)
        return np.concatenate([[value], gradient[used], linear[used], effect_gradient])

    totals = sum(
        _interpolate_at_shifts(partial(evaluate, index), (effects - effects[-1]) @ pattern)
        for index, pattern in enumerate(patterns)
    )
    for level, row in enumerate(np.asarray(totals)):
        gradients = np.zeros((2, len(coef) + 1))
        gradients[:, np.append(shared, indices[level])] = row[1 : 2 * len(used) + 1].reshape(2, -1)
        yield Estimand(row[0], gradients[0, :-1], gradients[1, :-1], row[2 * len(used) + 1 :])


def _interpolate_at_shifts(
    evaluate: Callable[[float], np.ndarray], shifts: np.ndarray
) -> np.ndarray:
    """A row of `evaluate` for each shift. Chebyshev nodes double until they predict the next."""
    distinct, inverse = np.unique(shifts, return_inverse=True)
    center, radius = (distinct[-1] + distinct[0]) / 2, np.ptp(distinct) / 2
    count, values = _INITIAL_NODES, None
    while 2 * count - 1 < len(distinct):
        nodes = np.cos(np.linspace(0, np.pi, 2 * count - 1))
        if values is None:
            values = np.array([evaluate(center + radius * node) for node in nodes[::2]])
        added = np.array([evaluate(center + radius * node) for node in nodes[1::2]])
        if not (np.isfinite(values).all() and np.isfinite(added).all()):
            break
        error = np.abs(_evaluate_polynomial(nodes[::2], values, nodes[1::2]) - added)
        count, values = len(nodes), np.insert(values, np.arange(1, count), added, axis=0)
        magnitudes = np.abs(values).max(axis=0)
        if (error <= _RELATIVE_TOLERANCE * magnitudes + _ROUNDING * magnitudes.max()).all():
            return _evaluate_polynomial(nodes, values, (shifts - center) / radius)
    return np.array([evaluate(shift) for shift in distinct])[inverse]


def _evaluate_polynomial(nodes: np.ndarray, values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Subtracting the first row keeps a constant column exact."""
    return BarycentricInterpolator(nodes, values - values[0], rng=0)(points) + values[0]
