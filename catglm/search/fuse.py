"""Fuse: one smoothed fit, a path of merges, and a criterion that picks the number of groups."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from catglm import limits
from catglm.engine.design import Design
from catglm.engine.layout import LevelMap
from catglm.engine.restrict import RestrictedFit
from catglm.engine.sample import Sample
from catglm.errors import require_choice, require_count
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.heldout import build_folds, compute_losses, rank_losses
from catglm.search.path import get_level_columns, iterate_merges
from catglm.search.problem import GroupingState, Merge, Method, Outcome, Problem, to_level_map
from catglm.search.smooth import SmoothedFit, build_reference, fit_smoothed

_PENALTY_MIDPOINT_LEVELS = 30
_MAX_SWEEPS, _MAX_PREDICTION_SWEEPS = 20, 3
# Under the criterion "prediction": a coefficient's least gain, relative and absolute.
_MIN_RELATIVE_GAIN, _MIN_PENALTY = 1e-3, 0.1


@dataclass(frozen=True)
class Fuse(Method):
    """Merge levels along a path, and choose each factor's number of groups, down to one.

    Parameters
    ----------
    criterion : {"bic", "aic", "cv", "prediction"}
        The penalty per coefficient: log(n), 2, or a value selected by cross-validation.
        All three also penalize the number of groupings that the result was selected from.
        "prediction", the default under ``shrink=True``, keeps each coefficient that is expected
        to lower the loss on new rows by 0.1%. It gives more groups on small data.
    folds : int
        For ``"cv"``.
    """

    criterion: str = "bic"
    folds: int = 5

    max_levels = 256
    fits_all_cells = chooses_n_groups = True

    def __post_init__(self) -> None:
        require_choice("criterion", self.criterion, ("bic", "aic", "cv", "prediction"))
        require_count("folds", self.folds, 2, limits.FOLDS)

    @property
    def allows_local_search(self) -> bool:
        return self.criterion != "prediction"

    def search(self, problem: Problem) -> Outcome:
        sample = problem.sample
        trials = (
            sample.weights.sum() if sample.family.is_binomial and sample.has_fixed_scale else 0.0
        )
        penalty = 2.0 if self.criterion == "aic" else math.log(max(sample.n_obs, trials, 2.0))
        if self.criterion == "cv":
            penalties = np.geomspace(4 * penalty, 0.25, 9)
            folds = build_folds(problem, 0.5, self.folds)
            task = partial(_compute_held_out_losses, problem, penalties)
            fold_losses = problem.workers.map(task, folds, "Fuse folds")
            penalty = penalties[rank_losses(np.sum(fold_losses, 0))[0]]
        smoothed, reference = fit_smoothed(problem, self.criterion == "prediction"), None
        if self.criterion == "prediction":
            deviance = float(sample.compute_deviance(smoothed.fit.eta)) / smoothed.dispersion
            penalty = min(penalty, max(_MIN_RELATIVE_GAIN * deviance, _MIN_PENALTY))
            smoothed = build_reference(problem, smoothed)
            reference = smoothed.fit.sample.y
        selector = _PathSelector(problem, smoothed, penalizes_search=reference is None)
        state, _ = selector.select_state(penalty)
        maps = {f: state[f] or () for f in problem.targets}
        path = selector.list_merges(penalty)
        return Outcome(
            maps, path=path, penalty=penalty, dispersion=selector.dispersion, reference=reference
        )


def _compute_held_out_losses(
    problem: Problem, penalties: Array, fold: tuple[Sample, Sample]
) -> Array:
    train, test = fold
    problem = replace(problem, sample=train, clusters=None)
    selector = _PathSelector(problem, fit_smoothed(problem))
    coefs = np.array([selector.select_state(penalty)[1].expanded_coef for penalty in penalties])
    eta = test.add_offset(Design.build(selector.onehot_fit.layout, test.x).matvec(coefs))
    return compute_losses("deviance", test, eta)


def compute_log_grouping_count(target: GroupingConstraints, groups: LevelMap | Array) -> float:
    """The log of the number of groupings with the same group sizes; cuts, if ordinal."""
    sizes = [size for size in np.bincount(groups, target.member_counts).tolist() if size]
    n_levels = sum(sizes)
    if target.order is not None:
        divisors = [len(sizes) - 1, n_levels - len(sizes)]
        n_levels -= 1
    else:
        divisors = [*sizes, *Counter(sizes).values()]
    log_count = math.lgamma(n_levels + 1) - sum(math.lgamma(divisor + 1) for divisor in divisors)
    if target.edges is None:
        return log_count
    return min(log_count, target.compute_log_region_count(np.asarray(groups)))


def compute_search_penalty(target: GroupingConstraints, groups: LevelMap | Array) -> float:
    """The best grouping's gain under the null hypothesis; 0 if `n_groups` is fixed.

    For a few levels the log count covers that. Among many equal levels, cutting off the most
    extreme ones gains up to 1.5 times the log count, so the penalty rises towards that.
    """
    if target.n_groups is not None:
        return 0.0
    n_levels = target.member_counts.sum()
    multiplier = 1 + 0.5 * n_levels / (n_levels + _PENALTY_MIDPOINT_LEVELS)
    return multiplier * compute_log_grouping_count(target, groups)


class _PathSelector:
    """The path on one sample, and a local search from its best point."""

    def __init__(
        self, problem: Problem, smoothed: SmoothedFit, penalizes_search: bool = True
    ) -> None:
        self.targets, self.layout = problem.targets, problem.build_layout()
        self.penalizes_search = penalizes_search
        self.onehot_fit, self.dispersion = smoothed.fit, smoothed.dispersion
        self.merge_steps = list(iterate_merges(smoothed, self.targets))
        self.n_forced = sum(merge_step.forced for merge_step in self.merge_steps)
        # Each factor's own nested groupings, by their number of groups.
        identity = {f: np.arange(len(target.sizes)) for f, target in self.targets.items()}
        self.level_maps = {f: {len(groups): groups} for f, groups in identity.items()}
        counts = list(self.layout.n_levels)
        penalties = {f: self._compute_search_penalty(f, identity[f]) for f in self.targets}
        size = self._count_coefficients(counts)
        self.points = [(tuple(counts), 0.0, size, sum(penalties.values()))]
        for factor, left, right, cost, _ in self.merge_steps:
            roots = self.level_maps[factor][counts[factor]]
            counts[factor] -= 1
            self.level_maps[factor][counts[factor]] = roots = np.where(roots == right, left, roots)
            penalties[factor] = self._compute_search_penalty(factor, roots)
            total, size = self.points[-1][1] + cost, self._count_coefficients(counts)
            self.points.append((tuple(counts), total, size, sum(penalties.values())))

    def list_merges(self, penalty: float) -> tuple[Merge, ...]:
        criteria = self._compute_criteria(penalty)
        steps = zip(self.merge_steps, self.points[1:], criteria[1:], strict=True)
        return tuple(Merge(*merge_step[:4], point[2], value) for merge_step, point, value in steps)

    def select_state(self, penalty: float) -> tuple[GroupingState, RestrictedFit]:
        """The path's best point, improved one factor at a time."""
        best_index = self.n_forced + int(self._compute_criteria(penalty)[self.n_forced :].argmin())
        counts = self.points[best_index][0]
        state: GroupingState = tuple(
            to_level_map(self.level_maps[f][count]) if f in self.targets else None
            for f, count in enumerate(counts)
        )
        # Near separation a Wald cost underestimates the deviance, so candidates are refitted.
        coef = self.onehot_fit.apply_groupings(state).expanded_coef
        wald = self.onehot_fit.compute_wald_cost(coef)
        exact = self.onehot_fit.compute_exact_cost(coef)
        refit = not abs(exact - wald) < 0.25 * wald + 2 * self.dispersion
        value, fit = self._evaluate_state(state, penalty, refit)
        visited = {state}
        for _ in range(_MAX_SWEEPS if self.penalizes_search else _MAX_PREDICTION_SWEEPS):
            start = state
            for factor in self.targets:
                for groups in self._iterate_neighbors(factor, state, fit):
                    candidate = (*state[:factor], groups, *state[factor + 1 :])
                    if candidate not in visited:
                        visited.add(candidate)
                        new_value, new_fit = self._evaluate_state(candidate, penalty, refit)
                        if new_value < value - 1e-6:
                            state, value, fit = candidate, new_value, new_fit
            if state == start:
                break
        return state, fit

    def _compute_search_penalty(self, factor: int, groups: LevelMap | Array) -> float:
        return (
            compute_search_penalty(self.targets[factor], groups) if self.penalizes_search else 0.0
        )

    def _compute_criteria(self, penalty: float) -> Array:
        return np.array([cost + penalty * size + search for _, cost, size, search in self.points])

    def _count_coefficients(self, counts: list[int] | tuple[int, ...]) -> int:
        """Coefficients on categorical terms."""
        widths = self.layout.widths
        return sum(
            math.prod([counts[f] - 1 for f in b.factors] + [widths[v] for v in b.numerics])
            for b in self.layout.blocks
            if b.factors
        )

    def _evaluate_state(
        self, state: GroupingState, penalty: float, refit: bool
    ) -> tuple[float, RestrictedFit]:
        fit = self.onehot_fit.apply_groupings(state, refit)
        base = self.onehot_fit
        compute_cost = base.compute_exact_cost if refit else base.compute_wald_cost
        value = compute_cost(fit.expanded_coef) / self.dispersion
        value += penalty * self._count_coefficients(fit.layout.n_levels)
        value += sum(self._compute_search_penalty(f, state[f] or ()) for f in self.targets)
        return value, fit

    def _iterate_neighbors(
        self, factor: int, state: GroupingState, fit: RestrictedFit
    ) -> Iterator[LevelMap]:
        """The factor with levels moved between groups, or with more or fewer groups."""
        target, groups = self.targets[factor], np.array(state[factor])
        count = int(groups.max()) + 1
        options = [self._reassign_levels(factor, groups, fit)] if count > 1 else []
        # Without a search penalty, the path's counts are already the best.
        if target.n_groups is None and self.penalizes_search:
            maps = self.level_maps[factor]
            options += [maps[n] for n in (count + 1, count + 2, count - 1, 1) if n in maps]
        for option in options:
            relabelled = to_level_map(option)
            if target.is_feasible(np.array([relabelled]))[0]:
                yield relabelled

    def _reassign_levels(self, factor: int, groups: Array, fit: RestrictedFit) -> Array:
        """Assign each level to the group that minimizes the quadratic cost."""
        target, hessian, coef = (self.targets[factor], self.onehot_fit.hessian, fit.expanded_coef)
        columns = get_level_columns(self.onehot_fit.layout, factor)
        gradient = (hessian @ (coef - self.onehot_fit.coef))[columns]
        level_coef = coef[columns]
        displacement = level_coef[np.unique(groups, return_index=True)[1]] - level_coef[:, None]
        curvature = hessian[columns[:, :, None], columns[:, None, :]]
        change = ((displacement @ curvature + 2 * gradient[:, None]) * displacement).sum(axis=2)
        if target.order is None:
            reassigned = change.argmin(axis=1)
        else:
            reassigned = groups.copy()
            for low, high in zip(target.order[:-1], target.order[1:], strict=True):
                low_cost, high_cost = change[low, groups[high]], change[high, groups[low]]
                is_unchanged = (reassigned[low], reassigned[high]) == (groups[low], groups[high])
                if min(low_cost, high_cost) < 0 and is_unchanged:
                    reassigned[[low, high]] = groups[high if low_cost < high_cost else low]
        return reassigned if len(set(reassigned.tolist())) == groups.max() + 1 else groups
