"""Predictions for new rows, from their raw columns."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import require_finite
from catglm.engine.design import Design
from catglm.engine.sample import Predictors
from catglm.errors import emit_warning
from catglm.estimation.coefficients import Coefficients, combine_directions
from catglm.estimation.fixed_effects import EffectEstimates


@dataclass(frozen=True, eq=False)
class PredictionRows:
    """`eta` is NaN where a row is incomplete or its mean is not estimable."""

    x: Predictors
    design: Design
    eta: np.ndarray


def build_prediction_rows(
    coefficients: Coefficients,
    effects: EffectEstimates | None,
    data: pd.DataFrame,
    unseen: str,
    offsets: dict[str, Any],
) -> PredictionRows:
    """Build the design of `data`. `offsets` may replace its `offset` and `exposure`."""
    coding = coefficients.coding
    x, incomplete = coding.read_predictors(data, unseen)
    design = Design.build(coding.layout, x)
    eta = design.matvec(coefficients.coef)
    for name, values in coding.spec.offset.read_parts(data, offsets).items():
        require_finite(values, name)
        eta += values
    effect_changes = None
    if effects is not None:
        totals, effect_changes = effects.compute_row_totals(coding.spec, data, unseen)
        eta, incomplete = eta + totals, incomplete | np.isnan(totals)
    inestimable = find_dependent_rows(coefficients.aliases, coefficients, x, design, effect_changes)
    inestimable &= ~incomplete
    if inestimable.any():
        consequence = (
            "The omitted coefficients were taken as zero."
            if unseen == "largest"
            else "They are NaN; unseen='largest' takes the omitted coefficients as zero."
        )
        emit_warning(
            f"{inestimable.sum():,} rows lie in a cell or level that had no estimation rows, so "
            f"the model cannot estimate their mean. {consequence}"
        )
    eta[incomplete if unseen == "largest" else incomplete | inestimable] = np.nan
    return PredictionRows(x, design, eta)


def find_dependent_rows(
    directions: np.ndarray,
    coefficients: Coefficients,
    x: Predictors,
    design: Design,
    effect_changes: np.ndarray | None = None,
) -> np.ndarray:
    """Which rows' predictions change as the coefficients move along any of `directions`.

    `effect_changes` is the accompanying change of each row's fixed effects.
    """
    if not directions.shape[1] and effect_changes is None:
        return np.zeros(x.n_rows, dtype=bool)
    combination = combine_directions(directions)
    magnitudes = replace(x, numerics=tuple(np.abs(values) for values in x.numerics))
    bound = Design.build(coefficients.coding.layout, magnitudes).matvec(np.abs(combination))
    if effect_changes is None:
        return np.abs(design.matvec(combination)) > 1e-7 * bound
    # The effects are of order 1 along their null direction, and solved less accurately.
    return np.abs(design.matvec(combination) + effect_changes) > 1e-5 * (bound + 1)
