"""The one-hot model with a ridge for each term, its strength estimated from the data.

A nominal factor is a random effect and an ordinal one a random walk. Every level has its own
column, so no level is the reference.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catglm import limits
from catglm.engine.design import Design
from catglm.engine.indexed_blocks import IndexedColumnBlock
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Layout, build_cell_blocks
from catglm.engine.linalg import invert_positive
from catglm.engine.restrict import UnrestrictedFit
from catglm.families.family import MIN_POSITIVE, Array
from catglm.search.problem import Problem

# Strengths, in observations: the initial value, and the range.
_INITIAL_STRENGTH, _MIN_STRENGTH, _MAX_STRENGTH = 4.0, 1e-6, 1e7
_MIN_POOLED_NUMERICS = 5
_POOL_COUNT = 1000
# The weight of the typical variance in each term's, in degrees of freedom.
_POOLING_DF = 1.5
# The fraction of the variance between a random walk's ends that its trend explains.
_TREND_FRACTION = 0.9
_REFERENCE_RIDGE = 1e-4


@dataclass(frozen=True, eq=False)
class SmoothedFit:
    fit: UnrestrictedFit
    covariance: Array  # of the coefficients, at unit scale
    dispersion: float


class _Prior(NamedTuple):
    span: slice
    structure: Array


def fit_smoothed(problem: Problem, for_prediction: bool = False) -> SmoothedFit:
    """Alternate a scoring step with Fellner and Schall's update of the strengths.

    `for_prediction` adds a trend to each random walk and pools the strengths. The standardised
    numeric columns then share one more ridge, if there are enough of them to estimate it from.
    """
    sample = problem.sample
    orders = {f: target.chain for f, target in problem.targets.items() if target.order is not None}
    layout = Layout(build_cell_blocks(problem.terms), sample.x.n_levels, sample.x.widths)
    layout.check_coefficient_limit(
        "The one-hot model that shrink=True starts from",
        "Group more factors, or use fewer interactions.",
        limits.SEARCH_COEFFICIENTS,
    )
    design, unit = Design.build(layout, sample.x), problem.unit_information
    priors = [
        _Prior(
            span,
            _build_prior(
                span, [orders.get(f) for f in block.factors], block.numerics, for_prediction
            ),
        )
        for block, _, span in layout
        if block.factors
    ]
    spans = [span for block, _, span in layout if block.numerics and not block.factors]
    if (
        for_prediction
        and spans
        and (width := spans[-1].stop - spans[0].start) >= _MIN_POOLED_NUMERICS
    ):
        priors.append(_Prior(slice(spans[0].start, spans[-1].stop), np.eye(width)))
    strengths = np.full(len(priors), _INITIAL_STRENGTH * unit)

    def build_penalty(strengths: Array) -> Array:
        penalty = np.diag(problem.build_ridge(layout, 0.0))
        for (span, structure), strength in zip(priors, strengths, strict=True):
            penalty[span, span] = strength * structure
        return penalty

    def update_strengths(strengths: Array, coef: Array, covariance: Array) -> tuple[Array, float]:
        """New strengths, and the degrees of freedom that the fit used."""
        traces = np.array([np.vdot(covariance[s, s], matrix) for s, matrix in priors])
        degrees = [len(matrix) for _, matrix in priors] - strengths * traces
        squares = np.array([coef[s] @ matrix @ coef[s] for s, matrix in priors])
        degrees, squares = np.maximum(degrees, 1e-8), np.maximum(squares, MIN_POSITIVE)
        if for_prediction and priors:
            typical = np.exp(np.average(np.log(squares / degrees), weights=np.minimum(degrees, 1)))
            degrees, squares = degrees + _POOLING_DF, squares + _POOLING_DF * typical
        estimates = dispersion * degrees / squares
        df_model = layout.size - strengths @ traces
        return np.clip(estimates, _MIN_STRENGTH * unit, _MAX_STRENGTH * unit), df_model

    # Where an inverse costs less than a pass over the rows, update more often between passes.
    extra_updates = 2 if layout.size**3 < max(1e7, 1e3 * len(sample.y)) else 0
    coef, df_model = None, min(layout.size, sample.n_obs / 2)
    for _ in range(30):
        penalty = build_penalty(strengths)
        fit = fit_irls(design, sample, penalty, coef, max_iter=1)
        assert fit.hessian is not None
        covariance = invert_positive(fit.hessian)
        eta = sample.add_offset(design.matvec(fit.coef))
        dispersion = sample.estimate_dispersion(eta, problem.build_layout().size, df_model)
        if problem.clusters is not None:
            score = sample.compute_derivatives(eta).score
            sums = _sum_cluster_scores(design, score, problem.clusters)
            by_factor = [layout.get_factor_columns(f).columns for f in problem.targets]
            columns = np.unique(np.concatenate(by_factor))
            dispersion = max(dispersion, _compute_design_effect(sums, covariance, penalty, columns))
        if coef is not None and (fit.coef - coef) @ fit.hessian @ (fit.coef - coef) < dispersion:
            break
        coef, rhs = fit.coef, fit.hessian @ fit.coef
        strengths, df_model = update_strengths(strengths, coef, covariance)
        for _ in range(extra_updates):
            trial_covariance = invert_positive(fit.hessian - penalty + build_penalty(strengths))
            coef = trial_covariance @ rhs
            strengths, df_model = update_strengths(strengths, coef, trial_covariance)
    assert fit.hessian is not None
    onehot_fit = UnrestrictedFit(layout, design, sample, penalty, fit.coef, fit.hessian)
    # Pearson's ratio falls far below 1 only where the response is nearly deterministic. The ridge
    # then shrinks every cost, and a scale of 1 would merge levels with distinct effects.
    if sample.family.is_binomial and sample.precision is None and dispersion == 1:
        ratio = sample.compute_pearson_chi2(onehot_fit.eta) / max(sample.n_obs - df_model, 1.0)
        dispersion = float(np.clip(4 * ratio, 0.1, 1.0))
    return SmoothedFit(onehot_fit, covariance, dispersion)


def _sum_cluster_scores(design: Design, score: Array, clusters: Array) -> Array:
    """Each cluster's score. Independent clusters may be pooled, which bounds the memory."""
    pools = IndexedColumnBlock(np.arange(_POOL_COUNT), clusters % _POOL_COUNT + 1, None)
    return design.compute_cross_products(pools, score)


