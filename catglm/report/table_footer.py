"""The rows under the coefficients: fixed effects, the user's own rows, and statistics."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from catglm.errors import CatglmError, suggest_name
from catglm.report import numbers
from catglm.report.labels import Labels
from catglm.report.model_column import ModelColumn
from catglm.report.table_rows import TableRow

# A factor with more main-effect coefficients is shown as fixed effects, unless `keep` names it.
_MAX_LEVEL_ROWS = 50


class Statistic(NamedTuple):
    heading: str
    format_value: Callable[[float], str]
    is_default: bool = True


STATISTICS = {
    "nobs": Statistic("N", numbers.format_count),
    "clusters": Statistic("Clusters", numbers.format_count),
    "rsquared": Statistic("R-squared", "{:.3f}".format),
    "rsquared_adj": Statistic("Adjusted R-squared", "{:.3f}".format, False),
    "rsquared_within": Statistic("Within R-squared", "{:.3f}".format),
    "pseudo_rsquared": Statistic("McFadden R-squared", "{:.3f}".format, False),
    "llf": Statistic("Log-likelihood", "{:.1f}".format, False),
    "deviance": Statistic("Deviance", "{:.1f}".format, False),
    "aic": Statistic("AIC", "{:.1f}".format),
    "bic": Statistic("BIC", "{:.1f}".format),
    "n_categorical": Statistic("Categorical coefficients", numbers.format_count),
    "relative_complexity": Statistic("Relative complexity", numbers.format_percent),
    "joint_test": Statistic("Test against one-hot (p)", numbers.format_p_value),
}
_STATISTIC_ALIASES = {
    **{name: name for name in STATISTICS},
    **{statistic.heading.casefold(): name for name, statistic in STATISTICS.items()},
    **{"observations": "nobs", "r2": "rsquared", "adj_r2": "rsquared_adj"},
    **{"r2_within": "rsquared_within", "n_clusters": "clusters"},
}


def select_statistics(statistics: list[Any] | None, columns: Collection[ModelColumn]) -> list[str]:
    """The keys of the requested `statistics`, or of the default ones that some model has."""
    if statistics is None:
        defaults = (name for name, statistic in STATISTICS.items() if statistic.is_default)
        return [name for name in defaults if any(_format_statistic(name, c) for c in columns)]
    for name in statistics:
        if str(name).casefold() not in _STATISTIC_ALIASES:
            raise CatglmError(
                f"statistics names {name!r}, which is not known. {suggest_name(name, STATISTICS)} "
                "Add your own with extra_rows=."
            )
    return list(dict.fromkeys(_STATISTIC_ALIASES[name.casefold()] for name in statistics))


def format_statistics(
    names: Iterable[str], columns: Collection[ModelColumn], labels: Labels, nobs_heading: str
) -> list[list[str]]:
    headings = {name: labels.find_text(s.heading) for name, s in STATISTICS.items()}
    headings["nobs"] = labels.find_text("N", "Observations") or nobs_heading
    return [
        [headings[name] or STATISTICS[name].heading, *(_format_statistic(name, c) for c in columns)]
        for name in names
    ]


def _format_statistic(name: str, column: ModelColumn) -> str:
    format_value = STATISTICS[name].format_value
    if name == "clusters":
        return " × ".join(map(format_value, column.cluster_counts.values()))
    value = column.statistics.get(name, math.nan)
    return "" if math.isnan(value) else format_value(value)


def format_extra_rows(extra_rows: Any, n_models: int) -> Iterator[list[str]]:
    if not isinstance(extra_rows, Mapping | None):
        raise CatglmError("extra_rows must be a dict, such as {'Controls': ['No', 'Yes']}.")
    for heading, values in (extra_rows or {}).items():
        is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        if not is_list or len(cells := list(map(_format_extra_cell, values))) != n_models:
            raise CatglmError(
                f"extra_rows[{heading!r}] must be a list with one cell for each of the "
                f"{n_models} models, not {values!r}."
            )
        yield [str(heading), *cells]


def collapse_large_factors(rows: list[TableRow]) -> list[TableRow]:
    """`rows` without the main effects of each model's factors that have too many levels."""
    counts = Counter((model, row.term) for row in rows for model in _list_level_models(row))
    kept = []
    for row in rows:
        large = [m for m in _list_level_models(row) if counts[m, row.term] > _MAX_LEVEL_ROWS]
        if entries := {m: entry for m, entry in row.entries.items() if m not in large}:
            kept.append(TableRow(row.name, row.parts, entries))
    return kept


def format_fixed_effects(
    columns: Mapping[str, ModelColumn],
    all_rows: Sequence[TableRow],
    shown_rows: Sequence[TableRow],
    labels: Labels,
) -> Iterator[list[str]]:
    """A row for each absorbed effect, and for each one-hot factor whose levels are hidden."""
    effects = {frozenset(e): e for column in columns.values() for e in column.fixed_effects}
    texts = {key: " × ".join(map(labels.format_name, names)) for key, names in effects.items()}
    cells = {
        (m, frozenset(e)): "Yes" for m, column in columns.items() for e in column.fixed_effects
    }
    shown = {(model, row.term) for row in shown_rows for model in row.entries}
    grouped = {
        (model, frozenset([grouping.factor.name]))
        for model, column in columns.items()
        for grouping in (column.coding.groupings.values() if column.coding else ())
        if grouping.n_groups < len(grouping.group_of)
    }
    counts = Counter((model, row.term) for row in all_rows for model in _list_level_models(row))
    for row in all_rows:
        for key in ((model, row.term) for model in _list_level_models(row)):
            cells.setdefault(key, "Grouped" if key in grouped else "Yes")
            is_listed = counts[key] > (_MAX_LEVEL_ROWS if key in grouped else 1)
            if is_listed and key not in shown and row.term not in texts:
                texts[row.term] = labels.format_variable(row.parts[0])
    for term, text in texts.items():
        heading = labels.format_name(f"{text[:1].upper()}{text[1:]} fixed effects")
        yield [heading, *(cells.get((model, term), "No") for model in columns)]


def _list_level_models(row: TableRow) -> list[str]:
    """The models in which `row` is the main effect of a factor's level or group."""
    is_level = len(row.parts) == 1 and (row.parts[0].reference or row.parts[0].is_contrast)
    return list(row.entries) if is_level else []


def _format_extra_cell(value: Any) -> str:
    if isinstance(value, bool | np.bool_):
        return "Yes" if value else "No"
    if isinstance(value, Real) and not isinstance(value, Integral):
        is_short = len(str(value).partition(".")[2]) <= 3 and math.isfinite(value)
        return str(value) if is_short else numbers.format_number(float(value), 3)
    return "" if value is None else str(value)
