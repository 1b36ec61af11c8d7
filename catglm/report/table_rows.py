"""The coefficients of a table: their alignment across models, and their selection."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations
from typing import Any

from catglm.errors import CatglmError, suggest_name
from catglm.report.labels import Labels
from catglm.report.model_column import CoefficientEntry
from catglm.report.name_parts import NamePart

Selector = str | re.Pattern[str]


@dataclass(eq=False)
class TableRow:
    """`entries` maps the name of each model that has this coefficient to its estimate."""

    name: str
    parts: tuple[NamePart, ...]
    entries: dict[str, CoefficientEntry] = field(default_factory=dict)

    @property
    def term(self) -> frozenset[str]:
        return frozenset(part.variable for part in self.parts)

    @property
    def names(self) -> list[str]:
        """The coefficient's name in each model."""
        return [entry.name for entry in self.entries.values()]

    @cached_property
    def aliases(self) -> set[str]:
        """The strings that select the row: its names, its term, or any of its variables."""
        aliases = set(self.names)
        for entry in self.entries.values():
            for words in ([p.label for p in entry.parts], [p.variable for p in entry.parts]):
                aliases.update(words, map(":".join, permutations(words)))
        return aliases

    def format_index(self, labels: Labels) -> str:
        """The row's entry in the index of a frame: its name, unless `labels` has text for it."""
        texts = [labels.find_text(part.label, part.variable) for part in self.parts]
        if (text := labels.find_text(*self.names)) or not any(texts):
            return text or self.name
        return " × ".join(
            f"{text or part.variable}{': ' if part.group else ''}{part.group}"
            for text, part in zip(texts, self.parts, strict=True)
        )


def build_rows(entries_by_model: Mapping[str, Iterable[CoefficientEntry]]) -> list[TableRow]:
    """All coefficients, sorted by term. Groups with different members get separate rows."""
    rows: dict[Any, TableRow] = {}
    for model, entries in entries_by_model.items():
        occurrences: Counter[Any] = Counter()
        for entry in entries:
            key = frozenset(part.key for part in entry.parts)
            occurrences[key] += 1
            row = rows.setdefault((key, occurrences[key]), TableRow(entry.name, entry.parts))
            row.entries[model] = entry
    terms = dict.fromkeys(row.term for row in rows.values())
    term_order = {term: index for index, term in enumerate(terms)}
    return sorted(rows.values(), key=lambda row: (len(row.term), term_order[row.term]))


def select_rows(rows: list[TableRow], keep: Any, drop: Any) -> list[TableRow]:
    """The rows that `keep` names, in its order, without those that `drop` names."""
    kept = rows if keep is None else _match_rows(rows, keep, "keep")
    dropped = set() if drop is None else set(_match_rows(rows, drop, "drop"))
    return [row for row in kept if row not in dropped]


def distinguish_texts(texts: Sequence[str], models: Iterable[Iterable[str]]) -> list[str]:
    """`texts`, with each duplicate followed by the names of its `models`."""
    counts = Counter(texts)
    return [
        text if counts[text] == 1 else f"{text} in {', '.join(names)}"
        for text, names in zip(texts, models, strict=True)
    ]


def _match_rows(rows: list[TableRow], selectors: Any, option: str) -> list[TableRow]:
    """An interaction that several selectors match goes with the last, after its main effects."""
    if isinstance(selectors, str) or not isinstance(selectors, Iterable):
        selectors = [selectors]
    selected: dict[TableRow, None] = {}
    for selector in selectors:
        if isinstance(selector, re.Pattern):
            matches = [row for row in rows if any(map(selector.search, row.names))]
        else:
            matches = [row for row in rows if str(selector) in row.aliases]
        if not matches:
            known = sorted(set().union(*(row.aliases for row in rows)))
            raise CatglmError(
                f"{option} names {selector!r}, which is not a variable, term or coefficient of "
                f"any model. {suggest_name(selector, known)}"
            )
        for row in matches:
            if len(row.parts) > 1 and selector not in row.names:
                selected.pop(row, None)
            selected[row] = None
    return list(selected)
