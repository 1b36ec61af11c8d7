"""How much a robust covariance inflates each term's deviance, for stepwise criteria."""

import numpy as np

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.estimate import Estimate
from catglm.engine.linalg import solve_positive
from catglm.selection.scope import StepwiseScope


def compute_term_dispersions(
    estimate: Estimate, covariance: CovarianceEstimator, scope: StepwiseScope
) -> np.ndarray:
    """For each term, the expected deviance per coefficient that it explains if it has no effect.

    This is Rao and Scott's mean design effect, as in Lumley and Scott's design-based AIC.
    `estimate` fits all terms of `scope`; each is assessed without the terms that contain it.
    """
    bread = estimate.basis.expand_covariance(estimate.bread)
    cov = estimate.basis.expand_covariance(covariance.compute_covariance(estimate))
    term_of = estimate.layout.repeat_by_column([block.term for block in estimate.layout.blocks])
    is_identified = bread.diagonal() > 0
    dispersions = np.zeros(len(scope.terms))
    for term in range(len(scope.terms)):
        columns = np.flatnonzero((term_of == term) & is_identified)
        outer = np.flatnonzero(np.isin(term_of, scope.list_containers(term)) & is_identified)
        if not len(columns):
            continue
        contrast = np.eye(len(columns))
        if len(outer):
            regression = solve_positive(bread[np.ix_(outer, outer)], bread[np.ix_(outer, columns)])
            contrast = np.hstack([contrast, -regression.T])
        cells = np.ix_(*[np.append(columns, outer)] * 2)
        model_based, robust = (contrast @ matrix[cells] @ contrast.T for matrix in (bread, cov))
        dispersions[term] = np.trace(solve_positive(model_based, robust)) / len(columns)
    return dispersions
