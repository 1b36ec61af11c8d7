"""The grouping options, checked against a model frame: what is given and what is to be learned."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pandas.api.types import is_list_like

from catglm.data.levels import require_level_indices
from catglm.errors import (
    CatglmError,
    DataError,
    emit_warning,
    format_values,
    require_choice,
    require_count,
)
from catglm.formula.frame import ModelFrame
from catglm.formula.spec import Factor
from catglm.formula.variables import to_list
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping
from catglm.grouping.rules import LevelRules
from catglm.search.binarize import Binarize
from catglm.search.fuse import Fuse
from catglm.search.grasp import Grasp
from catglm.search.problem import Method
from catglm.search.tree import Tree

_METHODS = {method.__name__.lower(): method for method in (Grasp, Binarize, Fuse, Tree)}


class Default(enum.Enum):
    """The sentinel for an omitted `n_groups`, since None means one-hot."""

    N_GROUPS = "2, or 'auto' with Fuse"


@dataclass(frozen=True)
class GroupingOptions:
    """The arguments of `Model.fit` that say which groups to learn."""

    n_groups: Any = Default.N_GROUPS
    method: Any = None
    groups: Any = None
    min_group_size: Any = None
    together: Any = None
    monotone: Any = None
    adjacent: Any = None
    apart: Any = None


@dataclass(frozen=True, eq=False)
class GroupingPlan:
    """By factor index: `n_groups` (None to choose) of the factors to learn, and so on."""

    method: Method
    n_groups: dict[int, int | None]
    given: dict[int, Grouping]
    together: dict[int, np.ndarray]  # a key for each level; equal keys share a group
    min_size: dict[int, float]
    rules: dict[int, LevelRules]  # of every factor

    @classmethod
    def from_options(
        cls,
        frame: ModelFrame,
        options: GroupingOptions,
        for_prediction: bool = False,
        shrinks: bool = False,
    ) -> GroupingPlan:
        """`for_prediction` lets automatic counts drop two-level factors that were not named."""
        factors, rules = frame.spec.factors, _build_rules(frame, options)
        given = {
            index: _build_given_grouping(rules[index], groups)
            for index, groups in _index_by_factor(frame, options.groups, "groups").items()
        }
        method = _resolve_method(options.method)
        group_counts = _resolve_group_counts(frame, options.n_groups, method, given, for_prediction)
        if method is None:
            crossed = {f for t in frame.spec.terms if sum(map(len, t)) > 1 for f in t.factors}
            default_method = Binarize() if crossed & group_counts.keys() else Grasp()
            fuse = Fuse("prediction" if shrinks else "bic")
            method = fuse if None in group_counts.values() else default_method
        if None in group_counts.values() and not method.chooses_n_groups:
            raise CatglmError(
                f"{type(method).__name__} needs a number of groups. "
                "For n_groups='auto', use method='fuse'."
            )

        together = {
            index: rules[index].connect_ties(_build_tie_keys(factors[index], sets))
            for index, sets in _index_by_factor(frame, options.together, "together").items()
        }
        sizes = options.min_group_size
        if isinstance(sizes, Mapping):
            sizes = _index_by_factor(frame, sizes, "min_group_size")
        elif sizes is not None:
            require_count("min_group_size", sizes, 0)
            merged = [index for index in group_counts if len(factors[index].levels) > 2]
            sizes = dict.fromkeys([*merged, *given], sizes)
        plan = cls(method, group_counts, given, together, sizes or {}, rules)
        plan._check_constraints(frame)
        return plan

    @property
    def signs(self) -> dict[int, tuple[int, ...]]:
        """The allowed directions of each monotone factor."""
        return {index: rules.signs for index, rules in self.rules.items() if rules.signs}

    def fix_groupings(self, groupings: Mapping[int, Grouping]) -> GroupingPlan:
        """The plan with `groupings` given instead of learned."""
        n_groups = {f: count for f, count in self.n_groups.items() if f not in groupings}
        return replace(self, n_groups=n_groups, given={**self.given, **groupings})

    def check_coefficient_limit(self, frame: ModelFrame) -> None:
        """Refuse, before any search, a model that is too large whatever groups are found."""
        factors = frame.spec.factors
        single_groups = {
            f: Grouping.from_keys(factors[f], [0] * len(factors[f].levels)) for f in self.n_groups
        }
        layout = Coding(frame.spec, self.given | single_groups, frame.spec.terms).layout
        layout.check_coefficient_limit(
            "Even at its smallest, the model", "Group more factors, or drop interactions."
        )

    def _check_constraints(self, frame: ModelFrame) -> None:
        for index, count in self.n_groups.items():
            rules, size = self.rules[index], self.min_size.get(index, 0)
            require_count("min_group_size", size, 0)
            rules.check_groups(
                self.together.get(index, np.arange(len(rules.factor.levels))), "together"
            )
            rules.check_components(count, size)
        for index in self.together.keys() | self.min_size.keys():
            name = frame.spec.factors[index].name
            if index not in self.n_groups and index not in self.given:
                raise CatglmError(
                    f"together= or min_group_size= names {name!r}, which is not being grouped. "
                    f"Give it a count in n_groups, as in {{{name!r}: 2}}."
                )
            grouping, size = self.given.get(index), self.min_size.get(index, 0)
            require_count("min_group_size", size, 0)
            if grouping is None:
                if size * min(self.n_groups[index] or 2, 2) > frame.sample.n_obs:
                    raise CatglmError(
                        f"min_group_size={size:,} cannot be met: the {frame.sample.n_obs:,.0f} "
                        f"rows of {name!r} cannot fill two groups of that size. Lower it."
                    )
                can_drop = self.n_groups[index] != 1 and self.rules[index].allows_one_group
                if can_drop and 0 < self._bound_smaller_group(frame, index) < size:
                    emit_warning(
                        f"No two groups of {name!r} can each have min_group_size={size:,} rows, "
                        "so it gets one group and leaves the model. Lower the size to keep it."
                    )
                continue
            if grouping.sizes.min() < size:
                raise CatglmError(
                    f"groups= gives {name!r} a group of {grouping.sizes.min():,.0f} rows, fewer "
                    f"than min_group_size={size:,}. Change one of the two."
                )
            keys = self.together.get(index, np.arange(len(grouping.group_of)))
            if len(set(zip(keys.tolist(), grouping.group_of, strict=True))) > len(
                set(keys.tolist())
            ):
                raise CatglmError(f"groups= separates levels of {name!r} that together= ties.")

    def _bound_smaller_group(self, frame: ModelFrame, index: int) -> float:
        """An upper bound on the smaller of two groups, which is exact for an ordinal factor."""
        factor = frame.spec.factors[index]
        sizes = np.bincount(self.together.get(index, range(len(factor.levels))), factor.counts)
        if not factor.ordinal or factor.floating_levels:
            return sizes.sum() - sizes.max()
        return np.minimum(sizes.cumsum(), sizes.sum() - sizes.cumsum()).max()


def _resolve_method(method: Any) -> Method | None:
    if method is None or isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    name = method.lower() if isinstance(method, str) else method
    require_choice("method", name, _METHODS)
    return _METHODS[name]()


def _index_by_factor(frame: ModelFrame, option: Any, name: str) -> dict[int, Any]:
    if option is None:
        return {}
    if not isinstance(option, Mapping):
        example = "'increasing'" if name == "monotone" else "[['a', 'b'], ...]"
        raise CatglmError(f"{name} must be a dict by column, such as {{'job': {example}}}.")
    by_index = {frame.spec.get_factor_index(key, name): value for key, value in option.items()}
    for index in by_index.keys() & frame.kept:
        raise CatglmError(
            f"{frame.spec.factors[index].name!r} is in both keep= and {name}=. A kept factor "
            "stays one-hot, so remove it from one of them."
        )
    return by_index


def _resolve_group_counts(
    frame: ModelFrame,
    n_groups: Any,
    method: Method | None,
    given: Mapping[int, Grouping],
    for_prediction: bool,
) -> dict[int, int | None]:
    """The count of each factor to learn, in order of name so that term order has no effect."""
    drops_binary_factors = for_prediction and not isinstance(n_groups, Mapping)
    named = _index_by_factor(frame, n_groups, "n_groups") if isinstance(n_groups, Mapping) else {}
    if n_groups is Default.N_GROUPS or isinstance(n_groups, Mapping):
        automatic = method.chooses_n_groups if method else any(map(_is_auto, named.values()))
        n_groups = "auto" if automatic else 2
    for count in (n_groups, *named.values()):
        if count is not None and not _is_auto(count):
            require_count("n_groups (unless 'auto' or None)", count)
    group_counts: dict[int, int | None] = {}
    by_name = sorted(enumerate(frame.spec.factors), key=lambda item: item[1].name)
    for index, factor in by_name:
        count = named.get(index, n_groups if len(factor.levels) > 2 or factor.is_binned else None)
        if count is not None and index not in frame.kept and index not in given:
            group_counts[index] = None if count == "auto" else int(count)
    if drops_binary_factors and any(
        count is None and len(frame.spec.factors[index].levels) > 2
        for index, count in group_counts.items()
    ):
        fixed = {*given, *frame.kept}
        group_counts |= {p: None for p, f in by_name if len(f.levels) == 2 and p not in fixed}
    return {index: group_counts[index] for index, _ in by_name if index in group_counts}


def _is_auto(count: Any) -> bool:
    return isinstance(count, str) and count == "auto"


def _parse_level_lists(sets: Any, label: str) -> list[list[Any]]:
    lists = to_list(sets)
    if isinstance(sets, Mapping) or not all(map(is_list_like, lists)):
        raise CatglmError(
            f"{label} must be a list of lists of levels, such as [['a', 'b'], ['c']]."
        )
    return [list(levels) for levels in lists]


def _build_rules(frame: ModelFrame, options: GroupingOptions) -> dict[int, LevelRules]:
    monotone = _index_by_factor(frame, options.monotone, "monotone")
    adjacent, apart = (
        {
            index: _parse_level_lists(sets, f"{name}[{frame.spec.factors[index].name!r}]")
            for index, sets in _index_by_factor(frame, getattr(options, name), name).items()
        }
        for name in ("adjacent", "apart")
    )
    for term in frame.spec.terms:
        for index in monotone.keys() & term.factors if term.numerics else ():
            raise CatglmError(
                f"monotone= names {frame.spec.factors[index].name!r}, whose direction in "
                f"{frame.spec.format_term(term)} depends on a number. Bin that number too."
            )
    return {
        index: LevelRules.from_options(
            f, monotone.get(index), adjacent.get(index), apart.get(index)
        )
        for index, f in enumerate(frame.spec.factors)
    }


def _build_given_grouping(rules: LevelRules, groups: Any) -> Grouping:
    """Listed levels that do not occur are ignored, so `groups` applies to a subsample."""
    factor = rules.factor
    label = f"groups[{factor.name!r}]"
    keys = np.full(len(factor.levels), -1)
    for group_index, members in enumerate(_parse_level_lists(groups, label)):
        indices = [index for index in factor.find_levels(members) if index >= 0]
        if duplicates := [factor.levels[index] for index in indices if keys[index] >= 0]:
            raise DataError(
                f"{label} puts {format_values(duplicates)} in two groups. List each level once."
            )
        keys[indices] = group_index
    if (keys < 0).any():
        missing = [factor.levels[index] for index in np.flatnonzero(keys < 0)]
        raise DataError(f"{label} leaves out {format_values(missing)}. Put every level in a group.")
    rules.check_groups(keys, "groups")
    if factor.ordinal and not rules.constraints.is_feasible(keys[None])[0]:
        raise DataError(
            f"{label} is not made of runs of consecutive levels, but {factor.name!r} is in "
            f"ordered= or bins(). Its order is {format_values(factor.levels, 12)}."
        )
    reference = int(keys.argmin()) if factor.reference is None else None
    return Grouping.from_keys(factor, keys, reference=reference)


def _build_tie_keys(factor: Factor, sets: Any) -> np.ndarray:
    """Overlapping sets merge; an ordinal factor's set includes the levels between its members."""
    label = f"together[{factor.name!r}]"
    keys = np.arange(len(factor.levels))
    for members in filter(None, _parse_level_lists(sets, label)):
        if -1 in (indices := factor.find_levels(members)) or not indices:
            require_level_indices(
                [m for m in members if max(factor.find_levels([m]), default=-1) < 0],
                factor.levels,
                label,
            )
        is_tied = np.isin(keys, keys[indices])
        if factor.ordinal and len(
            run := np.setdiff1d(np.flatnonzero(is_tied), factor.floating_levels)
        ):
            is_tied |= np.isin(keys, keys[run[0] : run[-1] + 1])
        keys[is_tied] = keys[is_tied].min()
    return keys
