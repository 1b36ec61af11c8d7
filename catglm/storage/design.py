"""The response, the variables, the groups and the terms as JSON."""

from typing import Any

import numpy as np

from catglm import limits
from catglm.engine.layout import Term
from catglm.errors import CatglmError
from catglm.formula.bins import BinSpec, list_edges
from catglm.formula.response import Response
from catglm.formula.spec import Factor, FormulaSpec, Numeric, Offset
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping
from catglm.storage.expressions import ExpressionWriter, Functions, read_expression
from catglm.storage.fields import Field, write_dataclass
from catglm.storage.fixed_effects import read_fixed_effect, write_fixed_effect
from catglm.storage.values import read_value, write_value


def write_design(coding: Coding, write_expression: ExpressionWriter) -> dict[str, Any]:
    spec = coding.spec
    return {
        "response": {
            "expressions": [write_expression(source) for source in spec.response.sources],
            "event": _write_levels([spec.response.event], spec.response.name)[0],
        },
        "factors": [_write_factor(coding, f, write_expression) for f in range(len(spec.factors))],
        "numerics": [
            {
                "label": v.label,
                "expression": write_expression(v.source),
                "suffixes": list(v.suffixes),
            }
            for v in spec.numerics
        ],
        "offset": {
            "expressions": [write_expression(source) for source in spec.offset.terms],
            "arguments": spec.offset.arguments,
        },
        "fixed_effects": [write_fixed_effect(e, write_expression) for e in spec.fixed_effects],
        "formula_terms": [
            {**_write_term(term), "labels": list(labels)}
            for term, labels in zip(spec.terms, spec.term_labels, strict=True)
        ],
        "model_terms": [_write_term(term) for term in coding.terms],
        "grouped": list(coding.groupings),
    }


def read_design(saved: Field, functions: Functions) -> Coding:
    sources, offsets = (
        tuple(read_expression(entry, functions) for entry in saved[key]["expressions"].read_list())
        for key in ("response", "offset")
    )
    saved["response"].require(len(sources) in (1, 2), "needs one or two expressions")
    arguments = {
        k: v.read_optional_string() for k, v in saved["offset"]["arguments"].read_object().items()
    }
    entries = saved["factors"].read_list()
    factors = tuple(_read_factor(entry, functions) for entry in entries)
    numerics = tuple(
        Numeric(
            v["label"].read_string(),
            read_expression(v["expression"], functions),
            v["suffixes"].read_strings(),
        )
        for v in saved["numerics"].read_list()
    )
    formula_terms, model_terms = (
        tuple(_read_term(entry, len(factors), len(numerics)) for entry in saved[key].read_list())
        for key in ("formula_terms", "model_terms")
    )
    effects = saved["fixed_effects"].read_list() if "fixed_effects" in saved.read_object() else []
    spec = FormulaSpec(
        Response(sources, read_value(saved["response"]["event"])),
        factors,
        numerics,
        formula_terms,
        tuple(entry["labels"].read_strings() for entry in saved["formula_terms"].read_list()),
        Offset(offsets, arguments),
        tuple(read_fixed_effect(entry, functions) for entry in effects),
    )
    grouped = saved["grouped"].read_indices(len(factors))
    groupings = {f: _read_grouping(entries[f], factors[f]) for f in grouped}
    references = {
        f: entry["moved_reference"].read_index(len(factors[f].levels))
        for f, entry in enumerate(entries)
        if not entry["moved_reference"].is_null
    }
    return Coding(spec, groupings, model_terms, references)


def _write_factor(coding: Coding, index: int, write_expression: ExpressionWriter) -> dict[str, Any]:
    factor, grouping = coding.spec.factors[index], coding.groupings.get(index)
    return {
        "name": factor.name,
        "label": factor.label,
        "expression": write_expression(factor.source),
        "ordinal": factor.ordinal,
        "bins": write_dataclass(factor.bins),
        "levels": _write_levels(factor.levels, factor.name),
        "counts": list(factor.counts),
        "empty_levels": _write_levels(factor.empty_levels, factor.name),
        "declared_order": _write_levels(factor.declared_order, factor.name),
        "reference": factor.reference,
        "moved_reference": coding.references.get(index),
        "group_of": None if grouping is None else list(map(int, grouping.group_of)),
        "unsearched": [] if grouping is None else list(map(int, grouping.unsearched)),
        "group_names": [] if grouping is None else list(grouping.names),
        "fallbacks": [] if grouping is None else _write_levels(grouping.fallbacks, factor.name),
    }


def _write_levels(levels: Any, name: str) -> list[Any]:
    try:
        return [write_value(level) for level in levels]
    except CatglmError as error:
        raise CatglmError(f"In the levels of {name!r}, {error}") from None


def _read_factor(saved: Field, functions: Functions) -> Factor:
    levels = tuple(read_value(level) for level in saved["levels"].read_list())
    saved["levels"].require(len(set(levels)) == len(levels) > 0, "must be distinct, and not empty")
    bins = saved["bins"].read_as(BinSpec | None) if "bins" in saved.read_object() else None
    if bins is not None:
        edges = list_edges(levels)
        expected = bins.encode_values(np.zeros(0), sorted(edges)).levels[: len(edges) + 1]
        saved["levels"].require(
            list(levels[: len(expected)]) == expected, "must start with consecutive intervals"
        )
    return Factor(
        saved["name"].read_string(),
        saved["label"].read_string(),
        read_expression(saved["expression"], functions),
        levels,
        tuple(count.read_number() for count in saved["counts"].read_list(len(levels))),
        None if saved["reference"].is_null else saved["reference"].read_index(len(levels)),
        saved["ordinal"].read_boolean(),
        tuple(read_value(level) for level in saved["empty_levels"].read_list()),
        bins,
        tuple(read_value(saved["declared_order"]) if "declared_order" in saved.value else ()),
    )


def _read_grouping(saved: Field, factor: Factor) -> Grouping:
    n_levels = len(factor.levels)
    group_of = tuple(entry.read_index(n_levels) for entry in saved["group_of"].read_list(n_levels))
    saved["group_of"].require(len(set(group_of)) == max(group_of) + 1, "skips a group")
    entries = saved["fallbacks"].read_list() if "fallbacks" in saved.read_object() else []
    fallbacks = tuple(
        (read_value(level), -1 if index.value == -1 else index.read_index(n_levels))
        for level, index in (entry["tuple"].read_list(2) for entry in entries)
    )
    unsearched = saved["unsearched"].read_indices(n_levels)
    grouping = Grouping(factor, group_of, unsearched, fallbacks=fallbacks)
    names = saved["group_names"].read_strings() if "group_names" in saved.read_object() else ()
    return grouping.assign_names(names) if names else grouping


def _write_term(term: Term) -> dict[str, Any]:
    return {"factors": list(term.factors), "numerics": list(term.numerics)}


def _read_term(saved: Field, n_factors: int, n_numerics: int) -> Term:
    term = Term(
        saved["factors"].read_indices(n_factors), saved["numerics"].read_indices(n_numerics)
    )
    saved.require(len(term.factors) <= limits.INTERACTION_ORDER, "has too many factors")
    return term
