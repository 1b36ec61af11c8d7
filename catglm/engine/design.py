"""A design matrix that stores wide blocks as one column index per row, never as dummies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from catglm.engine.codes import downcast_codes
from catglm.engine.column_plan import plan_storage
from catglm.engine.indexed_blocks import (
    IndexedColumnBlock,
    build_indexed_blocks,
    compute_column_sums,
    compute_sparse_gram,
    compute_squared_column_sums,
    cross_tabulate_sparse,
    pack_blocks,
)
from catglm.engine.layout import Layout
from catglm.engine.linalg import add_penalty, solve_positive
from catglm.engine.sample import CHUNK_ROWS, Predictors, iterate_chunks
from catglm.engine.schur import SchurSolver
from catglm.families.family import Array

# From this many rows, narrow indexed blocks are packed together before they are cross-tabulated.
_MIN_PACKING_ROWS = 50_000
# Packing may add this many columns to the Gram matrix.
_MAX_PACKING_GROWTH = 2_500
# An indexed block wider than this is eliminated from the normal equations by a Schur complement.
_SCHUR_WIDTH = 200
# Above this cost of a dense complement, the blocks wider than `_SPARSE_WIDTH` are stored sparse.
_MAX_DENSE_OPERATIONS, _SPARSE_WIDTH = 4e8, 64
# The relative residual of an iteratively solved Newton step; the next step corrects its error.
NEWTON_TOLERANCE = 1e-7
# Up to this many columns, a product for each is faster than a joint Gram matrix.
_MAX_SEPARATE_COLUMNS = 8


class DesignOperator(Protocol):
    """The design matrix X as `fit_irls` uses it, independent of its storage.

    `size` is the column count, `matvec` X @ coef and `rmatvec` X' @ values. `solve` solves
    (X' diag(weights) X + penalty) b = rhs, and returns b and that matrix (None if not formed).
    """

    @property
    def size(self) -> int: ...
    def matvec(self, coef: Array) -> Array: ...
    def rmatvec(self, values: Array) -> Array: ...
    def solve(self, weights: Array, penalty: Array, rhs: Array) -> tuple[Array, Array | None]: ...


@dataclass(frozen=True, eq=False)
class Design:
    """Narrow blocks as the (columns, rows) array `dense`, wide ones as `indexed_blocks`."""

    size: int
    dense: Array
    dense_columns: Array
    indexed_blocks: tuple[IndexedColumnBlock, ...] = ()

    @classmethod
    def from_array(cls, transposed: Array) -> Design:
        return cls(len(transposed), transposed, np.arange(len(transposed)))

    @classmethod
    def build(cls, layout: Layout, x: Predictors) -> Design:
        """The design of `layout` on the rows `x`, in whichever storage is faster."""
        # Dummies cost width**2 a row, cross-tabulations a constant plus their call overhead.
        max_dense_width = 1 if x.n_rows > 100_000 else int(math.sqrt(30 + 2e5 / max(x.n_rows, 1)))
        components, indices_by_depth, dense_columns, wide = plan_storage(layout, max_dense_width)
        rows = np.empty((len(components), x.n_rows))
        for row, (is_factor, variable, index) in zip(rows, components, strict=True):
            if variable < 0:
                row[:] = 1.0
            else:
                row[:] = x.codes[variable] == index if is_factor else x.numerics[variable][index]
        dense = rows[indices_by_depth[0]]
        for indices in indices_by_depth[1:]:
            dense *= rows[indices]
        blocks = tuple(block for entry in wide for block in build_indexed_blocks(*entry, x))
        design = cls(layout.size, dense, dense_columns, blocks)
        return design if x.projection is None else x.projection.project_design(design)

    @classmethod
    def concatenate(cls, designs: Sequence[Design]) -> Design:
        """`concatenate_designs`, which a subclass overrides to keep its storage."""
        starts = list(accumulate((design.size for design in designs), initial=0))
        parts = list(zip(designs, starts, strict=False))
        return Design(
            starts[-1],
            np.vstack([design.dense for design in designs]),
            np.concatenate([design.dense_columns + start for design, start in parts]),
            tuple(b._replace(columns=b.columns + i) for d, i in parts for b in d.indexed_blocks),
        )

    @property
    def n_rows(self) -> int:
        return self.dense.shape[1]

    @cached_property
    def _packed(self) -> tuple[Design, Any] | None:
        """A design Z with fewer indexed blocks, and the sparse A for which this one is Z A."""
        if self.n_rows < _MIN_PACKING_ROWS:
            return None
        blocks, expansion = pack_blocks(self.indexed_blocks, self.dense_columns, self.size)
        growth = expansion.shape[0] - self.size
        if len(blocks) == len(self.indexed_blocks) or growth > _MAX_PACKING_GROWTH:
            return None
        return Design(expansion.shape[0], self.dense, np.arange(len(self.dense)), blocks), expansion

    def matvec(self, coef: Array) -> Array:
        """X @ coef. A stack of coefficient vectors gives a stack of linear predictors."""
        if not self.indexed_blocks:
            return coef @ self.dense
        if self._packed:
            return self._packed[0].matvec(coef @ self._packed[1].T)
        linear = coef[..., self.dense_columns] @ self.dense
        for block in self.indexed_blocks:
            table = np.zeros((*coef.shape[:-1], len(block.columns) + 1))
            table[..., 1:] = coef[..., block.columns]
            for rows in iterate_chunks(self.n_rows):
                effect = table.take(block.codes[rows], axis=-1)
                linear[..., rows] += effect if block.values is None else effect * block.values[rows]
        return linear

    def rmatvec(self, values: Array) -> Array:
        """X' @ values."""
        if not self.indexed_blocks:
            return self.dense @ values
        if self._packed:
            return self._packed[0].rmatvec(values) @ self._packed[1]
        totals = np.zeros(self.size)
        totals[self.dense_columns] = self.dense @ values
        for block in self.indexed_blocks:
            totals[block.columns] = compute_column_sums(block, values)
        return totals

    def compute_gram(self, weights: Array) -> Array:
        """X' diag(weights) X, for weights that are not negative."""
        if self.indexed_blocks and self._packed:
            packed, expansion = self._packed
            return np.ascontiguousarray(expansion.T @ packed.compute_gram(weights) @ expansion)
        inner = np.zeros((len(self.dense),) * 2)
        for rows in iterate_chunks(self.n_rows, CHUNK_ROWS // 8):
            scaled = self.dense[:, rows] * np.sqrt(weights[rows])
            inner += scaled @ scaled.T
        if not self.indexed_blocks:
            return inner
        gram = np.zeros((self.size, self.size))
        gram[np.ix_(self.dense_columns, self.dense_columns)] = inner
        for index, block in enumerate(self.indexed_blocks):
            for columns, table in self._cross_tabulate(block, weights, self.indexed_blocks[:index]):
                gram[block.columns[:, None], columns] = table
                gram[columns[:, None], block.columns] = table.T
            gram[block.columns, block.columns] = compute_squared_column_sums(block, weights)
        return gram

    def compute_cross_products(self, block: IndexedColumnBlock, weights: Array) -> Array:
        """S' diag(weights) X for an indexed block S on the same rows, such as clusters."""
        cross = np.zeros((len(block.columns), self.size))
        for columns, table in self._cross_tabulate(block, weights, self.indexed_blocks):
            cross[:, columns] = table
        return cross

    def solve(self, weights: Array, penalty: Array, rhs: Array) -> tuple[Array, Array | None]:
        """Solve the penalised normal equations; also return their matrix, if it was formed."""
        widths = [len(block.columns) for block in self.indexed_blocks]
        if max(widths, default=0) <= _SCHUR_WIDTH or penalty.ndim == 2:
            hessian = add_penalty(self.compute_gram(weights), penalty)
            return solve_positive(hessian, rhs), hessian
        return self.build_solver(weights, penalty, NEWTON_TOLERANCE).solve(rhs), None

    def build_solver(self, weights: Array, penalty: Array, tolerance: float) -> SchurSolver:
        """The solver that eliminates the widest indexed block. `penalty` is a diagonal."""
        widest, *blocks = sorted(self.indexed_blocks, key=lambda block: -len(block.columns))
        diagonal = compute_squared_column_sums(widest, weights) + penalty[widest.columns]
        width = self.size - len(diagonal)
        is_small = len(diagonal) * width**2 < _MAX_DENSE_OPERATIONS
        wide = [] if is_small else [b for b in blocks if len(b.columns) > _SPARSE_WIDTH]
        is_narrow = np.ones(self.size, dtype=bool)
        for block in (widest, *wide):
            is_narrow[block.columns] = False
        narrow = self.select_columns(np.flatnonzero(is_narrow))
        remaining = np.concatenate([*(block.columns for block in wide), np.flatnonzero(is_narrow)])
        cross, gram = narrow.compute_cross_products(widest, weights), narrow.compute_gram(weights)
        if wide:
            tables = [cross_tabulate_sparse(widest, block, weights) for block in wide]
            cross = sparse.hstack([*tables, sparse.csr_array(cross)], format="csr")
            borders = np.vstack([narrow.compute_cross_products(block, weights) for block in wide])
            parts = [[compute_sparse_gram(wide, weights), borders], [borders.T, gram]]
            gram = sparse.block_array([list(map(sparse.coo_array, row)) for row in parts]).tocsr()
        gram = gram + sparse.diags_array(penalty[remaining])
        return SchurSolver(diagonal, cross, gram, np.append(widest.columns, remaining), tolerance)

    def select_columns(self, columns: Array) -> Design:
        """The design with only the given columns, which must be in increasing order."""
        if len(columns) == self.size:
            return self
        new_index = np.full(self.size, -1)
        new_index[columns] = np.arange(len(columns))
        blocks = []
        for block in self.indexed_blocks:
            mask = new_index[block.columns] >= 0
            if mask.any():
                renumbered = downcast_codes(np.append(0, np.cumsum(mask) * mask), len(mask) + 1)
                codes = block.codes if mask.all() else renumbered.take(block.codes)
                selected = new_index[block.columns[mask]]
                blocks.append(IndexedColumnBlock(selected, codes, block.values))
        mask = new_index[self.dense_columns] >= 0
        dense = self.dense if mask.all() else self.dense[mask]
        return Design(len(columns), dense, new_index[self.dense_columns[mask]], tuple(blocks))

    def slice_rows(self, rows: slice) -> Design:
        blocks = tuple(
            b._replace(codes=b.codes[rows], values=None if b.values is None else b.values[rows])
            for b in self.indexed_blocks
        )
        return Design(self.size, self.dense[:, rows], self.dense_columns, blocks)

    def to_array(self) -> Array:
        """The (rows, columns) matrix."""
        matrix = np.zeros((self.n_rows, self.size))
        matrix[:, self.dense_columns] = self.dense.T
        for block in self.indexed_blocks:
            rows = np.flatnonzero(block.codes)
            values = 1.0 if block.values is None else block.values[rows]
            matrix[rows, block.columns[block.codes[rows] - 1]] = values
        return matrix

    def _cross_tabulate(
        self, block: IndexedColumnBlock, weights: Array, others: tuple[IndexedColumnBlock, ...]
    ) -> list[tuple[Array, Array]]:
        """The weighted cross-tabulations of `block` with the dense columns and `others`."""
        height = len(block.columns) + 1
        with_dense = np.zeros((height, len(self.dense)))
        tables = [np.zeros(height * (len(other.columns) + 1)) for other in others]
        chunk_size = max([CHUNK_ROWS, 8 * height, *(4 * len(table) for table in tables)])
        for rows in iterate_chunks(self.n_rows, chunk_size):
            index = block.codes[rows].astype(np.intp)
            scaled = weights[rows] if block.values is None else weights[rows] * block.values[rows]
            if len(self.dense) > 6:
                starts = np.arange(len(index) + 1)
                indicator = sparse.csc_array((scaled, index, starts), shape=(height, len(index)))
                with_dense += indicator @ self.dense[:, rows].T
            else:
                for total, column in zip(with_dense.T, self.dense, strict=True):
                    total += np.bincount(index, scaled * column[rows], height)
            for table, other in zip(tables, others, strict=True):
                cell = index * (len(other.columns) + 1)
                cell += other.codes[rows]
                products = scaled if other.values is None else scaled * other.values[rows]
                table += np.bincount(cell, products, len(table))
        return [(self.dense_columns, with_dense[1:])] + [
            (other.columns, table.reshape(height, -1)[1:, 1:])
            for table, other in zip(tables, others, strict=True)
        ]


def concatenate_designs(designs: Sequence[Design]) -> Design:
    """The columns of all `designs`, which have the same rows."""
    subclasses = (type(design) for design in designs if type(design) is not Design)
    return next(subclasses, Design).concatenate(designs)


def compute_cross_gram(left: Design, right: Design, weights: Array) -> Array:
    """left' diag(weights) right."""
    if right.size > _MAX_SEPARATE_COLUMNS:
        return concatenate_designs([left, right]).compute_gram(weights)[: left.size, left.size :]
    columns = right.matvec(np.eye(right.size)) * weights
    return np.reshape([left.rmatvec(column) for column in columns], (right.size, left.size)).T
