"""Grasp: a greedy randomised search over cuts of each factor's coefficient order."""

import math
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from catglm.engine.restrict import UnrestrictedFit
from catglm.errors import require_count
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search.cuts import cuts
from catglm.search.effects import level_effects
from catglm.search.heldout import (
    TRAINING_MARGIN,
    Fold,
    Score,
    build_folds,
    check_settings,
    rank_losses,
    select_best_state,
)
from catglm.search.problem import MAIN_RIDGE, GroupingState, Method, Outcome, Problem
from catglm.search.sweep import Sweep, SweepPlan

# With more factors, or more factors times squared columns, additive factors are scored together.
_MAX_SEPARATE_FACTORS, _MAX_SEPARATE_WORK = 20, 1e6


@dataclass(frozen=True)
class Grasp(Method):
    """The greedy randomised search of Carrizosa, Galvis Restrepo and Romero Morales (2021).

    A factor's candidates are the cuts of its levels, ordered by their one-hot coefficients. A
    restart fixes one factor at a time, drawing among the candidates with the best held-out
    scores; the best restart wins. A factor may be dropped.

    Parameters
    ----------
    restarts : int
    top : int or float
        Draw among this many of the best candidates, or among this fraction of them.
    score : {"deviance", "accuracy", "rmse"} or callable
        Under "deviance", cuts that fit the training rows clearly worse than the factor's best
        are not scored, since a small held-out sample would favour some of them by chance.
        A callable gets ``(y, predicted_mean)``, and ``sample_weight=`` if the model has
        weights. Higher is better.
    holdout : float
        The fraction of the search's rows that is held out for scoring.
    folds : int, optional
        Score by cross-validation instead.
    """

    restarts: int = 100
    top: int | float = 3
    score: Score = "deviance"
    holdout: float = 0.2
    folds: int | None = None

    max_levels = 64
    fits_all_cells = True

    def __post_init__(self) -> None:
        check_settings(self.restarts, self.score, self.holdout, self.folds)
        if not (isinstance(self.top, float) and 0 < self.top <= 1):
            require_count("top (unless a fraction)", self.top)

    @property
    def allows_local_search(self) -> bool:
        return self.score == "deviance"

    def search(self, problem: Problem) -> Outcome:
        search = _GraspSearch(self, problem)
        draws = problem.create_rng(2).random((self.restarts, len(problem.targets)))
        # Restarts with the same first draw share shortlists, so they go to the same worker.
        schedule = draws[:, 0].argsort()
        is_batched = _should_batch(problem, search.folds)
        run_restart = _BatchedRestarts(search).run_restart if is_batched else search.run_restart
        scheduled = problem.workers.map(run_restart, list(draws[schedule]), "Grasp restarts")
        results = [scheduled[index] for index in schedule.argsort()]
        fit = search.folds[0].training_fit
        n_rows, n_columns = len(fit.sample.y), fit.layout.size
        compute_loss = partial(search.compute_exact_loss, refit=not is_batched)
        best = select_best_state(dict(results), compute_loss, n_rows, n_columns)
        return Outcome(
            {f: best[f] or () for f in problem.targets},
            {f: np.array([state[f] for state, _ in results]) for f in problem.targets},
        )


