"""Negative powers of a diagonal matrix less a low-rank one, in time linear in its size."""

import numpy as np

from catglm.engine.leverage import FULL_LEVERAGE

# Up to this size, or twice the rank, an eigendecomposition is the faster method.
_MAX_DENSE_SIZE = 32
# The midpoint rule's relative error is about exp(-pi**2 / step); the tail's, exp(-3 * margin).
_QUADRATURE_STEP, _QUADRATURE_MARGIN = 0.5, 6.0


def apply_matrix_power(
    scales: np.ndarray, factors: np.ndarray, kernel: np.ndarray, power: float, rhs: np.ndarray
) -> np.ndarray:
    """``(S (I - F K F') S) ** power @ rhs`` for a stack of matrices, ignoring their null spaces.

    S is the diagonal matrix of `scales`, F is `factors` and K is `kernel`. Scales other than 1
    require a `power` of -1/2 and an identity `kernel`.
    """
    _, size, rank = factors.shape
    if size <= max(_MAX_DENSE_SIZE, 2 * rank):
        return _apply_dense_power(scales, factors, kernel, power, rhs)
    if (scales == 1).all():
        basis, triangle = np.linalg.qr(factors)
        projected = basis.mT @ rhs
        powered = _apply_dense_power(scales[:, :rank], triangle, kernel, power, projected)
        return rhs + basis @ (powered - projected)
    return np.stack([_integrate_inverse_root(*p) for p in zip(scales, factors, rhs, strict=True)])


def _apply_dense_power(
    scales: np.ndarray, factors: np.ndarray, kernel: np.ndarray, power: float, rhs: np.ndarray
) -> np.ndarray:
    matrix = np.eye(factors.shape[1]) - factors @ kernel @ factors.mT
    values, vectors = np.linalg.eigh(matrix * scales[:, :, None] * scales[:, None])
    # Scaling preserves the nullity, but not the gap between zero and the other eigenvalues.
    unscaled = values if (scales == 1).all() else np.linalg.eigvalsh(matrix)
    values = np.where((unscaled > 1 - FULL_LEVERAGE) & (values > 0), values, np.inf)
    return vectors @ (values[:, :, None] ** power * (vectors.mT @ rhs))


def _integrate_inverse_root(scales: np.ndarray, factors: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """B ** -1/2 is 2 / pi times the integral of (B + t**2 I) ** -1 over t > 0.

    Woodbury's identity gives the integrand. After the substitution t = c sinh(u), with c**2 below
    the spectrum, the midpoint rule converges geometrically.
    """
    leverages, vectors = np.linalg.eigh(factors.T @ factors)
    is_null = leverages > FULL_LEVERAGE
    null_basis = np.linalg.qr(factors @ vectors[:, is_null] / scales[:, None])[0]
    rhs = rhs - null_basis @ (null_basis.T @ rhs)
    factors = scales[:, None] * (factors @ vectors[:, leverages > 1e-14])
    lower = scales.min() * np.sqrt(1 - leverages[~is_null].max(initial=0.0))
    stop = np.arcsinh(scales.max() / lower) + _QUADRATURE_MARGIN
    total = rhs / scales[:, None]
    for node in np.arange(_QUADRATURE_STEP / 2, stop, _QUADRATURE_STEP):
        solved = factors / (scales**2 + (lower * np.sinh(node)) ** 2)[:, None]
        core = np.eye(factors.shape[1]) - factors.T @ solved
        weight = 2 / np.pi * _QUADRATURE_STEP * lower * np.cosh(node)
        total += solved @ (weight * np.linalg.solve(core, solved.T @ rhs))
    return total
