"""The cluster-robust estimators CR2 and CR3, as R's clubSandwich defines them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.covariance.cluster import ClusterCovariance, compute_cluster_products
from catglm.covariance.matrix_power import apply_matrix_power
from catglm.covariance.satterthwaite import ClusterMoments
from catglm.covariance.working_model import WorkingModel
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.sample import iterate_chunks
from catglm.errors import CatglmError

# The floor of a row's variance relative to its cluster's largest, which bounds the condition
# number. CR2 is unbiased for any positive scales.
_MIN_SCALE = 1e-5
_MAX_BATCH_ENTRIES = 2_000_000


@dataclass(frozen=True, eq=False)
class BiasReducedCovariance(ClusterCovariance):
    """CR2 is unbiased under a working model: equal variances for least squares, whatever the
    weights, and otherwise the family's variances over the weights. CR3 is the jackknife.

    `is_standardized` takes CR2's matrix root on the scale of the Pearson residuals, which is
    unbiased too, and faster.
    """

    is_standardized: bool = False

    keywords = ("groups",)

    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        estimator = super().from_keywords(cov_type, cov_kwds, data)
        if len(estimator.clusters) > 1:
            raise CatglmError(
                f"cov_type={cov_type!r} takes one cluster variable. For two, use cov_type='CR1'."
            )
        return estimator

    def get_reference_distribution(self, estimate: Estimate) -> tuple[float, bool]:
        return self.get_inference_df(estimate.df_resid), True

    def describe_method(self, estimate: Estimate) -> str:
        return f"Standard errors are {self.cov_type}, with Satterthwaite degrees of freedom."

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        (codes,), (score, information) = self.clusters.values(), estimate.derivatives
        model, roots = WorkingModel(estimate, codes), np.sqrt(information)
        residuals = score / np.where(roots > 0, roots, np.inf)
        adjusted = np.empty(len(score))
        for rows in _iterate_batches(codes, model.basis.shape[1]):
            values = self._adjust_rows(model, rows, residuals[rows, None], transpose=False)
            adjusted[rows] = values[..., 0]
        return compute_cluster_products(design, roots * adjusted, codes)

    def compute_moments(self, estimate: Estimate) -> ClusterMoments:
        (codes,) = self.clusters.values()
        model, blocks = WorkingModel(estimate, codes), []
        size = model.coefficient_map.shape[1]
        for rows in _iterate_batches(codes, model.basis.shape[1]):
            loadings = self._adjust_rows(model, rows, model.basis[rows, :size], transpose=True)
            loadings *= model.deviations[rows, None]
            # Only a cluster's cross-products matter, so its triangular factor replaces its rows.
            blocks.append(np.linalg.qr(np.dstack([loadings, model.build_factors(rows)]), "r"))
        stacked = np.vstack([b.reshape(len(b) * b.shape[1], b.shape[2]) for b in blocks])
        sizes = np.concatenate([np.full(len(block), block.shape[1]) for block in blocks])
        loadings = stacked[:, :size] @ model.coefficient_map.T
        factors, starts = stacked[:, size:].copy(), np.append(0, sizes.cumsum())
        return ClusterMoments(loadings, factors, model.kernel, starts)

    def _adjust_rows(
        self, model: WorkingModel, rows: np.ndarray, values: np.ndarray, transpose: bool
    ) -> np.ndarray:
        """Multiply by the matrix that adjusts each cluster's Pearson residuals."""
        scales = np.ones(rows.shape)
        if self.cov_type == "CR3":
            identity = np.eye(model.basis.shape[1])
            return apply_matrix_power(scales, model.basis[rows], identity, -1.0, values)
        if not self.is_standardized:
            scales = model.variances[rows] / model.variances[rows].max(axis=1, keepdims=True)
            scales = np.maximum(scales, _MIN_SCALE)
        left = model.deviations[rows, None]
        right = scales[..., None] / left
        left, right = (right, left) if transpose else (left, right)
        factors = model.build_factors(rows)
        return left * apply_matrix_power(scales, factors, model.kernel, -0.5, right * values)


def _iterate_batches(codes: np.ndarray, column_count: int) -> Iterator[np.ndarray]:
    """The row indices of clusters of equal size, as (clusters, size) arrays."""
    order, sizes = codes.argsort(kind="stable"), np.bincount(codes)
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes):
        first_rows = starts[sizes == size]
        batch_size = max(_MAX_BATCH_ENTRIES // (size * (column_count + 16)), 1)
        for batch in iterate_chunks(len(first_rows), batch_size):
            yield order[first_rows[batch, None] + np.arange(size)]
