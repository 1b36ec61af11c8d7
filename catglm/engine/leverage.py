"""The leverage of rows and clusters, computed without a dense matrix of dummies."""

from functools import partial
from typing import Any

import numpy as np
from scipy import linalg, sparse

from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.linalg import compute_cholesky, to_dense
from catglm.engine.sample import iterate_chunks

# A row or cluster with at least this leverage is fitted exactly.
FULL_LEVERAGE = 1 - 1e-8
# Absorbed effects spread a column that one cluster determines over the others, by 1 / clusters.
_FULL_WITHIN_LEVERAGE = 0.8
# A robust variance under this fraction of the pooled one is invalid below this many rows.
_MIN_VARIANCE_RATIO, _MIN_EFFECTIVE_ROWS = 0.1, 30


def scale_rows(design: Design, factors: np.ndarray) -> Any:
    """The (rows, columns) matrix with each row times its factor; sparse under indexed blocks."""
    if not design.indexed_blocks:
        return (design.dense * factors).T
    shape = design.n_rows, len(design.dense) + len(design.indexed_blocks)
    values, columns = np.empty(shape), np.empty(shape, dtype=np.int32)
    values[:, : len(design.dense)] = design.dense.T
    columns[:, : len(design.dense)] = design.dense_columns
    for index, block in enumerate(design.indexed_blocks, len(design.dense)):
        values[:, index] = (block.codes > 0) * (1.0 if block.values is None else block.values)
        columns[:, index] = np.append(0, block.columns).take(block.codes)
    values *= factors[:, None]
    starts = np.arange(0, values.size + 1, shape[1])
    matrix = sparse.csr_array((values.ravel(), columns.ravel(), starts), (shape[0], design.size))
    matrix.eliminate_zeros()
    return matrix


def compute_quadratic_forms(design: Design, matrix: np.ndarray) -> np.ndarray:
    """x' matrix x for each row x, at a cost that does not grow with the number of levels."""
    forms = np.empty(design.n_rows)
    with_dense = matrix[:, design.dense_columns]
    inner = with_dense[design.dense_columns]
    for rows in iterate_chunks(design.n_rows):
        dense = design.slice_rows(rows).dense.T
        projected, total = dense @ inner, np.zeros(len(dense))
        previous_blocks: list[tuple[np.ndarray, np.ndarray]] = []
        for block in design.indexed_blocks:
            columns = np.append(0, block.columns).take(block.codes[rows])
            values = (block.codes[rows] > 0) * (1.0 if block.values is None else block.values[rows])
            projected += 2 * values[:, None] * with_dense[columns]
            products = values * matrix[columns, columns]
            for other_columns, other_values in previous_blocks:
                products += 2 * other_values * matrix[columns, other_columns]
            total += values * products
            previous_blocks.append((columns, values))
        forms[rows] = total + np.einsum("ij,ij->i", projected, dense)
    return forms


def compute_hat_values(estimate: Estimate) -> np.ndarray:
    """The leverage of each row, its frequency weight and the absorbed effects included."""
    hat, projection = compute_within_hat_values(estimate), estimate.basis.projection
    return hat if projection is None else hat + projection.leverage


def compute_within_hat_values(estimate: Estimate) -> np.ndarray:
    """The part of `compute_hat_values` that is due to the working design."""
    forms = compute_quadratic_forms(estimate.basis.design, estimate.bread)
    return estimate.derivatives.information * forms


def find_full_leverage_directions(
    estimate: Estimate, hat: np.ndarray, units: np.ndarray | None
) -> np.ndarray:
    """Directions (columns) of the working coefficients that one row or one cluster determines.

    Its residuals are zero along them, so a sandwich omits their variance. Each is scaled to one
    model-based standard error at unit dispersion. `units` has cluster codes, or is None for rows.
    `hat` is from `compute_within_hat_values`.
    """
    counts = estimate.sample.counts
    threshold = FULL_LEVERAGE if estimate.sample.absorbed is None else _FULL_WITHIN_LEVERAGE
    if units is None:
        candidates = np.flatnonzero((hat if counts is None else hat / counts) > threshold)
    else:
        candidates = np.flatnonzero(np.bincount(units, hat) > threshold)
    directions = [np.zeros((estimate.rank, 0))]
    if not len(candidates):
        return directions[0]
    weighted = scale_rows(estimate.basis.design, np.sqrt(estimate.derivatives.information))
    if units is None:
        return (weighted[candidates] @ estimate.bread).T
    order = units.argsort(kind="stable")
    starts = np.append(0, np.bincount(units).cumsum())
    identified = estimate.bread.diagonal() > 0
    for cluster in candidates:
        part = weighted[order[starts[cluster] : starts[cluster + 1]]]
        used = np.flatnonzero((abs(part).sum(axis=0) > 0) & identified)
        gram = to_dense(part[:, used].T @ part[:, used])
        root = compute_cholesky(estimate.bread[np.ix_(used, used)])
        leverages, vectors = linalg.eigh(root.T @ gram @ root, check_finite=False)
        full_leverage = vectors[:, leverages > threshold]
        directions.append(estimate.bread[:, used] @ (gram @ root @ full_leverage))
    return np.hstack(directions)


def find_constant_response_directions(
    estimate: Estimate, cov: np.ndarray, dispersion: float
) -> np.ndarray:
    """Directions determined by a few rows with one response, such as a small group of zeros.

    Their variance in `cov` is near zero. Each is scaled to one model-based standard error.
    """
    identified = np.flatnonzero(estimate.bread.diagonal() > 0)
    if not len(identified):  # every coefficient is infinite
        return np.zeros((estimate.rank, 0))
    root = compute_cholesky(estimate.bread[np.ix_(identified, identified)])
    solve = partial(linalg.solve_triangular, root, lower=True, overwrite_b=True, check_finite=False)
    whitened = solve(solve(cov[np.ix_(identified, identified)]).T)
    whitened /= dispersion
    np.nan_to_num(whitened, copy=False)
    ratios, vectors = linalg.eigh(whitened, overwrite_a=True, check_finite=False)
    directions = np.zeros((np.count_nonzero(ratios < _MIN_VARIANCE_RATIO), estimate.rank))
    directions[:, identified] = (root @ vectors[:, ratios < _MIN_VARIANCE_RATIO]).T
    y, counts = estimate.sample.y, 1.0 if estimate.sample.counts is None else estimate.sample.counts

    def has_constant_response(direction: np.ndarray) -> bool:
        linear = estimate.basis.design.matvec(direction)
        contributions = estimate.derivatives.information * linear**2
        constant_fraction = contributions @ (y == y[contributions.argmax()])
        effective_rows = 1 / np.sum(contributions**2 / counts)
        return bool(constant_fraction > 0.95 and effective_rows < _MIN_EFFECTIVE_ROWS)

    return directions[list(map(has_constant_response, directions))].T
