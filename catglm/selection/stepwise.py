"""Stepwise selection of terms along the path of R's `step`, with moves pruned by lower bounds."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.estimate import fit_estimate
from catglm.engine.layout import Term
from catglm.engine.sample import MIN_DISPERSION_DF, Sample
from catglm.errors import CatglmError, ConvergenceError, DataError, require_choice
from catglm.estimation.criteria import compute_minus_twice_loglike
from catglm.families.family import MIN_POSITIVE, Array
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping
from catglm.search.family_parameter import fit_search_family
from catglm.search.submodels import Submodel, Submodels
from catglm.selection.design_effects import compute_term_dispersions
from catglm.selection.scope import StepwiseScope

# A candidate is refitted at the final tolerance only if it is within the margin of the best.
_COARSE_TOLERANCE, _REFIT_MARGIN, _FINAL_TOLERANCE = 1e-3, 0.05, 1e-10
# Criteria this close are tied, and the earlier move is selected.
_TIE_TOLERANCE = 1e-7


class _PathStep(NamedTuple):
    """A model on the path, reached by adding or dropping `term`.

    `cost` is the criterion's penalty for all its coefficients.
    """

    term: int | None
    terms: list[int]
    fit: Submodel
    rank: int
    cost: float
    criterion: float


@dataclass(frozen=True)
class StepwiseOptions:
    """The arguments of `Results.step`, which documents them."""

    criterion: str
    direction: str
    keep: Any


class TermSelection(NamedTuple):
    """`selected` and `movable` index the searched coding's active terms. `movable` are the terms
    that one more step could add or drop; `cost` has, for each, the deviance that the criterion
    charges per coefficient.
    """

    coding: Coding
    history: pd.DataFrame
    selected: list[int]
    movable: list[int]
    cost: Array


def select_terms(
    coding: Coding,
    sample: Sample,
    covariance: CovarianceEstimator,
    options: StepwiseOptions,
    kept: list[Term],
) -> TermSelection:
    """Search the terms of `coding`, except `kept`, on the rows of `sample` and `covariance`."""
    criterion, direction = str(options.criterion).lower(), options.direction
    require_choice("criterion", criterion, ("aic", "bic"))
    require_choice("direction", direction, ("both", "backward", "forward"))
    scope = StepwiseScope(coding, kept)
    start = scope.required if direction == "forward" else list(range(len(scope.terms)))
    if not start:
        raise CatglmError(
            "A forward search starts from the intercept, which this formula lacks. Name a term "
            "to start from in keep=, or use direction='both'."
        )
    sample = fit_search_family(sample.apply_groupings(coding.maps), scope.terms)
    penalty = 2.0 if criterion == "aic" else math.log(sample.n_obs)
    records = []
    search = _StepwiseSearch(scope, sample, penalty, direction)
    if covariance.is_robust or sample.family.is_quasi:
        search.apply_design_effects(coding, covariance, start)
    for step in search.iterate_steps(start):
        label = ""
        if step.term is not None:
            name = coding.spec.format_term(scope.terms[step.term])
            label = f"{'+' if step.term in step.terms else '-'} {name}"
        records.append((label, int(sample.n_obs) - step.rank, step.fit.deviance, step.criterion))
    history = pd.DataFrame(records, columns=["Step", "Resid. Df", "Resid. Dev", criterion.upper()])
    history.insert(1, "Df", history["Resid. Df"].diff())
    history.insert(2, "Deviance", history["Resid. Dev"].diff().abs())
    selected = replace(coding, terms=tuple(scope.terms[t] for t in sorted(step.terms)))
    movable = scope.list_drops(step.terms) + scope.list_additions(step.terms)
    cost = search.penalties[movable] * search.estimate_dispersion(step)
    return TermSelection(_collapse_unused_groupings(selected), history, step.terms, movable, cost)


def _collapse_unused_groupings(coding: Coding) -> Coding:
    """A grouped factor that is in no term has one group, like one that the search dropped."""
    used = {factor for term in coding.terms for factor in term.factors}
    groupings = {
        f: grouping if f in used else Grouping(grouping.factor, (0,) * len(grouping.group_of))
        for f, grouping in coding.groupings.items()
    }
    return replace(coding, groupings=groupings)


class _StepwiseSearch:
    def __init__(
        self, scope: StepwiseScope, sample: Sample, penalty: float, direction: str
    ) -> None:
        self.scope, self.sample, self.direction = scope, sample, direction
        self.penalties = np.full(len(scope.terms), penalty)  # for each coefficient of a term
        # Other families have a likelihood that each model maximizes over the dispersion.
        self.has_fixed_dispersion = sample.family.has_fixed_scale or sample.family.is_quasi
        self.fixed_dispersion = 1.0
        self.models = Submodels(scope.terms, sample)
        # The last refit of each term's move. No model within its columns has a lower deviance.
        self.refits: dict[int, tuple[Array, float]] = {}

    def apply_design_effects(
        self, coding: Coding, covariance: CovarianceEstimator, start: list[int]
    ) -> None:
        """Scale the deviance by the largest model's dispersion, and each term's penalty by its
        design effect where that exceeds 1. If that model is saturated, use the `start` terms.
        """
        sample = self.sample.convert_trial_counts()
        if sample.n_obs - sample.absorbed_df - self._compute_rank(slice(None)) < MIN_DISPERSION_DF:
            fit = self.models.fit_columns(self._get_columns(start), None, _COARSE_TOLERANCE)
            self.fixed_dispersion = sample.estimate_dispersion(fit.eta, self._compute_rank(start))
            return
        estimate = fit_estimate(coding.layout, self.sample)
        dispersion = self.fixed_dispersion = sample.estimate_dispersion(estimate.eta, estimate.rank)
        if not self.has_fixed_dispersion:
            dispersion = max(estimate.scale, MIN_POSITIVE)
        effects = compute_term_dispersions(estimate, covariance, self.scope) / dispersion
        self.penalties *= np.fmax(effects, 1.0)

    def _get_columns(self, terms: list[int] | slice) -> Array:
        return self.models.membership[terms].any(axis=0)

    def _compute_rank(self, terms: list[int] | slice) -> int:
        columns = self._get_columns(terms)
        return self.models.compute_ranks(columns, np.zeros((0, len(columns)), dtype=bool))[0]

    def iterate_steps(self, terms: list[int]) -> Iterator[_PathStep]:
        columns, rank = self._get_columns(terms), self._compute_rank(terms)
        fit = self.models.fit_columns(columns, None, _FINAL_TOLERANCE)
        # Terms follow their margins, so a column's first term is the one that adds it.
        owners = self.models.membership.argmax(axis=0)[columns]
        step = self._build_step(None, terms, fit, rank, rank * self.penalties[owners].mean())
        exact = rank >= self.sample.n_obs and not self.sample.family.has_fixed_scale
        if exact or not math.isfinite(step.criterion):
            raise DataError(
                f"The starting model, with {rank:,} coefficients, has no finite AIC on the "
                f"{self.sample.n_obs:,.0f} selection rows, as when it fits them "
                "exactly. Use direction='forward', or fewer terms."
            )
        visited = set()  # aliased terms with unequal penalties could form a cycle
        while True:
            yield step
            visited.add(frozenset(step.terms))
            next_step = self._find_next_step(step)
            # Where moves are ranked at a fixed dispersion, the best can still raise the criterion.
            if next_step is None or frozenset(next_step.terms) in visited:
                return
            if next_step.rank != step.rank and not next_step.criterion < step.criterion:
                return
            step = next_step

    def _build_step(
        self, term: int | None, terms: list[int], fit: Submodel, rank: int, cost: float
    ) -> _PathStep:
        sample, deviance = self.sample, fit.deviance
        if sample.family.is_quasi:
            loss = deviance / self.fixed_dispersion
        elif sample.family.has_fixed_scale:
            loss = compute_minus_twice_loglike(sample, deviance, fit.eta) / self.fixed_dispersion
        else:
            # R's gamma and inverse Gaussian likelihoods would read the weights as counts.
            normalized = sample.normalize_weights()
            loss = compute_minus_twice_loglike(normalized, deviance / sample.mean_weight, fit.eta)
        return _PathStep(term, terms, fit, rank, cost, loss + cost)

    def _find_next_step(self, step: _PathStep) -> _PathStep | None:
        drops = self.scope.list_drops(step.terms) if self.direction != "forward" else []
        additions = self.scope.list_additions(step.terms) if self.direction != "backward" else []
        terms = drops + additions
        moves = self.models.list_moves(step.terms, terms)
        changes = self.models.compute_ranks(step.fit.columns, moves)[1]
        if len(aliased := np.flatnonzero(changes[: len(drops)] == 0)):
            # As in R, the last term that the others span is dropped first.
            move = int(aliased[-1])
            columns = step.fit.columns ^ moves[move]
            start = self.models.bound_moves(step.fit, moves[[move]]).starts[0]
            fit = self.models.fit_columns(columns, start, _FINAL_TOLERANCE)
        elif best_move := self._select_move(step, terms, moves, changes):
            move, fit = best_move
        else:
            return None
        next_terms = self.scope.toggle_term(step.terms, terms[move])
        cost = step.cost + self.penalties[terms[move]] * changes[move]
        return self._build_step(terms[move], next_terms, fit, step.rank + int(changes[move]), cost)

    def _select_move(
        self, step: _PathStep, terms: list[int], moves: Array, changes: Array
    ) -> tuple[int, Submodel] | None:
        """Refit moves in order of their lower bounds, until none can improve the criterion."""
        starts, lower_bounds = self.models.bound_moves(step.fit, moves)
        targets = step.fit.columns ^ moves
        for move, term in enumerate(terms):
            columns, deviance = self.refits.get(term, (None, 0.0))
            if deviance > lower_bounds[move] and not (targets[move] > columns).any():
                lower_bounds[move] = deviance
        loss, costs = self._build_loss(step), self.penalties[terms] * changes
        bounds = np.where(changes == 0, np.inf, loss(lower_bounds) + costs)
        best_move, best_value = None, loss(step.fit.deviance)
        for move in bounds.argsort(kind="stable").tolist():
            if not bounds[move] < best_value + _COARSE_TOLERANCE:
                break
            # Under complete separation, equally large drops all tie at a deviance of zero.
            # So only an earlier move can still replace a best move that fits exactly.
            is_exact = best_move is not None and best_move[1].deviance < _TIE_TOLERANCE
            is_tied = is_exact and bounds[move] > best_value - _TIE_TOLERANCE
            if best_move is not None and is_tied and move > best_move[0]:
                continue
            # A warm start with separated rows on the wrong side is worse than a cold start.
            gap = loss(self.models.compute_deviance(starts[move])) - loss(lower_bounds[move])
            start = starts[move] if gap < 20 else None
            try:
                fit = self.models.fit_columns(targets[move], start, _COARSE_TOLERANCE)
                if loss(fit.deviance) + costs[move] < best_value + _REFIT_MARGIN:
                    fit = self.models.fit_columns(fit.columns, fit.coef, _FINAL_TOLERANCE)
            except ConvergenceError:
                continue
            scale = self.fixed_dispersion
            if not self.has_fixed_dispersion:
                scale = fit.deviance / self.sample.n_obs
            self.refits[terms[move]] = fit.columns, fit.deviance - _REFIT_MARGIN * scale
            value = loss(fit.deviance) + costs[move]
            is_earlier = best_move is not None and move < best_move[0]
            if value < best_value + (_TIE_TOLERANCE if is_earlier else -_TIE_TOLERANCE):
                best_move, best_value = (move, fit), value
        return best_move

    def estimate_dispersion(self, step: _PathStep) -> float:
        """The deviance that equals one unit of the criterion near `step`."""
        sample = self.sample
        if self.has_fixed_dispersion:
            return self.fixed_dispersion
        if sample.family.is_gaussian:
            return step.fit.deviance / sample.n_obs
        return sample.compute_pearson_chi2(step.fit.eta) / max(sample.n_obs - step.rank, 1)

    def _build_loss(self, step: _PathStep) -> Callable[[Any], Any]:
        """Deviance on the scale of the criterion, as in R's `drop1` and `add1`."""
        if self.sample.family.is_gaussian:
            return lambda deviance: self.sample.n_obs * np.log(deviance)
        dispersion = self.estimate_dispersion(step)
        return lambda deviance: deviance / dispersion
