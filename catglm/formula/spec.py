"""A formula's fitted state. It stores no rows, and encodes new frames as it did the first."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from catglm.data.columns import align_values, read_numbers, require_finite, to_floats
from catglm.data.levels import (
    EncodedColumn,
    encode_levels,
    find_level_indices,
    find_nearest_level,
    look_up_codes,
    to_python_value,
)
from catglm.engine.codes import downcast_codes
from catglm.engine.layout import Term
from catglm.errors import DataError, format_values, require_choice, suggest_name
from catglm.formula.bins import BinSpec, find_bin_levels, list_edges
from catglm.formula.expression import Expression
from catglm.formula.fixed_effects import FixedEffect
from catglm.formula.response import Response

UNSEEN_CHOICES = ("raise", "nan", "largest", "nearest")


@dataclass(frozen=True)
class Factor:
    """`name` is its key in options and results; `label` prefixes its coefficients' names."""

    name: str
    label: str
    source: Expression
    levels: tuple[Any, ...]
    counts: tuple[float, ...]  # observations of each level
    reference: int | None = None  # as the formula names it; else the first level
    ordinal: bool = False
    empty_levels: tuple[Any, ...] = ()  # declared, but in none of the rows used
    bins: BinSpec | None = None
    declared_order: tuple[Any, ...] = ()  # of an ordinal factor, if it lists levels without rows

    @property
    def is_binned(self) -> bool:
        return self.bins is not None

    @property
    def floating_levels(self) -> list[int]:
        """The special and missing levels of a binned factor, which may join any group."""
        return list(range(len(list_edges(self.levels)) + 1, len(self.levels))) if self.bins else []

    def find_levels(self, members: Iterable[Any]) -> list[int]:
        """The levels that an option's `members` name, with -1 for an unknown one."""
        if self.bins is None:
            return find_level_indices(members, self.levels)
        return [i for v in members for i in find_bin_levels(v, self.levels, self.bins.special)]

    def read_codes(
        self,
        data: pd.DataFrame,
        unseen: str,
        largest: int,
        fallbacks: Iterable[tuple[Any, int]] = (),
    ) -> np.ndarray:
        """Level codes of new rows, -1 where missing.

        Unseen values may become level `largest`, the one that `fallbacks` pairs them with, or
        the nearest level in order.
        """
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        if self.bins is None:
            codes, values = read_factor(self.source, data)
        else:
            numbers = self.bins.read_values(self.source.evaluate(data).values(), self.name)
            codes, values = self.bins.encode_values(numbers, list_edges(self.levels))
        indices = np.array([*find_level_indices(values, self.levels), -1])
        if (indices[:-1] < 0).any():
            occurs = np.bincount(codes.astype(np.intp) + 1, minlength=len(indices))[1:] > 0
            unseen_indices = np.flatnonzero((indices[:-1] < 0) & occurs)
            has_order = self.ordinal and not self.is_binned
            if len(unseen_indices) and unseen == "raise":
                alternative = (
                    "unseen='nearest' to assign the nearest level in order"
                    if has_order
                    else "unseen='largest' to assign the largest group"
                )
                raise DataError(
                    f"{self.name!r} holds levels that the model was not fitted on: "
                    f"{format_values(values[i] for i in unseen_indices)}. Pass unseen='nan' to get "
                    f"NaN for those rows, or {alternative}."
                )
            if unseen == "nearest" and has_order:
                indices[unseen_indices] = [self._find_nearest(values[i]) for i in unseen_indices]
            elif unseen in ("largest", "nearest"):
                targets, unseen_values = dict(fallbacks), [values[i] for i in unseen_indices]
                target_indices = find_level_indices(unseen_values, list(targets))
                indices[unseen_indices] = np.array([*targets.values(), largest])[target_indices]
                if isolated := [values[i] for i in unseen_indices if indices[i] < 0]:
                    raise DataError(
                        f"adjacent= or apart= allows no group of {self.name!r} for the unseen "
                        f"levels {format_values(isolated)}. Pass unseen='nan'."
                    )
        return look_up_codes(downcast_codes(indices, len(self.levels)), codes)

    def _find_nearest(self, value: Any) -> int:
        if (index := find_nearest_level(value, self.levels, self.declared_order)) < 0:
            raise DataError(
                f"{value!r} has no position in the order of {self.name!r}. List it in ordered= "
                "and fit again, or pass unseen='nan' or unseen='largest'."
            )
        return index


@dataclass(frozen=True)
class Numeric:
    """A numeric variable; a spline has several columns, identified by their `suffixes`."""

    label: str
    source: Expression
    suffixes: tuple[str, ...] = ("",)

    def read_values(self, data: pd.DataFrame) -> np.ndarray:
        values = read_numbers(self.source.evaluate(data).values(), self.label)
        if len(values) != len(self.suffixes):
            raise DataError(
                f"{self.label} gives {len(values)} columns for the new rows, but gave "
                f"{len(self.suffixes)} in the fit. Compute it as columns of the frame."
            )
        require_finite(values, self.label)
        return values


