"""Readable labels for groups: a name, the whole levels, a range, or a letter."""

import math
from collections.abc import Iterator, Sequence
from itertools import count, product
from numbers import Real
from string import ascii_uppercase
from typing import Any, NamedTuple

import pandas as pd

from catglm.grouping.grouping import Grouping
from catglm.report.name_parts import NamePart, list_group_parts

_MAX_LIST_LENGTH = 40  # characters of a label that lists several levels


class GroupLabel(NamedTuple):
    """`full` labels the group's own row, and `short` refers to it elsewhere.

    `members` is empty if `short` already says which levels the group has.
    """

    short: str
    full: str
    members: str = ""


class GroupLabeler:
    """Labels the groups of several models, so that one letter never means two groups."""

    def __init__(self, max_members: int) -> None:
        self._max_members = max_members
        self._labels: dict[tuple[object, ...], GroupLabel] = {}
        self._letters: dict[str, Iterator[str]] = {}

    def add_grouping(self, grouping: Grouping) -> list[GroupLabel]:
        """The label of each group. A group that was added before keeps its label."""
        keys = [(p.variable, p.reference, p.members) for p in list_group_parts(grouping)]
        texts = [_format_all_members(grouping, group) for group in range(grouping.n_groups)]
        has_letters, all_members = None in texts, grouping.members
        if has_letters and not grouping.factor.ordinal:  # letters keep interactions short
            texts = [None if len(m) > 1 else t for t, m in zip(texts, all_members, strict=True)]
        letters = self._letters.setdefault(grouping.factor.name, _generate_letters(grouping))
        for group, (key, text) in enumerate(zip(keys, texts, strict=True)):
            if key in self._labels:
                continue
            members = self._format_members(grouping, group, all_members[group])
            if grouping.names:
                name = grouping.names[group]
                members = members if text is None or not grouping.factor.is_binned else text
                label = GroupLabel(name, name, members * (members != name))
            elif text is None:
                letter = next(letters)
                label = GroupLabel(letter, f"{letter} ({len(key[2]):,} levels)", members)
            else:
                prefix = f"{next(letters)}: " if has_letters and group else ""
                is_opaque = _is_run(grouping, group) and len(key[2]) > 2 and members != text
                label = GroupLabel(text, prefix + text, members * is_opaque)
            self._labels[key] = label
        return [self._labels[key] for key in keys]

    def get_label(self, part: NamePart) -> GroupLabel:
        default = GroupLabel(part.group, part.group)
        return self._labels.get((part.variable, part.reference, part.members), default)

    def format_reference(self, part: NamePart) -> str:
        label = self._labels.get((part.variable, part.reference, part.reference))
        return label.short if label else ", ".join(part.reference)

    def _format_members(self, grouping: Grouping, group: int, levels: list[Any]) -> str:
        """All levels; above `max_members`, half that many of the most frequent, or a range."""
        factor, indices = grouping.factor, grouping.level_indices[group]
        is_long = len(levels) > self._max_members
        if _is_run(grouping, group) and (is_long or isinstance(levels[0], Real | pd.Interval)):
            return _format_range(levels[0], levels[-1])
        if not is_long or factor.is_binned:
            return "; ".join(map(format_level, levels))
        shown = sorted(indices, key=lambda i: -factor.counts[i])[: (self._max_members + 1) // 2]
        text = "; ".join(format_level(factor.levels[index]) for index in shown)
        return f"{text} and {len(indices) - len(shown):,} more"


def format_level(level: Any) -> str:
    if isinstance(level, pd.Interval) and isinstance(level.left, Real):
        return _format_interval(level.left, level.right, level.closed_left, level.closed_right)
    if isinstance(level, pd.Timestamp) and level == level.normalize():
        return str(level.date())
    return str(level).removesuffix(".0") if isinstance(level, float) else str(level)


def _format_all_members(grouping: Grouping, group: int) -> str | None:
    """The levels or their range, or None if the list would be too long."""
    levels: Sequence[Any] = [grouping.factor.levels[i] for i in grouping.level_indices[group]]
    if grouping.factor.is_binned:
        return " or ".join(map(format_level, grouping.members[group]))
    if _is_run(grouping, group):
        return _format_range(levels[0], levels[-1])
    names = list(map(format_level, levels))
    text = ("; " if any("," in name for name in names) else ", ").join(names)
    return text if len(levels) == 1 or len(text) <= _MAX_LIST_LENGTH else None


def _is_run(grouping: Grouping, group: int) -> bool:
    """Whether the group is several consecutive levels of an ordinal factor other than bins."""
    factor, indices = grouping.factor, grouping.level_indices[group]
    is_consecutive = 1 < len(indices) == indices[-1] - indices[0] + 1
    return factor.ordinal and not factor.is_binned and is_consecutive


def _format_range(first: Any, last: Any) -> str:
    if all(isinstance(v, pd.Interval) and isinstance(v.left, Real) for v in (first, last)):
        return _format_interval(first.left, last.right, first.closed_left, last.closed_right)
    ends = format_level(first), format_level(last)
    return (" through " if any(" to " in end for end in ends) else " to ").join(ends)


def _format_interval(left: Any, right: Any, closed_left: bool, closed_right: bool) -> str:
    low, high = format_level(left), format_level(right)
    if left == -math.inf:
        return "all values" if right == math.inf else f"{'≤' if closed_right else '<'} {high}"
    if right == math.inf:
        return f"{'≥' if closed_left else '>'} {low}"
    return f"{'[' if closed_left else '('}{low}, {high}{']' if closed_right else ')'}"


def _generate_letters(grouping: Grouping) -> Iterator[str]:
    """A, B, ..., Z, AA, AB, ..., without those that are levels of the factor."""
    levels = set(map(str, grouping.factor.levels))
    words = ("".join(w) for length in count(1) for w in product(ascii_uppercase, repeat=length))
    return (word for word in words if word not in levels)
