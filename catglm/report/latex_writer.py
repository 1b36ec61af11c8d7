"""LaTeX output of a `Grid`. It needs only the booktabs package, and longtable on request."""

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from catglm.report.escape import escape_latex, format_latex_number
from catglm.report.grid import Grid

_LINE_EMS = 34.0  # the line width of LaTeX's article class
_SMALL_LINE_EMS = _LINE_EMS / 0.85  # the same in \footnotesize
_MIN_WRAP_EMS = 10.0
_CHARACTER_EMS, _SMALL_CHARACTER_EMS = 0.5, 0.58  # mean widths; small type is relatively wider
# The notes are as wide as the table in box 2, within 0.6 to 1 lines.
_NOTES_WIDTH = (
    r"\ifdim\wd2<0.6\linewidth 0.6\linewidth\else\ifdim\wd2<\linewidth\wd2\else\linewidth\fi\fi"
)


def format_latex(grid: Grid, notes: Sequence[str], label: str | None, longtable: bool) -> str:
    """The table with its panel and notes; a float if it has a title or a `label`."""
    caption = rf"\caption{{{escape_latex(grid.title)}}}" if grid.title or label else ""
    caption += rf"\label{{{label}}}" if label else ""
    font, footer = _select_font(grid), _format_footer(grid, notes)
    if longtable:
        head, body = _format_head(grid), _format_rows(grid, grid.n_header, len(grid.rows), True)
        lines = [rf"\begingroup{font}", rf"\begin{{longtable}}{{{grid.aligns}}}"]
        lines += [rf"{caption} \\"] * bool(caption)
        lines += [*head, r"\endfirsthead", *head, r"\endhead", *body, r"\bottomrule"]
        return "\n".join([*lines, r"\end{longtable}", r"\endgroup", *footer])
    lines = [r"\begin{table}[htbp]", r"\centering", caption, r"\smallskip"]
    lines = lines if caption else [r"\begin{center}"]
    lines += [rf"\setbox2=\hbox{{{font}%", _format_tabular(grid) + "}"]
    lines += [rf"\begin{{minipage}}{{{_NOTES_WIDTH}}}", r"\centerline{\usebox2}\smallskip", *footer]
    return "\n".join([*lines, r"\end{minipage}", r"\end{table}" if caption else r"\end{center}"])


def format_latex_document(body: str) -> str:
    preamble = [
        r"\documentclass{article}",
        r"\usepackage{booktabs,longtable}",
        r"\pagestyle{empty}",
    ]
    return "\n".join([*preamble, r"\begin{document}", body, r"\end{document}"])


def format_latex_tabular(grid: Grid, center: bool) -> str:
    text = f"\\begingroup{_select_font(grid)}\n{_format_tabular(grid)}\n\\endgroup"
    return f"\\begin{{center}}\n{text}\n\\end{{center}}" if center else text


def format_latex_notes(notes: Iterable[str]) -> str:
    return _format_paragraphs(map(escape_latex, notes))


def _format_paragraphs(paragraphs: Iterable[str]) -> str:
    return "{\\footnotesize\\raggedright\n" + "\\par\n".join(paragraphs) + "\\par}"


def _format_footer(grid: Grid, notes: Sequence[str]) -> list[str]:
    paragraphs = []
    for heading, entries in grid.panel.items():
        paragraphs.append(escape_latex(heading))
        paragraphs += [rf"\hangindent2em\quad {escape_latex(': '.join(e))}" for e in entries]
    panel = [_format_paragraphs(paragraphs), r"\smallskip"] if paragraphs else []
    return panel + [format_latex_notes(notes)] * bool(notes)


