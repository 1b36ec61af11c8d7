"""Protected terms: those that keep their coefficients from the one-hot model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from catglm import limits
from catglm.engine.absorption import absorb_wide_blocks
from catglm.engine.bias import correct_bias
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.family_parameter import fit_joint_estimate
from catglm.engine.layout import Block, Layout, Term
from catglm.engine.linalg import ALIAS_TOLERANCE
from catglm.engine.sample import AbsorbedFactors, Sample
from catglm.engine.within import Projection
from catglm.errors import ConvergenceError, LimitError, format_values
from catglm.grouping.coding import Coding

# Events for each coefficient of a binary model: enough for maximum likelihood, and enough for
# one-hot interactions after a bias correction. Other responses need this many rows for each.
_EVENTS_FOR_LIKELIHOOD, _EVENTS_FOR_INTERACTIONS, _ROWS_FOR_INTERACTIONS = 10, 4, 2
# Up to this many protected columns, their influence is stored as dense columns.
_MAX_DENSE_INFLUENCE = 8

ONEHOT = "the one-hot model"
MAIN_EFFECTS = "the model with one-hot main effects and grouped interactions"


@dataclass(frozen=True, eq=False)
class Protection:
    """`estimate` fits the model that `model_name` describes; `columns` masks its protected ones.

    `unprotected` has the terms that were eligible, but have no estimate of their own there.
    """

    estimate: Estimate
    columns: np.ndarray
    blocks: frozenset[Block]
    model_name: str
    unprotected: tuple[Term, ...] = ()

    def is_protected(self, term: Term) -> bool:
        return any((block.factors, block.numerics) == term for block in self.blocks)

    def get_mask(self, layout: Layout) -> np.ndarray:
        """Which columns of a grouped layout are protected."""
        is_protected = [block._replace(term=0) in self.blocks for block in layout.blocks]
        return layout.repeat_by_column(is_protected).astype(bool)

    @cached_property
    def design(self) -> Design:
        layout = self.estimate.layout
        blocks = tuple(block for block in layout.blocks if block._replace(term=0) in self.blocks)
        return Design.build(replace(layout, blocks=blocks), self.estimate.sample.x)

    @cached_property
    def predictor(self) -> np.ndarray:
        """The protected terms' part of the linear predictor."""
        return self.design.matvec(self.estimate.coef[self.columns])

    @cached_property
    def center(self) -> np.ndarray:
        """The means of the protected columns; zeros if the model spans no constant."""
        blocks = self.estimate.layout.blocks
        if self.estimate.sample.absorbed is None and all(block.numerics for block in blocks):
            return np.zeros(self.design.size)
        weights = self.estimate.sample.weights
        return self.design.rmatvec(weights / weights.sum())

    @property
    def centered_predictor(self) -> np.ndarray:
        """`predictor` without the constant that depends on the origin of each column."""
        return self.predictor - self.center @ self.estimate.coef[self.columns]

    @cached_property
    def influence(self) -> tuple[Design, np.ndarray]:
        """A design and a matrix that maps its score to the protected coefficients' error."""
        basis = self.estimate.basis
        matrix = basis.expand_coefficients(self.estimate.bread)[self.columns]
        if len(matrix) > _MAX_DENSE_INFLUENCE:
            return basis.design, matrix
        return Design.from_array(basis.design.matvec(matrix)), np.eye(len(matrix))


