"""The size of the one-hot model, from ranks alone: it is never fitted or stored as dummies."""

from catglm.estimation.fitted import FittedModel
from catglm.grouping.coding import Coding
from catglm.postestimation.cell_design import build_cell_design
from catglm.postestimation.rank import compute_rank


def count_onehot_categorical(fitted: FittedModel) -> int:
    """Estimable categorical coefficients of the whole formula, one-hot, on the estimation rows."""
    context, spec = fitted.context, fitted.coding.spec
    terms = Coding(spec, {}, spec.terms).active_terms
    sample = context.partition.estimation.select_from(context.frame.sample)
    support = sample.support
    # Of two aliased columns the later is omitted, so each run of categorical terms counts
    # for the rank that it adds to the terms before it.
    categorical = [False, *(bool(term.factors) for term in terms), False]
    return sum(
        sign * compute_rank(build_cell_design(terms[:end], sample, support).design, support).value
        for end in range(len(terms) + 1)
        if (sign := categorical[end] - categorical[end + 1])
    )
