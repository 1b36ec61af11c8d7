"""Held-out rows and the scores that Grasp and Binarize give models on them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catglm import limits
from catglm.engine.design import Design
from catglm.engine.restrict import UnrestrictedFit
from catglm.engine.sample import Sample
from catglm.errors import CatglmError, DataError, require_choice, require_count
from catglm.families.family import MIN_POSITIVE, Array
from catglm.search.problem import GroupingState, Problem

Score = str | Callable[..., float]

# A candidate whose scaled training deviance exceeds the minimum by this much is not scored.
TRAINING_MARGIN = 6.0
# Held-out rows times columns: up to this, every candidate is scored on the rows themselves.
_MAX_EXACT_SCORING_ENTRIES = 1e5
# Bounds on the count of refitted restart results, and on refits * rows * columns**2.
_MIN_REFITS, _MAX_REFITS, _REFIT_OPERATIONS = 5, 25, 3e8


def check_settings(restarts: int, score: Score, holdout: float, folds: int | None) -> None:
    require_count("restarts", restarts, maximum=limits.RESTARTS)
    if not callable(score):
        require_choice("score", score, ("deviance", "accuracy", "rmse"))
    if not isinstance(holdout, float) or not 0 < holdout < 1:
        raise CatglmError(f"holdout must be a fraction such as 0.2, not {holdout!r}.")
    if folds is not None:
        require_count("folds", folds, 2, limits.FOLDS)


def build_folds(problem: Problem, holdout: float, folds: int | None) -> list[tuple[Sample, Sample]]:
    """Training and held-out rows. Clusters are not split; frequency weights are."""
    sample, rng = problem.sample, problem.create_rng(1)
    fractions = np.array([holdout, 1 - holdout] if folds is None else [1 / folds] * folds)
    clusters = problem.clusters
    units = np.arange(len(sample.y)) if clusters is None else np.unique(clusters, False, True)[1]
    if clusters is not None and units.max() + 1 < max(5, len(fractions)):
        clusters, units = None, np.arange(len(sample.y))
    if sample.n_obs < len(fractions):
        raise DataError(
            f"{sample.n_obs:g} rows are too few to hold some out and learn groups. "
            "Give groups=, or n_groups=None for the one-hot model."
        )
    if sample.counts is not None and clusters is None:
        counts = sample.counts.astype(np.int64)
        sizes = np.diff(_compute_boundaries(fractions, int(counts.sum())), prepend=0)
        fold_counts = []
        for size in sizes[: folds or 1]:
            fold_counts.append(_draw_counts(rng, counts, size))
            counts = counts - fold_counts[-1]
        return [
            (_reweight_sample(sample, sample.counts - d), _reweight_sample(sample, d))
            for d in fold_counts
        ]
    n_units = int(units.max()) + 1
    boundaries = _compute_boundaries(fractions, n_units)
    fold_index = np.searchsorted(boundaries, rng.permutation(n_units), side="right")[units]
    masks = (fold_index == k for k in range(folds or 1))
    return [
        (sample.take_rows(np.flatnonzero(~m)), sample.take_rows(np.flatnonzero(m))) for m in masks
    ]


def _compute_boundaries(fractions: Array, total: int) -> Array:
    """The end index of each fold, with at least one unit in each."""
    parts = np.arange(1, len(fractions) + 1)
    ends = np.round(fractions.cumsum() * total)
    return np.clip(ends, parts, total - len(fractions) + parts).astype(int)


def _draw_counts(rng: np.random.Generator, counts: Array, size: int) -> Array:
    if counts.sum() < 10**9:  # numpy's limit for exact draws
        return rng.multivariate_hypergeometric(counts, size)
    return rng.binomial(counts, size / counts.sum())


def _reweight_sample(sample: Sample, counts: Array) -> Sample:
    rows = np.flatnonzero(counts)
    return sample.take_rows(rows, counts[rows].astype(float))


def compute_losses(score: Score, rows: Sample, eta: Array) -> Array:
    """The score of each row of `eta` as a loss: lower is better, and invalid means are worst."""
    deviance = np.fmin(rows.compute_deviance(eta), np.inf)  # NaN becomes infinite
    if score == "deviance":
        return deviance
    mean, total = rows.family.compute_mean(eta), rows.weights.sum()
    if score == "rmse":
        loss = np.sqrt((rows.y - mean) ** 2 @ rows.weights / total)
    elif score == "accuracy":
        if not rows.family.is_binomial:
            raise CatglmError("score='accuracy' needs a binomial model. Use 'deviance' or 'rmse'.")
        # Accuracy ties often; deviance, scaled to less than one row, decides.
        error_weight = np.where(mean > 0.5, 1 - rows.y, rows.y) @ rows.weights
        loss = error_weight + 0.01 * rows.weights.min() * deviance / (deviance + total)
    else:
        assert callable(score)
        is_unweighted = rows.counts is None and rows.precision is None
        options = {} if is_unweighted else {"sample_weight": rows.weights}
        loss = np.array(
            [
                -float(score(rows.y, predicted, **options)) if valid else np.inf
                for predicted, valid in zip(mean, np.isfinite(deviance), strict=True)
            ]
        )
    return np.where(np.isfinite(deviance) & ~np.isnan(loss), loss, np.inf)


@dataclass(frozen=True, eq=False)
class Fold:
    """An unrestricted training fit, and the held-out rows that score its restricted fits."""

    training_fit: UnrestrictedFit
    held_out: Sample
    score: Score

    @cached_property
    def design(self) -> Design:
        return Design.build(self.training_fit.layout, self.held_out.x)

    @cached_property
    def is_nearly_quadratic(self) -> bool:
        """Whether the score is a deviance that its expansion describes: not near separation."""
        fit, sample = self.training_fit, self.training_fit.sample
        if self.score != "deviance" or not np.isfinite(self.quadratic_expansion[0]):
            return False
        if sample.family.is_least_squares:
            return True
        null_eta = sample.family.link(np.full(len(sample.y), sample.mean_response))
        return bool(sample.compute_deviance(fit.eta) > 0.2 * sample.compute_deviance(null_eta))

    @cached_property
    def _requires_exact_scoring(self) -> bool:
        """False only where the quadratic expansion is exact, or accurate and much faster."""
        fit = self.training_fit
        is_small = len(self.held_out.y) * fit.layout.size <= _MAX_EXACT_SCORING_ENTRIES
        return (is_small and not fit.sample.family.is_least_squares) or not self.is_nearly_quadratic

    def compute_eta(self, coef: Array) -> Array:
        return self.held_out.add_offset(self.design.matvec(coef))

    def compute_exact_losses(self, coefs: Array) -> Array:
        batch = max(1, (1 << 21) // len(self.held_out.y))
        if len(coefs) <= batch:
            return compute_losses(self.score, self.held_out, self.compute_eta(coefs))
        batches = range(0, len(coefs), batch)
        return np.concatenate([self.compute_exact_losses(coefs[i : i + batch]) for i in batches])

    def compute_losses(self, coefs: Array) -> Array:
        """Losses of unrestricted coefficient vectors (rows); on large data, to second order."""
        if self._requires_exact_scoring:
            return self.compute_exact_losses(coefs)
        value, gradient, curvature = self.quadratic_expansion
        change = coefs - self.training_fit.coef
        return value + ((change @ curvature - 2 * gradient) * change).sum(axis=1)

    @cached_property
    def quadratic_expansion(self) -> tuple[float, Array, Array]:
        """The held-out deviance, score and information at the training fit."""
        eta = self.compute_eta(self.training_fit.coef)
        score, information = self.held_out.compute_derivatives(eta)
        value = float(self.held_out.compute_deviance(eta))
        return value, self.design.rmatvec(score), self.design.compute_gram(information)


def rank_losses(losses: Array) -> Array:
    """Indices from best to worst. Losses equal but for rounding keep their order."""
    scale = np.abs(losses[np.isfinite(losses)]).min(initial=np.inf)
    rounded = np.round(losses / (scale + MIN_POSITIVE), 10) if scale < np.inf else losses
    return np.argsort(rounded, kind="stable")


def select_best_state(
    approximate_losses: Mapping[GroupingState, float],
    compute_exact_loss: Callable[[GroupingState], float],
    n_rows: int,
    n_columns: int,
) -> GroupingState:
    """The state with the minimum exact loss, among the best by `approximate_losses`."""
    states = list(approximate_losses)
    refit_count = int(_REFIT_OPERATIONS / (n_rows * max(n_columns, 10) ** 2))
    refit_count = min(max(refit_count, _MIN_REFITS), _MAX_REFITS)
    ranking = rank_losses(np.array(list(approximate_losses.values())))
    shortlist = [states[i] for i in ranking[:refit_count]]
    if len(shortlist) == 1:
        return shortlist[0]
    return shortlist[rank_losses(np.array([compute_exact_loss(state) for state in shortlist]))[0]]
