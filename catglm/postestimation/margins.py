"""Marginal effects by counterfactual prediction, with delta-method errors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.covariance.heteroskedastic import HeteroskedasticCovariance
from catglm.data.columns import is_numeric
from catglm.engine.codes import is_nested
from catglm.engine.design import Design
from catglm.engine.sample import AbsorbedFactors
from catglm.errors import CatglmError, require_choice, suggest_name
from catglm.estimation.coefficients import NOT_ESTIMABLE
from catglm.estimation.fitted import FittedModel
from catglm.formula.spec import Factor
from catglm.postestimation.counterfactual import Scenario
from catglm.postestimation.level_means import MIN_PASSES, Estimand, interpolate_level_means

METHODS = {"dydx": "dy/dx", "eyex": "d(lny)/d(lnx)", "dyex": "dy/d(lnx)", "eydx": "d(lny)/dx"}
_MAX_VALUES = 100  # the maximum for a nonnumeric column that is not a factor
# Gradients with a smaller fraction of nonzero entries are multiplied as a sparse matrix.
_MAX_SPARSE_DENSITY = 0.03


class Effects(NamedTuple):
    """`withheld_reasons` says for each effect why it has no standard error, or is None."""

    names: list[str]
    values: np.ndarray
    cov: np.ndarray
    withheld_reasons: list[str | None]
    df: np.ndarray | float  # of their t distributions


def compute_marginal_effects(
    fitted: FittedModel, at: str, method: str, atexog: Any, dummy: bool, count: bool
) -> Effects:
    """See `Results.get_margeff`."""
    require_choice("at", at, ("overall", "mean", "median", "zero"))
    require_choice("method", method, METHODS)
    observed = Scenario.from_fit(fitted)
    estimator = _EffectEstimator(fitted, observed, at, method, dummy, count)
    effects = dict(estimator.iterate_effects(estimator.build_baseline(atexog)))
    fit = fitted.coefficients
    values = np.array([effect.value for effect in effects.values()])
    gradients = np.array([f.gradient for f in effects.values()]).reshape(len(values), len(fit.coef))
    gradients, effect_cov = _profile_fixed_effects(fitted, gradients, list(effects.values()))
    # An average of bounded changes has a limit under separation; the other effects do not.
    bounded = at == "overall" and method.startswith("dy")
    linear = np.array([f.linear for f in effects.values()]).reshape(gradients.shape)
    is_sparse = np.count_nonzero(gradients) < _MAX_SPARSE_DENSITY * gradients.size
    loadings = sparse.csr_array(gradients) if is_sparse else gradients
    cov = loadings @ (loadings @ fit.cov).T
    reasons = fit.get_withheld_reasons(
        gradients, False, linear if bounded else None, cov.diagonal()
    )
    for index, reason in enumerate(reasons):
        if not np.isfinite(values[index]):
            reasons[index], values[index] = "the prediction is not defined there", np.nan
        elif not gradients[index].any():  # the formula itself fixes this effect
            reasons[index] = None
        elif reason == NOT_ESTIMABLE:
            reasons[index] = "it needs a cell, or a change in one variable alone, that no row shows"
            values[index] = np.nan
    if method.startswith("ey"):  # the log of a mean that tends to zero is infinite
        follows = np.abs(gradients @ fit.divergent) > 1e-3 * np.abs(linear @ fit.divergent)
        is_infinite = follows.any(axis=1) & np.isinf(fit.compute_combinations(linear))
        values[is_infinite] *= np.inf
    withheld = np.array([reason is not None for reason in reasons], dtype=bool)
    cov += effect_cov
    cov[withheld] = cov[:, withheld] = np.nan
    return Effects(list(effects), values, cov, reasons, fit.compute_df(gradients))


def _profile_fixed_effects(
    fitted: FittedModel, gradients: np.ndarray, estimands: list[Estimand]
) -> tuple[np.ndarray, np.ndarray | float]:
    """The gradients with the effects refitted, and the covariance that their own noise adds."""
    estimate, projection = fitted.estimate, fitted.estimate.basis.projection
    stack = np.array([estimand.effect_gradient for estimand in estimands])
    if projection is None or not stack.any():
        return gradients, 0.0
    influence = projection.indicators.matvec(projection.solver.solve(stack))
    design = Design.build(estimate.layout, estimate.sample.x)
    changes = [design.rmatvec(projection.weights * row) for row in influence]
    cov = fitted.covariance.compute_meat(Design.from_array(influence), estimate)
    return gradients - changes, cov + _compute_nested_covariance(fitted, influence)


def _compute_nested_covariance(fitted: FittedModel, influence: np.ndarray) -> np.ndarray | float:
    """The covariance from effects that are nested in the clusters, with the rows independent.

    Their scores sum to zero in each cluster, so the clustered covariance omits them. An error
    that all rows of a level share is part of that level's effect.
    """
    estimate, clusters = fitted.estimate, fitted.covariance.clusters.values()
    absorbed, projection = estimate.sample.absorbed, estimate.basis.projection
    assert absorbed is not None and projection is not None
    nested = AbsorbedFactors((), (), 0)
    for codes, level_count in zip(absorbed.codes, absorbed.n_levels, strict=True):
        if any(is_nested(codes, cluster_codes) for cluster_codes in clusters):
            nested = nested.append_factor(codes, level_count)
    if not nested.codes:
        return 0.0
    projection = replace(projection, absorbed=nested)
    design = Design.from_array(np.array([projection.compute_fitted(row) for row in influence]))
    return HeteroskedasticCovariance("HC1", use_correction=True).compute_meat(design, estimate)


@dataclass(frozen=True, eq=False)
class _EffectEstimator:
    fitted: FittedModel
    observed: Scenario
    at: str
    method: str
    dummy: bool
    count: bool

    def build_baseline(self, atexog: Any) -> Scenario:
        """The rows with `at` and `atexog` applied."""
        rows, weights = self.observed, self._weights
        if not isinstance(atexog, Mapping | None):
            raise CatglmError("atexog must be a dict by column name, such as {'age': 40}.")
        for column in (atexog or {}).keys() - set(rows.raw.columns):
            raise CatglmError(
                f"atexog names {column!r}, which the model does not read. "
                f"{suggest_name(column, rows.raw.columns)}"
            )
        if any(np.ndim(value) for value in (atexog or {}).values()):
            raise CatglmError("atexog takes one value per column. Call get_margeff once for each.")
        centers = {}
        if self.at != "overall":
            for column in rows.raw.columns:
                if self._is_numeric(column):
                    centers[column] = _compute_center(rows.get_values(column), weights, self.at)
        if self.at in ("median", "zero"):
            for factor in rows.factors:
                mode = np.bincount(rows.x.codes[factor], weights).argmax()
                rows = rows.assign_group(factor, int(mode) if self.at == "median" else 0)
        return rows.assign_columns(centers | dict(atexog or {}))

    def iterate_effects(self, rows: Scenario) -> Iterator[tuple[str, Estimand]]:
        """The effect of each raw variable, in the order of the terms."""
        spec, visited = rows.coding.spec, set[str]()
        variables = {v.label: v for t in rows.coding.active_terms for v in spec.get_variables(t)}
        for variable in variables.values():
            column = variable.source.column
            if isinstance(variable, Factor):
                if column is None or variable.is_binned or not self._is_shared(column, variable):
                    yield from self._contrast_groups(rows, spec.factors.index(variable))
                    continue
            elif column is None and self._is_indicator(index := spec.numerics.index(variable)):
                ones = np.ones((1, rows.x.n_rows))
                one, zero = (rows.assign_numerics({index: value * ones}) for value in (1, 0))
                yield variable.label, self._predict_mean(one).subtract(self._predict_mean(zero))
                continue
            for name in variable.source.columns:
                if name not in visited:
                    visited.add(name)
                    yield from self._vary_column(rows, name)

    def _vary_column(self, rows: Scenario, column: str) -> Iterator[tuple[str, Estimand]]:
        if not self._is_numeric(column):
            yield from self._contrast_values(rows, column)
            return
        values = self.observed.get_values(column)
        binary = bool(np.isin(values, (0, 1)).all())
        if binary and (self.dummy or self.observed.raw[column].dtype.kind == "b"):
            one, zero = (self._predict_mean(rows.assign_columns({column: v})) for v in (1.0, 0.0))
            yield column, one.subtract(zero)
        elif self.count and not binary and (values % 1 == 0).all():
            up, down = (rows.assign_columns({column: rows.get_values(column) + d}) for d in (1, -1))
            yield column, self._predict_mean(up).subtract(self._predict_mean(down), 2.0)
        else:
            yield column, self._compute_slope(rows, column)

    def _contrast_groups(self, rows: Scenario, factor: int) -> Iterator[tuple[str, Estimand]]:
        grouping = rows.coding.all_groupings[factor]
        means = self._predict_group_means(rows, factor, grouping.n_groups)
        reference = next(means)
        for label, mean in zip(grouping.labels[1:], means, strict=True):
            yield f"{grouping.factor.label}[T.{label}]", mean.subtract(reference)

    def _predict_group_means(self, rows: Scenario, factor: int, count: int) -> Iterator[Estimand]:
        columns = rows.coding.layout.get_factor_columns(factor)
        if columns.n_slots * MIN_PASSES < count:
            design, eta = self._compute_eta(rows.assign_group(factor, count - 1))
            eta, weights = self._pool_rows(eta), self._weights
            # Each row's values in the last group's columns; a linear average needs their means.
            cells = design.select_columns(columns.columns[columns.level == count - 1]).to_array()
            if self.at == "mean" or self._is_linear:
                cells = (weights @ cells)[None]
            patterns, pattern_of = np.unique(cells, axis=0, return_inverse=True)

            def average(shift: float, pattern: int) -> Estimand:
                mask = pattern_of == pattern
                return self._average_rows(design, eta + shift * mask, weights * mask)

            if len(patterns) * MIN_PASSES < count:
                coef = self.fitted.coefficients.coef
                return interpolate_level_means(average, patterns, columns, coef)
        return (self._predict_mean(rows.assign_group(factor, group)) for group in range(count))

    def _contrast_values(self, rows: Scenario, column: str) -> Iterator[tuple[str, Estimand]]:
        """For labels that other variables are computed from, so that a group's members differ."""
        factor = self._find_factor(column)
        values = [*(factor.levels if factor else pd.Categorical(rows.all_rows[column]).categories)]
        if factor is None and len(values) > _MAX_VALUES:
            raise CatglmError(
                f"{column!r} is not a number and has {len(values):,} values, too many to compare. "
                "Put what the formula computes from it in a column of the frame."
            )
        first = values.pop(factor.reference or 0 if factor else 0)
        reference = self._predict_mean(rows.assign_columns({column: first}))
        for value in values:
            effect = self._predict_mean(rows.assign_columns({column: value})).subtract(reference)
            yield f"{factor.label if factor else column}[T.{value}]", effect

    def _predict_mean(self, rows: Scenario) -> Estimand:
        design, eta = self._compute_eta(rows)
        return self._average_rows(design, self._pool_rows(eta), self._weights)

    def _average_rows(self, design: Design, eta: np.ndarray, weights: np.ndarray) -> Estimand:
        value, slope = self._compute_response(eta)
        gradient, linear = design.rmatvec(weights * slope), design.rmatvec(weights)
        return Estimand(weights @ value, gradient, linear, self._sum_by_effect(weights * slope))

    def _sum_by_effect(self, values: np.ndarray) -> np.ndarray:
        projection = self.fitted.estimate.basis.projection
        return np.zeros(0) if projection is None else projection.indicators.rmatvec(values)

    def _compute_slope(self, rows: Scenario, column: str) -> Estimand:
        *sides, span = rows.perturb_column(column)
        (design, eta), (below, lower), (above, upper) = map(self._compute_eta, (rows, *sides))
        per_unit = (rows.get_values(column) if self.method.endswith("ex") else 1.0) / span
        eta, change = self._pool_rows(eta), self._pool_rows((upper - lower) * per_unit)
        slope, weights = self._compute_response(eta)[1], self._weights
        step = 1e-5 * (1.0 if self._is_scale_free else np.maximum(np.abs(eta), 1e-100))
        slope_above, slope_below = (self._compute_response(eta + h)[1] for h in (step, -step))
        curvature = (slope_above - slope_below) / (2 * step)
        gradient, linear = (
            above.rmatvec(factors) - below.rmatvec(factors)
            for factors in (weights * per_unit * slope, weights * per_unit)
        )
        loadings = weights * curvature * change
        gradient += design.rmatvec(loadings)
        return Estimand(weights @ (slope * change), gradient, linear, self._sum_by_effect(loadings))

    def _compute_eta(self, rows: Scenario) -> tuple[Design, np.ndarray]:
        design = Design.build(rows.coding.layout, rows.x)
        return design, design.matvec(self.fitted.coefficients.coef) + rows.offset

    def _pool_rows(self, values: np.ndarray) -> np.ndarray:
        """At the mean, every row has the average of the design's columns."""
        return np.full(len(values), self._weights @ values) if self.at == "mean" else values

    def _compute_response(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean or its log, and the slope of that in `eta`."""
        family = self.fitted.estimate.sample.family
        mean, slope = family.compute_mean(eta), family.compute_mean_derivative(eta)
        return (np.log(mean), slope / mean) if self.method.startswith("ey") else (mean, slope)

    @property
    def _is_scale_free(self) -> bool:
        """Whether the linear predictor is independent of the response's units (no power link)."""
        return not hasattr(self.fitted.estimate.sample.family.link, "power")

    @property
    def _is_linear(self) -> bool:
        """Whether the response of `_compute_response` is the linear predictor itself."""
        family = self.fitted.estimate.sample.family
        return family.has_log_link if self.method.startswith("ey") else family.is_least_squares

    @cached_property
    def _weights(self) -> np.ndarray:
        weights = self.fitted.estimate.sample.weights
        return weights / weights.sum()

    def _find_factor(self, column: str) -> Factor | None:
        factors = (self.observed.coding.spec.factors[f] for f in self.observed.factors)
        return next((f for f in factors if f.source.column == column and not f.is_binned), None)

    def _is_numeric(self, column: str) -> bool:
        rows = self.observed
        read = rows.find_numerics(column) and is_numeric(rows.raw[column])
        return bool(read) and self._find_factor(column) is None

    def _is_shared(self, column: str, factor: Factor) -> bool:
        rows = self.observed
        others = [rows.coding.spec.factors[f] for f in rows.factors]
        shared = any(other != factor and column in other.source.columns for other in others)
        return shared or bool(rows.find_numerics(column))

    def _is_indicator(self, index: int) -> bool:
        """Whether a numeric is a threshold on numeric columns, such as ``I(age > 60)``."""
        rows = self.observed
        numeric, values = rows.numerics[index], rows.x.numerics[index]
        columns = numeric.source.columns
        if len(values) > 1 or not np.isin(values, (0, 1)).all():
            return False
        if not all(map(self._is_numeric, columns)):
            return False
        return all((rows.perturb_column(c)[1].x.numerics[index] == values).all() for c in columns)


def _compute_center(values: np.ndarray, weights: np.ndarray, at: str) -> float:
    known = np.flatnonzero(~np.isnan(values))
    values, weights = values[known], weights[known] / weights[known].sum()
    if at != "median":
        return float(weights @ values) if at == "mean" else 0.0
    order = values.argsort()
    middle = np.searchsorted(weights[order].cumsum(), [0.5 - 1e-9, 0.5 + 1e-9])
    return float(values[order[middle]].mean())
