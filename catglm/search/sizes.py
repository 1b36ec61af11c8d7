"""How far factors are coarsened for a method, and the limits on the models that it fits."""

import math
from collections.abc import Sequence

from catglm import limits
from catglm.engine.layout import Layout, Term, build_cell_blocks
from catglm.search.problem import Method, Problem

# Pairs of a part count and a cell count. Factors are coarsened until their terms have at most this
# many cells, but not below this many parts.
_MAIN_EFFECT_BUDGETS = ((16, 3_000),)
_INTERACTION_BUDGETS = ((16, 1_000), (8, 3_000))


def plan_coarsening(method: Method, problem: Problem) -> dict[int, int]:
    """The part count of each factor that has too many levels for `method`."""
    if method.max_levels is None:
        return {}
    n_levels, max_parts = problem.sample.x.n_levels, method.max_levels
    floors = {f: target.n_groups or 1 for f, target in problem.targets.items()}

    def limit_counts(terms: Sequence[Term]) -> dict[int, int]:
        factors = sorted({factor for term in terms for factor in term.factors})
        return {f: min(n_levels[f], max(max_parts, floors.get(f, 1))) for f in factors}

    counts = limit_counts(problem.terms)
    crossed = [t for t in problem.terms if len(t.factors) > 1 and method.fits_all_cells]
    stages = (problem.main_terms, _MAIN_EFFECT_BUDGETS), (crossed, _INTERACTION_BUDGETS)
    for terms, budgets in stages:
        for min_parts, max_cells in budgets:
            while max_parts > min_parts and (
                sum(math.prod(counts[f] for f in term.factors) for term in terms) > max_cells
            ):
                max_parts -= 1 + max_parts // 32
                counts |= limit_counts(terms)
    return {factor: count for factor, count in counts.items() if count < n_levels[factor]}


def check_search_size(method: Method, problem: Problem) -> None:
    """Refuse, before any fit, a search whose models have too many coefficients."""
    x = problem.sample.x
    counts = dict(enumerate(x.n_levels)) | plan_coarsening(method, problem)
    if method.max_levels is not None:
        blocks = build_cell_blocks(problem.terms if method.fits_all_cells else problem.main_terms)
        Layout(blocks, tuple(counts.values()), x.widths).check_coefficient_limit(
            f"The one-hot model that {type(method).__name__} starts from",
            "Use fewer terms or groups, or method='tree'.",
            limits.SEARCH_COEFFICIENTS,
        )
    counts |= {f: min(counts[f], target.n_groups or 1) for f, target in problem.targets.items()}
    problem.build_layout().resize_factors(tuple(counts.values())).check_coefficient_limit(
        "The grouped model", "Ask for fewer groups or fewer interactions."
    )
