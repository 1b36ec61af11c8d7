"""Coefficient names taken apart into variables and groups."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from catglm.formula.spec import Factor, Numeric
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping

# A variable, then patsy's or formulaic's "[T.level]", or pyfixest's "::level".
_PART_PATTERN = re.compile(
    r"((?:\(.*?\)|[^:\[])+)(?:\[(T\.)?(.*?)\](?=:|$)|::([^:]*))?",
)
_COLUMN_PATTERN = re.compile(r"""(?:C\()?Q\((['"])(.*?)\1\)(?:,.*)?\)?|C\((\w+)(?:,.*)?\)""")


@dataclass(frozen=True, eq=False)
class NamePart:
    """One variable of a coefficient, such as ``C(job)``, ``job`` and the label of a group.

    `members` and `reference` are the levels of the group and of its factor's reference group;
    they are empty if unknown or if the variable is numeric. `is_contrast` says whether the
    coefficient is measured from the reference. `rank` orders the groups of an ordinal factor.
    """

    label: str
    variable: str
    is_expression: bool = False
    group: str = ""
    members: frozenset[str] = frozenset()
    reference: frozenset[str] = frozenset()
    is_contrast: bool = False
    rank: int = 0
    is_binary: bool = False  # whether the factor has two levels

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for the parts that describe the same column of the data."""
        return self.variable, self.members or self.group, self.is_contrast


def build_variable_part(variable: Factor | Numeric) -> NamePart:
    name = variable.name if isinstance(variable, Factor) else variable.source.column
    return NamePart(variable.label, name or variable.label, variable.source.column is None)


def list_group_parts(grouping: Grouping, is_contrast: bool = True) -> list[NamePart]:
    part = build_variable_part(grouping.factor)
    members = [frozenset(map(str, levels)) for levels in grouping.members]
    ranks = [indices[0] * grouping.factor.ordinal for indices in grouping.level_indices]
    is_binary = len(grouping.group_of) == 2
    part = replace(part, reference=members[0], is_contrast=is_contrast, is_binary=is_binary)
    return [
        replace(part, group=label, members=levels, rank=rank)
        for label, levels, rank in zip(grouping.labels, members, ranks, strict=True)
    ]


def iterate_parts(coding: Coding) -> Iterator[tuple[NamePart, ...]]:
    """The parts of each coefficient, in the order of its name."""
    get_group_parts = cache(lambda f, first: list_group_parts(coding.all_groupings[f], bool(first)))
    blocks = (block for block, _, span in coding.layout for _ in range(span.start, span.stop))
    for name, block, (term, cell) in zip(coding.names, blocks, coding.iterate_cells(), strict=True):
        groups = [
            get_group_parts(factor, first)[cell[factor]]
            for factor, first in zip(block.factors, block.first, strict=True)
        ]
        parts = []
        for variable in coding.spec.get_variables(term):
            if isinstance(variable, Factor):
                parts += [part for part in groups if part.label == variable.label]
            else:
                suffix = max((s for s in variable.suffixes if variable.label + s in name), key=len)
                parts.append(replace(build_variable_part(variable), group=suffix.strip("[]")))
        yield tuple(parts) or (NamePart(name, name),)


def parse_name(name: str) -> tuple[NamePart, ...]:
    """Parse another library's coefficient name, such as ``C(job)[T.clerk]:age``."""
    parts = []
    for label, contrast, level, indicator_level in _PART_PATTERN.findall(name):
        column, group = _COLUMN_PATTERN.fullmatch(label), level or indicator_level
        variable = column[2] or column[3] if column else label
        is_expression, members = not column and "(" in label, frozenset([group] if group else [])
        parts.append(
            NamePart(label, variable, is_expression, group, members, frozenset(), bool(contrast))
        )
    return tuple(parts) or (NamePart(name, name),)
