"""The moments of Gaussian noise under quadratic inequalities, by expectation propagation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, special

from catglm.engine.linalg import compute_cholesky
from catglm.families.family import MIN_POSITIVE, Array

# An inequality that holds by more standard deviations than this is ignored.
_INACTIVE_MARGIN = 4.0
# Added to each constraint's variance, so that linearized constraints are always compatible.
_RELATIVE_SLACK = 1e-3
_DAMPING, _TOLERANCE, _MAX_ITERATIONS = 0.6, 2e-3, 60
_LINEARIZATION_COUNT = 3
# The variances divide by the precision of each site, so that has a floor.
_MIN_SITE_PRECISION = 1e-8


class AffineVectors(NamedTuple):
    """Vectors ``mean + loadings @ noise``, with the shapes (count, rank) and (count, rank, p)."""

    mean: Array
    loadings: Array

    @classmethod
    def from_loadings(cls, loadings: Array, score: Array, adjustment: Array) -> Self:
        """The vectors ``loadings @ (score + [I, adjustment] @ noise)``."""
        return cls(loadings @ score, np.dstack([loadings, loadings @ adjustment]))

    def evaluate(self, noise: Array) -> Array:
        return self.mean + self.loadings @ noise

    def project(self, directions: Array) -> Array:
        """A row for each vector's component along its direction: the mean, then the loadings."""
        loadings = np.einsum("mr,mrp->mp", directions, self.loadings)
        return np.column_stack([(directions * self.mean).sum(axis=1), loadings])


@dataclass(frozen=True, eq=False)
class Inequalities:
    """``|larger|**2 - |smaller|**2 >= threshold``, where None stands for zero vectors."""

    larger: AffineVectors | None
    smaller: AffineVectors | None
    threshold: Array


class _Constraints(NamedTuple):
    """Scalar constraints on ``s = rows @ [1, noise]``.

    Where `rank` is 0, ``s >= 0``. Elsewhere s is the radial component of a vector of that rank,
    whose squared norm is at least `threshold` if that is positive, else at most its negative.
    """

    rows: Array
    rank: Array
    threshold: Array


def condition_noise(
    inequalities: Sequence[tuple[slice, Inequalities]], covariance: Array, observed: Array
) -> tuple[Array, Array]:
    """The mean of N(0, `covariance`) noise under the inequalities, and F, where F'F is the
    covariance that they remove. Each slice has the noise components that its inequalities read.
    """
    size = len(covariance)
    mean, reduction = np.zeros(size), np.zeros((0, size))
    is_curved = any(
        (batch.larger or batch.smaller).mean.shape[1] > 1  # type: ignore[union-attr]
        or (batch.larger and batch.smaller and batch.threshold.any())
        for _, batch in inequalities
    )
    for iteration in range(_LINEARIZATION_COUNT if is_curved else len(inequalities) > 0):
        parts = []
        for span, batch in inequalities:
            # The observed noise fixes the sign of each difference between groups.
            point = observed if iteration == 0 and batch.larger and batch.smaller else mean
            part = _linearize_inequalities(batch, point[span])
            rows = np.zeros((len(part.rows), size + 1))
            rows[:, 0], rows[:, 1:][:, span] = part.rows[:, 0], part.rows[:, 1:]
            parts.append(part._replace(rows=rows))
        constraints = _Constraints(*map(np.concatenate, zip(*parts, strict=True)))
        mean, reduction = _run_expectation_propagation(constraints, covariance)
        if not len(reduction):
            break
    return mean, reduction


def _linearize_inequalities(batch: Inequalities, noise: Array) -> _Constraints:
    """A norm's radial direction at `noise`, or a tangent plane of a difference of two norms."""
    if batch.larger is None or batch.smaller is None:
        vectors = batch.larger or batch.smaller
        assert vectors is not None
        values = vectors.evaluate(noise) + MIN_POSITIVE**0.25
        rows = vectors.project(values / np.linalg.norm(values, axis=1, keepdims=True))
        return _Constraints(rows, np.full(len(rows), values.shape[1]), batch.threshold)
    pairs = list(zip(batch.larger, batch.smaller, strict=True))
    difference = AffineVectors(*(left - right for left, right in pairs))
    total = AffineVectors(*(left + right for left, right in pairs))
    # The inequality is difference . total >= threshold. Move `total` onto its boundary.
    normal, boundary = difference.evaluate(noise), total.evaluate(noise)
    violation = batch.threshold - (normal * boundary).sum(axis=1)
    boundary += normal * (violation / (np.square(normal).sum(axis=1) + MIN_POSITIVE))[:, None]
    rows = total.project(normal) + difference.project(boundary)
    rows[:, 0] -= 2 * batch.threshold
    if normal.shape[1] == 1:  # at a threshold of zero, both factors keep their signs
        rows = np.concatenate([rows, difference.project(normal)[batch.threshold == 0]])
    return _Constraints(rows, np.zeros(len(rows)), np.zeros(len(rows)))


