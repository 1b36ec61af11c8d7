"""Fits with absorbed effects, and their removal from the sample of a search."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from catglm.engine.codes import is_nested, renumber_codes
from catglm.engine.design import NEWTON_TOLERANCE, Design, concatenate_designs
from catglm.engine.irls import EXACT_TOLERANCE, IrlsResult, fit_irls
from catglm.engine.layout import Block, Layout
from catglm.engine.sample import AbsorbedFactors, Sample
from catglm.engine.within import Projection, WithinDesign, build_indicators
from catglm.families.family import Array, Family

SINGLETONS, CONSTANT_RESPONSE = "singleton fixed effects", "constant response in a fixed effect"
# A block with more dummies is cheaper to absorb than to store as columns.
_MAX_DUMMIES = 200
# From this many rows, each dummy beside absorbed effects costs more, so fewer are stored.
_MIN_LARGE_SAMPLE_ROWS, _MAX_LARGE_SAMPLE_DUMMIES = 50_000, 16
# Under a log or logit link, this effect puts a mean at its bound to rounding error.
_INFINITE_EFFECT = 50.0
# Absorbed levels are sampling units from this many levels, and up to this mean size.
_MIN_UNITS, _MAX_UNIT_SIZE = 20, 50


class _JointDesign(Design):
    """Columns and absorbed effects, whose singular equations only the Schur solver accepts."""

    def solve(self, weights: Array, penalty: Array, rhs: Array) -> tuple[Array, None]:
        return self.build_solver(weights, penalty, NEWTON_TOLERANCE).solve(rhs), None


def fit_with_effects(
    design: Design,
    sample: Sample,
    penalty: Array | None = None,
    start: Array | None = None,
    tolerance: float = EXACT_TOLERANCE,
    max_iter: int = 300,
) -> tuple[IrlsResult, Array]:
    """`fit_irls` of `design` beside any absorbed effects, which make `start` unused.

    Returns the result for the columns of `design`, and the linear predictor without the offset.
    """
    if sample.absorbed is None:
        fit = fit_irls(design, sample, penalty, start, tolerance, max_iter)
        return fit, design.matvec(fit.coef)
    indicators = build_indicators(sample.absorbed)
    # A within design differs from its raw columns only by absorbed effects.
    raw = design.raw if isinstance(design, WithinDesign) else design
    joint = concatenate_designs([raw, indicators])
    if penalty is not None:
        penalty = np.append(penalty, np.zeros(indicators.size))
    infinite_effects, is_infinite = _find_infinite_effects(indicators, sample)
    if is_infinite is not None:  # scoring would approach them by one unit an iteration
        precision = ~is_infinite * (1.0 if sample.precision is None else sample.precision)
        sample = replace(sample, precision=precision)
    fit = fit_irls(_JointDesign(**vars(joint)), sample, penalty, None, tolerance, max_iter)
    linear = joint.matvec(fit.coef + np.append(np.zeros(design.size), infinite_effects))
    separated = fit.separated
    if is_infinite is not None:
        separated = is_infinite if separated is None else is_infinite | separated
    return IrlsResult(fit.coef[: design.size], None, fit.converged, fit.n_iter, separated), linear


def _find_infinite_effects(indicators: Design, sample: Sample) -> tuple[Array, Array | None]:
    """Large finite effects for the levels whose responses are all at one bound, and their rows."""
    family, zeros = sample.family, np.zeros(indicators.size)
    if family.is_gaussian or not (
        family.is_canonical if family.is_binomial else family.has_log_link
    ):
        return zeros, None
    successes = indicators.rmatvec(sample.y)
    failures = indicators.rmatvec(1 - sample.y) if family.is_binomial else zeros + 1
    effects = _INFINITE_EFFECT * ((failures == 0) * 1.0 - (successes == 0))
    is_infinite = indicators.matvec(effects) != 0
    return (effects, is_infinite) if is_infinite.any() and not is_infinite.all() else (zeros, None)


def find_uninformative_rows(
    absorbed: AbsorbedFactors, family: Family, y: Array, counts: Array | None
) -> dict[str, Array]:
    """Masks, by reason, of the rows that their absorbed effects fit exactly.

    Removing rows of one factor's level can make another's uninformative, so this iterates.
    """
    reasons = np.zeros(len(y), dtype=np.int8)
    rows, is_bounded = np.arange(len(y)), not family.is_gaussian and y.min() == 0
    codes, stable_count, factor = list(absorbed.codes), 0, 0
    while stable_count < len(codes) and len(rows):
        sizes = np.bincount(codes[factor], counts)
        level_reasons = (sizes == 1).astype(np.int8)
        if is_bounded or family.is_binomial:
            totals = np.bincount(codes[factor], y if counts is None else y * counts)
            is_constant = (totals == 0) | (family.is_binomial & (totals == sizes))
            level_reasons[is_constant & (sizes > 1)] = 2
        stable_count += 1
        if level_reasons.any():
            reasons[rows] = level_reasons.take(codes[factor])
            kept = np.flatnonzero(reasons[rows] == 0)
            rows, y, codes = rows[kept], y[kept], [values[kept] for values in codes]
            counts, stable_count = None if counts is None else counts[kept], 1
        factor = (factor + 1) % len(codes)
    return {SINGLETONS: reasons == 1, CONSTANT_RESPONSE: reasons == 2}


def absorb_wide_blocks(
    layout: Layout, sample: Sample, explicit: Collection[Block] = ()
) -> tuple[Layout, Sample]:
    """The same model with its wide blocks of dummies, and their margins, as absorbed effects.

    The blocks in `explicit` stay columns, and must not be margins of the others.
    """
    is_large_sample = sample.absorbed is not None and len(sample.y) >= _MIN_LARGE_SAMPLE_ROWS
    limit = _MAX_LARGE_SAMPLE_DUMMIES if is_large_sample else _MAX_DUMMIES
    wide = {
        frozenset(block.factors)
        for block, shape, _ in layout
        if not block.numerics and math.prod(shape) > limit and block not in explicit
    }
    if not wide:
        return layout, sample
    absorbed = sample.absorbed or AbsorbedFactors((), (), 0)
    for factors in sorted(sorted(f) for f in wide if not any(f < other for other in wide)):
        codes, count = sample.x.codes[factors[0]], sample.x.n_levels[factors[0]]
        for factor in factors[1:]:
            cells = codes.astype(np.int64) * sample.x.n_levels[factor] + sample.x.codes[factor]
            distinct, codes = np.unique(cells, return_inverse=True)
            count = len(distinct)
        if not any(is_nested(other, codes) for other in absorbed.codes):
            absorbed = absorbed.append_factor(codes, count)
    blocks = [b for b in layout.blocks if b.numerics or not any(f >= {*b.factors} for f in wide)]
    return replace(layout, blocks=tuple(blocks)), replace(sample, absorbed=absorbed)


def find_sampling_units(sample: Sample, grouped: Collection[int]) -> Array | None:
    """Codes for the small absorbed levels whose rows a split must keep together, if any.

    Each part of a divided level would need an effect of its own. Levels are still divided
    where they contain whole levels of a `grouped` factor.
    """
    if (absorbed := sample.absorbed) is None:
        return None
    count = max(absorbed.occupied_counts)
    codes = absorbed.codes[absorbed.occupied_counts.index(count)]
    is_small = count >= max(_MIN_UNITS, sample.n_obs / _MAX_UNIT_SIZE)
    if not is_small or any(is_nested(sample.x.codes[factor], codes) for factor in grouped):
        return None
    return renumber_codes(codes)


def remove_effects(
    sample: Sample, design: Design, penalty: Array, tolerance: float, projects: bool
) -> Sample:
    """The sample of a search: its absorbed effects, fitted beside `design`, become an offset.

    With `projects`, every design built on it is within-transformed at that fit. The effects
    then follow the coefficients: exactly under least squares, and otherwise to first order.
    """
    assert sample.absorbed is not None
    projection = Projection(sample.absorbed, sample.weights, keeps_mean=True)
    if sample.family.is_least_squares and projects:
        linear = sample.y if sample.offset is None else sample.y - sample.offset
    else:
        fit, linear = fit_with_effects(design, sample, penalty, None, tolerance, max_iter=25)
        weights = sample.compute_derivatives(sample.add_offset(linear)).information
        projection = replace(projection, weights=weights)
    effects = projection.compute_fitted(linear) if projects else linear - design.matvec(fit.coef)
    effects -= np.average(effects, weights=projection.weights)
    return replace(
        sample,
        x=replace(sample.x, projection=projection if projects else None),
        offset=sample.add_offset(effects),
        absorbed=None,
        absorbed_fraction=(sample.absorbed_df - 1) / sample.n_obs,
    )