@dataclass(frozen=True)
class Offset:
    """The ``offset()`` terms, and the `offset` and `exposure` arguments that were given.

    `arguments` maps each to its column's name, or to None if it was not a column.
    """

    terms: tuple[Expression, ...]
    arguments: dict[str, str | None]

    def read_parts(self, data: pd.DataFrame, overrides: dict[str, Any]) -> dict[str, np.ndarray]:
        """Each part by its name, on the scale of the linear predictor."""
        parts = {}
        for term in self.terms:
            columns = read_numbers(term.evaluate(data).values(), term.text)
            if len(columns) != 1:
                raise DataError(f"offset({term.text}) has {len(columns)} columns; it needs one.")
            parts[f"offset({term.text})"] = columns[0]
        for option in ("offset", "exposure"):
            source = overrides.get(option)
            if source is None and option in self.arguments:
                source = self.arguments[option]
                if source is None or source not in data.columns:
                    raise DataError(
                        f"The model was fitted with an {option}, so new rows need one too. "
                        + (f"Add the column {source!r}, or pass" if source else "Pass")
                        + f" {option}=."
                    )
            if source is not None:
                name = source if isinstance(source, str) else option
                if isinstance(source, Real):
                    source = np.full(len(data), source)
                values = to_floats(align_values(source, data, option), name)
                if option == "exposure":
                    values = _compute_log_exposure(values, name)
                parts[f"{option} {name!r}"] = values
        return parts


def _compute_log_exposure(exposure: np.ndarray, name: str) -> np.ndarray:
    if invalid := format_values(map(to_python_value, np.unique(exposure[exposure <= 0]))):
        raise DataError(
            f"The exposure {name!r} must be positive, but holds {invalid}. Drop those rows."
        )
    return np.log(exposure)


@dataclass(frozen=True)
class FormulaSpec:
    """`terms` index `factors` and `numerics`; `term_labels` has their labels as written."""

    response: Response
    factors: tuple[Factor, ...]
    numerics: tuple[Numeric, ...]
    terms: tuple[Term, ...]
    term_labels: tuple[tuple[str, ...], ...]
    offset: Offset
    fixed_effects: tuple[FixedEffect, ...] = ()

    @property
    def variables(self) -> list[Factor | Numeric]:
        return [*self.factors, *self.numerics]

    @property
    def columns(self) -> list[str]:
        """The columns that the model reads, once for each variable that reads them."""
        sources = [*(v.source for v in self.variables), *self.response.sources, *self.offset.terms]
        sources += [source for effect in self.fixed_effects for source in effect.sources]
        names = [column for source in sources for column in source.columns]
        return names + [column for column in self.offset.arguments.values() if column]

    @property
    def interacting_factors(self) -> set[int]:
        return {f for term in self.terms if sum(map(len, term)) > 1 for f in term.factors}

    @property
    def absorbed_terms(self) -> tuple[Term, ...]:
        """The margins of interactions, and the intercept, that the fixed effects span."""
        indices = {self.factors[f].name: f for f in self.interacting_factors}
        return tuple(
            Term(tuple(indices[name] for name in effect.source_names if name in indices))
            for effect in self.fixed_effects
        )

    def get_factor_index(self, name: Any, option: str) -> int:
        """The factor that an option names, as ``job`` or as ``C(job)``."""
        for index, factor in enumerate(self.factors):
            if isinstance(name, str) and name in (factor.name, factor.label):
                return index
        factor_names = [factor.name for factor in self.factors]
        raise build_unknown_factor_error(name, option, factor_names, self.numerics)

    def get_variables(self, term: Term) -> list[Factor | Numeric]:
        """A term's variables, in the order that the formula writes them."""
        variables: list[Factor | Numeric] = [self.factors[f] for f in term.factors]
        variables += [self.numerics[v] for v in term.numerics]
        labels = {variable.label for variable in variables}
        order = next((written for written in self.term_labels if labels.issubset(written)), None)
        return variables if order is None else sorted(variables, key=lambda v: order.index(v.label))

    def format_term(self, term: Term) -> str:
        return ":".join(variable.label for variable in self.get_variables(term)) or "Intercept"


def build_unknown_factor_error(
    name: Any, option: str, factors: list[str], numerics: Iterable[Any]
) -> DataError:
    if isinstance(name, str) and any(name == numeric.label for numeric in numerics):
        return DataError(f"{option} names {name!r}, which is numeric. Write it as C({name}).")
    return DataError(
        f"{option} names {name!r}, which is not a factor of the formula. "
        f"{suggest_name(name, factors)}"
    )


def read_factor(source: Expression, data: pd.DataFrame) -> EncodedColumn:
    return encode_single_column(source.evaluate(data), source.column or source.text)


def encode_single_column(columns: dict[str, pd.Series], name: str) -> EncodedColumn:
    if len(columns) != 1:
        raise DataError(f"The factor {name} has {len(columns)} columns; it must have one.")
    return encode_levels(next(iter(columns.values())), name)
