"""Models made of some of a formula's terms, fitted and screened on one design matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from catglm.engine.absorption import fit_with_effects
from catglm.engine.design import Design
from catglm.engine.layout import Block, Layout, Term
from catglm.engine.linalg import (
    add_penalty,
    find_independent_columns,
    find_null_directions,
    invert_positive,
    solve_positive,
)
from catglm.engine.sample import Sample, iterate_chunks
from catglm.families.family import Array
from catglm.search.absorbed import remove_absorbed_effects
from catglm.search.prepare import standardize_numerics
from catglm.search.problem import Problem

# Ridges, as fractions of each column's information. They keep aliased and separated directions
# finite, so that warm starts remain valid, and change a deviance by about 1e-11 of itself.
_FIT_RIDGE, _SCREEN_RIDGE = 1e-12, 1e-10
# A row with less than this fraction of the typical information is separated.
_SEPARATION_THRESHOLD = 1e-7
# Widens the bounds for a non-canonical link, where expected and observed information differ.
_NONCANONICAL_SAFETY_FACTOR = 2.0
_MAX_BATCH_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class Submodel:
    """`columns` masks the shared design's columns; `coef` is zero outside them."""

    columns: Array
    coef: Array
    eta: Array
    deviance: float


class MoveBounds(NamedTuple):
    """For each move, its one-step coefficients and a lower bound on its refitted deviance."""

    starts: Array
    lower_bounds: Array


