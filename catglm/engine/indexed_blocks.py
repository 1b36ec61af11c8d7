"""Blocks of dummies stored as one index per row."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from catglm.engine.codes import downcast_codes
from catglm.engine.layout import Block
from catglm.engine.sample import CHUNK_ROWS, Predictors, iterate_chunks
from catglm.families.family import Array

# The maximum cell count of a pack, which keeps the table of two packs in cache too.
_MAX_PACK_CELLS = 256


class IndexedColumnBlock(NamedTuple):
    """Columns of which a row has at most one. `codes` indexes them from 1, with 0 for none."""

    columns: Array
    codes: Array
    values: Array | None


def compute_column_sums(block: IndexedColumnBlock, values: Array) -> Array:
    totals = np.zeros(len(block.columns) + 1)
    for rows in iterate_chunks(len(values), max(CHUNK_ROWS, 8 * len(totals))):
        scaled = values[rows] if block.values is None else values[rows] * block.values[rows]
        totals += np.bincount(block.codes[rows], scaled, len(totals))
    return totals[1:]


def compute_squared_column_sums(block: IndexedColumnBlock, weights: Array) -> Array:
    return compute_column_sums(block, weights if block.values is None else weights * block.values)


def cross_tabulate_sparse(
    left: IndexedColumnBlock, right: IndexedColumnBlock, weights: Array
) -> Any:
    """left' diag(weights) right, with an entry for each occupied cell."""
    for values in (left.values, right.values):
        weights = weights if values is None else weights * values
    shape = len(left.columns) + 1, len(right.columns) + 1
    return sparse.coo_array((weights, (left.codes, right.codes)), shape).tocsr()[1:, 1:]


def compute_sparse_gram(blocks: Sequence[IndexedColumnBlock], weights: Array) -> Any:
    """The Gram matrix of the blocks' columns, in the order of `blocks`."""
    tables = np.full((len(blocks), len(blocks)), None)
    for i, block in enumerate(blocks):
        tables[i, i] = sparse.diags_array(compute_squared_column_sums(block, weights))
        for j in range(i):
            tables[j, i] = cross_tabulate_sparse(blocks[j], block, weights)
            tables[i, j] = tables[j, i].T
    return sparse.block_array(tables, format="csr")


def build_indexed_blocks(
    block: Block, shape: tuple[int, ...], span: slice, x: Predictors
) -> Iterator[IndexedColumnBlock]:
    """One indexed block of the block's cells for each of its numeric columns."""
    n_cells = math.prod(shape[: len(block.factors)])
    index = x.codes[block.factors[0]]
    if block.first != (1,):
        index, present, stride = np.ones(x.n_rows, np.int32), np.ones(x.n_rows, bool), 1
        for factor, first, extent in zip(block.factors, block.first, shape, strict=False):
            present &= x.codes[factor] >= first
            index += (x.codes[factor].astype(np.int32) - first) * stride
            stride *= extent
        index = downcast_codes(index * present, n_cells + 1)
    parts = product(*(x.numerics[numeric] for numeric in reversed(block.numerics)))
    for start, columns in zip(range(span.start, span.stop, n_cells), parts, strict=True):
        values = reduce(np.multiply, columns) if columns else None
        yield IndexedColumnBlock(np.arange(start, start + n_cells), index, values)


def pack_blocks(
    blocks: Sequence[IndexedColumnBlock], dense_columns: Array, size: int
) -> tuple[tuple[IndexedColumnBlock, ...], Any]:
    """Pack narrow blocks into blocks of their joint cells, which have fewer pairs to tabulate.

    Also returns the sparse matrix of which old columns each new one holds; dense ones come first.
    """
    packs: list[list[IndexedColumnBlock]] = []
    capacities: list[float] = []
    for block in sorted(blocks, key=lambda block: -len(block.columns)):
        extent = len(block.columns) + 1 if block.values is None else math.inf
        pack_index = next((i for i, limit in enumerate(capacities) if limit >= extent), len(packs))
        if pack_index == len(capacities):
            packs.append([])
            capacities.append(_MAX_PACK_CELLS)
        packs[pack_index].append(block)
        capacities[pack_index] /= extent
    packed, start = [], len(dense_columns)
    new_columns, old_columns = [np.arange(start)], [dense_columns]
    for members in packs:
        extents = [len(block.columns) + 1 for block in members]
        columns = np.arange(start, start + math.prod(extents) - 1)
        joint_codes = members[0].codes
        for block, extent in zip(members[1:], extents[1:], strict=True):
            joint_codes = joint_codes.astype(np.int16, copy=False) * extent + block.codes
        member_codes = np.unravel_index(np.arange(1, len(columns) + 1), extents)
        for block, codes in zip(members, member_codes, strict=True):
            new_columns.append(columns[codes > 0])
            old_columns.append(block.columns[codes[codes > 0] - 1])
        packed.append(IndexedColumnBlock(columns, joint_codes, members[0].values))
        start += len(columns)
    entries = np.concatenate(new_columns), np.concatenate(old_columns)
    return tuple(packed), sparse.csr_array((np.ones(len(entries[0])), entries), shape=(start, size))
