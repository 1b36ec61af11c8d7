"""Stepwise selection under protection: each term is assessed in the model that estimates it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from catglm.engine.layout import Term
from catglm.engine.sample import MIN_DISPERSION_DF, AbsorbedFactors, Sample
from catglm.estimation.fitted import FitContext
from catglm.estimation.protection import (
    Protection,
    fit_protection,
    list_merged_factors,
    list_protected_terms,
)
from catglm.formula.variables import to_list
from catglm.grouping.coding import Coding
from catglm.selection.scope import find_term
from catglm.selection.stepwise import StepwiseOptions, TermSelection, select_terms

_CONTROLS_LABEL = "one-hot controls"


@dataclass(frozen=True, eq=False)
class SearchStage:
    """A stepwise search over `coding`, with `offset_terms` as an offset and with the levels of
    the factors in `controls` absorbed.
    """

    coding: Coding
    selection: TermSelection
    offset_terms: tuple[Term, ...] = ()
    controls: tuple[int, ...] = ()


class StagedSelection(NamedTuple):
    coding: Coding
    history: pd.DataFrame
    stages: list[SearchStage]


def build_stage_sample(
    sample: Sample, protection: Protection | None = None, controls: tuple[int, ...] = ()
) -> Sample:
    """`sample` with the protected terms as an offset and the levels of `controls` absorbed."""
    if protection is not None:
        sample = replace(sample, offset=sample.add_offset(protection.centered_predictor))
    for factor in controls:
        absorbed = sample.absorbed or AbsorbedFactors((), (), 0)
        absorbed = absorbed.append_factor(sample.x.codes[factor], sample.x.n_levels[factor])
        sample = replace(sample, absorbed=absorbed)
    return sample


def select_model_terms(
    context: FitContext, coding: Coding, options: StepwiseOptions
) -> StagedSelection:
    """Search on the selection rows: the grouped terms first, then the protected ones.

    A joint search would assess a slope beside merged controls, which can cancel its effect, and
    would let a confounded slope replace the factor that controls it.
    """
    subset = context.partition.selection
    sample = subset.select_from(context.frame.sample)
    covariance = context.covariance.take_rows(subset.rows)
    kept = [find_term(coding, name, "keep") for name in to_list(options.keep)]
    stages: list[SearchStage] = []

    def run_stage(
        searched: Coding, fixed: list[Term], stage_sample: Sample, **fields: tuple
    ) -> TermSelection:
        selection = select_terms(searched, stage_sample, covariance, options, [*kept, *fixed])
        stages.append(SearchStage(searched, selection, **fields))
        return selection

    deferred, controls = _list_deferred_terms(context, coding), list_merged_factors(coding)
    absorbed_df = build_stage_sample(sample, controls=controls).absorbed_df
    residual_df = sample.n_obs - absorbed_df - coding.layout.size
    if not deferred or not controls or residual_df < MIN_DISPERSION_DF:
        # Without residual degrees of freedom beside the controls, the protected terms stay.
        selection = run_stage(coding, deferred if controls else [], sample)
        return StagedSelection(selection.coding, selection.history, stages)

    protection = None
    if terms := list_protected_terms(coding, context.protect):
        protection = fit_protection(coding, sample, terms, context.corrects_bias)
    offset_terms = tuple(t for t in terms if protection and protection.is_protected(t))
    remaining = tuple(term for term in coding.active_terms if term not in offset_terms)
    grouped = run_stage(
        replace(coding, terms=remaining or (Term(),)),
        deferred,
        build_stage_sample(sample, protection if offset_terms else None),
        offset_terms=offset_terms,
    )
    # A factor that the search for groups dropped remains a one-hot control.
    dropped = [Term((f,)) for f in controls if coding.groupings[f].n_groups == 1]
    terms = [t for t in coding.active_terms if t in (*grouped.coding.terms, *offset_terms)]
    coding = replace(grouped.coding, terms=(*terms, *dropped))
    movable, controls = list_protected_terms(coding, context.protect), list_merged_factors(coding)
    # Absorbed levels span a constant, which a search represents by the intercept.
    constant = (Term(),) if controls else ()
    searched = replace(coding, terms=(*constant, *coding.terms))
    protected = run_stage(
        searched,
        [term for term in searched.active_terms if term not in movable],
        build_stage_sample(sample, controls=controls),
        controls=controls,
    )
    terms = [term for term in terms if term in protected.coding.terms]
    protected.history.loc[0, "Step"] = _CONTROLS_LABEL
    history = pd.concat([grouped.history, protected.history], ignore_index=True)
    return StagedSelection(replace(coding, terms=(*terms, *dropped)), history, stages)


def _list_deferred_terms(context: FitContext, coding: Coding) -> list[Term]:
    """The terms that are protected, or would be without the interactions of grouped factors."""
    terms = tuple(
        term
        for term in coding.terms
        if not coding.groupings.keys() & term.factors or len(term.factors + term.numerics) == 1
    )
    return list_protected_terms(replace(coding, terms=terms), context.protect)