def _select_font(grid: Grid) -> str:
    """The commands that reduce the font size of a table wider than the line."""
    heading_length = max((len(grid.rows[index][0]) for index in grid.heading_rows), default=0)
    if _CHARACTER_EMS * max(sum(grid.widths) + 2.4 * len(grid.widths), heading_length) <= _LINE_EMS:
        return ""
    # The wrapping column can shrink, and the others cannot.
    fits_small = _compute_fixed_ems(grid) + _MIN_WRAP_EMS <= _SMALL_LINE_EMS
    return (r"\footnotesize" if fits_small else r"\scriptsize") + r"\setlength{\tabcolsep}{4pt}"


def _compute_fixed_ems(grid: Grid) -> float:
    """The width of all but the text of the wrapping column."""
    length = sum(grid.widths) - grid.widths[grid.wrap_column]
    return _SMALL_CHARACTER_EMS * length + len(grid.widths)


def _format_tabular(grid: Grid) -> str:
    lines = [rf"\begin{{tabular}}{{{grid.aligns}}}", *_format_head(grid)]
    lines += _format_rows(grid, grid.n_header, len(grid.rows))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _format_head(grid: Grid) -> list[str]:
    lines = [r"\toprule"]
    for spans in grid.iterate_spans():
        cells = (rf"\multicolumn{{{n}}}{{c}}{{{escape_latex(text)}}}" for text, _, n in spans)
        lines.append(" & ".join(cells) + r" \\")
        lines += [rf"\cmidrule(lr){{{i + 1}-{i + n}}}" for text, i, n in spans if text]
    return [*lines, *_format_rows(grid, 0, grid.n_header), *[r"\midrule"] * bool(grid.n_header)]


def _format_rows(grid: Grid, start: int, stop: int, longtable: bool = False) -> Iterator[str]:
    # Padding with the missing characters themselves is exact in any font.
    padding = grid.compute_padding(lambda text: Counter(re.sub(r"\d", "0", text)), operator.or_)
    fixed_ems = min(_compute_fixed_ems(grid), _SMALL_LINE_EMS - _MIN_WRAP_EMS)
    for index, row in enumerate(grid.rows[start:stop], start):
        if index > start and grid.has_rule_above(index):
            yield r"\midrule"
        cells = []
        for column, (text, align) in enumerate(zip(row, grid.aligns, strict=True)):
            if column == grid.wrap_column:
                indent = r"\quad " * (index in grid.indented_rows)
                reserved_ems = 1 if index in grid.heading_rows else fixed_ems + bool(indent)
                cells.append(indent + _wrap_cell(text, reserved_ems, "t" if column else "b"))
            elif align == "l":
                cells.append(escape_latex(text))
            else:
                left, right = map(_format_phantom, padding.get((index, column), ({}, {})))
                cells.append(left + format_latex_number(text) + right)
        if index in grid.heading_rows:
            cells = [rf"\multicolumn{{{len(row)}}}{{l}}{{{cells[0]}}}"]
        # A starred line break prevents a page break.
        yield " & ".join(cells) + r" \\" + "*" * (longtable and grid.continues_below(index))
        if grid.has_space_below(index):
            yield r"\addlinespace[3pt]"


def _wrap_cell(text: str, reserved_ems: float, anchor: str) -> str:
    """Escape `text`, in a ``parbox`` if it exceeds the small line less `reserved_ems`."""
    if _SMALL_CHARACTER_EMS * len(text) <= _SMALL_LINE_EMS - reserved_ems:
        return escape_latex(text)
    text = escape_latex(text).replace("]:", r"]:\allowbreak{}")
    box = rf"\parbox[{anchor}]{{\dimexpr\linewidth-{reserved_ems:.1f}em}}"
    return rf"{box}{{\raggedright\hangindent1em\strut {text}\strut}}"


def _format_phantom(counts: dict[str, int]) -> str:
    """Blank space as wide as these counts of characters are in a formatted number."""
    text = "".join(character * n for character, n in sorted(counts.items()) if character != "*")
    text = re.sub("[-,<]", r"{\g<0>}", text)
    if stars := "*" * counts.get("*", 0):
        text += rf"\scriptstyle{stars}"
    return rf"\phantom{{${text}$}}" if text else ""
