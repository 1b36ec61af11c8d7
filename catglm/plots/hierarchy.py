"""The tree over a factor's levels that each method implies."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from catglm.families.family import MIN_POSITIVE
from catglm.plots.source import PlotSource
from catglm.selection.learning import GroupingResult

# (level, level, height): the clusters that contain the two levels merge at that height.
ClusterMerge = tuple[int, int, float]


@dataclass(frozen=True)
class Hierarchy:
    """`merges` ascend in height and may leave several roots. `height_label` is the axis label."""

    merges: list[ClusterMerge]
    height_label: str
    use_log_scale: bool = False


def build_hierarchy(source: PlotSource, factor_index: int) -> Hierarchy:
    """Use the search's tree if it has one. Levels absent from the search are not merged."""
    grouping, search = source.fitted.coding.groupings[factor_index], source.grouping_result
    searched_levels = np.setdiff1d(np.arange(len(grouping.group_of)), grouping.unsearched)
    if search is not None:
        outcome = search.outcome
        if any(merge.factor == factor_index for merge in outcome.path):
            return _build_from_path(search, factor_index, searched_levels)
        if factor_index in outcome.dissimilarity:
            method = getattr(search.plan.method, "linkage", "complete")
            merges = _cluster_levels(outcome.dissimilarity[factor_index], searched_levels, method)
            return Hierarchy(merges, f"Dissimilarity of coefficients ({method} linkage)")
        if factor_index in outcome.restarts:
            distances = 1 - source.proximity(grouping.factor.name).to_numpy()
            merges = _cluster_levels(distances, searched_levels, "average")
            return Hierarchy(merges, "Share of restarts apart (average linkage)")
    return _build_from_means(source, factor_index)


def _build_from_path(search: GroupingResult, factor_index: int, levels: np.ndarray) -> Hierarchy:
    merges: list[ClusterMerge] = []
    if (keys := search.plan.together.get(factor_index)) is not None:
        first_level: dict[int, int] = {}
        merges = [(first_level.setdefault(keys[i], i), i, 0.0) for i in levels.tolist()]
    total = 0.0
    for merge in search.outcome.path:
        if merge.factor == factor_index:
            total += merge.cost
            merges.append((merge.left, merge.right, total))
    return Hierarchy(merges, "Cumulative Wald cost of the merges", use_log_scale=True)


def _build_from_means(source: PlotSource, factor_index: int) -> Hierarchy:
    """Levels merge within their groups first; a cluster's height is the range of its means."""
    fitted, search = source.fitted, source.grouping_result
    sample = fitted.context.frame.sample
    groups = np.array(fitted.coding.groupings[factor_index].group_of)
    if search is not None and factor_index in search.plan.n_groups:
        sample = fitted.context.partition.selection.select_from(sample)
    weight, total = (
        np.bincount(sample.x.codes[factor_index], values, len(groups))
        for values in (sample.weights, sample.weights * sample.y)
    )
    mean = total / np.maximum(weight, MIN_POSITIVE)
    distances = np.abs(mean[:, None] - mean)
    group_penalty = 2 * distances.max() or 1.0
    distances += group_penalty * (groups[:, None] != groups)
    merges = _cluster_levels(distances, np.flatnonzero(weight), "complete")
    merges = [(left, right, height % group_penalty) for left, right, height in merges]
    return Hierarchy(merges, "Range of the levels' mean responses")


def _cluster_levels(distances: np.ndarray, levels: np.ndarray, method: str) -> list[ClusterMerge]:
    if len(levels) < 2:
        return []
    condensed = squareform(np.nan_to_num(distances[np.ix_(levels, levels)]), checks=False)
    representatives, merges = levels.tolist(), []
    for left, right, height, _ in linkage(condensed, method):
        merges.append((representatives[int(left)], representatives[int(right)], float(height)))
        representatives.append(representatives[int(left)])
    return merges