def _compute_design_effect(sums: Array, covariance: Array, penalty: Array, columns: Array) -> float:
    """The clustered variance of some coefficients over their model-based one at unit scale."""
    cross_covariance = covariance[:, columns]
    whitened = cross_covariance @ invert_positive(cross_covariance[columns])
    degrees = len(columns) - np.vdot(penalty @ cross_covariance, whitened)
    return float(np.vdot(sums @ cross_covariance, sums @ whitened) / max(degrees, 1e-6))


def _build_prior(
    span: slice, orders: list[Array | None], numerics: Collection[int], has_trend: bool
) -> Array:
    """The prior's precision at unit strength: squared steps for a lone ordinal factor."""
    size = span.stop - span.start
    if len(orders) > 1 or numerics or orders[0] is None:
        return np.eye(size)
    steps = np.diff(np.eye(size)[orders[0]], axis=0)
    in_chain, length = np.isin(np.arange(size), orders[0]), len(orders[0])
    # The constant identifies the mean.
    precision = steps.T @ steps + np.outer(in_chain, in_chain) / length
    if not has_trend or length < 2:  # a floating level varies as much as the whole walk
        return precision + np.diag(~in_chain) / length
    precision -= _TREND_FRACTION * np.outer(steps.sum(axis=0), steps.sum(axis=0)) / len(steps)
    # At unit strength, the levels vary as much as those of a nominal factor.
    variance = (
        np.trace(invert_positive(precision + np.diag(~in_chain))) - size + length - 1
    ) / len(steps)
    return precision * variance + np.diag(~in_chain)


def build_reference(problem: Problem, smoothed: SmoothedFit) -> SmoothedFit:
    """The fit, with next to no ridge, whose response is the mean that `smoothed` predicts.

    A grouping's cost under it is the expected increase in deviance on new rows, and the grouped
    coefficients are those whose predictions are nearest to the smoothed model's.
    """
    fit = smoothed.fit
    ridge = np.diag(problem.build_ridge(fit.layout, _REFERENCE_RIDGE))
    sample = replace(fit.sample, y=fit.sample.family.compute_mean(fit.eta))
    fit = replace(fit, sample=sample, penalty=ridge, hessian=fit.hessian - fit.penalty + ridge)
    return SmoothedFit(fit, invert_positive(fit.hessian), smoothed.dispersion)
