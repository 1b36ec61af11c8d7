"""What the searches for groups and for terms imply about the selection noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from catglm.carving.local_search import GroupingPoint, QuadraticCriterion, find_local_optimum
from catglm.carving.randomization import Randomization, SelectionNoise
from catglm.carving.truncation import AffineVectors, Inequalities
from catglm.engine.design import Design, compute_cross_gram, concatenate_designs
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Block, Layout, build_cell_blocks
from catglm.engine.linalg import add_penalty, compute_cholesky, invert_positive
from catglm.engine.restrict import SEARCH_TOLERANCE
from catglm.engine.sample import Sample
from catglm.estimation.protection import Protection, append_level_factors
from catglm.families.family import Array
from catglm.search.problem import Outcome, Problem
from catglm.search.submodels import Submodels, build_contrast_layout, precondition_sample

# Ridges of the expansion point in observations, on grouped columns and on level effects.
_GROUP_RIDGE, _LEVEL_RIDGE, _LEAST_SQUARES_RIDGE = 0.1, 2.0, 0.02
_MAX_LEVERAGE = 0.5
# Below this fraction of the null deviance, a binary response is too nearly determined for a
# quadratic criterion to improve on the method's groups.
_MIN_DEVIANCE_FRACTION = 0.35


@dataclass(frozen=True, eq=False)
class SelectionEvent:
    """Inequalities on the selection noise in the score of `design`.

    Where `is_within`, that design is orthogonal to the grouped levels. Their groups are then
    independent of its noise, so the fixed rows contribute to it too.
    """

    design: Design
    inequalities: list[Inequalities]
    is_within: bool = False


def build_noise(
    problem: Problem, groups: Mapping[int, Array], randomization: Randomization
) -> SelectionNoise:
    """Expand the likelihood at a ridge fit of the grouped terms plus the targets' level effects."""
    sample = append_level_factors(problem.sample, groups, problem.targets)
    sample, first = precondition_sample(sample, problem.terms), len(problem.sample.x.codes)
    grouped = build_contrast_layout(problem.terms, sample)
    level_factors = range(first, len(sample.x.codes))
    blocks = (*grouped.blocks, *(Block(0, (factor,), (0,), ()) for factor in level_factors))
    layout = replace(grouped, blocks=blocks)
    ridge = problem.build_ridge(layout, _GROUP_RIDGE)
    ridge[grouped.size :] *= _LEVEL_RIDGE / _GROUP_RIDGE
    ridge *= _LEAST_SQUARES_RIDGE if sample.family.is_least_squares else 1.0
    design = Design.build(layout, sample.x)
    fit = fit_irls(design, sample, ridge, tolerance=SEARCH_TOLERANCE * layout.size, max_iter=25)
    eta = sample.add_offset(design.matvec(fit.coef))
    score, information = sample.compute_derivatives(eta)
    leverage = np.full(len(eta), grouped.size / sample.n_obs)
    for factor in level_factors:
        codes = sample.x.codes[factor]
        totals = np.bincount(codes, information) + ridge[-1]
        leverage += information / totals[codes] / (1.0 if sample.counts is None else sample.counts)
    inflation = 1 / (1 - np.minimum(leverage, _MAX_LEVERAGE))
    return SelectionNoise(randomization, score, information, eta, inflation)


class _SelectionScore(NamedTuple):
    """The selection score is ``expected + [I, adjustment] @ noise``, for the noise in the score of
    `design`. `observed` is the realized value of the second summand.
    """

    design: Design
    expected: Array
    observed: Array
    adjustment: Array


def _build_selection_score(
    design: Design, sample: Sample, noise: SelectionNoise, protection: Protection | None
) -> _SelectionScore:
    """The score of `design`, with the protected offset estimated from the selection rows."""
    draw, size = noise.randomization, design.size
    score = noise.compute_expected_score(design, sample.add_offset(np.zeros(len(sample.y))))
    adjustment = np.zeros((size, 0))
    if protection is not None:
        weights = draw.criterion_weights * noise.information
        influence, matrix = protection.influence
        cross = compute_cross_gram(design, protection.design, weights)
        cross -= np.outer(design.rmatvec(weights), protection.center)
        adjustment = cross @ matrix / -draw.fraction
        within = noise.replace_fixed_residuals(protection.estimate)
        score += adjustment @ within.compute_observed(influence, fixed=True)
        design = concatenate_designs([design, influence])
    observed = noise.compute_observed(design)
    return _SelectionScore(
        design, score, observed[:size] + adjustment @ observed[size:], adjustment
    )


