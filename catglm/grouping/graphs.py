"""Graphs on the levels of a factor, as (edges, 2) arrays of level indices."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from catglm.families.family import Array


def build_adjacency(edges: Array, n_levels: int) -> sparse.csr_array:
    """The symmetric adjacency matrix."""
    rows, columns = np.vstack([edges, edges[:, ::-1]]).T
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), (n_levels, n_levels))


def find_components(edges: Array, n_levels: int) -> Array:
    """The connected component of each level."""
    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T)), (n_levels, n_levels))
    return csgraph.connected_components(graph, directed=False)[1]


def count_connected_parts(edges: Array, candidates: Array) -> Array:
    """For each level map (a row), the number of components of the edges within its groups."""
    rows, inner = np.nonzero(candidates[:, edges[:, 0]] == candidates[:, edges[:, 1]])
    n_levels = candidates.shape[1]
    components = find_components(edges[inner] + n_levels * rows[:, None], candidates.size)
    first_nodes = np.unique(components, return_index=True)[1]
    return np.bincount(first_nodes // n_levels, minlength=len(candidates))


def map_edges(edges: Array, level_map: Array) -> Array:
    """The edges between different merged levels, lower index first; -1 removes a level."""
    mapped = np.sort(level_map[edges], axis=1)
    return mapped[(mapped[:, 0] >= 0) & (mapped[:, 0] != mapped[:, 1])]
