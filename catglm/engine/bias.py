"""The first-order bias correction of a binomial fit with many coefficients."""

from dataclasses import replace

import numpy as np

from catglm.engine.estimate import Estimate, refit_effects
from catglm.engine.leverage import compute_within_hat_values
from catglm.families.family import MIN_POSITIVE

_DIFFERENCE_STEP = 1e-4


def correct_bias(estimate: Estimate) -> Estimate:
    """Subtract the bias of Cordeiro and McCullagh (1991).

    For level effects it is the analytical correction of Fernández-Val and Weidner (2016).
    """
    sample = estimate.sample
    below, above = (
        np.log(np.abs(sample.family.compute_mean_derivative(estimate.eta + shift)) + MIN_POSITIVE)
        for shift in (-_DIFFERENCE_STEP, _DIFFERENCE_STEP)
    )
    hat = compute_within_hat_values(estimate)
    if estimate.basis.projection is not None:
        hat += estimate.basis.projection.compute_additive_leverage()
    adjustment = hat * (above - below) / (4 * _DIFFERENCE_STEP)
    if sample.precision is not None and sample.family.is_at_infinite_bound(sample.y).all():
        adjustment *= sample.precision  # weights of binary rows do not count trials
    step = estimate.bread @ estimate.basis.design.rmatvec(adjustment)
    return refit_effects(replace(estimate, working_coef=estimate.working_coef + step))
