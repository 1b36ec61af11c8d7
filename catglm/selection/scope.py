"""The terms that a stepwise search may add or drop, subject to marginality and ``keep=``."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from catglm.engine.layout import Term
from catglm.errors import CatglmError, suggest_name
from catglm.formula.spec import Factor, Numeric
from catglm.grouping.coding import Coding


class StepwiseScope:
    """A coding's active terms. A model is a list of indices in `terms`, in R's order."""

    def __init__(self, coding: Coding, kept: Sequence[Term]) -> None:
        self.terms = coding.active_terms
        # A factor in one group is removed from its terms; the reduced terms are required.
        kept = [Term(), *replace(coding, terms=tuple(kept)).active_terms]
        kept_sets = [_encode_term(term) for term in kept]
        self.required = [
            i for i, t in enumerate(self.terms) if any(_encode_term(t) <= s for s in kept_sets)
        ]

    @cached_property
    def _margins(self) -> list[set[int]]:
        """For each term, the others that it contains."""
        sets = [_encode_term(term) for term in self.terms]
        return [{i for i, inner in enumerate(sets) if inner < outer} for outer in sets]

    def list_containers(self, term: int) -> list[int]:
        """The terms that have `term` as a margin."""
        return [outer for outer, margins in enumerate(self._margins) if term in margins]

    def list_drops(self, model: Sequence[int]) -> list[int]:
        """Terms in no other term of the model. A model's only term stays."""
        retained = set(self.required).union(*(self._margins[term] for term in model))
        return [term for term in model if term not in retained and len(model) > 1]

    def list_additions(self, model: Sequence[int]) -> list[int]:
        """Terms whose margins are all in the model."""
        included = set(model)
        absent = (term for term in range(len(self.terms)) if term not in included)
        return [term for term in absent if self._margins[term] <= included]

    def toggle_term(self, model: Sequence[int], term: int) -> list[int]:
        """The model without `term`, or with it after the others of its degree."""
        if term in model:
            return [other for other in model if other != term]
        return sorted([*model, term], key=lambda t: sum(map(len, self.terms[t])))


def _encode_term(term: Term) -> frozenset[int]:
    return frozenset([*term.factors, *(-1 - numeric for numeric in term.numerics)])


def find_term(coding: Coding, name: Any, option: str) -> Term:
    """The term that the argument `option` names, in any spelling or order of its variables."""
    spec, terms = coding.spec, (*coding.terms, *coding.active_terms)
    for parts in ([name], list(_split_term(name))) if isinstance(name, str) else ():
        for term in terms:
            variables = spec.get_variables(term)
            if len(variables) == len(parts) and all(
                any(_matches_name(variable, part) for part in parts) for variable in variables
            ):
                return term
    if isinstance(name, str) and name in ("1", "Intercept") and Term() in terms:
        return Term()
    raise CatglmError(
        f"{option} names {name!r}, which is not a term of this model. "
        + suggest_name(name, map(spec.format_term, terms))
    )


def _split_term(text: str) -> Iterator[str]:
    """Split at each ':' or '*' outside brackets and backticks."""
    depth, quoted, start = 0, False, 0
    for index, character in enumerate(text):
        if character == "`":
            quoted = not quoted
        elif not quoted:
            depth += (character in "([{") - (character in ")]}")
            if character in ":*" and not depth:
                yield text[start:index]
                start = index + 1
    yield text[start:]


def _matches_name(variable: Factor | Numeric, text: str) -> bool:
    source, normalized = variable.source, _normalize_text(text)
    names = {
        _normalize_text(name)
        for name in (variable.label, source.text, source.column or source.text)
    }
    if isinstance(variable, Numeric):
        return normalized in names
    calls = tuple(f"C({name}{end}" for name in names for end in ",)")
    return normalized in names or (
        normalized.startswith(calls) and len(list(_split_term(text))) == 1
    )


def _normalize_text(text: str) -> str:
    return "".join(text.replace("`", "").replace('"', "'").split())
