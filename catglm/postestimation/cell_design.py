"""A one-hot design with a column for each occupied cell, so its size follows the rows."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from catglm.covariance.cluster import cross_codes
from catglm.engine.codes import downcast_codes, is_nested
from catglm.engine.design import Design
from catglm.engine.indexed_blocks import IndexedColumnBlock
from catglm.engine.layout import Term
from catglm.engine.linalg import ALIAS_TOLERANCE
from catglm.engine.sample import Sample
from catglm.search.prepare import standardize_numerics

# Only this many of the widest blocks are checked for nesting in each narrower one.
_NESTING_CANDIDATES = 4


class CellDesign(NamedTuple):
    """`design` may be rank deficient. `factors` has those of each of its indexed blocks."""

    design: Design
    factors: list[tuple[int, ...]]


class _CellColumns(NamedTuple):
    factors: tuple[int, ...]
    cells: np.ndarray
    values: np.ndarray | None
    squares: np.ndarray  # each cell's weighted sum of squares; zero if it has no column


def build_cell_design(terms: Sequence[Term], sample: Sample, weights: np.ndarray) -> CellDesign:
    """Columns that span `terms` and the absorbed effects on the rows with positive `weights`.

    Each block is orthogonal under `weights` to the wider blocks whose cells are nested in its own.
    """
    x = standardize_numerics(sample, terms).x
    dense, candidates = [], []
    for codes in sample.absorbed.codes if sample.absorbed else ():
        candidates.append(_build_columns((), codes, None, weights))
    for term in _iterate_maximal_terms(terms):
        parts = product(*(x.numerics[numeric] for numeric in term.numerics))
        columns = [reduce(np.multiply, part) if part else None for part in parts]
        if term.factors:
            cells = reduce(cross_codes, (x.codes[factor] for factor in term.factors))
            candidates += [_build_columns(term.factors, cells, c, weights) for c in columns]
        else:
            dense += [np.ones(x.n_rows) if column is None else column for column in columns]
    candidates.sort(key=lambda c: (-len(c.squares), c.values is not None))
    accepted: list[_CellColumns] = []
    for candidate in candidates:
        for index, wider in enumerate(accepted):
            is_checked = index < _NESTING_CANDIDATES or wider.factors == candidate.factors
            if is_checked and is_nested(wider.cells, candidate.cells):
                candidate = _orthogonalize_block(candidate, wider, weights)
        if candidate.squares.any():
            accepted.append(candidate)

    size, blocks = len(dense), []
    for _, cells, values, squares in accepted:
        width = np.count_nonzero(squares)
        codes = downcast_codes(np.cumsum(squares > 0) * (squares > 0), width + 1).take(cells)
        blocks.append(IndexedColumnBlock(np.arange(size, size + width), codes, values))
        size += width
    matrix = np.reshape(dense, (len(dense), x.n_rows))
    design = Design(size, matrix, np.arange(len(dense)), tuple(blocks))
    return CellDesign(design, [columns.factors for columns in accepted])


def _iterate_maximal_terms(terms: Sequence[Term]) -> Iterator[Term]:
    """The terms whose columns no term with more factors spans."""
    spanned = {
        (frozenset(subset), frozenset(term.numerics))
        for term in terms
        for size in range(len(term.factors))
        for subset in combinations(term.factors, size)
    }
    return (t for t in terms if (frozenset(t.factors), frozenset(t.numerics)) not in spanned)


def _build_columns(
    factors: tuple[int, ...], cells: np.ndarray, values: np.ndarray | None, weights: np.ndarray
) -> _CellColumns:
    squares = np.bincount(cells, weights if values is None else weights * values**2)
    return _CellColumns(factors, cells, values, squares)


def _orthogonalize_block(
    block: _CellColumns, wider: _CellColumns, weights: np.ndarray
) -> _CellColumns:
    values, wider_values = (1.0 if c.values is None else c.values for c in (block, wider))
    products = np.bincount(wider.cells, weights * values * wider_values)
    slopes = products / np.where(wider.squares > 0, wider.squares, np.inf)
    residuals = values - slopes.take(wider.cells) * wider_values
    result = _build_columns(block.factors, block.cells, residuals, weights)
    is_independent = (result.squares > ALIAS_TOLERANCE * block.squares) & (block.squares > 0)
    return result._replace(squares=result.squares * is_independent)
