"""The step after every method: it enforces the constraints and removes cuts due to outliers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catglm.engine.codes import renumber_codes, take_first_by_code
from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Term
from catglm.engine.restrict import SEARCH_TOLERANCE
from catglm.errors import CatglmError
from catglm.families.family import MIN_POSITIVE, Array, Derivatives
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.level_scores import MIN_GROUP_COST, LevelScores
from catglm.search.prepare import add_marginal_terms, standardize_numerics
from catglm.search.problem import Method, Outcome, Problem
from catglm.search.regions import find_best_groups

_MAX_ROUNDS = 4
# On a longer chain, Fuse's random walk penalizes a sharp step more than its criterion states.
# With fewer rows a level, that penalty guards against noise.
_MAX_SMOOTHED_CHAIN, _MIN_LEVEL_ROWS = 32, 10
# In observations; they keep empty and separated groups finite.
_RIDGE, _LEAST_SQUARES_RIDGE = 0.01, 1e-5
# The most interaction coefficients of a level that affect its group.
_MAX_RANK = 16


class InfeasibleError(CatglmError):
    """No grouping of the factor with the index `args[0]` was found to satisfy its constraints."""


def enforce_constraints(
    method: Method, problem: Problem, together: Mapping[int, Array], outcome: Outcome
) -> Outcome:
    """`outcome` with feasible level maps for `problem`, whose levels need not have rows.

    Each constrained factor in turn gets the feasible groups with the least penalized deviance. That
    is Fuse's own criterion; the groups of another method are kept if they are feasible.
    """
    sample, targets = problem.sample, problem.targets
    has_outliers = not sample.is_binary and outcome.reference is None
    automatic = [f for f, t in targets.items() if t.order is not None and t.n_groups is None]
    long_chains = [
        f
        for f in automatic
        if _MAX_SMOOTHED_CHAIN < len(targets[f].chain) <= sample.n_obs / _MIN_LEVEL_ROWS
        and outcome.reference is None
    ]
    factors_to_search = [
        f
        for f, t in targets.items()
        if t.floating_count or t.has_extra_constraints or f in long_chains
    ]
    factors_to_check = [
        f for f in automatic if has_outliers and (f in factors_to_search or any(outcome.maps[f]))
    ]
    if not factors_to_search and not factors_to_check:
        return outcome
    # No method has run if every factor had one level.
    outcome = replace(outcome, penalty=outcome.penalty or math.log(max(sample.n_obs, 2)))
    if outcome.reference is not None:
        sample = replace(sample, y=outcome.reference)
    terms = add_marginal_terms(problem.terms)
    problem = replace(problem, terms=terms, sample=standardize_numerics(sample, terms))
    problem = remove_absorbed_effects(problem)
    ties = {f: renumber_codes(together.get(f, np.arange(len(t.sizes)))) for f, t in targets.items()}
    maps = {f: _get_tied_groups(np.asarray(outcome.maps[f]), ties[f])[ties[f]] for f in targets}
    fit = _GroupedFit(problem, outcome, maps)
    kept_if_valid = {
        f
        for f in factors_to_search
        if not method.chooses_n_groups and not targets[f].floating_count
    }
    for _ in range(_MAX_ROUNDS):
        start = fit
        for factor in factors_to_search:
            if factor not in kept_if_valid or not fit.is_valid(factor):
                kept_if_valid.discard(factor)
                fit = fit.improve_groups(factor, ties[factor])
        if fit is start:
            break
    for factor in factors_to_check:
        fit = fit.remove_outlier_cuts(factor)
    return replace(outcome, maps=fit.maps)


def _get_tied_groups(groups: Array, ties: Array) -> Array:
    """The group of each set of tied levels, which is that of its first level."""
    return renumber_codes(take_first_by_code(groups, ties))


@dataclass(frozen=True, eq=False)
class _GroupedFit:
    """The model under `maps`. `previous` is a fit of similar groups to start from."""

    problem: Problem
    outcome: Outcome
    maps: dict[int, Array]
    previous: _GroupedFit | None = None

    @cached_property
    def grouped(self) -> Problem:
        return replace(self.problem, sample=self.problem.sample.apply_groupings(self.maps))

    @cached_property
    def solution(self) -> tuple[Array, Array]:
        """The coefficients and the linear predictor."""
        sample, layout, start = self.grouped.sample, self.grouped.build_layout(), None
        layout.check_coefficient_limit("The grouped model", "Ask for fewer groups or interactions.")
        observations = _LEAST_SQUARES_RIDGE if sample.family.is_least_squares else _RIDGE
        design, ridge = (
            Design.build(layout, sample.x),
            self.problem.build_ridge(layout, observations),
        )
        if self.previous is not None:
            score, information = self.previous.derivatives
            linear = self.previous.solution[1] - sample.add_offset(np.zeros(len(score)))
            start, _ = design.solve(
                information, ridge, design.rmatvec(information * linear + score)
            )
        coef = fit_irls(design, sample, ridge, start, SEARCH_TOLERANCE, 50).coef
        return coef, sample.add_offset(design.matvec(coef))

    @cached_property
    def derivatives(self) -> Derivatives:
        return self.problem.sample.compute_derivatives(self.solution[1])

    @cached_property
    def dispersion(self) -> float:
        if self.previous is not None:
            return self.previous.dispersion
        coef, eta = self.solution
        return self.outcome.dispersion or self.problem.sample.estimate_dispersion(eta, len(coef))

    @cached_property
    def scaled_deviance(self) -> float:
        return float(self.problem.sample.compute_deviance(self.solution[1])) / self.dispersion

    def replace_groups(self, factor: int, groups: Array) -> _GroupedFit:
        return replace(self, maps=self.maps | {factor: groups}, previous=self)

    def compute_scores(self, factor: int) -> LevelScores:
        """Each level's score and information, with the factor's effects taken out of the fit."""
        target, layout = self.problem.targets[factor], self.grouped.build_layout()
        x = replace(self.grouped.sample.x, projection=None)
        is_factor_column = layout.repeat_by_column(
            [factor in block.factors for block in layout.blocks]
        )
        score, information = self.derivatives
        score = score + information * Design.build(layout, x).matvec(
            self.solution[0] * is_factor_column
        )
        partner_terms = tuple(
            Term(tuple(f for f in term.factors if f != factor), term.numerics)
            for term in self.problem.terms
            if factor in term.factors
        )
        partners = Design.build(self.grouped.build_layout(partner_terms), x)
        columns = partners.select_columns(np.arange(min(partners.size, _MAX_RANK))).to_array().T
        codes = self.problem.sample.x.codes[factor].astype(np.intp)
        products = (
            column * values for values in (score, *columns * information) for column in columns
        )
        totals = np.transpose([np.bincount(codes, row, len(target.sizes)) for row in products])
        cost = MIN_GROUP_COST if target.n_groups else self.outcome.penalty * partners.size
        return LevelScores(target, totals / self.dispersion, cost, self.outcome.reference is None)

    def is_valid(self, factor: int) -> bool:
        scores, groups = self.compute_scores(factor), self.maps[factor]
        return (
            scores.target.is_feasible(groups[None])[0] and not scores.compute_criterion(groups)[0]
        )

    def improve_groups(self, factor: int, ties: Array) -> _GroupedFit:
        """A fit with better or newly feasible groups of `factor`, or this one."""
        scores, current = self.compute_scores(factor), self.maps[factor]
        merged = _get_tied_groups(current, ties)
        groups = find_best_groups(scores.merge_levels(ties), merged, self.problem.create_rng(3))
        if groups is None:
            raise InfeasibleError(factor)
        groups = groups[ties]
        if len(set(zip(groups, current, strict=True))) == groups.max() + 1 == current.max() + 1:
            return self
        candidate = self.replace_groups(factor, groups)
        change = candidate.scaled_deviance - self.scaled_deviance
        change += scores.compute_penalty(groups) - scores.compute_penalty(current)
        return self if change >= 0 and self.is_valid(factor) else candidate

    def remove_outlier_cuts(self, factor: int) -> _GroupedFit:
        """Merge the neighbouring groups that differ only under the pooled dispersion.

        Here a group has its own dispersion where that is larger, as it is around an outlier.
        """
        fit, sample = self, self.problem.sample
        while (groups := fit.maps[factor]).any():
            scores, (score, information) = fit.compute_scores(factor), fit.derivatives
            codes, count = fit.grouped.sample.x.codes[factor], int(groups.max()) + 1
            squares = score**2 if sample.counts is None else score**2 / sample.counts
            weights = np.bincount(codes, information, count) + MIN_POSITIVE
            inflation = np.maximum(np.bincount(codes, squares, count) / weights / fit.dispersion, 1)
            if sample.n_obs > 2 * len(groups):  # a single row has no residual, and is no table cell
                inflation[fit.grouped.sample.count_levels(factor) == 1] = np.inf
            totals = scores.sum_groups(groups) / inflation[:, None]
            candidates = {}
            for left, right in scores.target.list_mergeable_pairs(groups)[0].tolist():
                merged = renumber_codes(np.where(groups == right, left, groups))
                change = scores.compute_merge_costs(totals[left], totals[right])
                change += scores.compute_penalty(merged) - scores.compute_penalty(groups)
                if change < 0 and inflation[[left, right]].max() > 1:
                    candidates[float(change)] = merged
            if not candidates:
                break
            fit = fit.replace_groups(factor, candidates[min(candidates)])
        return fit
