"""A formula under given groupings: its columns, their names, and new rows in those columns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from catglm.data.columns import to_pandas_frame
from catglm.data.levels import find_level_indices, look_up_codes
from catglm.engine.codes import downcast_codes
from catglm.engine.design import Design
from catglm.engine.layout import Layout, Term, build_treatment_blocks
from catglm.engine.sample import Predictors
from catglm.errors import CatglmError, require_choice
from catglm.formula.dummies import insert_dummy_terms, list_dummy_terms, restore_dummy_terms
from catglm.formula.expression import quote_column
from catglm.formula.spec import UNSEEN_CHOICES, Factor, FormulaSpec, Numeric, read_factor
from catglm.grouping.grouping import Grouping


@dataclass(frozen=True, eq=False)
class Coding:
    """`groupings` has the grouped factors, by index; the others are one-hot.

    `terms` may be fewer than the formula's, after stepwise selection. `references` has the
    reference level of each one-hot factor whose default reference has no estimation rows.
    """

    spec: FormulaSpec
    groupings: dict[int, Grouping]
    terms: tuple[Term, ...]
    references: dict[int, int] = field(default_factory=dict)

    @cached_property
    def with_dummies(self) -> Coding:
        """This coding with columns for the large one-hot factors that are absorbed."""
        terms = insert_dummy_terms(self.spec, self.terms)
        return replace(self, spec=restore_dummy_terms(self.spec), terms=terms)

    def to_onehot(self) -> Coding:
        return replace(self, groupings={})

    def name_groups(self, names: Mapping[str, Any]) -> Coding:
        """This coding with `names` for the groups of some factors; its columns are unchanged."""
        if not isinstance(names, Mapping):
            raise CatglmError("name_groups takes a dict, such as {'zone': ['Inner', 'Outer']}.")
        groupings = dict(self.groupings)
        for column, group_names in names.items():
            if (index := self.spec.get_factor_index(column, "name_groups")) not in groupings:
                raise CatglmError(
                    f"name_groups names {column!r}, which is not grouped. Rename its levels in "
                    "the data, or its rows with labels= in table()."
                )
            groupings[index] = groupings[index].assign_names(group_names)
        return replace(self, groupings=groupings)

    def reassign_references(self, x: Predictors) -> Coding:
        """This coding, with every reference moved to a group that occurs in the rows `x`."""
        groupings, references = dict(self.groupings), dict(self.references)
        for index, grouping in enumerate(self.all_groupings):
            occurs = np.bincount(x.codes[index], minlength=x.n_levels[index]) > 0
            if not occurs[grouping.level_indices[0]].any():
                level = int(occurs.argmax())
                if index in groupings:
                    groupings[index] = grouping.move_reference(level)
                else:
                    references[index] = level
        return replace(self, groupings=groupings, references=references)

    @cached_property
    def all_groupings(self) -> list[Grouping]:
        """A grouping for every factor; a one-hot factor has a group for each level."""
        return [
            self.groupings.get(index) or Grouping.from_levels(factor, self.references.get(index))
            for index, factor in enumerate(self.spec.factors)
        ]

    @property
    def groups(self) -> dict[str, list[list[Any]]]:
        return {grouping.factor.name: grouping.members for grouping in self.groupings.values()}

    @property
    def maps(self) -> dict[int, tuple[int, ...]]:
        return {index: g.group_of for index, g in enumerate(self.all_groupings)}

    @cached_property
    def active_terms(self) -> tuple[Term, ...]:
        """`terms` without the factors that have one group, which are constants."""
        distinct: dict[tuple[frozenset[int], frozenset[int]], Term] = {}
        for term in self.terms:
            factors = tuple(f for f in term.factors if self.all_groupings[f].n_groups > 1)
            key = frozenset(factors), frozenset(term.numerics)
            distinct.setdefault(key, Term(factors, term.numerics))
        return tuple(sorted(distinct.values(), key=lambda t: len(t.factors) + len(t.numerics)))

    @cached_property
    def layout(self) -> Layout:
        absorbed = self.spec.absorbed_terms
        blocks = build_treatment_blocks((*absorbed, *self.active_terms))
        return Layout(
            tuple(
                b._replace(term=b.term - len(absorbed)) for b in blocks if b.term >= len(absorbed)
            ),
            tuple(grouping.n_groups for grouping in self.all_groupings),
            tuple(len(numeric.suffixes) for numeric in self.spec.numerics),
        )

    @cached_property
    def term_columns(self) -> dict[str, np.ndarray]:
        """The columns of each active term, by the term's name."""
        term_indices = self.layout.repeat_by_column([block.term for block in self.layout.blocks])
        return {
            self.spec.format_term(term): np.flatnonzero(term_indices == index)
            for index, term in enumerate(self.active_terms)
            if index in term_indices or not self.spec.fixed_effects
        }

    def iterate_cells(self) -> Iterator[tuple[Term, dict[int, int]]]:
        """For each column, its term and its group index in each factor."""
        for block, shape, _ in self.layout:
            for cell in product(*map(range, reversed(shape))):
                groups = zip(block.factors, block.first, reversed(cell), strict=False)
                yield self.active_terms[block.term], {f: first + i for f, first, i in groups}

    @cached_property
    def names(self) -> list[str]:
        """Coefficient names in statsmodels' style, such as ``C(job)[T.clerk + farmer]:age``."""
        names = []
        for block in self.layout.blocks:
            axes = {}
            for index, first in zip(block.factors, block.first, strict=True):
                label = self.spec.factors[index].label
                groups = self.all_groupings[index].labels[first:]
                axes[label] = [f"{label}[{'T.' * first}{group}]" for group in groups]
            for numeric in (self.spec.numerics[index] for index in block.numerics):
                axes[numeric.label] = [numeric.label + suffix for suffix in numeric.suffixes]
            term_labels = [v.label for v in self.spec.get_variables(self.active_terms[block.term])]
            axis_order = list(reversed(axes))
            order = [axis_order.index(label) for label in term_labels if label in axes]
            for parts in product(*(axes[label] for label in axis_order)):
                names.append(":".join(parts[i] for i in order) or "Intercept")
        return names

    def read_predictors(
        self, data: pd.DataFrame, unseen: str = "raise"
    ) -> tuple[Predictors, np.ndarray]:
        """New rows as group codes and numerics, and a mask of the rows that are incomplete.

        Incomplete rows hold zeros. A factor with one group need not be in `data`; if it is, it
        is validated like any other, since the fit has no estimate for an unseen level.
        """
        require_choice("unseen", unseen, UNSEEN_CHOICES)
        n_rows = len(data)
        incomplete = np.zeros(n_rows, dtype=bool)
        codes = [np.zeros(n_rows, dtype=np.int8)] * len(self.spec.factors)
        active_factors = {f for term in self.active_terms for f in term.factors}
        for index in sorted({f for term in self.terms for f in term.factors}):
            columns = self.spec.factors[index].source.columns
            if index not in active_factors and not set(columns) <= set(data.columns):
                continue
            groups = self._read_groups(index, data, unseen)
            incomplete |= groups < 0
            codes[index] = np.maximum(groups, 0)
        numerics = [np.broadcast_to(0.0, (width, n_rows)) for width in self.layout.widths]
        for index in {v for term in self.active_terms for v in term.numerics}:
            values = self.spec.numerics[index].read_values(data)
            missing = np.isnan(values)
            incomplete |= missing.any(axis=0)
            values[missing] = 0.0
            numerics[index] = values
        return Predictors(n_rows, tuple(codes), self.layout.n_levels, tuple(numerics)), incomplete

    def build_model_matrix(self, data: Any, unseen: str = "raise") -> pd.DataFrame:
        """The design matrix of new rows, indexed like them; incomplete rows are NaN."""
        self.layout.check_coefficient_limit("The model matrix", "Use transform() instead.")
        frame = to_pandas_frame(data)
        x, incomplete = self.read_predictors(frame, unseen)
        matrix = Design.build(self.layout, x).to_array()
        matrix[incomplete] = np.nan
        return pd.DataFrame(matrix, index=frame.index, columns=self.names, copy=False)

    def transform_frame(self, data: Any, unseen: str = "raise") -> Any:
        """A copy of `data`, of the same frame type, with the groups in `group_columns`."""
        frame = to_pandas_frame(data)
        groups: dict[str, Any] = {
            name: pd.Categorical.from_codes(
                self._read_groups(index, frame, unseen), self.groupings[index].labels
            )
            for index, name in self.group_columns.items()
        }
        source = self.spec.response.sources[0]
        if self._event_column and set(source.columns) <= set(frame.columns):
            codes, classes = read_factor(source, frame)
            is_event = np.equal(find_level_indices(classes, [self.spec.response.event]), 0)
            groups[self._event_column] = np.append(is_event, np.nan)[codes]
        if not isinstance(data, pd.DataFrame):
            return data.with_columns(_to_polars_series(*column) for column in groups.items())
        transformed, labels = data.copy(), dict(zip(frame.columns, data.columns, strict=True))
        for name, values in groups.items():
            transformed[labels.get(name, name)] = values
        return transformed

    @cached_property
    def group_columns(self) -> dict[int, str]:
        """Each grouped factor's output column: its input column, unless another term reads it."""
        spec, input_columns = self.spec, self.spec.columns
        columns = {}
        for index in self.groupings:
            factor = spec.factors[index]
            is_exclusive = factor.source.column and input_columns.count(factor.name) == 1
            name = factor.name
            while not is_exclusive and (name == factor.name or name in input_columns):
                name += "_group"
            columns[index] = name
        return columns

    @property
    def _event_column(self) -> str | None:
        """The output column of a class response whose recoding formulaic cannot evaluate."""
        response = self.spec.response
        quoted = "Q(" in response.sources[0].text  # formulaic fails on a method of Q()
        return f"{response.name}_event" if quoted and self._recodes_event else None

    @property
    def _recodes_event(self) -> bool:
        event = self.spec.response.event
        return event is not None and (event != 1 or event is True)

    def format_formula(self, transformed: bool = False) -> str:
        """The active terms as a formula for the raw frame, or for the frame from `transform`."""
        if list_dummy_terms(spec := self.spec):
            return self.with_dummies.format_formula(transformed)
        texts = {numeric.label: _format_numeric(numeric) for numeric in spec.numerics}
        for index, factor in enumerate(spec.factors):
            texts[factor.label] = _format_factor(factor)
            if transformed and index in self.groupings:
                column = quote_column(self.group_columns[index])
                # Elsewhere a column named C shadows C(); the groups are categorical anyway.
                texts[factor.label] = column if "C" in spec.columns else f"C({column})"
        terms = [":".join(texts[v.label] for v in spec.get_variables(t)) for t in self.active_terms]
        terms = [term for term in terms if term] or ["1"] if "" in terms else ["0", *terms]
        response = " + ".join(source.text for source in spec.response.sources)
        if not transformed:
            terms += [f"offset({term.text})" for term in spec.offset.terms]
        elif self._event_column:
            response = quote_column(self._event_column)
        elif self._recodes_event:
            event = spec.response.event
            # A missing response must stay missing, and not become a non-event.
            value = response if spec.response.sources[0].column else f"({response})"
            response = f"I({value}.eq({event!r}).astype(float).where({value}.notna()))"
        combine = "^".join if transformed else ":".join  # pyfixest's operator
        effects = [combine(s.text for s in effect.sources) for effect in spec.fixed_effects]
        return f"{response} ~ {' + '.join(terms)}" + f" | {' + '.join(effects)}" * bool(effects)

    def _read_groups(self, index: int, data: pd.DataFrame, unseen: str) -> np.ndarray:
        grouping = self.all_groupings[index]
        levels = grouping.read_levels(data, unseen)
        return look_up_codes(downcast_codes([*grouping.group_of, -1], grouping.n_groups), levels)


def _to_polars_series(name: str, values: pd.Categorical | np.ndarray) -> Any:
    """Convert without pyarrow. Categories become an Enum, and missing values become null."""
    if isinstance(values, np.ndarray):
        return nw.new_series(name, values, backend="polars").fill_nan(None).to_native()
    labels = values.categories.tolist()
    choices = nw.new_series(name, [None, *labels], nw.Enum(labels), backend="polars")
    return choices[values.codes.astype(np.int64) + 1].to_native()


def _format_numeric(numeric: Numeric) -> str:
    source = numeric.source
    is_call = source.text.endswith(")") and source.text.partition("(")[0].replace(".", "").isalnum()
    return source.text if source.column or is_call else f"I({source.text})"


def _format_factor(factor: Factor) -> str:
    if factor.bins is not None:
        return factor.bins.format_call(factor.source.text)
    if factor.reference is not None:
        return f"C({factor.source.text}, Treatment({factor.levels[factor.reference]!r}))"
    return f"C({factor.source.text})" if factor.label == f"C({factor.name})" else factor.source.text
