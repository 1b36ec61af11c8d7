"""The estimates of a formula's fixed effects, which predictions need."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from catglm.engine.absorption import fit_with_effects
from catglm.engine.design import Design
from catglm.engine.within import Projection
from catglm.estimation.coefficients import combine_directions
from catglm.estimation.fitted import FittedModel
from catglm.formula.spec import FormulaSpec


@dataclass(frozen=True, eq=False)
class EffectEstimates:
    """For each fixed effect, the `values` of its levels: NaN for those without rows.

    `largest` has the most frequent levels. Adding `null_direction` to the values, and
    `combine_directions` of the aliases to the coefficients, changes no fitted mean.
    """

    values: list[np.ndarray]
    null_direction: list[np.ndarray]
    largest: list[int]

    @classmethod
    def from_fit(cls, fitted: FittedModel) -> Self:
        """The effects given the reported coefficients; a formula's own are fitted on all rows."""
        coefficients, frame = fitted.coefficients, fitted.context.frame
        sample = fitted.estimate.sample
        if frame.syntax.fixed_effects and sample.n_obs < frame.sample.n_obs:
            sample = frame.sample.apply_groupings(fitted.coding.maps)
        absorbed = sample.absorbed
        assert absorbed is not None
        design = Design.build(fitted.coding.layout, sample.x)
        offset = sample.add_offset(design.matvec(coefficients.coef))
        if sample is fitted.estimate.sample:
            linear = fitted.estimate.eta - offset
        else:
            no_columns = design.select_columns(np.arange(0))
            linear = fit_with_effects(no_columns, replace(sample, offset=offset))[1]
        projection = Projection(absorbed, np.ones(len(linear)))
        values = projection.fit_effects(linear)
        # Levels in disconnected sets have a null direction of their own, which this one includes.
        direction = np.random.default_rng(0).uniform(-1, 1, len(values))
        change = design.matvec(combine_directions(coefficients.aliases))
        direction -= projection.fit_effects(change + projection.indicators.matvec(direction))
        sizes = projection.indicators.rmatvec(np.ones(len(linear)))
        values[sizes == 0] = np.nan
        starts = np.cumsum(absorbed.n_levels)[:-1]
        largest = [int(part.argmax()) for part in np.split(sizes, starts)]
        return cls(np.split(values, starts), np.split(direction, starts), largest)

    def compute_row_totals(
        self, spec: FormulaSpec, data: pd.DataFrame, unseen: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The effects' sum in each new row (NaN if one is unknown), and that of the direction."""
        totals, changes = np.zeros((2, len(data)))
        for index, effect in enumerate(spec.fixed_effects):
            codes = effect.read_codes(data, unseen, self.largest[index])
            totals += np.append(self.values[index], np.nan)[codes]
            changes += np.append(self.null_direction[index], 0.0)[codes]
        return totals, changes

    def build_series(self, spec: FormulaSpec) -> dict[str, pd.Series]:
        """See `Results.get_fixed_effects`."""
        effects = {}
        for effect, values in zip(spec.fixed_effects, self.values, strict=True):
            series = pd.Series(values, effect.build_index(), name=effect.name).dropna()
            is_mixed = series.index.inferred_type in ("mixed", "mixed-integer")
            is_mixed &= series.index.nlevels == 1
            effects[effect.name] = series.sort_index(
                key=(lambda i: i.map(str)) if is_mixed else None
            )
        first, *others = effects
        for name in others:
            effects[first] += effects[name].iloc[0]
            effects[name] -= effects[name].iloc[0]
        return effects
