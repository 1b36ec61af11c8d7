"""Per-group statistics and the groups table."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from catglm.engine.layout import Term
from catglm.errors import format_values
from catglm.estimation.fitted import FittedModel
from catglm.formula.spec import Factor
from catglm.grouping.coding import Coding
from catglm.grouping.grouping import Grouping


@dataclass(frozen=True)
class GroupStatistics:
    """`exposure` and `mean_response` are over all rows; the mean is per unit of exposure."""

    estimation_rows: int
    mean_response: float
    note: str
    exposure: float | None = None


def compute_group_statistics(fitted: FittedModel) -> Iterator[GroupStatistics]:
    sample = fitted.context.frame.sample
    exposure = fitted.context.frame.exposure
    denominators = sample.weights if exposure is None else sample.weights * exposure
    row_exposures = (
        exposure if exposure is None or sample.counts is None else exposure * sample.counts
    )
    for index, grouping in fitted.coding.groupings.items():
        totals, weights, exposures = (
            np.bincount(grouping.group_of, np.bincount(sample.x.codes[index], values))
            for values in (sample.weights * sample.y, denominators, row_exposures)
        )
        row_counts = fitted.estimate.sample.count_levels(index)
        for group in range(grouping.n_groups):
            notes = ["dropped" if grouping.n_groups == 1 else "reference"] if group == 0 else []
            if unsearched := [
                i for i in list_unsearched_levels(grouping) if grouping.group_of[i] == group
            ]:
                notes.append(describe_unsearched_levels(grouping, unsearched))
            if not row_counts[group]:
                notes.append("no estimation rows")
            mean = totals[group] / weights[group]
            total_exposure = None if exposure is None else float(exposures[group])
            yield GroupStatistics(int(row_counts[group]), mean, "; ".join(notes), total_exposure)


def build_groups_table(
    coding: Coding, statistics: Iterable[GroupStatistics], wald_table: pd.DataFrame
) -> pd.DataFrame:
    groups = [
        (g.factor.name, _get_factor_kind(g.factor), label, members, int(size))
        for g in coding.groupings.values()
        for label, members, size in zip(g.labels, g.members, g.sizes, strict=True)
    ]
    table = pd.DataFrame(groups, columns=["factor", "kind", "group", "members", "rows"])
    names = ["estimation_rows", "exposure", "mean_response", "note"]
    if "exposure" not in coding.spec.offset.arguments:
        names.remove("exposure")
    table[names] = pd.DataFrame(map(asdict, statistics), columns=names)
    effects = [get_main_effects(coding, index, wald_table) for index in coding.groupings]
    table[["coefficient", "lower", "upper"]] = np.vstack([np.zeros((0, 3)), *effects])
    if "exposure" in names:
        table["relativity"] = np.exp(table["coefficient"])
    return table.assign(note=table.pop("note"))


def get_main_effects(coding: Coding, index: int, wald_table: pd.DataFrame) -> np.ndarray:
    """The main-effect coefficient and its bounds (columns) for each group of a factor.

    The reference has 0 and no interval. All are NaN if the factor is in interactions only.
    """
    effects = np.full((coding.all_groupings[index].n_groups, 3), np.nan)
    if len(effects) == 1:
        effects[0, 0] = 0.0
    for block, _, span in coding.layout:
        if Term(block.factors, block.numerics) == Term((index,)):
            effects[0, 0] = 0.0
            effects[block.first[0] :] = wald_table[["params", "lower", "upper"]].iloc[span]
    return effects


def _get_factor_kind(factor: Factor) -> str:
    return "binned" if factor.is_binned else "ordinal" if factor.ordinal else "nominal"


def list_unsearched_levels(grouping: Grouping) -> list[int]:
    """Without the candidate intervals of a bin, which are not the user's levels."""
    factor = grouping.factor
    return [i for i in grouping.unsearched if not factor.is_binned or i in factor.floating_levels]


def describe_unsearched_levels(grouping: Grouping, levels: Iterable[int]) -> str:
    is_run = grouping.factor.ordinal and not grouping.factor.is_binned
    rule = "a neighbour's" if is_run else "the largest allowed"
    names = format_values(grouping.factor.levels[level] for level in levels)
    return f"{names} not seen by the search, so put in {rule} group"
