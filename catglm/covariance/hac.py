"""Newey and West's estimator, for rows in time order."""

from typing import Any, Self

import numpy as np
import pandas as pd

from catglm import limits
from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.leverage import scale_rows
from catglm.engine.linalg import to_dense
from catglm.engine.sample import Sample
from catglm.errors import CatglmError, require_count


class HacCovariance(CovarianceEstimator):
    maxlags: int
    keywords = ("maxlags", "use_correction")

    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        require_count("cov_kwds['maxlags']", cov_kwds.get("maxlags"), 0)
        return cls(cov_type, **cov_kwds)

    def check_sample(self, sample: Sample) -> None:
        if sample.counts is not None:
            raise CatglmError("HAC errors need one row for each period, so no freq_weights.")
        lag_limit = min(limits.HAC_LAGS, len(sample.y) - 1)
        require_count("cov_kwds['maxlags']", self.maxlags, 0, lag_limit)

    def get_sampling_units(self, rows: np.ndarray) -> np.ndarray:
        return np.arange(len(rows)) // (2 * (self.maxlags + 1))

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        scores = scale_rows(design, estimate.derivatives.score)
        half = scores.T @ scores / 2
        for lag in range(1, min(self.maxlags + 1, scores.shape[0])):
            half = half + (1 - lag / (self.maxlags + 1)) * (scores[lag:].T @ scores[:-lag])
        correction = estimate.sample.n_obs / estimate.df_resid if self.use_correction else 1.0
        return to_dense(half + half.T) * correction
