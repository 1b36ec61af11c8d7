"""``catglm.table``: models side by side."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from catglm.errors import CatglmError, format_values, require_count, suggest_name
from catglm.report import footnotes, numbers, table_footer, table_rows
from catglm.report.column_readers import build_column
from catglm.report.frames import ReportFrame, build_frame_table
from catglm.report.grid import Grid
from catglm.report.labels import Labels
from catglm.report.model_column import ModelColumn
from catglm.report.row_labels import RowLabeler
from catglm.report.table_cells import CellFormat
from catglm.report.table_formats import Table, build_frame
from catglm.report.table_rows import Selector, TableRow


def table(
    results: Any,
    names: Sequence[str] | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    keep: Selector | Sequence[Selector] | None = None,
    drop: Selector | Sequence[Selector] | None = None,
    digits: int | None = None,
    stars: Sequence[float] | bool | None = numbers.STAR_LEVELS,
    ratios: bool | Sequence[bool] = False,
    intervals: bool = False,
    alpha: float = 0.05,
    spanners: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    fixed_effects: bool = True,
    extra_rows: Mapping[str, Sequence[Any]] | None = None,
    statistics: str | Sequence[str] | None = None,
    title: str = "",
    notes: str | Sequence[str] = (),
    max_members: int = 50,
) -> Table:
    """Put models side by side, with stars, errors in parentheses, and the members of the groups.

    Parameters
    ----------
    results : results, list of results, or dict of them by name
        From catglm (fitted or loaded), statsmodels or pyfixest, or their ``get_margeff()``. The
        frame from `groups_table` or `compare_onehot` takes `labels`, `title` and `notes`.
    names : list of str, optional
        The columns' headings; by default (1), (2), ...
    labels : dict, optional
        New text for variables (``{"job": "Occupation"}``), responses, whole coefficient names,
        or the headings of the last rows.
    keep, drop : str, compiled pattern, or list of them, optional
        Coefficient names, terms, or variables (with their interactions). `keep` sets the order.
    digits : int, optional
        Decimals of the coefficients and errors. By default they suit each row's errors.
    stars : list of float, or None
        A coefficient gets a star for each of these levels that its p-value is below.
    ratios : bool, or one for each model
        Show odds or rate ratios, with delta-method errors. Needs a logit or log link.
    intervals : bool
        Show ``1 - alpha`` intervals in place of the errors.
    alpha : float
    spanners : list or dict, optional
        Headings above the columns: one for each model, or ``{heading: [names]}``.
    fixed_effects : bool
        Show a row for each absorbed effect and each one-hot factor whose levels are hidden.
    extra_rows : dict, optional
        ``{heading: [cells]}``, with one cell for each model.
    statistics : list of str, optional
        The last rows, from "nobs", "clusters", "rsquared", "rsquared_adj", "rsquared_within",
        "pseudo_rsquared", "llf", "deviance", "aic", "bic", "n_categorical",
        "relative_complexity" and "joint_test".
    title : str
    notes : str or list of str
        Further notes, after the table's own.
    max_members : int
        A larger group lists its most frequent members and a count; 0 lists no members.

    Returns
    -------
    Table
        It prints as text, and has `to_latex`, `to_html`, `to_markdown`, `to_docx` and `to_frame`.
    """
    require_count("digits", 0 if digits is None else digits, 0)
    require_count("max_members", max_members, 0)
    numbers.check_alpha(alpha)
    if not isinstance(intervals, bool | np.bool_):
        raise CatglmError(f"intervals is True or False, not {intervals!r}. alpha sets their level.")
    texts, title, user_notes = Labels(labels), str(title or ""), _to_list(notes)
    if isinstance(results, ReportFrame):
        return build_frame_table(results, texts, title, user_notes)
    columns = {name: build_column(fit, alpha) for name, fit in _name_models(results, names).items()}
    cells = CellFormat(_parse_ratios(ratios, columns), digits, _parse_star_levels(stars), intervals)
    all_rows = table_rows.build_rows({name: column.entries for name, column in columns.items()})
    rows = shown_rows = table_rows.select_rows(all_rows, keep, drop)
    if fixed_effects and keep is None:
        shown_rows = table_footer.collapse_large_factors(rows)

    effect_rows = list(table_footer.format_fixed_effects(columns, all_rows, shown_rows, texts))
    footer = effect_rows if fixed_effects else []
    footer += table_footer.format_extra_rows(extra_rows, len(columns))
    requested = None if statistics is None else _to_list(statistics)
    selected = table_footer.select_statistics(requested, columns.values())
    spanner_rows = _parse_spanners(spanners, list(columns))
    responses = [_format_response(column, texts) for column in columns.values()]
    response_row = [texts.format_name("Dependent variable"), *responses]
    has_one_response = len(set(responses)) == 1
    sentences = [
        [f"{response_row[0]}: {responses[0]}."] * has_one_response
        + footnotes.describe_entries(columns, cells, alpha, texts),
        footnotes.describe_inference(columns, shown_rows, texts),
        footnotes.describe_caveats(columns, shown_rows, selected, texts),
        [numbers.format_star_legend(cells.star_levels)] * bool(cells.star_levels),
    ]

    index = [row.format_index(texts) for row in rows]
    index = table_rows.distinguish_texts(index, (row.entries for row in rows))
    frame_rows = [
        *(r for i, row in zip(index, rows, strict=True) for r in cells.format_rows(i, row.entries)),
        *[response_row] * (not has_one_response),
        *footer,
        *table_footer.format_statistics(selected, columns.values(), texts, "N"),
    ]
    footer += table_footer.format_statistics(selected, columns.values(), texts, "Observations")
    spanner_rows += [["", *responses]] * (not has_one_response)
    codings = {name: column.coding for name, column in columns.items() if column.coding}
    labeler = RowLabeler(shown_rows, codings, texts, max_members)
    grid = _build_grid(labeler, cells, footer, spanner_rows, title)
    _check_labels(texts, columns.values(), all_rows)
    table_notes = [" ".join(note) for note in sentences if note]
    return Table(grid, build_frame(["", *columns], frame_rows), table_notes + user_notes)


def _build_grid(
    labeler: RowLabeler,
    cells: CellFormat,
    footer: list[list[str]],
    spanners: list[list[str]],
    title: str,
) -> Grid:
    rows, heading_rows, indented_rows = [["", *cells.as_ratios]], set(), set()
    for text, entries, is_indented in labeler.list_rows():
        if not entries:
            heading_rows.add(len(rows))
        if is_indented:
            indented_rows.add(len(rows))
        rows += cells.format_rows(text, entries)
    return Grid(
        rows + footer,
        "l" + "c" * len(cells.as_ratios),
        rules=[len(rows)],
        title=title,
        spanners=spanners,
        heading_rows=heading_rows,
        indented_rows=indented_rows,
        decimal_rows=range(1, len(rows)),
        panel=labeler.build_panel(),
    )


def _format_response(column: ModelColumn, labels: Labels) -> str:
    if column.coding:
        return labels.format_response(column.coding) + column.event_suffix
    return labels.format_expression(column.response)


def _check_labels(labels: Labels, columns: Iterable[ModelColumn], rows: list[TableRow]) -> None:
    """Keys for hidden rows are valid too."""
    data_columns: list[Any] = []
    for column in columns:
        data_columns += column.data_columns
        if column.coding:
            labels.register_model(column.coding)
    for row in rows:
        labels.find_text(*row.aliases)
    labels.check_keys(data_columns)


def _parse_spanners(spanners: Any, names: list[str]) -> list[list[str]]:
    """No row, or one with a heading for each column of the table."""
    if spanners is None:
        return []
    if isinstance(spanners, Mapping):
        headings = {name: text for text, group in spanners.items() for name in _to_list(group)}
        for name in headings.keys() - set(names):
            raise CatglmError(
                f"spanners names {name!r}, which is no column's name. {suggest_name(name, names)}"
            )
        spanners = [headings.get(name) for name in names]
    if len(spanners := _to_list(spanners)) != len(names):
        raise CatglmError(
            f"spanners needs one heading for each of the {len(names)} models, such as "
            f"['OLS', 'OLS', 'Logit'], or a dict such as {{'OLS': {names[:2]}}}."
        )
    return [["", *("" if text is None else str(text) for text in spanners)]]


def _name_models(results: Any, names: Any) -> dict[str, Any]:
    if isinstance(results, Mapping):
        results, names = results.values(), list(results) if names is None else names
    models = _to_list(results)
    if not models:
        raise CatglmError("table() needs at least one fitted model.")
    names = [f"({i + 1})" for i in range(len(models))] if names is None else _to_list(names)
    if len(names) != len(models) or len(set(map(str, names))) != len(models):
        raise CatglmError(
            f"names needs a different name for each of the {len(models)} models, "
            f"but has {format_values(names) or 'none'}."
        )
    return dict(zip(map(str, names), models, strict=True))


def _to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _parse_star_levels(stars: Any) -> list[float]:
    levels = _to_list(numbers.STAR_LEVELS if stars is True else None if stars is False else stars)
    if not all(isinstance(level, Real) and 0 < float(level) < 1 for level in levels):
        raise CatglmError(f"stars takes levels such as (0.1, 0.05, 0.01), or None, not {stars!r}.")
    return sorted(set(levels))


def _parse_ratios(ratios: Any, columns: Mapping[str, ModelColumn]) -> dict[str, bool]:
    flags = [ratios] * len(columns) if isinstance(ratios, (bool, np.bool_)) else _to_list(ratios)
    if len(flags) != len(columns) or not all(isinstance(f, (bool, np.bool_)) for f in flags):
        raise CatglmError(f"ratios takes True, False, or one bool per model, not {ratios!r}.")
    by_name = dict(zip(columns, map(bool, flags), strict=True))
    if invalid := [name for name in columns if by_name[name] and columns[name].ratio_name is None]:
        raise CatglmError(
            f"Only the coefficients of a logit or log link give ratios, and "
            f"{format_values(invalid)} has neither. Choose by model, as in ratios=[True, False]."
        )
    return by_name
