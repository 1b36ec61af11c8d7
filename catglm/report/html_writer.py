"""HTML output of a `Grid`, with inline styles."""

from collections.abc import Iterable, Iterator, Sequence

from catglm.report.escape import escape_html
from catglm.report.grid import Grid, measure_times_ems

_CSS_ALIGN = {"l": "left", "r": "right", "c": "center"}
# These classes stop MathJax from typesetting text between two dollar signs.
_CLASSES = "tex2jax_ignore mathjax_ignore"
_TABLE_STYLE = "border-collapse:collapse;font-family:'Times New Roman',Times,serif;font-size:15px"
_THIN_RULE, _THICK_RULE = "1px solid", "2px solid"
_PADDING_EMS = 0.5
_DIGITS_PER_EM = 2  # padding in digit widths keeps the alignment in a substitute font


def format_html(grid: Grid, notes: Sequence[str] = ()) -> str:
    rows = [*_format_spanners(grid), *_format_rows(grid), *_format_footer(grid, notes)]
    style = _TABLE_STYLE + ";min-width:28em" * bool(notes)
    lines = [f'<table class="simpletable {_CLASSES}" style="{style}">']
    if grid.title:
        lines.append(f'<caption style="padding:4px">{escape_html(grid.title)}</caption>')
    for index, cells in enumerate(rows):
        rule = f";border-top:{_THICK_RULE}" if index == 0 else ""
        lines.append(f'<tr style="background:none{rule}">{cells}</tr>')
    return "\n".join([*lines, "</table>"])


def format_html_notes(notes: Iterable[str], style: str = "max-width:60em") -> str:
    text = "<br/>\n".join(map(escape_html, notes))
    return f'<p class="{_CLASSES}" style="font-size:90%;{style}">{text}</p>'


def _format_spanners(grid: Grid) -> Iterator[str]:
    # A background line, unlike a border, leaves a gap between two spanners.
    underline = "background:linear-gradient(currentColor 0 0) bottom/calc(100% - 1em) 1px no-repeat"
    for spans in grid.iterate_spans():
        style = "padding:2px 0.5em;text-align:center;font-weight:normal;"
        yield "".join(
            _format_cell("th", escape_html(text), style + underline * bool(text), count)
            for text, _, count in spans
        )


def _format_rows(grid: Grid) -> Iterator[str]:
    padding = grid.compute_padding(measure_times_ems)
    for index, row in enumerate(grid.rows):
        row_style = f"vertical-align:{'top' if grid.wrap_column else 'bottom'};font-weight:normal;"
        row_style += f"border-top:{_THIN_RULE};" * grid.has_rule_above(index)
        is_last = index == len(grid.rows) - 1 and not grid.panel
        row_style += f"border-bottom:{_THICK_RULE};" * is_last
        count = len(row) if index in grid.heading_rows else 1
        cells = []
        for column, text in enumerate(row[: len(row) - count + 1]):
            left, right = padding.get((index, column), (0, 0))
            left += column == 0 and index in grid.indented_rows
            left, right = (f"{_DIGITS_PER_EM * (_PADDING_EMS + v):.3g}ch" for v in (left, right))
            style = f"padding:1px {right} {5 if grid.has_space_below(index) else 1}px {left};"
            style += f"{row_style}text-align:{_CSS_ALIGN[grid.aligns[column]]}"
            style += ";white-space:nowrap" * (column != grid.wrap_column)
            tag = "th" if index < grid.n_header else "td"
            cells.append(_format_cell(tag, escape_html(text), style, count))
        yield "".join(cells)


def _format_footer(grid: Grid, notes: Sequence[str]) -> Iterator[str]:
    """The panel and the notes, which wrap to the table's width without adding to it."""
    block = "width:0;min-width:100%;box-sizing:border-box;margin:0"
    cell_style, count = f"padding:3px {_PADDING_EMS}em;text-align:left", len(grid.aligns)
    paragraphs = []
    for heading, entries in grid.panel.items():
        paragraphs.append(format_html_notes([heading], block))
        hanging = f"{block};padding-left:2.2em;text-indent:-1.1em"
        paragraphs += [format_html_notes([": ".join(entry)], hanging) for entry in entries]
    if paragraphs:
        rules = f";border-top:{_THIN_RULE};border-bottom:{_THICK_RULE}"
        yield _format_cell("td", "\n".join(paragraphs), cell_style + rules, count)
    if notes:
        yield _format_cell("td", format_html_notes(notes, block), cell_style, count)


def _format_cell(tag: str, markup: str, style: str, count: int) -> str:
    span = f' colspan="{count}"' if count > 1 else ""
    return f'<{tag}{span} style="{style}">{markup}</{tag}>'
