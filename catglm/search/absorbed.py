"""Search problems net of their absorbed effects, so that no method handles them."""

from collections.abc import Collection
from dataclasses import replace

from catglm import limits
from catglm.engine.absorption import find_sampling_units, remove_effects
from catglm.engine.design import Design
from catglm.engine.layout import Layout, build_cell_blocks
from catglm.engine.restrict import SEARCH_TOLERANCE
from catglm.search.problem import MAIN_RIDGE, Problem

# Within designs have dense normal equations, which are slow with more columns.
_MAX_WITHIN_COLUMNS = 3_000


def remove_absorbed_effects(
    problem: Problem, projects: bool = True, excluded: Collection[int] = ()
) -> Problem:
    """The problem with its absorbed effects as an offset. Its numerics must be standardized.

    The effects are fitted beside the main effects, those of the `excluded` factors apart. With
    `projects`, designs are within-transformed too, unless they are too large: the offset is
    then valid only together with `Design.build`.
    """
    sample = problem.sample
    if sample.absorbed is None:
        return problem
    terms = tuple(term for term in problem.main_terms if not set(term.factors) & set(excluded))
    layout = problem.build_layout(terms)
    size = Layout(build_cell_blocks(problem.terms), sample.x.n_levels, sample.x.widths).size
    max_size = min(_MAX_WITHIN_COLUMNS, limits.ABSORBED_CELLS / 2 / sum(sample.absorbed.n_levels))
    design, ridge = Design.build(layout, sample.x), problem.build_ridge(layout, MAIN_RIDGE)
    sample = remove_effects(sample, design, ridge, SEARCH_TOLERANCE, projects and size <= max_size)
    return replace(problem, sample=sample)


def assign_sampling_units(problem: Problem) -> Problem:
    """The problem with small absorbed levels as its clusters, so that no fold divides one."""
    if problem.clusters is not None:
        return problem
    return replace(problem, clusters=find_sampling_units(problem.sample, problem.targets))
