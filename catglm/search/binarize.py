"""Binarize: levels cluster by their main effects and their interactions, one factor at a time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.spatial.distance import squareform

from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.restrict import SEARCH_TOLERANCE, RestrictedFit, UnrestrictedFit
from catglm.errors import CatglmError, require_choice
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.search import heldout
from catglm.search.cuts import cuts
from catglm.search.dendrograms import list_dendrogram_cuts
from catglm.search.heldout import Fold, Score
from catglm.search.probes import (
    CELL_RIDGE,
    PartnerColumns,
    list_partners,
    merge_levels,
    merge_slots,
)
from catglm.search.problem import MAIN_RIDGE, GroupingState, Method, Outcome, Problem

# With more factors, restarts share few steps, so each updates its own fits instead of caching.
_MAX_CACHED_FACTORS = 20


@dataclass(frozen=True)
class Binarize(Method):
    """The search for interactions of Carrizosa, Galvis Restrepo and Romero Morales (2024).

    A restart takes the factors in random order. For each variable that a factor interacts with,
    its levels are clustered by their main effects and their rows of interaction coefficients;
    the candidate with the best held-out score is kept. The restart whose full model scores best
    wins. No factor is dropped: ``step()`` prunes the terms afterwards.

    Parameters
    ----------
    restarts : int
    interaction_weight : float
        From 0 to 1: the weight of the interactions in the dissimilarity of two levels.
    linkage : {"complete", "single", "average", "ward"}
    score, holdout, folds
        As for `Grasp`.
    """

    restarts: int = 200
    interaction_weight: float = 0.5
    linkage: str = "complete"
    score: Score = "deviance"
    holdout: float = 0.2
    folds: int | None = None

    max_levels = 200

    def __post_init__(self) -> None:
        heldout.check_settings(self.restarts, self.score, self.holdout, self.folds)
        require_choice("linkage", self.linkage, ("complete", "single", "average", "ward"))
        weight = self.interaction_weight
        if not isinstance(weight, (int, float)) or not 0 <= weight <= 1:
            raise CatglmError(f"interaction_weight must lie from 0 to 1, not {weight!r}.")

    @property
    def allows_local_search(self) -> bool:
        return self.score == "deviance"

    def search(self, problem: Problem) -> Outcome:
        search = _BinarizeSearch(self, problem)
        factors = np.tile(list(problem.targets), (self.restarts, 1))
        orders = problem.create_rng(2).permuted(factors, axis=1).tolist()
        results = problem.workers.map(search.run_restart, orders, "Binarize restarts")
        size = search.full_layout.resize_factors(search.count_groups(results[0][0])).size
        losses = {state: loss for state, loss, _ in results}
        n_rows = len(problem.sample.y)
        best = heldout.select_best_state(losses, search.compute_exact_loss, n_rows, size)
        distances = next(distances for state, _, distances in results if state == best)
        return Outcome(
            {f: best[f] or () for f in problem.targets},
            {f: np.array([state[f] for state, _, _ in results]) for f in problem.targets},
            {f: squareform(condensed) for f, condensed in distances.items()},
        )


class _BinarizeSearch:
    def __init__(self, settings: Binarize, problem: Problem) -> None:
        self.settings, self.problem = settings, problem
        self.full_layout, layout = problem.build_layout(), problem.build_layout(problem.main_terms)
        ridge = problem.build_ridge(layout, MAIN_RIDGE)
        self.folds = [
            Fold(UnrestrictedFit.from_layout(layout, train, ridge), held_out, settings.score)
            for train, held_out in heldout.build_folds(problem, settings.holdout, settings.folds)
        ]
        # Candidates come from the last fit: all the rows under folds, else the training rows.
        self.main_fits = [fold.training_fit for fold in self.folds]
        if settings.folds:
            self.main_fits.append(UnrestrictedFit.from_layout(layout, problem.sample, ridge))
        last_fit = self.main_fits[-1]
        dispersion = last_fit.sample.estimate_dispersion(last_fit.eta, layout.size)
        self.margin = heldout.TRAINING_MARGIN * dispersion
        self.cell_ridge = CELL_RIDGE * problem.unit_information
        self.partner_columns = {
            f: PartnerColumns.from_partners(f, list_partners(f, problem.terms), problem.sample)
            for f in problem.targets
        }
        # For each factor: the tables of every fit's rows, then of every fold's held-out rows.
        rows = [(fit.sample, fit.eta) for fit in self.main_fits]
        rows += [(fold.held_out, fold.compute_eta(fold.training_fit.coef)) for fold in self.folds]
        row_derivatives = [(sample, *sample.compute_derivatives(eta)) for sample, eta in rows]
        self.tables = {
            f: np.array([s.compute_tables(*r) for r in row_derivatives])
            for f, s in self.partner_columns.items()
        }
        self.steps: dict[tuple[GroupingState, int], tuple[GroupingState, Array]] = {}
        self.initial_fits = [
            fit.apply_groupings((None,) * len(layout.n_levels)) for fit in self.main_fits
        ]
        self.approximate_losses: dict[GroupingState, float] = {}

    def run_restart(self, order: list[int]) -> tuple[GroupingState, float, dict[int, Array]]:
        state: GroupingState = (None,) * len(self.full_layout.n_levels)
        distances, fits = {}, self.initial_fits
        for factor in order:
            if len(order) > _MAX_CACHED_FACTORS:
                state, distances[factor] = self._group_factor(state, factor, fits)
                fits = [fit.impose_grouping(factor, state[factor] or ()) for fit in fits]
                continue
            if (state, factor) not in self.steps:
                fits = [fit.apply_groupings(state) for fit in self.main_fits]
                self.steps[state, factor] = self._group_factor(state, factor, fits)
            state, distances[factor] = self.steps[state, factor]
        if state not in self.approximate_losses:
            self.approximate_losses[state] = self._compute_approximate_loss(state)
        return state, self.approximate_losses[state], distances

    def count_groups(self, state: GroupingState) -> tuple[int, ...]:
        pairs = zip(state, self.full_layout.n_levels, strict=True)
        return tuple(n if groups is None else max(groups) + 1 for groups, n in pairs)

    def compute_exact_loss(self, state: GroupingState) -> float:
        """The held-out loss of the formula's full model."""
        layout = self.full_layout.resize_factors(self.count_groups(state))
        maps = {f: groups for f, groups in enumerate(state) if groups is not None}
        ridge, loss = self.problem.build_ridge(layout, CELL_RIDGE), 0.0
        for fold in self.folds:
            train = fold.training_fit.sample.apply_groupings(maps)
            test = fold.held_out.apply_groupings(maps)
            fit = fit_irls(Design.build(layout, train.x), train, ridge, None, SEARCH_TOLERANCE, 50)
            eta = test.add_offset(Design.build(layout, test.x).matvec(fit.coef))
            loss += heldout.compute_losses(fold.score, test, eta[None])[0]
        return loss

    def _compute_approximate_loss(self, state: GroupingState) -> float:
        """The main effects' held-out loss, minus each interaction's marginal gain."""
        loss = sum(
            f.compute_losses(f.training_fit.apply_groupings(state).expanded_coef[None])[0]
            for f in self.folds
        )
        if self.settings.score == "deviance":
            for factor, slots in self.partner_columns.items():
                tables = merge_slots(self.tables[factor], slots.map_merged_slots(state))
                cells = merge_levels(tables, np.array([state[factor]]))
                is_double_counted = [f and v in self.partner_columns for f, v in slots.partners]
                gains = self._compute_held_out_gains(cells, slots)[0]
                loss -= gains @ np.where(is_double_counted, 0.5, 1.0)
        return loss

    def _group_factor(
        self, state: GroupingState, factor: int, grouped_fits: list[RestrictedFit]
    ) -> tuple[GroupingState, Array]:
        """Group `factor`; also return the dissimilarities under the selected partner."""
        slots, target = self.partner_columns[factor], self.problem.targets[factor]
        merged = slots.map_merged_slots(state)
        tables = merge_slots(self.tables[factor], merged)
        last_tables = tables[len(grouped_fits) - 1]
        candidates, distances = self._list_candidates(target, slots, grouped_fits[-1], last_tables)

        steps = [fit.estimate_candidates(factor, candidates) for fit in grouped_fits]
        cells = merge_levels(tables, candidates)
        score, information = cells[len(grouped_fits) - 1]
        gains = (score**2 / (information + self.cell_ridge)).sum(axis=1) @ slots.owner
        training_costs = steps[-1][1][:, None] - (gains if slots.partners else 0.0)
        eligible = ~(training_costs > training_costs.min(axis=0) + self.margin)
        retained = np.flatnonzero(eligible.any(axis=1))
        eligible, candidates = eligible[retained], candidates[retained]
        cells = cells[:, :, retained]
        coefs = [
            c.mapping.expand_coefficients(coef[retained])
            for c, (coef, _) in zip(grouped_fits, steps, strict=True)
        ]

        losses = np.zeros(eligible.shape)
        if self.settings.score == "deviance" or not slots.partners:
            for fold, coef in zip(self.folds, coefs, strict=False):
                losses += fold.compute_losses(coef)[:, None]
            losses -= self._compute_held_out_gains(cells, slots) if slots.partners else 0.0
        else:
            for fold, coef, (score, information) in zip(self.folds, coefs, cells, strict=False):
                cell_steps = (score / (information + self.cell_ridge))[:, :, merged]
                losses += _compute_row_losses(fold, slots, candidates, coef, cell_steps, eligible)
        pairs = np.argwhere(eligible)
        row, partner = pairs[heldout.rank_losses(losses[eligible])[0]]
        chosen = tuple(candidates[row].tolist())
        return (*state[:factor], chosen, *state[factor + 1 :]), distances[partner]

    def _compute_held_out_gains(self, cells: Array, slots: PartnerColumns) -> Array:
        """The decrease in held-out deviance, for each candidate and partner, from their cells."""
        train, test = cells[: len(self.folds)], cells[len(self.main_fits) :]
        step = train[:, 0] / (train[:, 1] + self.cell_ridge)
        return (step * (2 * test[:, 0] - step * test[:, 1])).sum(axis=(0, 2)) @ slots.owner

    def _list_candidates(
        self, target: GroupingConstraints, slots: PartnerColumns, fit: RestrictedFit, tables: Array
    ) -> tuple[Array, Array]:
        """Level maps, and the condensed dissimilarities of the levels under each partner."""
        columns = fit.layout.get_factor_columns(slots.factor).columns
        main_effects = np.append(0.0, fit.coef[columns])
        n_levels, weight = len(main_effects), self.settings.interaction_weight
        left, right = _list_level_pairs(n_levels)
        precision = tables[1] + self.cell_ridge
        cell_steps = tables[0] / precision
        distances = np.abs(main_effects[left] - main_effects[right])[None]
        if slots.partners:
            # The paper's coefficients are contrasts with each partner's reference level.
            at_reference = cell_steps[:, slots.starts[:-1]] * [p.is_factor for p in slots.partners]
            beta = main_effects[:, None] + at_reference
            theta = (cell_steps - at_reference @ slots.owner.T) * tables[1].any(axis=0)
            interactions = np.abs(theta[left] - theta[right]) @ slots.owner
            distances = ((1 - weight) * np.abs(beta[left] - beta[right]) + weight * interactions).T

        effects = np.column_stack([main_effects, cell_steps])
        level_weight = fit.hessian.diagonal()[columns]
        weights = np.column_stack([np.append(level_weight.max(), level_weight), precision])
        assert target.n_groups is not None
        for n_groups in range(min(target.n_groups, n_levels), 1, -1):
            cut_sets = [cuts(target, target.sort_levels(main_effects), n_groups, effects, weights)]
            if target.order is None and slots.partners:
                cut_sets.append(list_dendrogram_cuts(distances, self.settings.linkage, n_groups))
            pool = np.concatenate(cut_sets)
            pool = np.array(list({row.tobytes(): row for row in pool}.values()))
            if len(pool) and (feasible := target.is_feasible(pool)).any():
                return pool[feasible], distances
        return np.zeros((1, n_levels), dtype=np.intp), distances


def _compute_row_losses(
    fold: Fold,
    slots: PartnerColumns,
    candidates: Array,
    coefs: Array,
    cell_steps: Array,
    eligible: Array,
) -> Array:
    """Score the probe models on the held-out rows, which supports every `score`."""
    rows, eta = fold.held_out, fold.compute_eta(coefs)
    groups = candidates[:, rows.x.codes[slots.factor]]
    losses = np.zeros(eligible.shape)
    for partner, is_eligible in enumerate(eligible.T):
        chosen = np.flatnonzero(is_eligible)
        probe = eta[chosen]
        for slot, value in slots.list_entries(partner, rows, rows.weights):
            probe += cell_steps[chosen[:, None], groups[chosen], slot] * value
        losses[chosen, partner] = heldout.compute_losses(fold.score, rows, probe)
    return losses


@lru_cache(maxsize=64)
def _list_level_pairs(n_levels: int) -> tuple[Array, ...]:
    return np.triu_indices(n_levels, 1)