class Submodels:
    """Every subset of a term's factors has one block of contrasts, shared by all terms.

    A model's columns are the blocks of its terms, so they span what its formula does whichever
    margins it lacks. A move is the columns that it adds or removes.
    """

    def __init__(self, terms: Sequence[Term], sample: Sample) -> None:
        sample = precondition_sample(sample, terms)
        # Within designs screen the moves, and fit them exactly only under least squares.
        self._exact_sample, self._absorbed_rank = sample, max(sample.absorbed_df - 1, 0)
        self.sample = sample = remove_absorbed_effects(Problem(sample, tuple(terms), {})).sample
        if sample.family.is_least_squares and sample.x.projection is not None:
            self._exact_sample = sample
        layout = build_contrast_layout(terms, sample)
        blocks, spanned = layout.blocks, [set(_iterate_term_blocks(term)) for term in terms]
        design = Design.build(layout, sample.x)
        gram = design.compute_gram(sample.support)
        used = np.flatnonzero(gram.diagonal() > 0)
        self.design, self._gram = design.select_columns(used), gram[np.ix_(used, used)]
        masks = [layout.repeat_by_column([b in subset for b in blocks]) for subset in spanned]
        self.membership = np.array(masks).take(used, axis=1)
        self._unit_information = Problem(sample, tuple(terms), {}).unit_information
        is_nonconstant = layout.repeat_by_column([bool(b.factors or b.numerics) for b in blocks])
        squares = self.design.compute_gram(sample.weights).diagonal() / sample.mean_weight
        self._information = self._unit_information * squares * is_nonconstant[used]

    def fit_columns(self, columns: Array, start: Array | None, tolerance: float) -> Submodel:
        """Maximum likelihood on the masked columns."""
        used = np.flatnonzero(columns)
        design, coef = self.design.select_columns(used), np.zeros(len(columns))
        ridge = _FIT_RIDGE * self._information[used]
        initial = None if start is None else start[used]
        fit, linear = fit_with_effects(design, self._exact_sample, ridge, initial, tolerance)
        coef[used], eta = fit.coef, self._exact_sample.add_offset(linear)
        return Submodel(columns, coef, eta, max(float(self.sample.compute_deviance(eta)), 0.0))

    def compute_deviance(self, coef: Array) -> float:
        return float(self.sample.compute_deviance(self.sample.add_offset(self.design.matvec(coef))))

    def list_moves(self, selected: Sequence[int], terms: Sequence[int]) -> Array:
        """The columns (a row of masks) that dropping or adding each of `terms` would change."""
        term_counts = self.membership[list(selected)].sum(axis=0)
        return self.membership[list(terms)] & (term_counts == np.isin(terms, selected)[:, None])

    def compute_ranks(self, columns: Array, moves: Array) -> tuple[int, Array]:
        """The rank of the masked columns, and its change under each move (a row of masks)."""
        used, dropping = np.flatnonzero(columns), (moves & columns).any(axis=1)
        changes = np.where(dropping, -1, 1) * moves.sum(axis=1)
        if self._is_full_rank:
            return len(used) + self._absorbed_rank, changes
        gram = self._gram[np.ix_(used, used)]
        kept = find_independent_columns(gram)
        if len(kept) < len(used):
            aliases = find_null_directions(gram, kept)
            for move in np.flatnonzero(dropping):
                if (dropped_aliases := aliases[moves[move, used]]).any():
                    changes[move] += np.linalg.matrix_rank(dropped_aliases, tol=1e-6)
        others = np.flatnonzero(~columns)
        cross, scale = self._gram[np.ix_(used[kept], others)], self._gram.diagonal()[others] ** -0.5
        schur = self._gram[np.ix_(others, others)]
        schur -= cross.T @ solve_positive(gram[np.ix_(kept, kept)], cross)
        schur *= scale * scale[:, None]
        for batch, cells in _batch_by_width(moves[:, others]):
            eigenvalues = np.linalg.eigvalsh(schur[cells[:, :, None], cells[:, None]])
            changes[batch] = (eigenvalues > 1e-9).sum(axis=1)
        return len(kept) + self._absorbed_rank, changes

    @cached_property
    def _is_full_rank(self) -> bool:
        return len(find_independent_columns(self._gram)) == self.design.size

    def bound_moves(self, model: Submodel, moves: Array) -> MoveBounds:
        """Bound each move's deviance by its Wald statistic (a drop) or its score (an addition)."""
        sample = self.sample
        score, information = sample.compute_derivatives(model.eta)
        steps = self._compute_steps(model, moves, score, information)
        threshold = (
            _SEPARATION_THRESHOLD * self._unit_information * sample.weights / sample.mean_weight
        )
        is_unseparated = ~sample.family.is_at_infinite_bound(sample.y) | (information > threshold)
        rate, margin = self._compute_curvature_rate(model.eta)
        statistics, log_change = np.empty((2, len(moves)))
        batch_size = max(_MAX_BATCH_ENTRIES // len(score), 1)
        for batch in iterate_chunks(len(moves), batch_size):
            squares = self.design.matvec(steps[batch])
            squares *= squares
            statistics[batch] = squares @ (information * is_unseparated)
            squares *= rate**2 * is_unseparated
            log_change[batch] = np.sqrt(squares.max(axis=1))
        min_increase, max_decrease = _compute_curvature_bounds(log_change)
        dropping = (moves & model.columns).any(axis=1)
        change = statistics * np.where(dropping, min_increase / margin, -max_decrease * margin)
        starts = (model.coef + steps) * (model.columns ^ moves)
        return MoveBounds(starts, np.fmax(model.deviance + change, 0.0))

    def _compute_steps(
        self, model: Submodel, moves: Array, score: Array, information: Array
    ) -> Array:
        """The scoring step (a row) from `model` to each move, by one sweep of the information."""
        gram = self.design.compute_gram(information)
        pivots = add_penalty(gram, _SCREEN_RIDGE * self._information)
        inside, outside = np.flatnonzero(model.columns), np.flatnonzero(~model.columns)
        covariance = invert_positive(pivots[np.ix_(inside, inside)])
        cross = pivots[np.ix_(inside, outside)]
        regression = covariance @ cross
        pivots[np.ix_(inside, inside)] = covariance
        pivots[np.ix_(outside, outside)] -= cross.T @ regression
        rhs = self.design.rmatvec(score)
        rhs[outside] -= rhs[inside] @ regression
        rhs[inside] = -model.coef[inside]
        steps = np.zeros(moves.shape)
        for batch, cells in _batch_by_width(moves):
            blocks = pivots[cells[:, :, None], cells[:, None]]
            steps[batch[:, None], cells] = np.linalg.solve(blocks, rhs[cells, None])[..., 0]
        steps[:, inside] = steps[:, inside] @ covariance - steps[:, outside] @ regression.T
        return steps

    def _compute_curvature_rate(self, eta: Array) -> tuple[Array | float, float]:
        """A bound on the derivative of each row's log information, and its safety factor."""
        family = self.sample.family
        if family.is_least_squares:
            return 0.0, 1.0
        if family.is_canonical:
            return 1.0, 1.0
        mean = family.compute_mean(eta)
        boundary_distance = np.minimum(mean, 1 - mean) if family.is_binomial else mean
        rate = 2 * np.abs(family.compute_mean_derivative(eta) / boundary_distance)
        return np.nan_to_num(rate, posinf=0.0), _NONCANONICAL_SAFETY_FACTOR


def precondition_sample(sample: Sample, terms: Sequence[Term]) -> Sample:
    """The same model with standardised numerics, and the most frequent levels as references.

    Such references turn most empty cells into empty columns.
    """
    counts = map(sample.count_levels, range(len(sample.x.codes)))
    by_size = {f: (-sizes).argsort(kind="stable").argsort() for f, sizes in enumerate(counts)}
    return standardize_numerics(sample.apply_groupings(by_size), terms)


def build_contrast_layout(terms: Sequence[Term], sample: Sample) -> Layout:
    """One block of contrasts for each subset of each term's factors."""
    blocks = dict.fromkeys(block for term in terms for block in _iterate_term_blocks(term))
    return Layout(tuple(blocks), sample.x.n_levels, sample.x.widths)


def _compute_curvature_bounds(log_change: Array) -> tuple[Array, Array]:
    """Bounds on a likelihood ratio, as multiples of the Wald and of the score statistic.

    `log_change` is the step's maximum change in a row's log information. The bounds follow from
    convex duality where that log has a slope of at most one (logit, Poisson). Above 1,
    the second has no finite value, and is extrapolated linearly.
    """
    log_change = np.maximum(log_change, 1e-3)
    capped = np.minimum(log_change, 1.0)
    min_increase = 2 * (np.expm1(-log_change) + log_change) / log_change**2
    max_decrease = 2 * (xlogy(1 - capped, 1 - capped) + capped) / capped**2
    return min_increase, max_decrease * log_change / capped


def _iterate_term_blocks(term: Term) -> Iterator[Block]:
    for size in range(len(term.factors) + 1):
        for factors in combinations(sorted(term.factors), size):
            yield Block(0, factors, (1,) * size, tuple(sorted(term.numerics)))


def _batch_by_width(moves: Array) -> Iterator[tuple[Array, Array]]:
    """The moves that have the same number of columns, with those columns (a row each)."""
    widths = moves.sum(axis=1)
    for width in set(widths.tolist()) - {0}:
        batch = np.flatnonzero(widths == width)
        yield batch, np.nonzero(moves[batch])[1].reshape(-1, width)
