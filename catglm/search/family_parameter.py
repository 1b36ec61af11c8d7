"""The value at which a search holds the negative binomial's alpha or Tweedie's power."""

import math
from collections.abc import Sequence

from catglm.engine.absorption import fit_with_effects
from catglm.engine.design import Design
from catglm.engine.family_parameter import fit_family_parameter
from catglm.engine.layout import Layout, Term, build_cell_blocks
from catglm.engine.sample import Sample
from catglm.families.family import Array
from catglm.search.prepare import standardize_numerics
from catglm.search.problem import Problem

# Terms with thinner cells would bias the estimate towards no overdispersion.
_MIN_ROWS_PER_CELL = 5
_MAX_INTERACTION_CELLS = 1_000
# In rows of information; it identifies the cell effects.
_RIDGE = 1e-4


def fit_search_family(sample: Sample, terms: Sequence[Term]) -> Sample:
    """`sample` with its family's parameter estimated in the one-hot model of `terms`."""
    if sample.family.estimated_parameter is None:
        return sample

    def is_usable(term: Term) -> bool:
        cell_count = math.prod(sample.x.n_levels[factor] for factor in term.factors)
        is_small = len(term.factors) < 2 or cell_count <= _MAX_INTERACTION_CELLS
        return is_small and cell_count * _MIN_ROWS_PER_CELL <= sample.n_obs

    usable = tuple(dict.fromkeys([Term(), *filter(is_usable, terms)]))
    x = standardize_numerics(sample, usable).x
    layout = Layout(build_cell_blocks(usable), x.n_levels, x.widths)
    design, ridge = Design.build(layout, x), Problem(sample, usable, {}).build_ridge(layout, _RIDGE)

    def fit_predictor(rows: Sample) -> Array:
        return rows.add_offset(fit_with_effects(design, rows, ridge, tolerance=1e-6)[1])

    return fit_family_parameter(sample, fit_predictor, tolerance=0.01)
