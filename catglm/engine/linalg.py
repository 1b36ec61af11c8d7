"""Symmetric systems that may be singular, and the ranks of their matrices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack
from threadpoolctl import ThreadpoolController

from catglm.families.family import MIN_POSITIVE, Array

# A column is aliased when the earlier ones leave less than this fraction of its sum of squares.
ALIAS_TOLERANCE = 1e-10
_PANEL_WIDTH = 64


@cache
def _get_thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run on one BLAS thread, with overflow left to the checks for finite values.

    Threads slow these small products down, and would make rounding depend on `n_jobs`.
    """
    with _get_thread_controller().limit(limits=1, user_api="blas"), np.errstate(all="ignore"):
        yield


def add_penalty(gram: Array, penalty: Array) -> Array:
    """Add a matrix, or a vector of diagonal entries, in place."""
    if penalty.ndim == 2:
        gram += penalty
    else:
        gram.flat[:: len(gram) + 1] += penalty
    return gram


def compute_cholesky(matrix: Array) -> Array:
    """The lower factor. A singular matrix gets the minimum diagonal inflation that succeeds."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    inflation = 1e-13
    while failed and inflation < 10:
        inflated = add_penalty(matrix.copy(), inflation * np.abs(matrix.diagonal()) + MIN_POSITIVE)
        factor, failed = lapack.dpotrf(inflated.T, lower=True)
        inflation *= 100
    return factor


def solve_positive(matrix: Array, rhs: Array) -> Array:
    if not rhs.size:
        return np.zeros_like(rhs)
    return lapack.dpotrs(compute_cholesky(matrix), rhs, lower=True)[0]


def invert_positive(matrix: Array) -> Array:
    if not matrix.size:
        return matrix.copy()
    inverse_factor = lapack.dtrtri(compute_cholesky(matrix), lower=True, overwrite_c=True)[0]
    if len(matrix) < 200:
        return inverse_factor.T @ inverse_factor
    lower = lapack.dlauum(inverse_factor, lower=True, overwrite_c=True)[0]
    return add_penalty(np.ascontiguousarray(lower + lower.T), -lower.diagonal())


def compute_residual_fractions(gram: Array) -> Array:
    """The fraction of each column's sum of squares that the earlier independent columns leave.

    A Cholesky factorisation that skips aliased columns, so that, as in R, the later of two
    aliased columns is dropped.
    """
    fractions = np.zeros(len(gram))
    used = np.flatnonzero(gram.diagonal() > 0)
    scale = gram.diagonal()[used] ** -0.5
    scaled = gram[np.ix_(used, used)] * scale * scale[:, None]
    factor, failed = lapack.dpotrf(scaled.T, lower=True)
    if not failed and (factor.diagonal() ** 2 > ALIAS_TOLERANCE).all():
        fractions[used] = factor.diagonal() ** 2
        return fractions
    factor = np.zeros_like(scaled)
    for start in range(0, len(used), _PANEL_WIDTH):
        stop = min(start + _PANEL_WIDTH, len(used))
        panel = scaled[start:, start:stop] - factor[start:, :start] @ factor[start:stop, :start].T
        for j in range(start, stop):
            column = panel[j - start :, j - start] - factor[j:, start:j] @ factor[j, start:j]
            fractions[used[j]] = column[0]
            if column[0] > ALIAS_TOLERANCE:
                factor[j:, j] = column / np.sqrt(column[0])
    return fractions


def find_independent_columns(gram: Array) -> Array:
    """Indices of the columns that are not combinations of earlier ones."""
    return np.flatnonzero(compute_residual_fractions(gram) > ALIAS_TOLERANCE)


def find_null_directions(gram: Array, kept: Array) -> Array:
    """For each column not in `kept`, a direction (a column) along which the fit does not change."""
    dropped = np.setdiff1d(np.arange(len(gram)), kept)
    directions = np.zeros((len(gram), len(dropped)))
    if len(dropped):
        weights = solve_positive(gram[np.ix_(kept, kept)], gram[np.ix_(kept, dropped)])
        norms = np.sqrt(gram.diagonal())
        weights[np.abs(weights) * norms[kept, None] < 1e-6 * norms[dropped]] = 0.0
        directions[kept] = -weights
        directions[dropped, np.arange(len(dropped))] = 1.0
    return directions


def orthonormalize_columns(matrix: Array) -> tuple[Array, Array, Array]:
    """The independent columns of a badly conditioned matrix, and Q and R such that it is QR.

    Q has a column for each independent column; R has all of the matrix's columns.
    """
    outer, triangle = linalg.qr(matrix, mode="economic", check_finite=False)
    basis = np.zeros((len(triangle), len(triangle)))
    kept: list[int] = []
    for index, column in enumerate(triangle.T):
        current_basis, residual = basis[: len(kept)], column
        for _ in range(2):  # twice, for orthogonality to rounding error
            residual = residual - (current_basis @ residual) @ current_basis
        if (length := np.linalg.norm(residual)) > 1e-11 * np.linalg.norm(column):
            basis[len(kept)] = residual / length
            kept.append(index)
    basis = basis[: len(kept)]
    return np.array(kept, dtype=np.intp), outer @ basis.T, basis @ triangle


def to_dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix
