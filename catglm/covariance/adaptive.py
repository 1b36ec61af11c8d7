"""The default for clusters: CR1, or CR2 where few clusters determine a coefficient."""

import numpy as np

from catglm import limits
from catglm.covariance.bias_reduced import BiasReducedCovariance
from catglm.covariance.cluster import ClusterCovariance
from catglm.covariance.estimator import CovarianceEstimator
from catglm.covariance.working_model import count_columns
from catglm.engine.estimate import Estimate
from catglm.engine.sample import iterate_chunks

# CR1 is used from this many clusters, if every coefficient has this many effective ones.
_MIN_CLUSTERS, _MIN_EFFECTIVE_CLUSTERS = 20, 8.0
# Limits on rows times columns squared: for CR2, and for its unstandardized form in a GLM.
_MAX_OPERATIONS, _MAX_UNSTANDARDIZED_OPERATIONS = 2e10, 1e8
_MAX_BATCH_ENTRIES = 4_000_000


class AdaptiveClusterCovariance(ClusterCovariance):
    def select_variant(
        self, estimate: Estimate, hat: np.ndarray, columns: np.ndarray
    ) -> CovarianceEstimator:
        codes, *others = self.clusters.values()
        if others or not (self.use_correction and self.df_correction):
            return self
        has_min_clusters = codes.max() + 1 >= _MIN_CLUSTERS
        # No cluster has a larger fraction of a coefficient's variance than its leverage.
        if has_min_clusters and np.bincount(codes, hat).max() * _MIN_EFFECTIVE_CLUSTERS <= 1:
            return self
        size = count_columns(estimate, codes)
        entry_count = len(codes) * size
        if entry_count > limits.CLUSTER_ENTRIES or entry_count * size > _MAX_OPERATIONS:
            return self
        if has_min_clusters:
            effective_counts = count_effective_clusters(estimate, codes, columns)
            if (effective_counts >= _MIN_EFFECTIVE_CLUSTERS).all():
                return self
        is_large = entry_count * size > _MAX_UNSTANDARDIZED_OPERATIONS
        return BiasReducedCovariance("CR2", self.clusters, is_standardized=is_large)

    def describe_method(self, estimate: Estimate) -> str:
        return "Standard errors are CR1, the conventional clustered ones."


def count_effective_clusters(
    estimate: Estimate, codes: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """For each of the layout's `columns`, the inverse sum of squares of the clusters' fractions
    of its model-based variance (Carter, Schnepel and Steigerwald).
    """
    influence = estimate.basis.expand_coefficients(estimate.bread)[columns]
    counts = []
    for batch in iterate_chunks(len(influence), max(_MAX_BATCH_ENTRIES // len(codes), 1)):
        for values in estimate.basis.design.matvec(influence[batch]):
            variances = np.bincount(codes, estimate.derivatives.information * values**2)
            counts.append(variances.sum() ** 2 / (variances @ variances))
    return np.array(counts)
