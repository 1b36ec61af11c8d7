"""The estimation rows with a raw variable set to another value, or perturbed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import to_floats
from catglm.engine.sample import Predictors
from catglm.errors import CatglmError
from catglm.estimation.fitted import FittedModel
from catglm.formula.spec import Numeric
from catglm.grouping.coding import Coding

_RELATIVE_STEP = 1e-5


@dataclass(frozen=True, eq=False)
class Scenario:
    """`raw` has the columns that the model reads; `x` and `offset` are computed from them.

    `all_rows` has those columns on all the rows used, whose range bounds each perturbation.
    """

    coding: Coding
    raw: pd.DataFrame
    x: Predictors
    offset: np.ndarray
    all_rows: pd.DataFrame

    @classmethod
    def from_fit(cls, fitted: FittedModel) -> Scenario:
        coding, frame, sample = fitted.coding, fitted.context.frame, fitted.estimate.sample
        spec = coding.spec
        sources = [v.source for term in coding.active_terms for v in spec.get_variables(term)]
        columns = [column for source in (*sources, *spec.offset.terms) for column in source.columns]
        columns += filter(None, spec.offset.arguments.values())
        all_rows = frame.data[list(dict.fromkeys(columns))].iloc[frame.rows].reset_index(drop=True)
        raw = all_rows.iloc[fitted.context.partition.estimation.rows].reset_index(drop=True)
        offset = np.zeros(len(raw)) if fitted.offset is None else fitted.offset
        scenario = cls(coding, raw, sample.x, offset, all_rows)
        scenario._check_rowwise()
        return scenario

    @property
    def factors(self) -> set[int]:
        return {factor for term in self.coding.active_terms for factor in term.factors}

    @property
    def numerics(self) -> dict[int, Numeric]:
        active = sorted({numeric for term in self.coding.active_terms for numeric in term.numerics})
        return {index: self.coding.spec.numerics[index] for index in active}

    def find_numerics(self, column: str) -> dict[int, Numeric]:
        return {i: n for i, n in self.numerics.items() if column in n.source.columns}

    def get_values(self, column: str) -> np.ndarray:
        return to_floats(self.raw[column], column)

    def assign_columns(self, values: Mapping[str, Any]) -> Scenario:
        """A copy with `values` in raw columns, and the derived variables recomputed."""
        raw = self._copy_raw(values)
        codes, numerics = list(self.x.codes), list(self.x.numerics)
        for index in self.factors:
            grouping = self.coding.all_groupings[index]
            if values.keys() & grouping.factor.source.columns:
                levels = grouping.factor.read_codes(raw, "raise", 0)
                _require_defined(levels >= 0, grouping.factor.label)
                codes[index] = np.array(grouping.group_of).take(levels)
        for index, numeric in self.numerics.items():
            if values.keys() & numeric.source.columns:
                numerics[index] = numeric.read_values(raw)
                _require_defined(~np.isnan(numerics[index]), numeric.label)
        x = replace(self.x, codes=tuple(codes), numerics=tuple(numerics))
        offset = self.offset + self._compute_offset(raw) - self._compute_offset(self.raw)
        return replace(self, raw=raw, x=x, offset=offset)

    def assign_group(self, factor: int, group: int) -> Scenario:
        codes = list(self.x.codes)
        codes[factor] = np.full_like(codes[factor], group)
        return replace(self, x=replace(self.x, codes=tuple(codes)))

    def assign_numerics(self, changed: Mapping[int, np.ndarray]) -> Scenario:
        numerics = tuple(changed.get(i, values) for i, values in enumerate(self.x.numerics))
        return replace(self, x=replace(self.x, numerics=numerics))

    def perturb_column(self, column: str) -> tuple[Scenario, Scenario, np.ndarray]:
        """The scenarios one step below and above in `column`, and the distance between them."""
        values, observed = self.get_values(column), to_floats(self.all_rows[column], column)
        low, high = np.nanmin(observed), np.nanmax(observed)
        size = np.full(len(values), np.nanstd(observed) or 1.0)
        if low > 0:  # as for a logarithm, whose curvature grows towards zero
            size = np.where(values > 0, np.minimum(size, values), size)
        step = np.maximum(_RELATIVE_STEP * size, 1e-12 * np.abs(values))
        # A spline is not defined outside the range that it was fitted on.
        in_range = (values >= low) & (values <= high) & (low < high)
        points = [values + fraction * step for fraction in (-1, -0.5, 0, 0.5, 1)]
        points = [np.where(in_range, np.clip(point, low, high), point) for point in points]
        frames = [self._copy_raw({column: point}) for point in points]
        deltas = {
            index: step
            * _compute_derivative(points, [numeric.read_values(frame) for frame in frames])
            for index, numeric in self.find_numerics(column).items()
        }
        offsets = [self._compute_offset(frame)[None] for frame in frames]
        shift = step * _compute_derivative(points, offsets)[0]
        below, above = (
            replace(
                self.assign_numerics({i: self.x.numerics[i] + sign * d for i, d in deltas.items()}),
                offset=self.offset + sign * shift,
            )
            for sign in (-1, 1)
        )
        return below, above, 2 * step

    def _copy_raw(self, values: Mapping[str, Any]) -> pd.DataFrame:
        raw = self.raw.copy(deep=False)
        for column, value in values.items():
            raw[column] = value
        return raw

    def _compute_offset(self, raw: pd.DataFrame) -> np.ndarray:
        """The part of the offset that comes from columns."""
        offset = self.coding.spec.offset
        offset = replace(offset, arguments={k: v for k, v in offset.arguments.items() if v})
        return sum(offset.read_parts(raw, {}).values(), np.zeros(len(raw)))

    def _check_rowwise(self) -> None:
        rows = np.arange(0, len(self.raw), max(2, len(self.raw) // 500))
        for index, numeric in self.numerics.items():
            fitted = self.x.numerics[index][:, rows]
            if numeric.source.column is None and not np.allclose(
                numeric.read_values(self.raw.iloc[rows]),
                fitted,
                rtol=1e-9,
                atol=1e-9 * fitted.std(),
            ):
                raise CatglmError(
                    f"{numeric.label} depends on other rows, so it has no row-wise derivative. "
                    "Put it in a column of the frame, or use center() or scale()."
                )


def _require_defined(defined: np.ndarray, label: str) -> None:
    if not defined.all():
        raise CatglmError(f"{label} is not defined at those values. Choose others with atexog=.")


def _compute_derivative(points: list[np.ndarray], values: list[np.ndarray]) -> np.ndarray:
    """A central difference from five points; one-sided at a boundary or a discontinuity."""
    numerator, denominator = np.zeros_like(values[2]), np.zeros_like(values[2])
    tolerance = 1e-8 * np.ptp(values[2], axis=1, keepdims=True)
    for end, midpoint in ((0, 1), (4, 3)):
        change, half_change = values[end] - values[2], values[midpoint] - values[2]
        distance = points[end] - points[2]
        linear = change * (points[midpoint] - points[2]) / distance
        # A discontinuity lies entirely on one side of the midpoint.
        smooth = np.abs(half_change - linear) <= 0.25 * np.abs(change) + tolerance
        numerator += np.where(smooth, change * np.sign(distance), 0.0)
        denominator += smooth * np.abs(distance)
    return np.where(denominator > 0, numerator / denominator, 0.0)
