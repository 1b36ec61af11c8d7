"""The levels of the fixed effects, and their estimates, as JSON."""

from typing import Any

import numpy as np
import pandas as pd

from catglm.data.levels import to_python_value
from catglm.estimation.dummies import DummyEstimates
from catglm.estimation.fixed_effects import EffectEstimates
from catglm.formula.dummies import list_dummy_terms
from catglm.formula.fixed_effects import DummyTerm, FixedEffect
from catglm.formula.spec import FormulaSpec
from catglm.grouping.coding import Coding
from catglm.storage.expressions import ExpressionWriter, Functions, read_expression
from catglm.storage.fields import Field, write_number
from catglm.storage.values import read_value, write_value


def write_fixed_effect(effect: FixedEffect, write_expression: ExpressionWriter) -> dict[str, Any]:
    parts = [
        {
            "expression": write_expression(source),
            "values": [write_value(to_python_value(value)) for value in values],
            "value_of_level": indices.tolist(),
        }
        for source, values, indices in zip(effect.sources, effect.labels, effect.cells, strict=True)
    ]
    return {"sources": parts, "dummy_term": effect.dummy_term and list(effect.dummy_term)}


def read_fixed_effect(saved: Field, functions: Functions) -> FixedEffect:
    sources, labels, cells = [], [], []
    for part in saved["sources"].read_list():
        sources.append(read_expression(part["expression"], functions))
        values = [read_value(value) for value in part["values"].read_list()]
        labels.append(pd.Index(values, dtype=object, tupleize_cols=False))
        cells.append([i.read_index(len(values)) for i in part["value_of_level"].read_list()])
    levels = list(zip(*cells, strict=True))
    saved.require(len(set(levels)) == len(levels) > 0, "must have distinct levels")
    term = saved["dummy_term"]
    dummy_term = None if term.is_null else DummyTerm(*(v.read_count() for v in term.read_list(2)))
    return FixedEffect(tuple(sources), tuple(labels), np.array(cells), dummy_term)


def write_effect_estimates(effects: EffectEstimates | None) -> list[dict[str, Any]]:
    parts = (
        zip(effects.values, effects.null_direction, effects.largest, strict=True) if effects else ()
    )
    return [
        {
            "values": list(map(write_number, values)),
            "null_direction": direction.tolist(),
            "largest": largest,
        }
        for values, direction, largest in parts
    ]


def read_effect_estimates(document: Field, spec: FormulaSpec) -> EffectEstimates | None:
    if not (counts := [effect.level_count for effect in spec.fixed_effects]):
        return None
    parts = list(zip(document["fixed_effects"].read_list(len(counts)), counts, strict=True))
    return EffectEstimates(
        [_read_numbers(part["values"], n) for part, n in parts],
        [part["null_direction"].read_vector(n) for part, n in parts],
        [part["largest"].read_index(n) for part, n in parts],
    )


def write_dummy_estimates(dummies: DummyEstimates | None) -> dict[str, Any] | None:
    return dummies and {k: list(map(write_number, v)) for k, v in dummies._asdict().items()}


def read_dummy_estimates(document: Field, coding: Coding) -> DummyEstimates | None:
    if not list_dummy_terms(coding.spec):
        return None
    size = coding.with_dummies.layout.size
    return DummyEstimates._make(
        _read_numbers(document["dummies"][key], size) for key in DummyEstimates._fields
    )


def _read_numbers(saved: Field, length: int) -> np.ndarray:
    return np.array([value.read_number() for value in saved.read_list(length)], dtype=float)
