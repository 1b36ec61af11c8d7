"""The right-hand side of a formula as factors and numerics."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from catglm.data import levels as encoding
from catglm.data.columns import check_magnitude, is_categorical, is_numeric, read_numbers
from catglm.engine.layout import Term
from catglm.engine.sample import Predictors
from catglm.errors import DataError, FormulaError, format_values
from catglm.formula.spec import Factor, Numeric, build_unknown_factor_error, encode_single_column
from catglm.formula.syntax import ParsedFormula, Variable


def to_list(option: Any) -> list[Any]:
    """Convert None, one name or a collection of names to a list."""
    if option is None:
        return []
    is_scalar = isinstance(option, str) or not isinstance(option, Iterable)
    return [option] if is_scalar else list(option)


class Variables:
    """The right-hand side on all rows. ``job`` and ``C(job)`` are one factor."""

    def __init__(self, syntax: ParsedFormula, data: pd.DataFrame, ordered: Any, keep: Any) -> None:
        self.syntax = syntax
        self.factors: dict[str, tuple[Variable, encoding.EncodedColumn, bool]] = {}
        self.numerics: dict[str, tuple[Numeric, np.ndarray]] = {}
        self.binned_values: dict[str, np.ndarray] = {}
        for variable in sorted(syntax.variables.values(), key=lambda v: not v.declared):
            columns = variable.source.evaluate(data)
            if variable.bins:
                values = variable.bins.read_values(columns.values(), variable.name)
                self.binned_values[variable.name] = values
                # The edges follow once the rows are known.
                self.factors[variable.name] = (
                    variable,
                    variable.bins.encode_values(values, ()),
                    False,
                )
            elif not variable.declared and all(map(is_numeric, columns.values())):
                numeric = Numeric(variable.label, variable.source, tuple(columns))
                values = read_numbers(columns.values(), numeric.label)
                self.numerics[variable.label] = numeric, values
            elif variable.name not in self.factors:
                encoded = encode_single_column(columns, variable.name).merge_spellings()
                first_column = next(iter(columns.values()))
                if not variable.declared and first_column.dtype.kind in "mMc":
                    raise DataError(
                        f"{variable.name!r} holds {first_column.dtype} values. Convert it to a "
                        f"number, such as the year, or write C({variable.name}) for a factor."
                    )
                self.factors[variable.name] = variable, encoded, is_categorical(first_column)
        formula_order = list(dict.fromkeys(variable.name for variable in syntax.variables.values()))
        self.factors = {name: self.factors[name] for name in formula_order if name in self.factors}

        self.orders = {}
        names = {v.label: name for name, (v, _, _) in self.factors.items()}
        for name in to_list(ordered):
            if not isinstance(name, str) or names.get(name, name) not in self.factors:
                numerics = [numeric for numeric, _ in self.numerics.values()]
                raise build_unknown_factor_error(name, "ordered", list(self.factors), numerics)
            listed = ordered[name] if isinstance(ordered, Mapping) else None
            if isinstance(listed, (set, frozenset)):
                raise DataError(f"ordered= gives {name!r} a set, which has no order. Use a list.")
            if names.get(name, name) not in self.binned_values:
                self.orders[names.get(name, name)] = None if listed is None else to_list(listed)
        self.explicit_factors = {*self.orders, *map(str, to_list(keep))}

    def get_missing_masks(self) -> dict[str, np.ndarray]:
        masks = {name: encoded.codes < 0 for name, (_, encoded, _) in self.factors.items()}
        return masks | {name: np.isnan(v).any(axis=0) for name, (_, v) in self.numerics.items()}

    def build_terms(self) -> tuple[tuple[Term, ...], tuple[tuple[str, ...], ...]]:
        """The distinct terms, and the labels of each in the order written."""
        factors, numerics = list(self.factors), list(self.numerics)
        terms: dict[tuple[frozenset[int], frozenset[int]], tuple[Term, tuple[str, ...]]] = {}
        for labels in self.syntax.terms:
            factor_indices: dict[int, None] = {}
            numeric_indices, term_labels = [], []
            for label in labels:
                if label in self.numerics:
                    numeric_indices.append(numerics.index(label))
                else:
                    name = self.syntax.variables[label].name
                    factor_indices[factors.index(name)] = None
                    label = self.factors[name][0].label
                term_labels.append(label)
            term = Term(tuple(factor_indices), tuple(numeric_indices))
            key = frozenset(term.factors), frozenset(term.numerics)
            terms.setdefault(key, (term, tuple(term_labels)))
        if "Intercept" in numerics and () in self.syntax.terms:
            raise FormulaError(
                "The column 'Intercept' has the constant's name. Add - 1, or rename it."
            )
        if not terms:
            raise FormulaError("The formula has no term to estimate. Write 'y ~ 1' for a constant.")
        return tuple(t for t, _ in terms.values()), tuple(w for _, w in terms.values())

    def select_rows(
        self, rows: np.ndarray, counts: np.ndarray | None
    ) -> tuple[tuple[Factor, ...], tuple[Numeric, ...], Predictors]:
        pairs = [self._build_factor(name, rows, counts) for name in self.factors]
        arrays = []
        for numeric, values in self.numerics.values():
            arrays.append(values if len(rows) == values.shape[1] else values.take(rows, axis=1))
            check_magnitude(arrays[-1], numeric.label)
        factors = tuple(factor for factor, _ in pairs)
        n_levels = tuple(len(factor.levels) for factor in factors)
        x = Predictors(len(rows), tuple(codes for _, codes in pairs), n_levels, tuple(arrays))
        return factors, tuple(numeric for numeric, _ in self.numerics.values()), x

    def _build_factor(
        self, name: str, rows: np.ndarray, counts: np.ndarray | None
    ) -> tuple[Factor, np.ndarray]:
        variable, encoded, categorical = self.factors[name]
        if variable.bins:
            values = self.binned_values[name].take(rows)
            edges = variable.bins.find_edges(values, counts, name)
            encoded = variable.bins.encode_values(values, edges)
        elif len(rows) < len(encoded.codes):
            encoded = encoding.EncodedColumn(encoded.codes.take(rows), encoded.levels)
        sizes = encoded.count_levels(counts)
        order = np.flatnonzero(sizes).tolist()
        present = [encoded.levels[i] for i in order]
        encoding.check_spelling(present, name)
        if not variable.declared and name not in self.explicit_factors:
            encoding.check_implicit_factor(present, int(sizes.sum()), name)

        listed = self.orders.get(name) or variable.levels
        if listed is not None:
            order = [order[i] for i in encoding.find_level_order(present, listed, name)]
        elif name in self.orders and not categorical and any(isinstance(v, str) for v in present):
            raise DataError(
                f"{name!r} is plain text, so its order is not known. List its levels from lowest "
                f"to highest: ordered={{{name!r}: [{format_values(present)}]}}."
            )
        empty_levels = tuple(encoded.levels[i] for i in np.flatnonzero(sizes == 0))
        declared_order = tuple(map(encoding.to_python_value, listed or encoded.levels))
        # Numbers keep their distances unless the user lists their order.
        is_declared = name in self.orders and (listed or any(isinstance(v, str) for v in present))
        if order != list(range(len(encoded.levels))):
            encoded = encoded.reorder_levels(order)
        factor = Factor(
            name,
            variable.label,
            variable.source,
            tuple(encoded.levels),
            tuple(sizes[order].tolist()),
            reference=_find_reference_index(variable.reference, encoded.levels, name),
            ordinal=name in self.orders or variable.bins is not None,
            empty_levels=empty_levels,
            bins=variable.bins,
            declared_order=declared_order
            if is_declared and len(declared_order) > len(order)
            else (),
        )
        return factor, encoded.codes


def _find_reference_index(reference: Any, levels: list[Any], name: str) -> int | None:
    """As in patsy, an int `reference` is an index if the levels are not numeric."""
    if reference is None:
        return None
    is_index = type(reference) is int and not any(map(encoding.is_numeric_text, levels))
    if is_index and -len(levels) <= reference < len(levels):
        return reference % len(levels)
    return encoding.require_level_indices([reference], levels, f"The reference of {name!r}")[0]
