"""Word output of a `Grid`, with booktabs-style rules."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from catglm.errors import require_extra
from catglm.report.grid import Grid, measure_times_ems

_FONT_POINTS, _SMALL_POINTS = 10, 8  # notes and wide tables have the small size
_CHARACTER_EMS = 0.55  # an upper estimate of the mean
_PADDING_POINTS = 12
_THIN_RULE, _THICK_RULE = 4, 8  # in eighths of a point
_EMUS_PER_POINT = 12_700  # python-docx's unit of length


def write_document(grid: Grid, notes: Iterable[str], path: Path) -> None:
    """Write the title, the table (its header repeats on every page) and `notes` to `path`."""
    document = require_extra("docx", "tables").Document()
    document.core_properties.author = document.core_properties.comments = ""
    normal, page = document.styles["Normal"], document.sections[0]
    normal.paragraph_format.space_after, normal.paragraph_format.line_spacing = _to_emus(1), 1
    page.left_margin = page.right_margin = _to_emus(72)
    line_width = page.page_width.pt - 2 * 72
    is_wide = _CHARACTER_EMS * _FONT_POINTS * sum(grid.widths) > 0.9 * line_width
    font_points = _SMALL_POINTS if is_wide else _FONT_POINTS
    normal.font.name, normal.font.size = "Times New Roman", _to_emus(font_points)
    widths = _compute_widths(grid, line_width, font_points)
    if grid.title:
        heading = document.add_paragraph()
        heading.add_run(grid.title).bold = True
        heading.paragraph_format.space_after = _to_emus(6)

    table = document.add_table(0, len(widths))
    table.autofit = False
    for column, width in zip(table.columns, widths, strict=True):
        column.width = _to_emus(width)
    for index, spans in enumerate(grid.iterate_spans()):
        cells = _add_row(table, is_header=True)
        for text, start, count in spans:
            cell = cells[start].merge(cells[start + count - 1]) if count > 1 else cells[start]
            _fill_cell(cell, text, "c", _THICK_RULE * (index == 0), _THIN_RULE * bool(text))
    _add_rows(table, grid, font_points)
    if grid.panel:
        cells = _add_row(table)
        _fill_panel(cells[0].merge(cells[-1]), grid)
    for note in notes:
        layout = _fill_note(document.add_paragraph(), note)
        layout.space_before = _to_emus(2)
        layout.right_indent = _to_emus(line_width - sum(widths) + _PADDING_POINTS)
    document.save(str(path))


def _add_rows(table: Any, grid: Grid, font_points: float) -> None:
    padding = grid.compute_padding(measure_times_ems)
    for index, texts in enumerate(grid.rows):
        cells = _add_row(table, is_header=index < grid.n_header)
        if index in grid.heading_rows:
            cells = [cells[0].merge(cells[-1])]
        is_first = index == 0 and not grid.spanners
        top = _THICK_RULE if is_first else _THIN_RULE * grid.has_rule_above(index)
        bottom = _THICK_RULE * (index == len(grid.rows) - 1 and not grid.panel)
        for column, cell in enumerate(cells):
            layout = _fill_cell(cell, texts[column], grid.aligns[column], top, bottom)
            left, right = padding.get((index, column), (0, 0))
            left += column == 0 and index in grid.indented_rows
            layout.left_indent = _to_emus(left * font_points)
            layout.right_indent = _to_emus(right * font_points)
            layout.space_after = _to_emus(4 if grid.has_space_below(index) else 1)
            layout.keep_with_next = grid.continues_below(index)


def _add_row(table: Any, is_header: bool = False) -> Sequence[Any]:
    row = table.add_row()
    if is_header:
        _append_element(row._tr.get_or_add_trPr(), "tblHeader")
    return row.cells


def _fill_cell(cell: Any, text: str, align: str, top: int, bottom: int) -> Any:
    """Write `text` between rules of thickness `top` and `bottom`; return its paragraph format."""
    from docx.enum.table import WD_CELL_VERTICAL_ALIGNMENT
    from docx.enum.text import WD_ALIGN_PARAGRAPH

    paragraph = cell.paragraphs[0]
    paragraph.add_run(text)
    paragraph.alignment = None if align == "l" else WD_ALIGN_PARAGRAPH.CENTER
    if top or bottom:
        borders = _append_element(cell._tc.get_or_add_tcPr(), "tcBorders")
        for edge, thickness in {"top": top, "bottom": bottom}.items():
            if thickness:
                _append_element(borders, edge, val="single", sz=str(thickness))
    cell.vertical_alignment = WD_CELL_VERTICAL_ALIGNMENT.BOTTOM
    return paragraph.paragraph_format


def _fill_panel(cell: Any, grid: Grid) -> None:
    _fill_cell(cell, "", "l", _THIN_RULE, _THICK_RULE)
    for index, (heading, entries) in enumerate(grid.panel.items()):
        _fill_note(cell.add_paragraph() if index else cell.paragraphs[0], heading)
        for entry in entries:
            layout = _fill_note(cell.add_paragraph(), ": ".join(entry))
            layout.left_indent = _to_emus(2 * _FONT_POINTS)
            layout.first_line_indent = _to_emus(-_FONT_POINTS)


def _fill_note(paragraph: Any, text: str) -> Any:
    """Write `text` in small type; return the paragraph's format."""
    paragraph.add_run(text).font.size = _to_emus(_SMALL_POINTS)
    return paragraph.paragraph_format


def _compute_widths(grid: Grid, line_width: float, font_points: float) -> list[float]:
    """Column widths in points, for 70% to 100% of `line_width`. The wrapping column adapts."""
    widths = [_CHARACTER_EMS * font_points * length + _PADDING_POINTS for length in grid.widths]
    fixed_width = sum(widths) - widths[grid.wrap_column]
    max_width = max(line_width - fixed_width, line_width / 4)
    min_width = 0.7 * line_width - fixed_width
    widths[grid.wrap_column] = min(max(widths[grid.wrap_column], min_width), max_width)
    return [width * min(line_width / sum(widths), 1) for width in widths]


def _to_emus(points: float) -> int:
    return round(points * _EMUS_PER_POINT)


def _append_element(parent: Any, tag: str, **attributes: str) -> Any:
    """Append an element for which python-docx has no method."""
    from docx.oxml import OxmlElement
    from docx.oxml.ns import qn

    element = OxmlElement(f"w:{tag}", {qn(f"w:{key}"): value for key, value in attributes.items()})
    parent.append(element)
    return element
