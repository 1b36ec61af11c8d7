"""The model-based covariance: the inverse information times the dispersion."""

import numpy as np

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate


class ModelBasedCovariance(CovarianceEstimator):
    is_robust = False
    has_model_fallback = True

    def compute_meat(self, design: Design, estimate: Estimate) -> np.ndarray:
        return estimate.scale * design.compute_gram(estimate.derivatives.information)

    def compute_covariance(self, estimate: Estimate) -> np.ndarray:
        return estimate.scale * estimate.bread
