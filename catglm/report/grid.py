"""`Grid`: the text and layout of a table, independent of the output format."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, NamedTuple

# For each heading under the table, pairs of a group's label and its members.
type Panel = Mapping[str, Sequence[tuple[str, str]]]

_DECIMAL_PATTERN = re.compile(r"([(<]?-?[\d,]+)((?:\.\d+)?\)?\**)")
# Character widths in Times, which HTML and Word tables use. Digits and stars are half an em.
_TIMES_EMS = {".": 0.25, ",": 0.25, "-": 1 / 3, "(": 1 / 3, ")": 1 / 3, "<": 0.564}


class Span(NamedTuple):
    """A heading above `column_count` columns, of which `start` is the first."""

    text: str
    start: int
    column_count: int


@dataclass(frozen=True)
class Grid:
    """The first `n_header` rows are column headings, and a rule goes above each row in `rules`.

    `aligns` has "l", "c" or "r" for each column. If the table is too wide, the text of
    `wrap_column` wraps. Each of the `spanners` has a heading for each column, and equal
    neighbours merge. In `heading_rows` the first cell spans all columns, in `indented_rows` it
    is indented, and in `decimal_rows` the numbers of the centred columns share a decimal point.
    """

    rows: Sequence[Sequence[str]]
    aligns: str
    n_header: int = 1
    rules: Collection[int] = ()
    wrap_column: int = 0
    title: str = ""
    spanners: Sequence[Sequence[str]] = ()
    heading_rows: Collection[int] = ()
    indented_rows: Collection[int] = ()
    decimal_rows: Collection[int] = ()
    panel: Panel = field(default_factory=dict)

    def map_texts(self, convert: Callable[[str], str]) -> Grid:
        rows, spanners = ([list(map(convert, r)) for r in b] for b in (self.rows, self.spanners))
        panel = {
            convert(heading): [(convert(label), convert(members)) for label, members in entries]
            for heading, entries in self.panel.items()
        }
        return replace(self, rows=rows, spanners=spanners, title=convert(self.title), panel=panel)

    def has_rule_above(self, index: int) -> bool:
        return index > 0 and (index == self.n_header or index in self.rules)

    def has_space_below(self, index: int) -> bool:
        """Whether the row has errors or intervals, and another coefficient follows."""
        is_inner = index in self.decimal_rows and index + 1 in self.decimal_rows
        return is_inner and not self.rows[index][0]

    def continues_below(self, index: int) -> bool:
        """Whether the next row must be on the same page, as an error below its coefficient."""
        next_rows = self.rows[index + 1 : index + 2]
        return index in self.heading_rows or any(not row[0] for row in next_rows)

    def iterate_spans(self) -> Iterator[list[Span]]:
        for headings in self.spanners:
            runs = groupby(range(len(headings)), headings.__getitem__)
            yield [Span(text, next(run), 1 + len(list(run))) for text, run in runs]

    @cached_property
    def widths(self) -> list[int]:
        """Each column's width in characters, with its indentation, padding and spanners."""
        widths, padding = [0] * len(self.aligns), self.compute_padding(len)
        for index, row in enumerate(self.rows):
            for column, text in enumerate(() if index in self.heading_rows else row):
                indent = 2 * (column == 0 and index in self.indented_rows)
                length = indent + len(text) + sum(padding.get((index, column), ()))
                widths[column] = max(widths[column], length)
        for spans in self.iterate_spans():
            for text, start, count in spans:
                deficit = len(text) - sum(widths[start : start + count]) - 2 * (count - 1)
                for column in range(start, start + count):
                    widths[column] += max(-(-deficit // count), 0)
        return widths

    def compute_padding(
        self, measure: Callable[[str], Any], maximum: Callable[[Any, Any], Any] = max
    ) -> dict[tuple[int, int], tuple[Any, Any]]:
        """The space left and right of each number that aligns it, by row and column index."""
        padding: dict[tuple[int, int], tuple[Any, Any]] = {}
        for column in (c for c, align in enumerate(self.aligns) if align == "c"):
            sizes = {
                index: (measure(match[1]), measure(match[2]))
                for index in self.decimal_rows
                if (match := _DECIMAL_PATTERN.fullmatch(self.rows[index][column]))
            }
            if sizes:
                left, right = (reduce(maximum, side) for side in zip(*sizes.values(), strict=True))
                padding |= {(i, column): (left - a, right - b) for i, (a, b) in sizes.items()}
        return padding


def measure_times_ems(number: str) -> float:
    return sum(_TIMES_EMS.get(character, 0.5) for character in number)
