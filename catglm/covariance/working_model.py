"""The covariance of the residuals that CR2 and Satterthwaite's formula assume."""

import numpy as np

from catglm import limits
from catglm.engine.codes import is_nested
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.linalg import compute_cholesky, find_independent_columns, invert_positive
from catglm.engine.sample import AbsorbedFactors
from catglm.engine.within import Projection, build_indicators
from catglm.errors import LimitError
from catglm.families.family import MIN_POSITIVE

# Above this many rows times levels squared, effects nested in the clusters get no columns. That
# changes nothing in unweighted least squares.
_MAX_NESTED_OPERATIONS = 1e8


class WorkingModel:
    """The Pearson residuals are ``(I - basis @ basis.T) @ errors``, for independent errors with
    the standard `deviations`. The responses have the `variances`.

    The last columns of `basis` span any absorbed effects. `coefficient_map` takes the errors'
    products with the other columns to the errors of the layout's coefficients.
    """

    def __init__(self, estimate: Estimate, clusters: np.ndarray) -> None:
        sample, design = estimate.sample, estimate.basis.design
        if design.n_rows * (size := count_columns(estimate, clusters)) > limits.CLUSTER_ENTRIES:
            raise LimitError(
                f"CR2 and CR3 need a matrix of {design.n_rows:,} rows by {size:,} columns, and "
                f"the limit is {limits.CLUSTER_ENTRIES:,} entries. Use cov_type='CR1'."
            )
        identified = np.flatnonzero(estimate.bread.diagonal() > 0)
        root = np.zeros((design.size, len(identified)))
        root[identified] = compute_cholesky(estimate.bread[np.ix_(identified, identified)])
        self.coefficient_map = estimate.basis.expand_coefficients(root)
        information, columns = estimate.derivatives.information, design.matvec(root.T)
        explicit, implicit = _split_effects(estimate, clusters)
        if explicit is not None:
            effects = build_indicators(explicit)
            if implicit is not None:
                effects = Projection(implicit, information).project_design(effects)
            columns = np.vstack([columns, _compute_orthonormal_basis(effects, information)])
        self.basis = np.ascontiguousarray((columns * np.sqrt(information)).T)

        self.deviations = self.variances = np.ones(design.n_rows)
        self.kernel = identity = np.eye(len(columns))
        precision = sample.normalize_weights().precision
        if sample.family.is_least_squares and precision is not None:
            self.deviations = np.sqrt(precision)
            gram = (self.basis.T * precision) @ self.basis
            self.kernel = np.block([[-gram, identity], [identity, 0 * identity]])
        elif not sample.family.is_least_squares and implicit is None:
            variances = sample.family.compute_variance(sample.family.compute_mean(estimate.eta))
            self.variances = np.maximum(variances, MIN_POSITIVE)
            self.variances /= 1.0 if precision is None else precision

    def build_factors(self, rows: np.ndarray) -> np.ndarray:
        """F such that the residuals over `deviations` have the covariance ``I - F kernel F'``."""
        basis, deviations = self.basis[rows], self.deviations[rows, None]
        if len(self.kernel) == self.basis.shape[1]:
            return basis
        return np.dstack([basis / deviations, basis * deviations])


def count_columns(estimate: Estimate, clusters: np.ndarray) -> int:
    """An upper bound on the columns of `WorkingModel.basis`."""
    explicit = _split_effects(estimate, clusters)[0]
    return estimate.rank + (0 if explicit is None else sum(explicit.n_levels))


def _split_effects(
    estimate: Estimate, clusters: np.ndarray
) -> tuple[AbsorbedFactors | None, AbsorbedFactors | None]:
    """The absorbed factors that get columns, and those that do not."""
    absorbed = estimate.sample.absorbed
    if absorbed is None or len(clusters) * sum(absorbed.n_levels) ** 2 <= _MAX_NESTED_OPERATIONS:
        return absorbed, None
    nested = np.array([is_nested(codes, clusters) for codes in absorbed.codes])

    def select_factors(indices: np.ndarray) -> AbsorbedFactors | None:
        codes, n_levels = (
            tuple(v[i] for i in indices) for v in (absorbed.codes, absorbed.n_levels)
        )
        return AbsorbedFactors(codes, n_levels, len(codes)) if codes else None

    return select_factors(np.flatnonzero(~nested)), select_factors(np.flatnonzero(nested))


def _compute_orthonormal_basis(design: Design, weights: np.ndarray) -> np.ndarray:
    """Vectors (rows) that span `design` and are orthonormal under `weights`."""
    gram = design.compute_gram(weights)
    kept = find_independent_columns(gram)
    root = compute_cholesky(invert_positive(gram[np.ix_(kept, kept)]))
    return design.select_columns(kept).matvec(root.T)
