"""The conventional one- and two-way cluster-robust covariance, CR1."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from catglm.covariance.estimator import CovarianceEstimator
from catglm.data.columns import align_values, factorize_values
from catglm.engine.codes import sum_by_code
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.indexed_blocks import IndexedColumnBlock
from catglm.engine.leverage import scale_rows
from catglm.engine.linalg import to_dense
from catglm.errors import CatglmError


@dataclass(frozen=True, eq=False)
class ClusterCovariance(CovarianceEstimator):
    use_correction: bool = True
    df_correction: bool = True

    keywords: ClassVar[tuple[str, ...]] = ("groups", "use_correction", "df_correction")

    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        if (groups := cov_kwds.pop("groups", None)) is None:
            raise CatglmError(f"cov_type={cov_type!r} requires groups, as in cluster='firm'.")
        return cls(cov_type, encode_clusters(groups, data), **cov_kwds)

    def get_sampling_units(self, rows: np.ndarray) -> np.ndarray:
        return min(self.clusters.values(), key=np.max)[rows]

    def get_inference_df(self, df_resid: float) -> float:
        return min(self.n_clusters.values()) - 1 if self.df_correction else df_resid

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        """Two dimensions are added, minus their intersection (Cameron, Gelbach and Miller)."""
        dimensions = [(1.0, codes) for codes in self.clusters.values()]
        if len(dimensions) == 2:
            dimensions.append((-1.0, cross_codes(*self.clusters.values())))
        total = np.zeros((design.size, design.size))
        for multiplier, codes in dimensions:
            if self.use_correction:
                multiplier *= (codes.max() + 1) / max(codes.max(), 1)
            total += multiplier * compute_cluster_products(
                design, estimate.derivatives.score, codes
            )
        sample, df_resid = estimate.sample, estimate.df_resid
        if sample.absorbed is not None:  # as in fixest, effects nested in clusters are not counted
            df_resid += sample.absorbed_df - sample.absorbed.count_parameters(
                self.clusters.values()
            )
        correction = (sample.n_obs - 1) / df_resid
        return total * (correction if self.use_correction else 1.0)


def compute_cluster_products(design: Design, score: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The sum over clusters of the outer product of each cluster's score."""
    cluster_count = int(codes.max()) + 1
    if not design.indexed_blocks:  # this never forms the columns of a within design
        clusters = IndexedColumnBlock(np.arange(cluster_count), np.add(codes, 1, dtype=int), None)
        sums = design.compute_cross_products(clusters, score)
        return sums.T @ sums
    sums = sum_by_code(scale_rows(design, score), codes)
    if sparse.issparse(sums) and sums.nnz > cluster_count * design.size / 10:
        sums = sums.toarray()
    return to_dense(sums.T @ sums)


def cross_codes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Codes for the pairs of codes that occur."""
    return pd.factorize(first.astype(np.int64) * (int(second.max()) + 1) + second)[0]


def encode_clusters(groups: Any, data: pd.DataFrame) -> dict[str, np.ndarray]:
    """The codes of each cluster dimension by name, with -1 where it is missing."""
    if isinstance(groups, pd.DataFrame):
        dimensions = [column for _, column in groups.items()]
    elif isinstance(groups, (list, tuple)) and len(groups) < min(len(data), 10):
        dimensions = list(groups)
    elif len(np.shape(groups)) == 2:  # np.ndim would convert a polars Series
        dimensions = list(np.asarray(groups).T)
    else:
        dimensions = [groups]
    if len(dimensions) not in (1, 2):
        raise CatglmError(f"Clustering is one- or two-way, but groups has {len(dimensions)} parts.")
    codes = {}
    for index, source in enumerate(dimensions, 1):
        name = source if isinstance(source, str) else getattr(source, "name", None)
        name = f"cluster {index}" if not name or name in codes else str(name)
        codes[name] = factorize_values(align_values(source, data, "cluster"), name)[0]
    return codes