def list_protectable_terms(coding: Coding, grouped: Collection[int]) -> list[Term]:
    """The terms without a factor in `grouped` that no term with such a factor contains."""
    containers = [term for term in coding.terms if set(term.factors) & set(grouped)]

    # A slope of a binned column has little or no variation within the candidate intervals.
    factors, numerics = coding.spec.factors, coding.spec.numerics
    binned = {
        column for f in grouped if factors[f].is_binned for column in factors[f].source.columns
    }
    containers += [
        t for t in coding.terms for v in t.numerics if binned & set(numerics[v].source.columns)
    ]

    def is_contained(factors: Collection[int], numerics: Collection[int]) -> bool:
        return any(
            set(factors) <= set(term.factors) and set(numerics) <= set(term.numerics)
            for term in containers
        )

    # A factor coded without a reference also spans the term that lacks it.
    excluded = {
        block.term
        for block in coding.layout.blocks
        if set(block.factors) & set(grouped)
        or is_contained(list(compress(block.factors, block.first)), block.numerics)
    }
    included = {block.term for block in coding.layout.blocks} - excluded
    return [coding.active_terms[index] for index in sorted(included)]


def list_protected_terms(coding: Coding, protect: bool | Collection[Term]) -> list[Term]:
    """The protectable terms that `protect` selects."""
    terms = list_protectable_terms(coding, coding.groupings) if protect else []
    return [term for term in terms if protect is True or term in (protect or ())]


def list_merged_factors(coding: Coding) -> tuple[int, ...]:
    """The factors in the terms of `coding` that have fewer groups than levels."""
    used = {factor for term in coding.terms for factor in term.factors}
    return tuple(
        f for f, g in sorted(coding.groupings.items()) if f in used and g.n_groups < len(g.group_of)
    )


def fit_protection(
    coding: Coding, sample: Sample, terms: Collection[Term], corrects_bias: bool
) -> Protection | None:
    """Fit the richest sound model with one-hot factors. `sample` has level codes.

    Returns None if no such model can be fitted.
    """
    protected = {
        block._replace(term=0): term
        for block in coding.layout.blocks
        if (term := coding.active_terms[block.term]) in terms
    }
    onehot = coding.to_onehot().reassign_references(sample.x)
    event_count = _count_events(sample)
    budget = sample.n_obs / _ROWS_FOR_INTERACTIONS
    budget = budget if event_count is None else event_count / _EVENTS_FOR_INTERACTIONS
    candidates = [(MAIN_EFFECTS, *_build_main_effects_model(coding, sample))]
    if not any(len(t.factors) + len(t.numerics) > 1 and t not in terms for t in coding.terms):
        candidates.clear()
    if not candidates or onehot.layout.size <= budget:
        candidates.insert(0, (ONEHOT, onehot.layout, sample.apply_groupings(onehot.maps)))
    for name, layout, rows in candidates:
        explicit = [block for block in layout.blocks if block._replace(term=0) in protected]
        layout, rows = absorb_wide_blocks(layout, rows, explicit)
        if layout.size > limits.COEFFICIENTS:
            continue
        # Of two aliased columns the later is omitted, and that must be the protected one.
        blocks = sorted(layout.blocks, key=explicit.__contains__)
        try:
            estimate = fit_joint_estimate(replace(layout, blocks=tuple(blocks)), rows)
        except ConvergenceError, LimitError:
            continue
        if not estimate.converged or (estimate.df_resid <= 0 and not rows.allows_saturation):
            continue
        size = estimate.parameter_count - sample.absorbed_df
        if corrects_bias or (
            event_count is not None and event_count < _EVENTS_FOR_LIKELIHOOD * size
        ):
            estimate, name = correct_bias(estimate), f"{name}, bias-corrected"
        return _build_protection(estimate, protected, name)
    return None


def describe_protection(
    coding: Coding, terms: Collection[Term], protection: Protection | None
) -> str:
    """The sentence that names the model behind the protected coefficients."""
    unprotected = terms if protection is None else protection.unprotected
    sentences = []
    if protection is not None and protection.blocks:
        names = [coding.spec.format_term(term) for term in terms if term not in unprotected]
        sentences.append(f"Estimated as in {protection.model_name}: {format_values(names)}.")
        layout = protection.estimate.layout
        is_omitted = ~np.isin(np.arange(layout.size), protection.estimate.basis.kept)
        if (is_omitted & protection.columns).any():
            sentences.append("Their columns that are collinear in that model are omitted.")
    if unprotected:
        names = [coding.spec.format_term(term) for term in unprotected]
        sentences.append(
            f"Not protected, as no one-hot model has a finite, unique estimate: "
            f"{format_values(names)}."
        )
    return " ".join(sentences)


