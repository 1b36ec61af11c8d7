"""Candidate groupings from hierarchical clusterings of a factor's levels."""

from functools import lru_cache

import numpy as np

from catglm.engine.layout import LevelMap
from catglm.families.family import Array
from catglm.search.cuts import can_enumerate, enumerate_runs
from catglm.search.problem import relabel_groups


def list_dendrogram_cuts(distances: Array, linkage: str, n_groups: int) -> Array:
    """Level maps: each dendrogram's own cut and, where they are few, all cuts of its leaf order.

    Each row of `distances` is a condensed dissimilarity matrix of the same levels.
    """
    trees = sorted({_cluster_levels(row, linkage, n_groups) for row in distances})
    direct_cuts, leaf_rank = (np.array(part) for part in zip(*trees, strict=True))
    n_levels = direct_cuts.shape[1]
    if not can_enumerate(n_levels, n_groups):
        return relabel_groups(direct_cuts)
    leaf_order_cuts = enumerate_runs(n_levels, n_groups)[:, leaf_rank].reshape(-1, n_levels)
    return relabel_groups(np.concatenate([direct_cuts, leaf_order_cuts]))


def _cluster_levels(distances: Array, linkage: str, n_groups: int) -> tuple[LevelMap, LevelMap]:
    """The dendrogram's cut, and each level's rank in its leaf order."""
    if linkage in ("complete", "single") and len(distances) <= 15:
        # These linkages depend only on ranks, which are cacheable for up to 6 levels.
        return _cluster_ranks(distances.argsort().tobytes(), linkage, n_groups)
    return _cut_dendrogram(distances, linkage, n_groups)


@lru_cache(maxsize=8192)
def _cluster_ranks(order: bytes, linkage: str, n_groups: int) -> tuple[LevelMap, LevelMap]:
    ranks = np.frombuffer(order, dtype=np.intp).argsort()
    return _cut_dendrogram(ranks.astype(float), linkage, n_groups)


def _cut_dendrogram(distances: Array, linkage: str, n_groups: int) -> tuple[LevelMap, LevelMap]:
    from scipy.cluster import hierarchy

    merges = hierarchy.linkage(np.nan_to_num(distances), linkage)[:, :2].astype(int).tolist()
    n_levels = len(merges) + 1
    clusters = {level: [level] for level in range(n_levels)}
    group, leaf_rank = [0] * n_levels, [0] * n_levels
    for cluster_index, (left, right) in enumerate(merges, n_levels):
        if len(clusters) == n_groups:
            for group_index, members in enumerate(clusters.values()):
                for level in members:
                    group[level] = group_index
        clusters[cluster_index] = clusters.pop(left) + clusters.pop(right)
    for rank, level in enumerate(clusters[2 * n_levels - 2]):
        leaf_rank[level] = rank
    return tuple(group), tuple(leaf_rank)
