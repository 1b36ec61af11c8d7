"""The notes under a summary: omitted rows and factors, assumptions and withheld values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from catglm.errors import format_values
from catglm.estimation.coefficients import Coefficients
from catglm.formula.dummies import list_dummy_terms
from catglm.formula.spec import Factor
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping
from catglm.record import FitRecord, JointTest
from catglm.record.groups import describe_unsearched_levels, list_unsearched_levels
from catglm.report.numbers import format_count

_MAX_TERM_ROWS = 100
NAIVE_TEST_CAVEAT = " On the rows that chose the groups, it rejects too rarely."


def format_members(grouping: Grouping, group: int, limit: int) -> str:
    """List a group's levels; above `limit`, the most frequent, or the ends if they are ordinal."""
    factor, indices = grouping.factor, grouping.level_indices[group]
    if factor.is_binned:
        return grouping.labels[group]
    if factor.ordinal:
        return "{" + _format_range([factor.levels[level] for level in indices], limit, ", ") + "}"
    shown = indices
    if len(indices) > limit:
        shown = sorted(indices, key=lambda level: -factor.counts[level])[: (limit + 1) // 2]
    text = ", ".join(_format_level(factor.levels[i]) for i in shown)
    n_hidden = len(indices) - len(shown)
    return f"{{{text} and {n_hidden:,} more}}" if n_hidden else f"{{{text}}}"


def label_lists_members(grouping: Grouping, group: int) -> bool:
    """Whether the group's label already names every member."""
    levels = (str(grouping.factor.levels[level]) for level in grouping.level_indices[group])
    return grouping.factor.is_binned or grouping.labels[group] == " + ".join(levels)


def get_active_factors(coding: Coding) -> set[int]:
    return {index for term in coding.active_terms for index in term.factors}


def describe_test(record: FitRecord, alpha: float) -> Iterator[str]:
    test, provenance = record.joint_test, record.provenance
    if test is None or not test.p_values:
        yield from describe_missing_test(test)
        return
    name, p = test.preferred
    result = f"{name} test, {test.df:,} df, p {'< 0.001' if p < 0.001 else f'= {p:.3f}'}"
    if p < alpha:
        option = "Fuse(criterion='aic')" if provenance.method == "Fuse" else "n_groups='auto'"
        advice = f"compare_onehot() tests each factor; try {option}."
        yield f"The test against one-hot rejects ({result}): more groups are needed. {advice}"
    else:
        caveat = NAIVE_TEST_CAVEAT if provenance.inference == "naive" else ""
        yield f"The test against one-hot does not reject these groups ({result}).{caveat}"


def describe_missing_test(test: JointTest | None) -> Iterator[str]:
    if test is not None and not test.p_values:
        yield f"No test against one-hot: {test.note}."


def describe_rows(record: FitRecord) -> Iterator[str]:
    if dropped := record.provenance.dropped:
        reasons = " and ".join(f"{format_count(n)} for {reason}" for reason, n in dropped.items())
        yield f"Rows dropped: {reasons}."
    offset = record.coefficients.coding.spec.offset
    parts = [f"Offset: {term.text}." for term in offset.terms]
    parts += [f"{k.capitalize()}: {column or 'given'}." for k, column in offset.arguments.items()]
    if parts:
        yield " ".join(parts)


def describe_missing_errors(coefficients: Coefficients) -> Iterator[str]:
    """Why coefficients that are neither omitted nor infinite have no standard error."""
    if coefficients.withheld:
        yield f"Standard errors are withheld: {coefficients.withheld}."
        return
    names_by_reason: dict[str, list[str]] = {}
    for column in np.flatnonzero(~coefficients.omitted & ~coefficients.infinite):
        if reason := coefficients.reasons[column]:
            names_by_reason.setdefault(reason, []).append(coefficients.coding.names[column])
    for reason, names in names_by_reason.items():
        yield f"A standard error is withheld where {reason}: {format_values(names)}."


def describe_coefficients(coefficients: Coefficients) -> Iterator[str]:
    names = np.array(coefficients.coding.names, dtype=object)
    omitted, infinite = coefficients.omitted, coefficients.infinite
    yield from describe_missing_errors(coefficients)
    if infinite.any():
        yield (
            "Infinite, with no standard error or stars, as some rows are perfectly predicted: "
            f"{format_values(names[infinite])}."
        )
    if omitted.any():
        yield (
            f"Omitted: {omitted.sum():,} of {len(omitted):,} coefficients, whose columns have no "
            "estimation rows or are collinear with others."
        )


def find_collapsed_terms(coding: Coding) -> dict[str, np.ndarray]:
    """The columns of each ungrouped term that has too many for a summary."""
    names = {
        coding.spec.format_term(term)
        for term in coding.active_terms
        if term.factors and not coding.groupings.keys() & term.factors
    }
    columns = coding.term_columns.items()
    return {name: c for name, c in columns if name in names and len(c) > _MAX_TERM_ROWS}


def describe_factors(coding: Coding) -> Iterator[str]:
    hidden = [f"{name} ({len(c):,})" for name, c in find_collapsed_terms(coding).items()]
    for factor in (coding.spec.factors[term.factor] for term in list_dummy_terms(coding.spec)):
        hidden.append(f"{factor.label} ({len(factor.levels) - 1:,})")
    yield from format_list("Coefficients that are in params, but not shown", hidden)
    groupings = coding.all_groupings
    ungrouped = [groupings[i] for i in sorted(get_active_factors(coding) - set(coding.groupings))]
    references = (f"{g.factor.name} = {g.labels[0]}" for g in ungrouped)
    yield from format_list("Reference levels of the factors that were not grouped", references)
    yield from describe_dropped_factors(coding, {})
    constant = (f"{g.factor.name} ({g.labels[0]})" for g in groupings if len(g.group_of) == 1)
    yield from format_list("Left out, with only one level in the rows used", constant)
    for grouping in groupings:
        factor = grouping.factor
        if factor.ordinal and not factor.is_binned:
            yield f"Order of {factor.name}: {_format_range(factor.levels, 24, ' < ')}."
        if factor.empty_levels:
            yield f"Categories of {factor.name} with no rows: {format_values(factor.empty_levels)}."
        if unsearched := list_unsearched_levels(grouping):
            yield f"In {factor.name}, {describe_unsearched_levels(grouping, unsearched)}."


def describe_dropped_factors(coding: Coding, labels: Mapping[str, str]) -> Iterator[str]:
    """The factors that the search or stepwise selection removed from the model."""
    selected = {index for term in coding.with_dummies.terms for index in term.factors}
    merged, removed = [], []
    for index, grouping in enumerate(coding.all_groupings):
        if len(grouping.group_of) > 1 and index not in selected:
            removed.append(get_factor_label(grouping.factor, labels))
        elif grouping.n_groups == 1 < len(grouping.group_of):
            merged.append(get_factor_label(grouping.factor, labels))
    yield from format_list("Dropped, as all levels fell into one group", merged)
    yield from format_list("Dropped by step()", removed)


def get_factor_label(factor: Factor, labels: Mapping[str, str]) -> str:
    return str(labels.get(factor.label, labels.get(factor.name, factor.name)))


def format_list(heading: str, items: Iterable[str]) -> Iterator[str]:
    if text := "; ".join(items):
        yield f"{heading}: {text}."


def _format_range(levels: Sequence[object], limit: int, separator: str) -> str:
    n_ends = min(max(limit // 2, 1), 3)
    if len(levels) > max(limit, 2 * n_ends):
        levels = [*levels[:n_ends], "...", *levels[-n_ends:]]
    return separator.join(map(_format_level, levels))


def _format_level(level: object) -> str:
    """Quote `level` if it contains the list separator."""
    return f"'{level}'" if ", " in str(level) else str(level)