def _count_events(sample: Sample) -> float | None:
    """The count of the rarer outcome of a binomial response whose trials are known."""
    if not (sample.is_binary or sample.family.is_binomial and sample.has_fixed_scale):
        return None
    trial_count = sample.n_obs if sample.is_binary else sample.weights.sum()
    return trial_count * min(sample.mean_response, 1 - sample.mean_response)


def _build_main_effects_model(coding: Coding, sample: Sample) -> tuple[Layout, Sample]:
    """The grouped layout plus each grouped factor's levels, which become further factors."""
    used = sorted({f for term in coding.terms for f in term.factors} & coding.groupings.keys())
    rows = append_level_factors(sample, coding.maps, used)
    first = len(sample.x.codes)
    blocks = [
        block
        for block in coding.layout.blocks
        if block.numerics or block.first != (1,) or block.factors[0] not in used
    ]
    blocks += [Block(0, (first + index,), (1,), ()) for index in range(len(used))]
    return Layout(tuple(blocks), rows.x.n_levels, rows.x.widths), rows


def append_level_factors(sample: Sample, maps: Mapping, factors: Collection[int]) -> Sample:
    """The sample under `maps`, with the ungrouped codes of `factors` as further factors."""
    x, grouped = sample.x, sample.x.apply_groupings(maps)
    codes = (*grouped.codes, *(x.codes[factor] for factor in factors))
    n_levels = (*grouped.n_levels, *(x.n_levels[factor] for factor in factors))
    return replace(sample, x=replace(grouped, codes=codes, n_levels=n_levels))


def find_shared_directions(
    estimate: Estimate, columns: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Which unidentified directions involve more than the masked `columns` and fixed effects."""
    is_shared, absorbed = directions[~columns].any(axis=0), estimate.sample.absorbed
    if absorbed is None or absorbed.n_declared == len(absorbed.codes) or is_shared.all():
        return is_shared
    # Absorbed dummies are involved where the direction alone changes an unseparated row.
    weights = estimate.sample.support * (estimate.derivatives.information > 0)
    design = Design.build(estimate.layout, estimate.sample.x)
    scale = design.compute_gram(weights).diagonal() @ directions**2
    if count := absorbed.n_declared:
        declared = AbsorbedFactors(absorbed.codes[:count], absorbed.n_levels[:count], count)
        design = Projection(declared, weights).project_design(design)
    changes = (directions * (design.compute_gram(weights) @ directions)).sum(axis=0)
    return is_shared | (changes > ALIAS_TOLERANCE * scale)


def _build_protection(estimate: Estimate, terms: dict[Block, Term], name: str) -> Protection:
    """Leave out the terms whose values depend on how the unprotected columns are identified."""
    layout = estimate.layout
    keys = [block._replace(term=0) for block in layout.blocks]
    columns = layout.repeat_by_column([key in terms for key in keys]).astype(bool)
    is_infinite, is_aliased = (
        directions[:, find_shared_directions(estimate, columns, directions)].any(axis=1)
        for directions in (estimate.divergent, estimate.basis.aliases)
    )
    if estimate.separated is not None and estimate.separated.all():
        is_infinite[:] = True  # each direction is a single column then, which is uninformative
    is_kept = np.isin(np.arange(layout.size), estimate.basis.kept)
    unprotected = {
        terms[key]
        for key, span in zip(keys, layout.spans, strict=True)
        if key in terms and (is_infinite[span] | (is_aliased & is_kept)[span]).any()
    }
    blocks = frozenset(key for key in keys if key in terms and terms[key] not in unprotected)
    columns = layout.repeat_by_column([key in blocks for key in keys]).astype(bool)
    return Protection(estimate, columns, blocks, name, tuple(sorted(unprotected)))
