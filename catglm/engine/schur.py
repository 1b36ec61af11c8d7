"""Normal equations whose leading block is diagonal, solved through their Schur complement."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse import csgraph
from scipy.sparse import linalg as sparse_linalg

from catglm.engine.linalg import compute_cholesky
from catglm.errors import ConvergenceError
from catglm.families.family import Array

# The relative increase of the diagonal that makes the equations of collinear factors definite.
_DIAGONAL_SHIFT = 1e-12
# Conjugate gradient iterations before the complement is formed, and after.
_IMPLICIT_ITERATIONS, _EXPLICIT_ITERATIONS = 60, 100_000
# The most floating-point operations of a sparse factorization of the complement.
_MAX_FACTORIZATION_OPERATIONS = 2e9


class SchurSolver:
    """Solves [[diag(diagonal), cross], [cross', gram]] b = rhs, which may be singular.

    `order` has the index in b of each of those columns. A dense `cross` gives a Cholesky
    factorization. A sparse one gives conjugate gradients at the relative `tolerance`, which
    converge slowly just where the complement is nearly banded and a factorization is cheap.
    """

    def __init__(
        self, diagonal: Array, cross: Any, gram: Any, order: Array, tolerance: float
    ) -> None:
        self.eliminated, self.remaining = order[: len(diagonal)], order[len(diagonal) :]
        self.tolerance = tolerance
        # Both blocks are scaled to a unit diagonal, and an empty column gets a solution of zero.
        self.eliminated_scale = _invert_root(diagonal)
        self.remaining_scale = _invert_root(gram.diagonal())
        self.cross = _scale_matrix(cross, self.eliminated_scale, self.remaining_scale)
        self._gram = _scale_matrix(gram, self.remaining_scale, self.remaining_scale)
        self._shift = np.where(self.remaining_scale > 0, _DIAGONAL_SHIFT, 1.0)
        self._complement: Any = None
        self._solve_directly: Callable[[Array], Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_complement": None, "_solve_directly": None}  # not picklable

    def solve(self, rhs: Array) -> Array:
        """The solution for a vector, or for each row of a stack."""
        stack = np.atleast_2d(rhs)
        first = stack[:, self.eliminated] * self.eliminated_scale
        reduced = stack[:, self.remaining] * self.remaining_scale - first @ self.cross
        second = self._solve_complement(reduced) if reduced.size else reduced
        solution = np.empty(stack.shape)
        solution[:, self.eliminated] = (first - second @ self.cross.T) * self.eliminated_scale
        solution[:, self.remaining] = second * self.remaining_scale
        return solution.reshape(rhs.shape)

    def compute_complement(self) -> Any:
        """The Schur complement of the scaled equations, in the storage of `cross`."""
        return self._gram - self.cross.T @ self.cross + sparse.diags_array(self._shift)

    def _solve_complement(self, stack: Array) -> Array:
        if self._solve_directly is None and not sparse.issparse(self.cross):
            factor = compute_cholesky(self.compute_complement()), True
            self._solve_directly = lambda rhs: linalg.cho_solve(factor, rhs, check_finite=False)
        if self._solve_directly is not None:
            return self._solve_directly(stack.T).T
        return np.array([self._solve_iteratively(row) for row in stack])

    def _solve_iteratively(self, rhs: Array) -> Array:
        if not np.isfinite(rhs).all():
            return np.full(len(rhs), np.nan)
        if self._complement is None:
            squares = np.bincount(self.cross.indices, self.cross.data**2, len(rhs))
            diagonal = np.maximum(1 - squares, 1e-4)
            solution, failed = self._run_cg(
                self._multiply_complement, diagonal, rhs, _IMPLICIT_ITERATIONS
            )
            if not failed:
                return solution
            self._complement = sparse.csr_array(self.compute_complement())
            self._solve_directly = _factorize_if_banded(self._complement)
        if self._solve_directly is not None:
            return self._solve_directly(rhs)
        diagonal = np.maximum(self._complement.diagonal(), 1e-4)
        solution, failed = self._run_cg(self._complement.dot, diagonal, rhs, _EXPLICIT_ITERATIONS)
        if failed:
            raise ConvergenceError(
                f"The effects of {len(self.eliminated) + len(rhs):,} levels did not converge in "
                f"{_EXPLICIT_ITERATIONS:,} iterations: too few rows connect the largest factors. "
                "Leave one of them out."
            )
        return solution

    def _multiply_complement(self, vector: Array) -> Array:
        return self._gram @ vector + self._shift * vector - self.cross.T @ (self.cross @ vector)

    def _run_cg(
        self, multiply: Callable[[Array], Array], diagonal: Array, rhs: Array, max_iter: int
    ) -> tuple[Array, int]:
        operator = sparse_linalg.LinearOperator((len(rhs), len(rhs)), multiply, dtype=float)
        preconditioner = sparse.diags_array(1 / diagonal)
        return sparse_linalg.cg(
            operator, rhs, rtol=self.tolerance, maxiter=max_iter, M=preconditioner
        )


def _invert_root(diagonal: Array) -> Array:
    return np.divide(1.0, np.sqrt(diagonal), out=np.zeros(len(diagonal)), where=diagonal > 0)


def _scale_matrix(matrix: Any, row_scale: Array, column_scale: Array) -> Any:
    if not sparse.issparse(matrix):
        return matrix * row_scale[:, None] * column_scale
    scale = np.repeat(row_scale, np.diff(matrix.indptr)) * column_scale.take(matrix.indices)
    return sparse.csr_array((matrix.data * scale, matrix.indices, matrix.indptr), matrix.shape)


def _factorize_if_banded(matrix: Any) -> Callable[[Array], Array] | None:
    """A direct solver, if reordering leaves a narrow band beside a few dense columns."""
    size = matrix.shape[0]
    is_dense = np.diff(matrix.indptr) > 10 * math.sqrt(size)
    order = np.flatnonzero(~is_dense)
    if len(order):
        order = order[csgraph.reverse_cuthill_mckee(matrix[order][:, order], symmetric_mode=True)]
    order = np.append(order, np.flatnonzero(is_dense))
    permuted = matrix[order][:, order]
    # Fill-in stays between each row's first entry and the diagonal.
    first_entries = np.minimum.reduceat(permuted.indices, permuted.indptr[:-1])
    heights = np.bincount(first_entries, minlength=size).cumsum() - np.arange(size)
    if np.square(heights, dtype=float).sum() > _MAX_FACTORIZATION_OPERATIONS:
        return None
    factor = sparse_linalg.splu(permuted.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0)
    inverse_order = order.argsort()
    return lambda rhs: factor.solve(rhs[order])[inverse_order]
