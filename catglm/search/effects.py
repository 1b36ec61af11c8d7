"""The one-hot effects of levels, and their use to coarsen a factor that has too many."""

import heapq
from collections.abc import Mapping

import numpy as np
from scipy import sparse

from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.restrict import SEARCH_TOLERANCE
from catglm.engine.sample import Sample
from catglm.families.family import MIN_POSITIVE, Array, Derivatives
from catglm.search.probes import CELL_RIDGE, PartnerColumns, list_partners
from catglm.search.problem import MAIN_RIDGE, Problem

# A partner with more levels has sparse cells, so its leading contrasts replace them.
_MAX_PARTNER_LEVELS, _CONTRAST_COUNT, _POWER_ITERATIONS = 16, 8, 8
_MIN_RUN_ROWS = 20


def level_effects(problem: Problem, sample: Sample) -> dict[int, tuple[Array, Array]]:
    """Each factor's one-hot main effects in `sample`, and the information on each level."""
    return _fit_main_effects(problem, sample)[0]


def coarsen_factors(problem: Problem, part_counts: Mapping[int, int]) -> dict[int, Array]:
    """For each factor, a map into `part_counts` parts with similar effects and interactions."""
    sample, maps = problem.sample, {}
    main_effects, derivatives = _fit_main_effects(problem, sample)
    for factor, part_count in part_counts.items():
        partners = list_partners(factor, problem.terms)
        wide = [
            p
            for p in partners
            if p.is_factor and sample.x.n_levels[p.variable] > _MAX_PARTNER_LEVELS
        ]
        slots = PartnerColumns.from_partners(factor, [p for p in partners if p not in wide], sample)
        tables = [slots.compute_tables(sample, *derivatives)]
        tables += [_compute_contrast_tables(sample, factor, p.variable, derivatives) for p in wide]
        score, information = np.concatenate(tables, axis=2)
        information += CELL_RIDGE * problem.unit_information
        effects = np.column_stack([main_effects[factor][0], score / information])
        weights = np.column_stack([main_effects[factor][1], information])
        if (target := problem.targets.get(factor)) is None or target.order is None:
            maps[factor] = bisect_levels(effects, weights, None, part_count)
            continue
        # Cuts around single rows would isolate the outliers.
        runs = target.merge_into_runs(max(part_count, int(sample.n_obs) // _MIN_RUN_ROWS))
        totals, weights = (
            np.transpose([np.bincount(runs, column) for column in table.T])
            for table in (effects * weights, weights)
        )
        order = np.arange(len(weights))
        maps[factor] = bisect_levels(totals / weights, weights, order, min(part_count, len(order)))[
            runs
        ]
    return maps


def _compute_contrast_tables(
    sample: Sample, factor: int, partner: int, derivatives: Derivatives
) -> Array:
    """Each level's score and information (first axis) for contrasts of the partner's levels.

    The contrasts are the leading singular vectors of the sparse table of standardized scores.
    """
    cells = sample.x.codes[factor], sample.x.codes[partner]
    score, information = (sparse.csr_array((values, cells)) for values in derivatives)
    row_totals, column_totals = (information.sum(axis)[:, None] + MIN_POSITIVE for axis in (1, 0))
    scale = np.sqrt(column_totals / column_totals.sum())
    vectors = np.random.default_rng(0).standard_normal((len(scale), _CONTRAST_COUNT))
    for _ in range(_POWER_ITERATIONS):
        product = score.T @ (score @ (vectors / scale) / row_totals) / scale
        vectors = np.linalg.qr(np.nan_to_num(product, posinf=0.0, neginf=0.0)).Q
    return np.array([score @ (vectors / scale), information @ (vectors / scale) ** 2])


def _fit_main_effects(
    problem: Problem, sample: Sample
) -> tuple[dict[int, tuple[Array, Array]], Derivatives]:
    """`level_effects`, and each row's score and information at that fit."""
    layout = problem.build_layout(problem.main_terms)
    design = Design.build(layout, sample.x)
    ridge = problem.build_ridge(layout, MAIN_RIDGE)
    fit = fit_irls(design, sample, ridge, None, SEARCH_TOLERANCE, 50)
    derivatives = sample.compute_derivatives(sample.add_offset(design.matvec(fit.coef)))
    effects = {}
    for block, _, span in layout:
        for factor in block.factors:
            codes = sample.x.codes[factor]
            weight = np.bincount(codes, derivatives.information, layout.n_levels[factor])
            weight += MAIN_RIDGE * problem.unit_information
            effects[factor] = np.append(0.0, fit.coef[span]), weight
    return effects, derivatives


def bisect_levels(effects: Array, weights: Array, order: Array | None, n_parts: int) -> Array:
    """Repeatedly apply the cut that most reduces the weighted sum of squares (levels are rows)."""

    def find_best_cut(levels: Array) -> tuple[float, int, int, Array]:
        if len(levels) == 1:
            return np.inf, int(levels[0]), 0, levels
        weight = weights[levels]
        centred = effects[levels] - (weight * effects[levels]).sum(axis=0) / weight.sum(axis=0)
        rank = np.arange(len(levels))
        if order is None:
            rank = centred[:, (weight * centred**2).sum(axis=0).argmax()].argsort(kind="stable")
        total = (weight * centred)[rank].cumsum(axis=0)[:-1]
        left, right = weight[rank].cumsum(axis=0)[:-1], weight[rank][::-1].cumsum(axis=0)[-2::-1]
        gains = np.nan_to_num((total**2 * (1 / left + 1 / right)).sum(axis=1))
        return -float(gains.max()), int(levels[0]), int(gains.argmax()) + 1, levels[rank]

    parts = [find_best_cut(np.arange(len(effects)) if order is None else order)]
    while len(parts) < n_parts:
        *_, cut, levels = heapq.heappop(parts)
        for half in (levels[:cut], levels[cut:]):
            heapq.heappush(parts, find_best_cut(half))
    level_map = np.empty(len(effects), dtype=np.intp)
    for part_index, (*_, levels) in enumerate(parts):
        level_map[levels] = part_index
    return level_map
