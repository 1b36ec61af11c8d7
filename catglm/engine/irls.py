"""Penalised Fisher scoring with step halving."""

from typing import NamedTuple

import numpy as np

from catglm.engine.design import DesignOperator
from catglm.engine.sample import Sample
from catglm.errors import ConvergenceError
from catglm.families.family import Array

# Tolerances are on the Newton decrement: the predicted decrease in scaled deviance.
EXACT_TOLERANCE = 1e-14
_CONVERGENCE_TOLERANCE = 1e-8
# A row whose linear predictor changes this much at a negligible decrement is diverging.
_DIVERGENCE_STEP = 0.01


class IrlsResult(NamedTuple):
    """`hessian` is the penalised information before the last step, if it was formed."""

    coef: Array
    hessian: Array | None
    converged: bool
    n_iter: int
    separated: Array | None = None


def fit_irls(
    design: DesignOperator,
    sample: Sample,
    penalty: Array | None = None,
    start: Array | None = None,
    tolerance: float = EXACT_TOLERANCE,
    max_iter: int = 300,
) -> IrlsResult:
    """Minimise deviance + coef' penalty coef. A vector `penalty` is a diagonal matrix."""
    ridge = np.zeros(design.size) if penalty is None else penalty

    def apply_penalty(coef: Array) -> Array:
        return ridge @ coef if ridge.ndim == 2 else ridge * coef

    def evaluate_objective(coef: Array) -> tuple[Array, float]:
        eta = sample.add_offset(design.matvec(coef))
        return eta, float(sample.compute_deviance(eta) + coef @ apply_penalty(coef))

    coef = _compute_initial_step(design, sample, ridge) if start is None else start
    eta, objective = evaluate_objective(coef)
    if not np.isfinite(objective):
        coef = _compute_constant_start(design, sample, ridge)
        eta, objective = evaluate_objective(coef)
    if not np.isfinite(objective):
        raise ConvergenceError(
            "No starting coefficients keep every fitted mean inside the family's range. "
            "Use a link that cannot leave it, such as the log or the logit."
        )

    floor, diverging = 0.0, None
    for n_iter in range(1, max_iter + 1):  # noqa: B007
        score, information = sample.compute_derivatives(eta)
        gradient = design.rmatvec(score) - apply_penalty(coef)
        step, hessian = design.solve(information + floor if floor else information, ridge, gradient)
        decrement = abs(float(gradient @ step)) / _approximate_dispersion(sample, objective)
        if decrement <= tolerance or (sample.family.is_least_squares and np.isfinite(decrement)):
            # A step with a small decrement can be long, and flip the sign of separated rows.
            is_safe = decrement < _CONVERGENCE_TOLERANCE or sample.family.is_least_squares
            if is_safe or evaluate_objective(coef + step)[1] <= objective:
                coef = coef + step
            decrement = 0.0
            break
        if penalty is None and decrement < _CONVERGENCE_TOLERANCE:
            diverging = np.abs(design.matvec(step)) > _DIVERGENCE_STEP
            diverging &= _is_near_bound(1e-4, sample, eta)
            if diverging.any():
                break
        rounding = 1e-13 * (abs(objective) + abs(sample.saturated_term))
        for _ in range(30):
            new_eta, new_objective = evaluate_objective(coef + step)
            if new_objective <= objective + rounding:
                coef, eta, objective = coef + step, new_eta, new_objective
                break
            step = step / 2
        else:
            if floor or decrement < _CONVERGENCE_TOLERANCE:
                break
            # Separated rows have zero information, so the equations are rank deficient.
            floor = 1e-9 * information.mean()
    separated = None
    if penalty is None and not sample.family.is_least_squares:
        separated = _is_near_bound(1e-6 if floor else 1e-10, sample, eta)
        separated |= False if diverging is None else diverging
        separated = separated if separated.any() else None
    return IrlsResult(coef, hessian, decrement < _CONVERGENCE_TOLERANCE, n_iter, separated)


def _approximate_dispersion(sample: Sample, deviance: float) -> float:
    """An approximate dispersion, which makes the tolerance invariant to the response's units."""
    if sample.family.has_fixed_scale:
        return 1.0 if sample.has_fixed_scale else sample.mean_weight
    floor = 1e-12 * abs(sample.mean_response) * sample.mean_weight
    return max(deviance / sample.n_obs, floor, 1e-200)


def _is_near_bound(tolerance: float, sample: Sample, eta: Array) -> Array:
    """Rows at a bound of the response whose mean is within `tolerance` of it."""
    unit = 1.0 if sample.family.is_binomial else abs(sample.mean_response)
    close = np.abs(sample.family.compute_mean(eta) - sample.y) < tolerance * unit
    return close & sample.family.is_at_infinite_bound(sample.y)


def compute_central_mean(sample: Sample) -> float:
    """The mean response, moved off any bound at which a link is infinite."""
    mean, family = sample.mean_response, sample.family
    if family.is_binomial:
        return float(np.clip(mean, 1e-4, 1 - 1e-4))
    if family.is_least_squares or mean > 0:
        return mean
    return float(np.abs(sample.y).mean()) or 0.1


def _compute_initial_step(design: DesignOperator, sample: Sample, ridge: Array) -> Array:
    """One scoring step from means halfway between the responses and their centre."""
    link, centre = sample.family.link, compute_central_mean(sample)
    eta = link((sample.y + centre) / 2)
    eta = np.where(np.isfinite(eta), eta, link(np.array([centre])))
    score, information = sample.compute_derivatives(eta)
    target = information * (eta if sample.offset is None else eta - sample.offset) + score
    return design.solve(information, ridge, design.rmatvec(target))[0]


def _compute_constant_start(design: DesignOperator, sample: Sample, ridge: Array) -> Array:
    """Coefficients of a constant that stays in the link's range under every offset."""
    family = sample.family
    constant = family.link(np.array([compute_central_mean(sample)]))
    weights = sample.weights * family.compute_derivatives(constant, constant).information
    if sample.offset is not None:
        constant = constant - (sample.offset.max() if family.has_log_link else sample.offset.min())
    return design.solve(weights, ridge, design.rmatvec(weights * constant))[0]
