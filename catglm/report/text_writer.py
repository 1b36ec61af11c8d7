"""Plain text and Markdown output of a `Grid`."""

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest

from catglm.report.escape import escape_markdown
from catglm.report.grid import Grid

_MAX_WIDTH, _MIN_NOTE_WIDTH, _MIN_WRAP_WIDTH = 100, 78, 24
_MAX_PANEL_INDENT = 16
_SEPARATOR = "  "
_JUSTIFIERS = {"l": str.ljust, "r": str.rjust, "c": str.center}
_MARKDOWN_ALIGN = {"l": ":---", "r": "---:", "c": ":---:"}


def compute_text_width(grid: Grid) -> int:
    """The width that the text needs, but not above `_MAX_WIDTH` if wrapping allows."""
    wrap_width = grid.widths[grid.wrap_column]
    fixed_width = sum(grid.widths) - wrap_width + len(_SEPARATOR) * (len(grid.widths) - 1)
    width = fixed_width + min(wrap_width, max(_MAX_WIDTH - fixed_width, _MIN_WRAP_WIDTH))
    heading_widths = [len(grid.rows[index][0]) for index in grid.heading_rows]
    return max(width, min(max([*heading_widths, 60 * bool(grid.panel)]), _MIN_NOTE_WIDTH))


def format_text(grid: Grid, notes: Iterable[str] = (), min_width: int = 0) -> str:
    width, widths = max(min_width, compute_text_width(grid)), list(grid.widths)
    slack = width - sum(widths) - len(_SEPARATOR) * (len(widths) - 1)
    if slack > 0 and not grid.n_header:  # pairs of label and value, in two equal halves
        right_slack = min(max(width // 2 - sum(widths[-2:]) - 3, 0), slack)
        widths[-1], slack = widths[-1] + right_slack, slack - right_slack
    widths[grid.wrap_column] += slack

    lines = [line.center(width) for line in wrap_text(grid.title, width, "")] + ["=" * width]
    for spans in grid.iterate_spans():
        sizes = [sum(widths[i : i + n]) + len(_SEPARATOR) * (n - 1) for _, i, n in spans]
        pairs = [(span.text, size) for span, size in zip(spans, sizes, strict=True)]
        lines.append(_SEPARATOR.join(text.center(size) for text, size in pairs))
        lines.append(_SEPARATOR.join(("-" if text else " ") * size for text, size in pairs))
    lines += _format_rows(grid, widths, width)
    lines += ["-" * width] * bool(grid.panel)
    for heading, entries in grid.panel.items():
        lines += wrap_text(heading, width)
        indent = min(max(len(label) for label, _ in entries), _MAX_PANEL_INDENT)
        for label, members in entries:
            lines += wrap_text(f"  {label:{indent}}  {members}", width, " " * (indent + 4))
    lines.append("=" * width)
    lines += [line for note in notes for line in wrap_text(note, max(width, _MIN_NOTE_WIDTH))]
    return "\n".join(line.rstrip() for line in lines)


def format_markdown(grid: Grid, notes: Iterable[str]) -> str:
    """A pipe table. Markdown has one heading row, so the spanners join the column headings."""
    header = [" ".join(texts) for texts in zip(*grid.spanners, grid.rows[0], strict=True)]
    rows = [list(map(escape_markdown, row)) for row in [header, *grid.rows[1:]]]
    for index in grid.indented_rows:
        rows[index][0] = f"&emsp;{rows[index][0]}"
    rows.insert(1, [_MARKDOWN_ALIGN[align] for align in grid.aligns])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (" | ".join(_justify_cells(row, grid.aligns, widths)) for row in rows)
    blocks = [escape_markdown(grid.title), "\n".join(f"| {line} |" for line in lines)]
    for heading, entries in grid.panel.items():
        items = (f"- {escape_markdown(f'{label}: {members}')}" for label, members in entries)
        blocks += [escape_markdown(heading), "\n".join(items)]
    return "\n\n".join(filter(None, [*blocks, *map(escape_markdown, notes)]))


def wrap_text(text: str, width: int, indent: str = "  ") -> list[str]:
    return textwrap.wrap(
        text, width or 1, subsequent_indent=indent, break_on_hyphens=False, break_long_words=False
    )


def _format_rows(grid: Grid, widths: Sequence[int], width: int) -> Iterator[str]:
    """A first cell that is too long moves to its own line; a later one wraps in its column."""
    padding, wrap_width = grid.compute_padding(len), widths[grid.wrap_column]
    for index, row in enumerate(grid.rows):
        if grid.has_rule_above(index):
            yield "-" * width
        if index in grid.heading_rows:
            yield from wrap_text(row[0], width, " " * 4)
            continue
        cell_lines = []
        for column, text in enumerate(row):
            left, right = padding.get((index, column), (0, 0))
            left += 2 * (column == 0 and index in grid.indented_rows)
            cell_lines.append([" " * left + text + " " * right])
        if len(text := cell_lines[grid.wrap_column][0]) > wrap_width:
            if grid.wrap_column == 0:
                yield from wrap_text(text, width)
            cell_lines[grid.wrap_column] = wrap_text(text, wrap_width) if grid.wrap_column else []
        for cells in zip_longest(*cell_lines, fillvalue=""):
            yield _SEPARATOR.join(_justify_cells(cells, grid.aligns, widths))


def _justify_cells(cells: Sequence[str], aligns: str, widths: Sequence[int]) -> Iterator[str]:
    for text, align, width in zip(cells, aligns, widths, strict=True):
        yield _JUSTIFIERS[align](text, width)
