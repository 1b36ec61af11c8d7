"""The readable labels of coefficients: headings, rows, and the panel of group members."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from catglm.grouping.coding import Coding
from catglm.report.grid import Panel
from catglm.report.group_labels import GroupLabeler
from catglm.report.labels import Labels
from catglm.report.model_column import CoefficientEntry
from catglm.report.name_parts import NamePart
from catglm.report.table_rows import TableRow, distinguish_texts

_INDICATOR_LEVELS = {("False", "True"), ("0", "1"), ("0.0", "1.0")}  # the reference, then the level


class LabelledRow(NamedTuple):
    """A heading has no `entries`; the rows under it are indented."""

    text: str
    entries: Mapping[str, CoefficientEntry]
    is_indented: bool = False


@dataclass
class _Section:
    """The rows of one term whose coefficients are measured from the same references."""

    parts: tuple[NamePart, ...]
    rows: list[TableRow] = field(default_factory=list)

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(model for row in self.rows for model in row.entries))


class RowLabeler:
    """`codings` has the catglm models by name; only the factors in `rows` are labelled."""

    def __init__(
        self,
        rows: Iterable[TableRow],
        codings: Mapping[str, Coding],
        labels: Labels,
        max_members: int,
    ) -> None:
        self._labels, self._groups = labels, GroupLabeler(max_members)
        self._sections = _build_sections(rows)
        self._models = {model for section in self._sections for model in section.models}
        shown = {(m, p.variable): p for s in self._sections for m in s.models for p in s.parts}
        groupings = [
            (model, grouping)
            for model, coding in codings.items()
            for grouping in coding.all_groupings
            if (model, grouping.factor.name) in shown
        ]
        # Names take precedence over letters, and letters over the plain levels of one-hot models.
        for _, grouping in sorted(
            groupings,
            key=lambda pair: (not pair[1].names, pair[1].n_groups == len(pair[1].group_of)),
        ):
            self._groups.add_grouping(grouping)
        self._members: dict[tuple[str, tuple[tuple[str, str], ...]], list[str]] = {}
        for model, grouping in groupings if max_members else ():
            group_labels = self._groups.add_grouping(grouping)
            if entries := tuple((g.short, g.members) for g in group_labels if g.members):
                variable = labels.format_variable(shown[model, grouping.factor.name])
                self._members.setdefault((variable, entries), []).append(model)

    def build_panel(self) -> Panel:
        """The members of the groups whose labels do not list them."""
        return {
            variable + f" in {', '.join(models)}" * (len(models) < len(self._models)): entries
            for (variable, entries), models in self._members.items()
        }

    def list_rows(self) -> list[LabelledRow]:
        """A heading for each factor and for each interaction that needs one, above its rows."""
        term_counts = Counter(frozenset(p.variable for p in s.parts) for s in self._sections)
        main_effects = {_get_baseline(s.parts[0]) for s in self._sections if len(s.parts) == 1}
        blocks = []
        for section in self._sections:
            contrasts = [p for p in section.parts if p.is_contrast and not _is_indicator(p)]
            shows_reference = bool(contrasts) and (
                len(section.parts) == 1
                or term_counts[frozenset(part.variable for part in section.parts)] > 1
                or any(_get_baseline(part) not in main_effects for part in contrasts)
            )
            blocks.append(self._label_section(section, shows_reference))
        first_texts = [block[0].text for block in blocks]
        first_texts = distinguish_texts(first_texts, (s.models for s in self._sections))
        return [
            row
            for (first, *others), text in zip(blocks, first_texts, strict=True)
            for row in (first._replace(text=text), *others)
        ]

    def format_inline(self, names: Sequence[str], parts: Iterable[NamePart]) -> str:
        """A label that needs no heading, such as "Job: B × Age"."""
        return self._labels.find_text(*names) or " × ".join(
            self._labels.format_variable(part)
            + f": {self._groups.get_label(part).short}"
            * (bool(part.group) and not _is_indicator(part))
            for part in parts
        )

    def iterate_references(self) -> Iterator[tuple[str, str]]:
        """Each factor's label and its reference."""
        parts = {_get_baseline(p): p for s in self._sections for p in s.parts if p.is_contrast}
        for part in parts.values():
            if not _is_indicator(part):
                yield self._labels.format_variable(part), self._groups.format_reference(part)

    def _label_section(self, section: _Section, shows_reference: bool) -> list[LabelledRow]:
        first, parts = section.rows[0], section.parts
        is_inline = not shows_reference or self._labels.find_text(*first.names) is not None
        if len(section.rows) == 1 and is_inline:
            return [LabelledRow(self.format_inline(first.names, first.parts), first.entries)]
        heading = " × ".join(map(self._labels.format_variable, parts))
        references = [self._groups.format_reference(p) for p in parts if p.is_contrast]
        if shows_reference and all(references):
            heading += f" (reference: {' × '.join(references)})"
        rows = sorted(section.rows, key=lambda row: [part.rank for part in row.parts])
        texts = distinguish_texts(list(map(self._format_groups, rows)), (r.entries for r in rows))
        indented = (LabelledRow(text, r.entries, True) for text, r in zip(texts, rows, strict=True))
        return [LabelledRow(heading, {}), *indented]

    def _format_groups(self, row: TableRow) -> str:
        groups = [self._groups.get_label(part) for part in row.parts if part.group]
        texts = [group.full if len(row.parts) == 1 else group.short for group in groups]
        return self._labels.find_text(*row.names) or " × ".join(texts) or row.name


def _build_sections(rows: Iterable[TableRow]) -> list[_Section]:
    """Split `rows` by their models' references, and order each row's parts as its term's."""
    sections: dict[frozenset[str], dict[Any, _Section]] = {}
    orders: dict[frozenset[str], list[str]] = {}
    for row in rows:
        order = orders.setdefault(row.term, [part.variable for part in row.parts])
        split_rows: dict[Any, TableRow] = {}
        for model, entry in row.entries.items():
            parts = tuple(sorted(entry.parts, key=lambda part: order.index(part.variable)))
            if (key := tuple(map(_get_baseline, parts))) not in split_rows:
                split_rows[key] = TableRow(entry.name, parts)
                section = sections.setdefault(row.term, {}).setdefault(key, _Section(parts))
                section.rows.append(split_rows[key])
            split_rows[key].entries[model] = entry
    return [section for by_reference in sections.values() for section in by_reference.values()]


def _get_baseline(part: NamePart) -> tuple[str, frozenset[str] | None]:
    return part.variable, part.reference if part.is_contrast else None


def _is_indicator(part: NamePart) -> bool:
    """Whether the variable's name identifies the contrast, as for True against False."""
    return (
        part.is_binary and part.is_contrast and (*part.reference, part.group) in _INDICATOR_LEVELS
    )
