"""A grouped fit nested in the unrestricted model in which some of its factors are one-hot."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.estimate import Estimate
from catglm.engine.layout import Layout
from catglm.engine.leverage import compute_hat_values
from catglm.engine.sample import Sample
from catglm.errors import ConvergenceError
from catglm.estimation.fitted import FittedModel
from catglm.grouping.coding import Coding
from catglm.postestimation.wild_bootstrap import Cumulants


class UnrestrictedFit(NamedTuple):
    eta: np.ndarray
    has_separation: bool


@dataclass(frozen=True, eq=False)
class NestedModels(ABC):
    """`coding` is the unrestricted model's, in which `factors` are one-hot.

    `sample` has its codes, and gives no weight to rows that the grouped model predicts perfectly.
    """

    grouped: Estimate
    covariance: CovarianceEstimator
    coding: Coding
    factors: frozenset[int]
    sample: Sample

    @staticmethod
    def free_factors(fitted: FittedModel, factors: Collection[int]) -> tuple[Coding, Sample]:
        """The `coding` and `sample` in which the grouped `factors` of `fitted` are one-hot."""
        grouped, context = fitted.estimate, fitted.context
        groupings = {f: g for f, g in fitted.coding.groupings.items() if f not in factors}
        coding = replace(fitted.coding, groupings=groupings)
        rows = context.partition.estimation.select_from(context.frame.sample)
        sample = replace(grouped.sample, x=rows.x.apply_groupings(coding.maps))
        if grouped.separated is not None:
            precision = 1.0 if sample.precision is None else sample.precision
            sample = replace(sample, precision=precision * ~grouped.separated)
        return coding, sample

    @property
    @abstractmethod
    def df(self) -> int:
        """The difference in rank."""

    @property
    def is_df_exact(self) -> bool:
        return True

    @property
    @abstractmethod
    def added_hat(self) -> np.ndarray:
        """The increase in each row's leverage from the `df` added columns."""

    @property
    @abstractmethod
    def score_statistic(self) -> float:
        """Rao's statistic at unit dispersion, which is also Wald's after one scoring step."""

    @property
    @abstractmethod
    def bootstrap_statistic(self) -> float:
        """The quadratic form whose distribution `compute_cumulants` describes."""

    @abstractmethod
    def compute_cumulants(self, units: np.ndarray | None) -> Cumulants:
        """Those of the wild bootstrap over `units`, or over observations for None."""

    @abstractmethod
    def compute_wald_statistic(self) -> float | None:
        """That of `unrestricted`, at unit dispersion unless the covariance is robust.

        None if the covariance of the tested coefficients is not positive definite.
        """

    @abstractmethod
    def _fit_unrestricted(self) -> UnrestrictedFit | None: ...

    @cached_property
    def unrestricted(self) -> UnrestrictedFit | None:
        """The maximum-likelihood fit, or None without convergence."""
        try:
            return self._fit_unrestricted()
        except ConvergenceError:
            return None

    @cached_property
    def grouped_hat(self) -> np.ndarray:
        return compute_hat_values(self.grouped)

    @property
    def counts(self) -> np.ndarray | float:
        """The observations that each row represents."""
        return 1.0 if self.sample.counts is None else self.sample.counts


def select_added_blocks(coding: Coding, factors: Collection[int]) -> Layout:
    """The blocks that hold any of `factors`. The others lie in the span of the grouped model."""
    blocks = tuple(block for block in coding.layout.blocks if set(block.factors) & set(factors))
    return replace(coding.layout, blocks=blocks)
