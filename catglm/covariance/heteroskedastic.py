"""The sandwich estimators HC0 to HC3, as R's sandwich package defines them."""

from typing import Any, Self

import numpy as np
import pandas as pd

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.leverage import FULL_LEVERAGE, compute_hat_values


class HeteroskedasticCovariance(CovarianceEstimator):
    @classmethod
    def from_keywords(cls, cov_type: str, cov_kwds: dict[str, Any], data: pd.DataFrame) -> Self:
        return cls(cov_type, use_correction=cov_type == "HC1")

    @property
    def leverage_power(self) -> int:
        return {"HC2": 1, "HC3": 2}.get(self.cov_type, 0)

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        sample = estimate.sample
        counts = 1.0 if sample.counts is None else sample.counts
        squares = estimate.derivatives.score**2 / counts
        if self.use_correction:
            squares *= sample.n_obs / estimate.df_resid
        if self.leverage_power:
            hat = compute_hat_values(estimate) / counts
            squares /= np.where(hat > FULL_LEVERAGE, np.inf, 1 - hat) ** self.leverage_power
        return design.compute_gram(squares)
