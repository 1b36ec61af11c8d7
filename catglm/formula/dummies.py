"""Large one-hot factors, which are fitted as fixed effects and reported as dummies."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from catglm.engine.layout import Term
from catglm.engine.sample import AbsorbedFactors
from catglm.formula.fixed_effects import DummyTerm, FixedEffect
from catglm.formula.frame import ModelFrame
from catglm.formula.spec import FormulaSpec

# With more levels, the dense covariance of a factor's dummies takes longer than the fit.
_MAX_DENSE_LEVELS = 1_000


def absorb_large_factors(frame: ModelFrame, onehot_factors: Iterable[int]) -> ModelFrame:
    """The same model with each large main effect among `onehot_factors` as a fixed effect."""
    spec, sample = frame.spec, frame.sample
    for index in sorted(set(onehot_factors) - spec.interacting_factors):
        factor, term = spec.factors[index], Term((index,))
        if len(factor.levels) <= _MAX_DENSE_LEVELS or not {Term(), term} <= set(spec.terms):
            continue
        position = spec.terms.index(term)
        effect = FixedEffect(
            (factor.source,),
            (pd.Index(factor.levels, dtype=object, tupleize_cols=False),),
            np.arange(len(factor.levels))[None],
            DummyTerm(index, position),
        )
        spec = replace(
            spec,
            terms=spec.terms[:position] + spec.terms[position + 1 :],
            term_labels=spec.term_labels[:position] + spec.term_labels[position + 1 :],
            fixed_effects=(*spec.fixed_effects, effect),
        )
        absorbed = sample.absorbed or AbsorbedFactors((), (), 0)
        absorbed = absorbed.append_factor(sample.x.codes[index], len(factor.levels))
        sample = replace(sample, absorbed=absorbed)
    return frame if spec is frame.spec else replace(frame, spec=spec, sample=sample)


def restore_dummy_terms(spec: FormulaSpec) -> FormulaSpec:
    """The specification before `absorb_large_factors`."""
    terms, labels = insert_dummy_terms(spec, spec.terms), list(spec.term_labels)
    for factor, position in reversed(list_dummy_terms(spec)):
        labels.insert(position, (spec.factors[factor].label,))
    declared = tuple(effect for effect in spec.fixed_effects if effect.dummy_term is None)
    return replace(spec, terms=terms, term_labels=tuple(labels), fixed_effects=declared)


def list_dummy_terms(spec: FormulaSpec) -> list[DummyTerm]:
    return [effect.dummy_term for effect in spec.fixed_effects if effect.dummy_term]


def insert_dummy_terms(spec: FormulaSpec, terms: tuple[Term, ...]) -> tuple[Term, ...]:
    for factor, position in reversed(list_dummy_terms(spec)):
        terms = (*terms[:position], Term((factor,)), *terms[position:])
    return terms