def _run_expectation_propagation(
    constraints: _Constraints, covariance: Array
) -> tuple[Array, Array]:
    """Parallel expectation propagation, with each constraint scaled to unit variance."""
    rows, rank, threshold = constraints
    cross = rows[:, 1:] @ covariance
    variance = np.einsum("mp,mp->m", cross, rows[:, 1:])
    scale = np.maximum(variance * (1 + _RELATIVE_SLACK), MIN_POSITIVE) ** -0.5
    prior, threshold = rows[:, 0] * scale, threshold * scale**2
    radius = np.sqrt(np.abs(threshold))
    inside = radius - np.sqrt(prior**2 + rank - 1)
    margin = np.where(rank == 0, prior, np.where(threshold > 0, np.abs(prior) - radius, inside))
    # A constraint that fails by far more than the noise allows did not decide the selection.
    active = (margin < _INACTIVE_MARGIN) & (margin > -4 * _INACTIVE_MARGIN) & (variance > 0)
    if not active.any():
        return np.zeros(len(covariance)), np.zeros((0, len(covariance)))
    prior, rank, threshold, scale = prior[active], rank[active], threshold[active], scale[active]
    cross = cross[active] * scale[:, None]
    kernel = cross @ rows[active, 1:].T * scale
    np.fill_diagonal(kernel, 1.0)

    identity = np.eye(len(prior))
    precision, shift, mean = np.zeros((3, len(prior)))
    variance = np.ones(len(prior))
    for iteration in range(_MAX_ITERATIONS):
        cavity_variance = 1 / np.maximum(1 / variance - precision, 1.0)
        cavity_mean = cavity_variance * (mean / variance - shift)
        tilted_mean, tilted_variance = _compute_truncated_moments(
            prior + cavity_mean, cavity_variance, rank, threshold
        )
        tilted_mean -= prior
        error = np.abs(tilted_mean - mean) + np.abs(tilted_variance - variance)
        if iteration and error.max() < _TOLERANCE:
            break
        step = _DAMPING / (1 + iteration // 20)
        precision += step * (1 / tilted_variance - 1 / cavity_variance - precision)
        shift += step * (tilted_mean / tilted_variance - cavity_mean / cavity_variance - shift)
        root = np.sqrt(np.maximum(precision, _MIN_SITE_PRECISION))
        factor = compute_cholesky(identity + root[:, None] * kernel * root)
        inverse_factor = linalg.lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        weights = shift - root * (inverse_factor @ (root * (kernel @ shift)) @ inverse_factor)
        mean = kernel @ weights
        inverse_diagonal = np.einsum("ij,ij->j", inverse_factor, inverse_factor)
        variance = np.maximum((1 - inverse_diagonal) / root**2, 1e-8)
    return weights @ cross, inverse_factor * root @ cross


def _compute_truncated_moments(
    mean: Array, variance: Array, rank: Array, threshold: Array
) -> tuple[Array, Array]:
    """The mean and variance under each constraint alone; the variance is capped at `variance`."""
    deviation = np.sqrt(variance)
    standardized, bound = mean / deviation, threshold / variance
    # A half-line is exact for a linear constraint, and the limit in a radial one's far tail.
    sign = np.where(rank == 0, 1.0, np.copysign(1.0, standardized * bound))
    margin = sign * standardized - np.sign(bound) * np.sqrt(np.abs(bound))
    hazard = np.sqrt(2 / np.pi) / special.erfcx(-margin / np.sqrt(2))
    first, second = standardized + sign * hazard, 1 - hazard * (hazard + margin)
    if len(radial := np.flatnonzero(rank)):
        center, bound = standardized[radial], bound[radial]
        below = special.chndtr(np.abs(bound), rank[radial] + [[0], [2], [4]], center**2)
        mass = np.where(bound > 0, 1 - below, below)
        is_stable, (ratio, next_ratio) = mass[0] > 1e-9, mass[1:] / mass[0]
        first[radial[is_stable]] = (center * ratio)[is_stable]
        second[radial[is_stable]] = (ratio + center**2 * (next_ratio - ratio**2))[is_stable]
    return first * deviation, np.clip(second, 1e-4, 1.0) * variance
