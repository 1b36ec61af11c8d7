"""The intervals that `groups` gives for a binned factor, as that factor's edges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from catglm.data.levels import to_python_value
from catglm.errors import DataError
from catglm.formula.bins import list_edges
from catglm.formula.frame import ModelFrame, build_frame
from catglm.formula.variables import to_list


def apply_given_edges(frame: ModelFrame, groups: Any) -> ModelFrame:
    """`frame`, rebuilt if `groups` has cut points that are not among the candidate edges."""
    variables = dict(frame.syntax.variables)
    for name, lists in groups.items() if isinstance(groups, Mapping) else ():
        factor = frame.spec.factors[frame.spec.get_factor_index(name, "groups")]
        if factor.bins is None:
            continue
        members = [member for members in to_list(lists) for member in to_list(members)]
        for member in (m for m in members if isinstance(m, pd.Interval) and m.closed != "right"):
            raise DataError(f"groups[{name!r}] has {member}, but bins need closed='right'.")
        if not set(edges := list_edges(members)) <= set(list_edges(factor.levels)):
            bins = replace(factor.bins, edges=tuple(sorted(map(to_python_value, edges))))
            variables[factor.label] = replace(variables[factor.label], bins=bins)
    if all(variables[label] is variable for label, variable in frame.syntax.variables.items()):
        return frame
    syntax = replace(frame.syntax, variables=variables)
    return build_frame(syntax, frame.data, frame.sample.family, frame.options)