class _GraspSearch:
    def __init__(self, settings: Grasp, problem: Problem) -> None:
        self.top = settings.top
        layout = problem.build_layout()
        ridge = problem.build_ridge(layout, MAIN_RIDGE)
        self.folds = [
            Fold(UnrestrictedFit.from_layout(layout, train, ridge), held_out, settings.score)
            for train, held_out in build_folds(problem, settings.holdout, settings.folds)
        ]
        ordering_rows = problem.sample if settings.folds else self.folds[0].training_fit.sample
        effects = level_effects(problem, ordering_rows)
        self.candidates = {f: _list_candidates(problem, f, *effects[f]) for f in problem.targets}
        training_fit = self.folds[0].training_fit
        scale = training_fit.sample.estimate_dispersion(training_fit.eta, layout.size)
        is_deviance = settings.score == "deviance"
        self.margins = {
            f: scale * _compute_margins(problem.targets[f], maps) if is_deviance else np.inf
            for f, maps in self.candidates.items()
        }
        self.start: GroupingState = (None,) * len(layout.n_levels)
        self.shortlists: dict[GroupingState, list[tuple[GroupingState, float]]] = {}

    def run_restart(self, draws: Array) -> tuple[GroupingState, float]:
        state, loss = self.start, math.inf
        for draw in draws:
            if state not in self.shortlists:
                self.shortlists[state] = self._build_shortlist(state)
            shortlist = self.shortlists[state]
            state, loss = shortlist[int(draw * len(shortlist))]
        return state, loss

    def compute_exact_loss(self, state: GroupingState, refit: bool) -> float:
        fits = (fold.training_fit.apply_groupings(state, refit) for fold in self.folds)
        pairs = zip(self.folds, fits, strict=True)
        return sum(fold.compute_exact_losses(fit.expanded_coef[None])[0] for fold, fit in pairs)

    def rank_top(self, losses: Array) -> Array:
        """The indices of the `top` least losses."""
        count = math.ceil(self.top * len(losses)) if isinstance(self.top, float) else self.top
        return rank_losses(losses)[:count]

    def _build_shortlist(self, state: GroupingState) -> list[tuple[GroupingState, float]]:
        """The `top` groupings of one more factor, with their held-out losses."""
        remaining = [f for f in self.candidates if state[f] is None]
        fits = [fold.training_fit.apply_groupings(state) for fold in self.folds]
        choices: list[tuple[int, int]] = []
        coefs = []
        for factor in remaining:
            steps = [fit.estimate_candidates(factor, self.candidates[factor]) for fit in fits]
            costs = reduce(np.add, [cost for _, cost in steps]) / len(steps)
            rows = np.flatnonzero(~(costs > costs.min() + self.margins[factor]))
            choices += [(factor, row) for row in rows.tolist()]
            coefs.append([coef[rows] for coef, _ in steps])
        losses = np.zeros(len(choices))
        for fold, fit, fold_coefs in zip(self.folds, fits, zip(*coefs, strict=True), strict=True):
            expanded = fit.mapping.expand_coefficients(np.concatenate(fold_coefs))
            losses += fold.compute_losses(expanded)
        shortlist = []
        for index in self.rank_top(losses).tolist():
            factor, row = choices[index]
            chosen = tuple(self.candidates[factor][row].tolist())
            shortlist.append(((*state[:factor], chosen, *state[factor + 1 :]), losses[index]))
        return shortlist


class _BatchedRestarts:
    """Restarts that update one fit in each fold, and score all factors' candidates together."""

    def __init__(self, search: _GraspSearch) -> None:
        self.search, self.factors = search, list(search.candidates)
        self.plans = [SweepPlan(fold, search.candidates) for fold in search.folds]
        counts = [len(maps) for maps in search.candidates.values()]
        self.starts = np.cumsum([0, *counts[:-1]])
        self.factor_index = np.repeat(np.arange(len(counts)), counts)
        self.margins = np.concatenate(list(search.margins.values()))

    def run_restart(self, draws: Array) -> tuple[GroupingState, float]:
        sweeps, state = [Sweep(plan) for plan in self.plans], list(self.search.start)
        is_remaining = np.ones(len(self.factor_index), dtype=bool)
        for draw in draws:
            scores = np.asarray(sum(sweep.score_candidates() for sweep in sweeps))
            costs, losses = scores / len(sweeps)
            limits = np.minimum.reduceat(costs, self.starts)[self.factor_index] + self.margins
            eligible = np.flatnonzero(is_remaining & ~(costs > limits))
            shortlist = eligible[self.search.rank_top(losses[eligible])]
            choice = shortlist[int(draw * len(shortlist))]
            index = self.factor_index[choice]
            factor, row = self.factors[index], choice - self.starts[index]
            state[factor] = groups = tuple(self.search.candidates[factor][row].tolist())
            for sweep in sweeps:
                sweep.apply_grouping(index, groups)
            is_remaining &= self.factor_index != index
        return tuple(state), sum(sweep.loss for sweep in sweeps)


def _should_batch(problem: Problem, folds: list[Fold]) -> bool:
    """Whether the problem is large, and `Sweep` applies to it."""
    count, size = len(problem.targets), folds[0].training_fit.layout.size
    if count <= _MAX_SEPARATE_FACTORS and count * size**2 <= _MAX_SEPARATE_WORK:
        return False
    interactions = set(problem.terms) - set(problem.main_terms)
    is_additive = all(problem.targets.keys().isdisjoint(term.factors) for term in interactions)
    return is_additive and all(fold.is_nearly_quadratic for fold in folds)


def _compute_margins(target: GroupingConstraints, candidates: Array) -> Array:
    """Each candidate's allowed excess training deviance over the factor's best.

    More runs fit better by chance alone: by about 2/pi a level, since the levels were sorted.
    """
    fewer_runs = candidates.max(axis=1) < candidates.max()
    return TRAINING_MARGIN + fewer_runs * (target.member_counts.sum() - 1) * 2 / np.pi


def _list_candidates(problem: Problem, factor: int, effects: Array, weights: Array) -> Array:
    """Cuts into at most `n_groups` runs, the fewest runs first."""
    target = problem.targets[factor]
    assert target.n_groups is not None
    order = target.sort_levels(effects)
    counts = range(2, min(target.n_groups, len(order)) + 1)
    cut_sets = [cuts(target, order, n, effects[:, None], weights[:, None]) for n in counts]
    return np.concatenate([np.zeros((1, len(order)), dtype=np.intp), *cut_sets])
