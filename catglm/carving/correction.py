"""The carved estimate: the split estimate, averaged over the noise that keeps the selection."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from catglm.carving.events import SelectionEvent
from catglm.carving.randomization import Randomization, SelectionNoise
from catglm.carving.truncation import condition_noise
from catglm.engine.design import concatenate_designs
from catglm.estimation.coefficients import Coefficients
from catglm.estimation.two_stage import TwoStageFit, find_loaded_rows

# A correction is dropped if it moves no coefficient by this many standard errors, and raises no
# variance by this fraction.
_NEGLIGIBLE_SHIFT, _NEGLIGIBLE_VARIANCE = 0.03, 0.02
# The length of an `unmeasured` direction, in standard errors of the largest coefficient on it.
_UNMEASURED_LENGTH = 1e3
_MIN_PROBABILITY = 1e-8


def exclude_fixed_selection(
    fit: TwoStageFit, draw: Randomization
) -> tuple[TwoStageFit, Coefficients]:
    """Estimate without the selection rows that are fixed.

    Rows that are required to identify a coefficient are restored, and its error is withheld.
    """
    if not draw.fixed.any():
        return fit, fit.coefficients
    reduced = _fit_subset(fit, draw, draw.fixed)
    estimate, is_excluded = reduced.second_stage.estimate, draw.fixed & (draw.selected > 0)
    directions = np.hstack([estimate.basis.aliases, estimate.divergent])
    is_needed = _find_contradicted_rows(reduced)
    if directions.size:
        is_needed |= find_loaded_rows(reduced.design, directions, fit.sample)
    if not (is_needed & is_excluded).any():
        return reduced, reduced.coefficients
    restored = _fit_subset(fit, draw, draw.fixed & ~(is_needed & is_excluded))
    coefficients = restored.coefficients
    full = np.zeros((len(fit.is_protected), directions.shape[1]))
    full[~fit.is_protected] = directions
    if not directions.size:
        change = coefficients.coef - reduced.coefficients.coef
        full = np.eye(len(change))[:, change**2 > coefficients.cov.diagonal()]
    reason = "it depends on a few rows that also chose the groups"
    return restored, withhold_errors(coefficients, full, reason)


def _fit_subset(fit: TwoStageFit, draw: Randomization, fixed: np.ndarray) -> TwoStageFit:
    subset, multipliers = draw.build_estimation_subset(fixed)
    return replace(fit, subset=subset, multipliers=multipliers)


def _find_contradicted_rows(fit: TwoStageFit) -> np.ndarray:
    """The binomial rows whose response a nearly separated estimate makes impossible."""
    sample = fit.sample
    if not sample.family.is_binomial:
        return np.zeros(len(sample.y), dtype=bool)
    mean = sample.family.compute_mean(fit.complete_estimate.eta)
    return (
        np.minimum(np.where(sample.y > 0, mean, 1), np.where(sample.y < 1, 1 - mean, 1))
        < _MIN_PROBABILITY
    )


def withhold_errors(
    coefficients: Coefficients, directions: np.ndarray, reason: str
) -> Coefficients:
    """Withhold the error of every combination that changes along the directions (columns)."""
    errors = np.sqrt(np.abs(coefficients.cov.diagonal()))[:, None]
    lengths = np.where(directions != 0, errors / np.abs(directions), 0.0).max(axis=0)
    directions = directions * np.where(lengths > 0, lengths, 1.0) * _UNMEASURED_LENGTH
    if coefficients.unmeasured is not None:
        directions = np.hstack([coefficients.unmeasured, directions])
    return replace(coefficients, unmeasured=directions, unmeasured_reason=reason)


def correct_for_selection(
    fit: TwoStageFit,
    coefficients: Coefficients,
    noise: SelectionNoise,
    events: Sequence[SelectionEvent],
    corrects_protected: bool,
) -> Coefficients:
    """Subtract the expected noise of the split estimate given `events`, and add its variance.

    Unless `corrects_protected`, the protected coefficients are an offset that stays as it is.
    """
    draw = noise.randomization
    designs, matrices = zip(*fit.influence[: 2 if corrects_protected else 1], strict=True)
    loadings = np.hstack(matrices) / (1 - draw.fraction)
    shift, added = np.zeros(len(loadings)), np.zeros((len(loadings),) * 2)
    if events := [event for event in events if event.inequalities]:
        parts = [*(event.design for event in events), *designs]
        design = concatenate_designs(parts)
        bounds = list(accumulate((event.design.size for event in events), initial=0))
        inequalities = [
            (slice(*span), batch)
            for event, span in zip(events, pairwise(bounds), strict=True)
            for batch in event.inequalities
        ]
        covariance, observed = noise.compute_covariance(design), noise.compute_observed(design)
        if fit.protection is not None and corrects_protected and draw.fixed.any():
            flags = [*(event.is_within for event in events), False, True]
            is_within = np.repeat(flags, [part.size for part in parts])
            within = noise.replace_fixed_residuals(fit.protection.estimate)
            fixed_covariance = within.compute_covariance(design, fixed=True)
            covariance += fixed_covariance * np.outer(is_within, is_within)
        mean, reduction = condition_noise(inequalities, covariance, observed)
        root = reduction[:, bounds[-1] :] @ loadings.T
        shift, added = loadings @ mean[bounds[-1] :], root.T @ root
    shift[coefficients.infinite & (np.abs(shift) > 1)] = 0.0  # these have no linear expansion
    if _is_negligible(shift, added, coefficients.cov):
        return coefficients
    return replace(coefficients, coef=coefficients.coef - shift, cov=coefficients.cov + added)


def _is_negligible(shift: np.ndarray, added: np.ndarray, cov: np.ndarray) -> bool:
    """Bounds every combination of coefficients, so that no reference level or origin matters."""
    changes = np.outer(shift, shift) / _NEGLIGIBLE_SHIFT**2, added / _NEGLIGIBLE_VARIANCE
    variance = np.abs(cov.diagonal())
    if not added.any() or any((change.diagonal() > variance).any() for change in changes):
        return not added.any()
    scale = np.sqrt(np.outer(*[np.where(variance > 0, variance, 1.0)] * 2))
    precision = np.linalg.pinv(cov / scale, hermitian=True) / scale
    return all(np.vdot(precision, change) <= 1 for change in changes)
