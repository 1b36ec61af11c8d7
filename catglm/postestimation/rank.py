"""The rank of a `CellDesign`, without a matrix in the square of its widest blocks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse import csgraph

from catglm.engine.design import Design
from catglm.engine.indexed_blocks import IndexedColumnBlock, compute_squared_column_sums
from catglm.engine.leverage import scale_rows
from catglm.engine.linalg import ALIAS_TOLERANCE, to_dense
from catglm.engine.sample import iterate_chunks

# The most columns beside two eliminated blocks, and beside one.
_MAX_FOREST_COLUMNS, _MAX_SCHUR_COLUMNS = 300, 4_000
# The most eliminated columns times the square of the remaining ones.
_MAX_SCHUR_OPERATIONS = 5e10


class Rank(NamedTuple):
    """Unless `is_exact`, `value` is an upper bound that ignores aliases among three terms."""

    value: int
    is_exact: bool = True


def compute_rank(design: Design, support: np.ndarray) -> Rank:
    """The rank on the rows where `support` is 1. No indexed column may be zero on all of them."""
    blocks = sorted(design.indexed_blocks, key=lambda block: -len(block.columns))
    pair = [block for block in blocks if block.values is None][:2]
    widest = len(blocks[0].columns) if blocks else 0
    remaining = design.size - widest
    outside_pair = design.size - sum(len(block.columns) for block in pair)
    if len(pair) == 2 and outside_pair <= _MAX_FOREST_COLUMNS < remaining:
        return Rank(_eliminate_two_blocks(design, pair, support))
    if remaining <= _MAX_SCHUR_COLUMNS and widest * remaining**2 <= _MAX_SCHUR_OPERATIONS:
        return Rank(_eliminate_block(design, blocks[:1], support))
    rows, alias_count = np.flatnonzero(support), 0
    for index, block in enumerate(blocks):
        partners = [other for other in blocks[: min(index, 2)] if other.values is block.values]
        graphs = (_build_graph(other, block, rows)[0] for other in partners)
        alias_count += max((csgraph.connected_components(g)[0] - 1 for g in graphs), default=0)
    return Rank(min(design.size - alias_count, len(rows)), is_exact=False)


def _drop_blocks(design: Design, blocks: Sequence[IndexedColumnBlock]) -> Design:
    is_kept = np.ones(design.size, dtype=bool)
    for block in blocks:
        is_kept[block.columns] = False
    return design.select_columns(np.flatnonzero(is_kept))


def _eliminate_block(
    design: Design, blocks: Sequence[IndexedColumnBlock], support: np.ndarray
) -> int:
    """The columns of an indexed block share no row, so its Gram matrix is diagonal."""
    others = _drop_blocks(design, blocks)
    gram = others.compute_gram(support)
    squares = gram.diagonal().copy()
    for block in blocks:
        cross = others.compute_cross_products(block, support)
        cross /= np.sqrt(compute_squared_column_sums(block, support))[:, None]
        gram -= cross.T @ cross
    return design.size - others.size + _count_independent_columns(gram, squares)


def _eliminate_two_blocks(
    design: Design, pair: Sequence[IndexedColumnBlock], support: np.ndarray
) -> int:
    """Two blocks of dummies are the vertices of a graph whose edges are the rows.

    Their rank is the edge count of a spanning forest. Effects that fit another column exactly on
    the forest leave a residual on the other edges just where that column adds rank.
    """
    rows = np.flatnonzero(support)
    graph, left, right = _build_graph(pair[0], pair[1], rows)
    roots = np.unique(csgraph.connected_components(graph)[1], return_index=True)[1]
    parents = csgraph.dijkstra(
        graph, False, roots, return_predecessors=True, unweighted=True, min_only=True
    )[1]
    matrix = scale_rows(_drop_blocks(design, pair), support)[rows]
    # An edge's value is its left vertex's potential less its right vertex's.
    potentials = np.zeros((len(parents), matrix.shape[1]))
    for sign, children, others in ((1, left, right), (-1, right, left)):
        edges = np.flatnonzero(parents[children] == others)
        edges = edges[np.unique(children[edges], return_index=True)[1]]
        potentials[children[edges]] = sign * to_dense(matrix[edges])
    parents[roots] = roots
    while (parents != parents[parents]).any():  # sum along each path by pointer jumping
        potentials, parents = potentials + potentials[parents], parents[parents]
    gram, squares = np.zeros((matrix.shape[1],) * 2), np.zeros(matrix.shape[1])
    for chunk in iterate_chunks(len(rows)):
        values = to_dense(matrix[chunk])
        residuals = values - potentials[left[chunk]] + potentials[right[chunk]]
        gram += residuals.T @ residuals
        squares += np.square(values).sum(axis=0)
    return len(parents) - len(roots) + _count_independent_columns(gram, squares)


def _build_graph(
    first: IndexedColumnBlock, second: IndexedColumnBlock, rows: np.ndarray
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The bipartite graph and each row's two vertices. Vertex 0 stands for no column."""
    left, right = (block.codes[rows].astype(np.int32) for block in (first, second))
    right += len(first.columns) * (right > 0)
    size = len(first.columns) + len(second.columns) + 1
    return sparse.csr_array((np.ones(len(rows)), (left, right)), (size, size)), left, right


def _count_independent_columns(gram: np.ndarray, squares: np.ndarray) -> int:
    """The rank of the Gram matrix of residuals from columns with the sums of squares `squares`."""
    scale = np.where(squares > 0, squares, np.inf) ** -0.5
    gram *= scale
    gram *= scale[:, None]
    if gram.diagonal().max(initial=0) <= ALIAS_TOLERANCE:
        return 0
    return lapack.dpstrf(gram.T, tol=ALIAS_TOLERANCE, overwrite_a=True)[2]
