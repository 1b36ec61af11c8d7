"""A factor's levels in groups, and the short labels of those groups."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from catglm.errors import CatglmError, format_values
from catglm.formula.bins import format_bin, merge_intervals
from catglm.formula.spec import Factor

_MAX_LABEL_LENGTH = 32


@dataclass(frozen=True)
class Grouping:
    """`group_of` gives each level's group; group 0 contains the reference.

    `unsearched` are the levels absent from the search rows, which were assigned by rule.
    `names` are the user's names for the groups, if any. `fallbacks` pairs each level that only
    a constraint names with a level of the group that it may join, or with -1.
    """

    factor: Factor
    group_of: tuple[int, ...]
    unsearched: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    fallbacks: tuple[tuple[Any, int], ...] = ()

    @classmethod
    def from_keys(
        cls,
        factor: Factor,
        keys: Sequence[int] | np.ndarray,
        unsearched: Iterable[int] = (),
        reference: int | None = None,
    ) -> Grouping:
        """Levels with equal keys share a group; after the reference, groups follow level order."""
        key_list = np.asarray(keys).tolist()
        reference_key = key_list[(factor.reference or 0) if reference is None else reference]
        group_by_key = {
            key: group for group, key in enumerate(dict.fromkeys([reference_key, *key_list]))
        }
        return cls(factor, tuple(group_by_key[key] for key in key_list), tuple(unsearched))

    @classmethod
    def from_levels(cls, factor: Factor, reference: int | None = None) -> Grouping:
        first = (factor.reference or 0) if reference is None else reference
        return cls(factor, (*range(1, first + 1), 0, *range(first + 1, len(factor.levels))))

    def assign_names(self, names: Any) -> Grouping:
        """This grouping with one distinct, nonblank string in `names` for each group."""
        is_list = isinstance(names, Iterable) and not isinstance(names, (str, Mapping, Set))
        names = tuple(names) if is_list else ()
        is_valid = all(isinstance(name, str) and name.strip() for name in names)
        if not is_valid or not len(names) == len(set(names)) == self.n_groups:
            raise CatglmError(
                f"name_groups needs a list of {self.n_groups:,} different strings for "
                f"{self.factor.name!r}, one for each group in this order: "
                f"{format_values(self.labels)}."
            )
        return replace(self, names=tuple(map(str, names)))

    def move_reference(self, level: int) -> Grouping:
        """This grouping with the group of `level` first. Groups keep their names."""
        moved = Grouping.from_keys(self.factor, self.group_of, self.unsearched, level)
        previous = (self.group_of[indices[0]] for indices in moved.level_indices)
        names = tuple(self.names[group] for group in previous if self.names)
        return replace(self, group_of=moved.group_of, names=names)

    @cached_property
    def level_indices(self) -> list[list[int]]:
        """The indices of each group's levels."""
        indices: list[list[int]] = [[] for _ in range(max(self.group_of) + 1)]
        for level, group in enumerate(self.group_of):
            indices[group].append(level)
        return indices

    @cached_property
    def n_groups(self) -> int:
        return max(self.group_of) + 1

    @property
    def members(self) -> list[list[Any]]:
        """Each group's levels; a bin's candidate intervals are merged into one."""
        groups = [[self.factor.levels[level] for level in group] for group in self.level_indices]
        return list(map(merge_intervals, groups)) if self.factor.is_binned else groups

    @cached_property
    def sizes(self) -> np.ndarray:
        """Observations in each group."""
        return np.bincount(self.group_of, self.factor.counts)

    def read_levels(self, data: pd.DataFrame, unseen: str) -> np.ndarray:
        """Level codes of new rows, -1 where missing; see `Factor.read_codes`."""
        largest = self.level_indices[int(self.sizes.argmax())][0]
        return self.factor.read_codes(data, unseen, largest, self.fallbacks)

    @cached_property
    def labels(self) -> list[str]:
        """Unique labels: the names, the members, a range, or the commonest level and a count."""
        if self.names:
            return list(self.names)
        used_labels = set(map(str, self.factor.levels))
        labels = []
        for group, indices in enumerate(self.level_indices):
            label = self._format_label(indices)
            while len(indices) > 1 and label in used_labels:
                label += f" #{group + 1}"
            used_labels.add(label)
            labels.append(label)
        return labels

    def _format_label(self, indices: list[int]) -> str:
        if self.factor.is_binned:
            return format_bin([self.factor.levels[level] for level in indices])
        names = [str(self.factor.levels[level]) for level in indices]
        joined = " + ".join(names)
        if self.factor.ordinal and len(names) > 2:
            return f"{_truncate_text(names[0], 15)} .. {_truncate_text(names[-1], 15)}"
        if len(names) == 1 or len(joined) <= _MAX_LABEL_LENGTH:
            return joined
        mode = max(indices, key=self.factor.counts.__getitem__)
        return f"{_truncate_text(str(self.factor.levels[mode]), 22)} + {len(names) - 1} more"


def _truncate_text(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1].rstrip() + "~"