def refine_groups(
    problem: Problem,
    groups: Mapping[int, Array],
    pinned: Mapping[int, Array],
    noise: SelectionNoise,
    protection: Protection | None,
    outcome: Outcome,
) -> tuple[Mapping[int, Array], SelectionEvent]:
    """The local optimum near `groups`, and the event that it is one.

    `problem` has all margins, and no protected term: those are an offset, estimated from the
    selection score.
    """
    sample, draw = problem.sample, noise.randomization
    layout = Layout(build_cell_blocks(problem.terms), sample.x.n_levels, sample.x.widths)
    design, weights = Design.build(layout, sample.x), draw.criterion_weights * noise.information
    hessian = design.compute_gram(weights)
    design, score, observed, adjustment = _build_selection_score(design, sample, noise, protection)
    dispersion = outcome.dispersion or sample.estimate_dispersion(noise.eta, 1)
    criterion = QuadraticCriterion(
        layout, hessian, score + observed, problem.targets, pinned, dispersion, outcome.penalty
    )
    point = GroupingPoint(criterion, groups)
    null = sample.family.link(np.array([sample.mean_response]))
    if not sample.family.is_binomial or sample.compute_deviance(noise.eta) > (
        _MIN_DEVIANCE_FRACTION
        * sample.compute_deviance(null)
        * _compute_fraction_at_bounds(problem)
    ):
        point = find_local_optimum(point)
    return point.groups, SelectionEvent(design, point.build_inequalities(score, adjustment))


def _compute_fraction_at_bounds(problem: Problem) -> float:
    return float(problem.sample.family.is_at_infinite_bound(problem.sample.y).mean())


def build_term_event(
    models: Submodels,
    selected: Sequence[int],
    movable: Sequence[int],
    costs: Array,
    noise: SelectionNoise,
    protection: Protection | None,
) -> SelectionEvent:
    """The event that adding or dropping no `movable` term improves on the `selected` ones.

    `costs` has the criterion's penalty, in deviance, per coefficient of each `movable` term.
    The terms of `protection` are an offset of `models`.
    """
    design, sample = models.design, models.sample
    hessian = design.compute_gram(noise.randomization.criterion_weights * noise.information)
    add_penalty(hessian, 1e-9 * hessian.diagonal())
    design, score, observed, adjustment = _build_selection_score(design, sample, noise, protection)
    columns = models.membership[list(selected)].any(axis=0)
    moves = models.list_moves(selected, movable)
    inverse = np.zeros_like(hessian)
    inverse[np.ix_(columns, columns)] = invert_positive(hessian[np.ix_(columns, columns)])
    inequalities = []
    changes = models.compute_ranks(columns, moves)[1]
    for move, change, cost in zip(moves, changes, costs, strict=True):
        if not change:
            continue
        loadings = inverse[move]
        if change > 0:
            loadings = np.eye(len(score))[move] - hessian[move] @ inverse
        root = compute_cholesky(loadings @ hessian @ loadings.T)
        loadings = np.linalg.solve(root, loadings)
        threshold = -cost * change
        # A one-way search, or a poor quadratic approximation, may leave a clearly better move.
        ratio = np.square(loadings @ (score + observed)).sum() / abs(threshold)
        if (ratio > 0.25) if change < 0 else (ratio < 4):
            vectors = AffineVectors.from_loadings(loadings[None], score, adjustment)
            larger, smaller = (vectors, None) if change < 0 else (None, vectors)
            inequalities.append(Inequalities(larger, smaller, np.array([threshold])))
    return SelectionEvent(design, inequalities)
