"""Joint maximum likelihood for the coefficients and a family's own parameter."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from catglm.engine.estimate import Estimate, fit_estimate
from catglm.engine.layout import Layout
from catglm.engine.sample import Sample
from catglm.families.family import Array
from catglm.families.negative_binomial import estimate_alpha
from catglm.families.tweedie import maximize_tweedie_loglike

# The parameter is orthogonal to the coefficients, so three or four iterations usually suffice.
_MAX_ITERATIONS = 25


def fit_joint_estimate(layout: Layout, sample: Sample) -> Estimate:
    """`fit_estimate`, with the family's `estimated_parameter` among the unknowns."""
    sample = fit_family_parameter(sample, lambda rows: fit_estimate(layout, rows).eta)
    return fit_estimate(layout, sample)


def update_family_parameter(sample: Sample, eta: Array) -> Sample:
    """`sample` with its family's `estimated_parameter`, if any, at its estimate given `eta`."""
    family = sample.family
    if family.estimated_parameter is None:
        return sample
    mean = family.compute_mean(eta)
    if family.estimated_parameter == "alpha":
        value = estimate_alpha(sample.y, mean, sample.weights)
    else:
        value = maximize_tweedie_loglike(
            sample.y, mean, *split_weights(sample), family.parameters["power"], estimates_power=True
        ).power
    return replace(sample, family=family.replace_parameter(value))


def fit_family_parameter(
    sample: Sample, fit_predictor: Callable[[Sample], Array], tolerance: float = 1e-7
) -> Sample:
    """Alternate with `fit_predictor` until the parameter's relative change is under `tolerance`."""
    if (name := sample.family.estimated_parameter) is None:
        return sample
    for _ in range(_MAX_ITERATIONS):
        previous = sample.family.parameters[name]
        sample = update_family_parameter(sample, fit_predictor(sample))
        if math.isclose(sample.family.parameters[name], previous, rel_tol=tolerance, abs_tol=1e-9):
            break
    return sample


def split_weights(sample: Sample) -> tuple[Array, Array]:
    """Each row's frequency weight and its precision."""
    counts = np.ones(len(sample.y)) if sample.counts is None else sample.counts
    return counts, sample.weights / counts
