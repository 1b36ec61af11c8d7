"""The linearization estimator for stratified surveys, as R's survey package defines it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.covariance.cluster import compute_cluster_products, cross_codes, encode_clusters
from catglm.covariance.estimator import CovarianceEstimator
from catglm.data.columns import align_values, factorize_values
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.sample import Sample
from catglm.errors import CatglmError


@dataclass(frozen=True, eq=False, kw_only=True)
class StratifiedCovariance(CovarianceEstimator):
    """The sampling units, which are the clusters or else the rows, are drawn within strata.

    `strata` has each row's code, and `unit_counts` the units of each stratum in the whole data.
    Units whose rows are not fitted have a score of zero, as in a subpopulation.
    """

    strata: np.ndarray
    unit_counts: np.ndarray

    keywords = ("groups", "strata")

    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        if cov_kwds.get("strata") is None:
            raise CatglmError(f"cov_type={cov_type!r} requires strata=, as in strata='region'.")
        strata = factorize_values(align_values(cov_kwds["strata"], data, "strata"), "strata")[0]
        groups = cov_kwds.get("groups")
        clusters = {} if groups is None else encode_clusters(groups, data)
        if len(clusters) > 1:
            raise CatglmError("With strata=, cluster= takes one column: the primary sampling unit.")
        unit_strata = strata[strata >= 0]
        for name, codes in clusters.items():  # the same identifier may recur in each stratum
            is_known = (codes >= 0) & (strata >= 0)
            clusters[name] = np.where(is_known, cross_codes(strata + 1, codes + 1), -1)
            unit_strata = strata[is_known][np.unique(clusters[name][is_known], True)[1]]
        return cls(cov_type, clusters, strata=strata, unit_counts=np.bincount(unit_strata))

    def get_missing_masks(self) -> dict[str, np.ndarray]:
        return {**super().get_missing_masks(), "strata": self.strata < 0}

    def check_sample(self, sample: Sample) -> None:
        if sample.counts is not None and not self.clusters:
            raise CatglmError(
                "strata= without cluster= needs one row for each sampling unit, so no "
                "freq_weights. For survey weights, use sample_weights=."
            )

    def take_rows(self, rows: np.ndarray) -> Self:
        return replace(super().take_rows(rows), strata=self.strata[rows])

    def get_sampling_units(self, rows: np.ndarray) -> np.ndarray | None:
        return next((codes[rows] for codes in self.clusters.values()), None)

    def get_inference_df(self, df_resid: float) -> float:
        unit_count = min(self.n_clusters.values(), default=len(self.strata))
        sizes = self.unit_counts[np.unique(self.strata)]
        return max(unit_count - np.count_nonzero(sizes > 1), 1)

    def get_reference_distribution(self, estimate: Estimate) -> tuple[float, bool]:
        """As in `svyglm`, the slopes use up the design's degrees of freedom, if any remain."""
        design_df = self.get_inference_df(estimate.df_resid)
        residual_df = design_df + 1 - estimate.rank
        return residual_df if residual_df > 0 else design_df, True

    def describe_method(self, estimate: Estimate) -> str:
        sizes = self.unit_counts[np.unique(self.strata)]
        sentence = f"Standard errors allow for {len(sizes):,} strata."
        if count := np.count_nonzero(sizes == 1):
            sentence += f" The {count:,} with one sampling unit are centred at the overall mean."
        return sentence

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        sizes = self.unit_counts[self.strata]
        score = estimate.derivatives.score * np.sqrt(sizes / np.maximum(sizes - 1, 1))
        units = self.get_sampling_units(np.arange(len(score)))
        if units is None:
            total = design.compute_gram(score**2)
        else:
            total = compute_cluster_products(design, score, units)
        scaled = score * (sizes > 1) / np.sqrt(sizes)
        return total - compute_cluster_products(design, scaled, self.strata)
