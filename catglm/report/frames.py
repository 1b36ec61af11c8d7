"""Result frames that export in the formats of `Table`."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import pandas as pd

from catglm.grouping.coding import Coding
from catglm.report import numbers
from catglm.report.grid import Grid
from catglm.report.group_labels import GroupLabeler
from catglm.report.labels import Labels
from catglm.report.table_formats import OutputPath, Table, build_frame

_MAX_MEMBERS = 50
_HEADINGS = {
    **{"df": "df", "wald_p": "Wald p", "lr": "LR", "lr_p": "LR p", "score_p": "Score p"},
    **{"lower": "2.5%", "upper": "97.5%", "mean_response": "Mean"},
}
# These columns become the row labels, the panel and the notes.
_TEXT_COLUMNS = ["factor", "kind", "group", "members", "note"]
_ROLE_NOTES = ("reference", "dropped")


def _make_export(name: str) -> Callable[..., Any]:
    def export(
        self: ReportFrame, path: OutputPath | None = None, *args: Any, **options: Any
    ) -> Any:
        if args or options.keys() - {"label", "longtable", "standalone"} or hasattr(path, "write"):
            buffer = () if "buf" in options else (path,)
            return getattr(pd.DataFrame, name)(self, *buffer, *args, **options)
        return getattr(build_frame_table(self, Labels(None)), name)(path, **options)

    export.__doc__ = f"As `Table.{name}`. With any option of pandas' own method, that one runs."
    return export


class ReportFrame(pd.DataFrame):
    """A DataFrame with the export methods of `Table`; `catglm.table` adds labels and a title."""

    _metadata = ["group_labels"]
    # The row label and the listed members, by factor and group.
    group_labels: Mapping[tuple[str, str], tuple[str, str, str]] = {}

    to_latex = _make_export("to_latex")
    to_html = _make_export("to_html")
    to_markdown = _make_export("to_markdown")

    @property
    def _constructor(self) -> type[ReportFrame]:
        return ReportFrame

    def __repr__(self) -> str:
        # pandas would elide the middle columns, which hold the estimates and p-values.
        with pd.option_context("display.max_columns", None):
            return super().__repr__()

    def to_text(self, path: OutputPath | None = None) -> str:
        """As `Table.to_text`."""
        return build_frame_table(self, Labels(None)).to_text(path)

    def to_docx(self, path: OutputPath) -> None:
        """As `Table.to_docx`."""
        build_frame_table(self, Labels(None)).to_docx(path)


def build_groups_frame(frame: pd.DataFrame, coding: Coding) -> ReportFrame:
    labeler, report = GroupLabeler(_MAX_MEMBERS), ReportFrame(frame)
    report.group_labels = {
        (grouping.factor.name, group): label
        for grouping in coding.groupings.values()
        for group, label in zip(grouping.labels, labeler.add_grouping(grouping), strict=True)
    }
    return report


def build_frame_table(
    frame: ReportFrame, labels: Labels, title: str = "", notes: Iterable[str] = ()
) -> Table:
    """Rows are labelled by their factor and group if `frame` has those, or else by its index."""
    has_groups = {"factor", "group"} <= set(frame.columns)
    values = frame.drop(columns=_TEXT_COLUMNS if has_groups else "note", errors="ignore")
    values = values.dropna(axis="columns", how="all")
    if {"rows", "estimation_rows"} <= set(values) and values.rows.equals(values.estimation_rows):
        values = values.drop(columns="estimation_rows")
    headings = (labels.find_text(str(name)) or _format_heading(str(name)) for name in values)
    rows, heading_rows, indented_rows = [["", *headings]], set[int](), set[int]()
    cells = [_format_column(str(name), column) for name, column in values.items()]
    panel: dict[str, list[tuple[str, str]]] = {}
    rows_by_note: dict[str, list[str]] = {}
    variable = None
    for position, (index, row) in enumerate(frame.iterrows()):
        name = text = labels.find_text(str(index)) or {"joint": "All factors (joint)"}.get(
            index, str(index)
        )
        row_notes = str(row.get("note", "")).split("; " if has_groups else "\n")
        if has_groups:
            if variable != (variable := labels.format_name(str(row["factor"]))):
                heading_rows.add(len(rows))
                rows.append([variable, *[""] * len(cells)])
            default = str(row["group"]), str(row["group"]), ""
            short, text, members = frame.group_labels.get((row["factor"], row["group"]), default)
            text += "".join(f" [{note}]" for note in row_notes if note in _ROLE_NOTES)
            name = f"{variable} ({short})"
            indented_rows.add(len(rows))
            if members:
                panel.setdefault(variable, []).append((short, members))
        rows.append([text, *(column[position] for column in cells)])
        for note in row_notes:
            if note and note not in _ROLE_NOTES:
                rows_by_note.setdefault(note.rstrip("."), []).append(name)
    labels.check_keys()
    frame_notes = [
        f"{note}." if len(names) == len(frame) else f"{', '.join(names)}: {note}."
        for note, names in rows_by_note.items()
    ]
    grid = Grid(
        rows,
        "l" + "c" * len(cells),
        title=title,
        heading_rows=heading_rows,
        indented_rows=indented_rows,
        decimal_rows=range(1, len(rows)),
        panel=panel,
    )
    return Table(grid, build_frame(rows[0], rows[1:]), [*frame_notes, *notes])


def _format_heading(name: str) -> str:
    return _HEADINGS.get(name, name[:1].upper() + name[1:].replace("_", " "))


def _format_column(name: str, column: pd.Series) -> list[str]:
    def format_value(value: Any) -> str:
        if not isinstance(value, Real) or isinstance(value, bool):
            return str(value)
        if math.isnan(value):
            return ""
        if name.endswith("_p"):
            return numbers.format_p_value(float(value))
        if isinstance(value, Integral) or name in ("df", "exposure") and value == round(value):
            return numbers.format_count(float(value))
        return numbers.format_number(float(value), 1 if name == "exposure" else 3)

    return list(map(format_value, column))
