"""The interface of a covariance estimator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from catglm.covariance.satterthwaite import ClusterMoments
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.sample import Sample

# With fewer clusters the normal distribution over-rejects, so t is the default.
_MIN_CLUSTERS_FOR_NORMAL = 30


@dataclass(frozen=True, eq=False)
class CovarianceEstimator(ABC):
    """Gives the covariance of the score, the sampling unit and the degrees of freedom.

    `clusters` has a code for each row (-1 if missing) in each cluster dimension. `maxlags` is
    None unless the rows are serially dependent.
    """

    cov_type: str
    clusters: dict[str, np.ndarray] = field(default_factory=dict)
    maxlags: int | None = None
    use_correction: bool = False  # multiply by n / (n - rank)

    keywords: ClassVar[tuple[str, ...]] = ()  # the accepted keys of `cov_kwds`
    is_robust: ClassVar[bool] = True
    # Whether the model supplies the variance of rows that are fitted exactly.
    has_model_fallback: ClassVar[bool] = False

    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        """The estimator on all rows of `data`."""
        return cls(cov_type)

    @abstractmethod
    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        """The covariance of the score of `design`, from the residuals of `estimate`."""

    def compute_covariance(self, estimate: Estimate) -> np.ndarray:
        """The covariance of the working coefficients."""
        return estimate.bread @ self.compute_meat(estimate.basis.design, estimate) @ estimate.bread

    def check_sample(self, sample: Sample) -> None:  # noqa: B027
        """Raise a `CatglmError` if the estimator does not apply to `sample`."""

    def get_missing_masks(self) -> dict[str, np.ndarray]:
        """For each variable that the estimator reads, the rows in which it is missing."""
        return {name: codes < 0 for name, codes in self.clusters.items()}

    def select_variant(
        self, estimate: Estimate, hat: np.ndarray, columns: np.ndarray
    ) -> CovarianceEstimator:
        """The estimator that gives valid errors for the masked `columns` of the layout.

        `hat` is from `compute_within_hat_values`.
        """
        return self

    def compute_moments(self, estimate: Estimate) -> ClusterMoments | None:
        """The input of Satterthwaite's formula, if the degrees of freedom vary by contrast."""
        return None

    def take_rows(self, rows: np.ndarray) -> Self:
        """The estimator on `rows`, with their clusters numbered from zero."""
        if all(np.array_equal(rows, np.arange(len(codes))) for codes in self.clusters.values()):
            return self
        clusters = {name: pd.factorize(codes[rows])[0] for name, codes in self.clusters.items()}
        return replace(self, clusters=clusters)

    def get_sampling_units(self, rows: np.ndarray) -> np.ndarray | None:
        """The independent unit of each of `rows`, or None if the rows are independent."""
        return None

    def get_inference_df(self, df_resid: float) -> float:
        """The denominator degrees of freedom of t and F distributions."""
        return df_resid

    def get_reference_distribution(self, estimate: Estimate) -> tuple[float, bool]:
        """The degrees of freedom of the coefficients' t tests, and whether t is the default."""
        use_t = any(count < _MIN_CLUSTERS_FOR_NORMAL for count in self.n_clusters.values())
        return self.get_inference_df(estimate.df_resid), use_t

    def describe_method(self, estimate: Estimate) -> str | None:
        """A sentence for the summary, where `cov_type` alone does not identify the method."""
        return None

    def compute_residual_weights(self, estimate: Estimate) -> np.ndarray | float:
        """The weight of each row's own squared residual in the estimate of its variance."""
        return 1.0

    @property
    def leverage_power(self) -> int:
        """The power of 1 - leverage that divides each squared residual."""
        return 0

    @property
    def n_clusters(self) -> dict[str, int]:
        return {name: int(codes.max()) + 1 for name, codes in self.clusters.items()}
