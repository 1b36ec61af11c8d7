"""A factor's effects or slopes, by level and by group."""

from dataclasses import dataclass, replace

import numpy as np

from catglm.engine.design import Design
from catglm.engine.layout import Term
from catglm.engine.linalg import limit_blas_threads
from catglm.engine.sample import Predictors
from catglm.estimation.fitted import FittedModel
from catglm.grouping.coding import Coding
from catglm.plots.effects import Effects, compute_contrasts, find_dependent_rows

# Above this many one-hot columns, a dense fit and its covariance would take seconds.
_MAX_ONEHOT_COLUMNS = 1_000


@dataclass(frozen=True, eq=False)
class LevelComparison:
    """Main effects are measured from the reference group, and slopes from zero.

    `is_approximate` says that the levels' values are one Newton step from their groups'.
    """

    levels: Effects
    groups: Effects
    is_refitted: bool
    is_approximate: bool


def find_slopes(coding: Coding, factor_index: int) -> list[Term]:
    """The variables with a single column that the formula multiplies by the factor."""
    partners = (
        Term(tuple(f for f in term.factors if f != factor_index), term.numerics)
        for term in coding.spec.terms
        if factor_index in term.factors
    )
    return [
        partner
        for partner in partners
        if [len(coding.spec.factors[f].levels) - 1 for f in partner.factors]
        + [len(coding.spec.numerics[v].suffixes) for v in partner.numerics]
        == [1]
    ]


def compare_levels(
    grouped: FittedModel, factor_index: int, alpha: float, slope: Term | None = None
) -> LevelComparison:
    """Compare the factor's main effects, or else its slopes on the variable of `slope`.

    The main effects of a factor in an interaction come from a refit without interactions. A
    refit has no correction for the search, so it uses the rows that took no part in it.
    """
    coefficients, coding = grouped.coefficients, grouped.coding
    columns = [factor_index in groups for _, groups in coding.iterate_cells()]
    is_withheld = coefficients.unmeasured_reason and coefficients.understated[columns].all()
    terms, main_term = coding.terms, Term((factor_index,))
    needs_refit = slope is None and [t for t in terms if factor_index in t.factors] != [main_term]
    with limit_blas_threads():
        if needs_refit:
            factors = [Term((f,)) for term in terms for f in term.factors]
            main_terms = [Term(), main_term, *factors, *(Term((), term.numerics) for term in terms)]
            coding = replace(coding, terms=tuple(dict.fromkeys(main_terms)))
            grouped = grouped.holdout_fit.context.fit_coding(coding)
        grouping = grouped.coding.all_groupings[factor_index]
        groups = _estimate_groups(grouped, factor_index, slope, np.zeros(1, dtype=int), alpha)
        onehot_coding = _select_onehot_coding(grouped.coding, factor_index, slope)
        if onehot_coding is None:
            levels = _approximate_levels(grouped, factor_index, slope, groups)
        else:
            onehot = grouped.context.fit_coding(onehot_coding)
            order = np.array(onehot.coding.all_groupings[factor_index].group_of)
            base = order[grouping.level_indices[0]]
            levels = _estimate_groups(onehot, factor_index, slope, base, alpha).take_rows(order)
    if is_withheld and any(columns):
        groups = replace(groups, margin=np.full_like(groups.margin, np.nan))
    return LevelComparison(levels, groups, needs_refit, onehot_coding is None)


def _select_onehot_coding(coding: Coding, factor_index: int, slope: Term | None) -> Coding | None:
    """Every factor one-hot, or else only this one; None if both have too many columns."""
    if slope is not None:  # step() may have removed the slope's terms
        product = Term((*slope.factors, factor_index), slope.numerics)
        coding = replace(coding, terms=(*coding.terms, slope, product))
    others = {f: grouping for f, grouping in coding.groupings.items() if f != factor_index}
    candidates = coding.to_onehot(), replace(coding, groupings=others)
    return next((c for c in candidates if c.layout.size <= _MAX_ONEHOT_COLUMNS), None)


def _estimate_groups(
    fitted: FittedModel, factor_index: int, slope: Term | None, base: np.ndarray, alpha: float
) -> Effects:
    """Each group's slope, or its main effect less the information-weighted mean over `base`."""
    coefficients = fitted.coefficients
    weights = _build_group_rows(fitted.coding, factor_index, Term())
    if slope is not None:
        weights = _build_group_rows(fitted.coding, factor_index, slope) - weights
        return compute_contrasts(coefficients, weights, alpha)
    codes, derivatives = fitted.estimate.sample.x.codes[factor_index], fitted.estimate.derivatives
    information = np.bincount(codes, derivatives.information, len(weights))[base]
    weights -= weights[base[information.argmax()]]
    directions = np.hstack([coefficients.aliases, coefficients.divergent])
    information *= ~find_dependent_rows(weights[base], directions)
    weights -= information @ weights[base] / (information.sum() or 1.0)
    return compute_contrasts(coefficients, weights, alpha)


def _build_group_rows(coding: Coding, factor_index: int, unit_term: Term) -> np.ndarray:
    """A design row for each group, with the variables of `unit_term` at 1 and the others at 0."""
    layout = coding.layout
    count = layout.n_levels[factor_index]
    codes = [
        np.full(count, int(f in unit_term.factors and n_levels > 1))
        for f, n_levels in enumerate(layout.n_levels)
    ]
    codes[factor_index] = np.arange(count)
    numerics = (
        np.full((w, count), float(v in unit_term.numerics)) for v, w in enumerate(layout.widths)
    )
    x = Predictors(count, tuple(codes), layout.n_levels, tuple(numerics))
    return Design.build(layout, x).to_array()


def _approximate_levels(
    grouped: FittedModel, factor_index: int, slope: Term | None, groups: Effects
) -> Effects:
    """Each level's group value, plus its own Newton step with everything else held fixed."""
    x, (score, information) = grouped.estimate.sample.x, grouped.estimate.derivatives
    group_of = np.array(grouped.coding.all_groupings[factor_index].group_of)
    rows = grouped.context.partition.estimation.rows
    codes = grouped.context.frame.sample.x.codes[factor_index][rows]

    def sum_by_level(values: np.ndarray) -> np.ndarray:
        return np.bincount(codes, values, len(group_of))

    with np.errstate(divide="ignore", invalid="ignore"):
        regressor = np.ones(len(codes))
        if slope is not None:
            values = (
                x.codes[slope.factors[0]] if slope.factors else x.numerics[slope.numerics[0]][0]
            )
            regressor = (
                values - (sum_by_level(information * values) / sum_by_level(information))[codes]
            )
            regressor[np.isclose(regressor + values, values, rtol=1e-12, atol=0)] = 0.0
        step = sum_by_level(regressor * score) / sum_by_level(regressor**2 * information)
    return Effects(groups.value[group_of] + step, np.full(len(group_of), np.nan))
