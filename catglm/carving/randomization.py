"""The random choice of selection rows, and the noise that it adds to the score."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from catglm.covariance.cluster import compute_cluster_products, cross_codes
from catglm.engine.design import Design
from catglm.engine.estimate import Estimate
from catglm.engine.sample import Sample
from catglm.estimation.partition import RowPartition, RowSubset


@dataclass(frozen=True, eq=False)
class Randomization:
    """`selected` is the selected fraction of each row's observations.

    `units` has the codes of the sampled clusters or time blocks, or is None for rows. Under
    crossed clusters, `crossed` has the other dimension's codes and a random 0 or 1 for each row.

    A `fixed` row's selection is conditioned on: it adds no noise, and only its unselected
    observations estimate the groups, as under sample splitting.
    """

    sample: Sample
    selected: np.ndarray
    units: np.ndarray | None
    fixed: np.ndarray
    unit: str
    crossed: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def fraction(self) -> float:
        return float(np.average(self.selected, weights=self.sample.counts))

    @property
    def criterion_weights(self) -> np.ndarray:
        """Each row's expected weight in the selection score."""
        return np.where(self.fixed, self.selected, self.fraction)

    def build_partition(self) -> RowPartition:
        selection, holdout = (
            self._select_observations(part) for part in (self.selected, 1 - self.selected)
        )
        return RowPartition(selection, RowSubset(np.arange(len(self.selected))), self.unit, holdout)

    def fix_rows(self, rows: np.ndarray) -> Randomization:
        """Condition on the sampling units that hold any of the masked `rows`."""
        if self.units is not None:
            rows = np.bincount(self.units, rows)[self.units] > 0
        return replace(self, fixed=self.fixed | rows)

    def build_estimation_subset(self, fixed: np.ndarray) -> tuple[RowSubset, np.ndarray]:
        """The observations that estimate the groups, and their inverse inclusion probabilities."""
        subset = self._select_observations(1 - self.selected * fixed)
        return subset, np.where(fixed[subset.rows], 1 / (1 - self.fraction), 1.0)

    def _select_observations(self, fractions: np.ndarray) -> RowSubset:
        rows, counts = np.flatnonzero(fractions), self.sample.counts
        return RowSubset(rows, None if counts is None else np.round(counts * fractions)[rows])


@dataclass(frozen=True, eq=False)
class SelectionNoise:
    """The selection rows' score less its expectation, from the residual `score` of each row.

    `inflation` restores the variance that the fit behind the residuals absorbed.
    """

    randomization: Randomization
    score: np.ndarray
    information: np.ndarray
    eta: np.ndarray
    inflation: np.ndarray

    def replace_fixed_residuals(self, estimate: Estimate) -> SelectionNoise:
        """Take the fixed rows' residuals from the one-hot `estimate`.

        Pinned levels are merged here, so their residuals include their level effects.
        """
        fixed, (score, information) = self.randomization.fixed, estimate.derivatives
        inflation = estimate.sample.n_obs / max(estimate.df_resid, 1)
        return SelectionNoise(
            self.randomization,
            np.where(fixed, score, self.score),
            np.where(fixed, information, self.information),
            np.where(fixed, estimate.eta, self.eta),
            np.where(fixed, inflation, self.inflation),
        )

    def release_fixed_rows(self) -> SelectionNoise:
        """The noise of all rows."""
        draw = self.randomization
        return replace(self, randomization=replace(draw, fixed=np.zeros_like(draw.fixed)))

    def compute_expected_score(self, design: Design, offset: np.ndarray) -> np.ndarray:
        """The selection score without noise, at coefficients of zero and the given offset."""
        working = self.information * (self.eta - offset) + self.score
        return design.rmatvec(self.randomization.criterion_weights * working)

    def compute_observed(self, design: Design, fixed: bool = False) -> np.ndarray:
        """The noise of the free rows, or of the `fixed` ones, in the score of `design`."""
        draw = self.randomization
        multipliers = draw.selected - draw.fraction
        if draw.crossed is not None:
            multipliers += self._crossed_weight**0.5 * (draw.crossed[1] - draw.fraction)
        return design.rmatvec(multipliers * self.score * (draw.fixed == fixed))

    def compute_covariance(self, design: Design, fixed: bool = False) -> np.ndarray:
        """The covariance of `compute_observed` over all random choices of the selection rows."""
        draw, counts = self.randomization, self.randomization.sample.counts
        score = self.score * np.sqrt(self.inflation) * (draw.fixed == fixed)
        if draw.units is None:
            meat = design.compute_gram(score**2 if counts is None else score**2 / counts)
        else:
            meat = compute_cluster_products(design, score, draw.units)
        if draw.crossed is not None:
            meat += self._crossed_weight * compute_cluster_products(design, score, draw.crossed[0])
        return draw.fraction * (1 - draw.fraction) * meat

    @cached_property
    def _crossed_weight(self) -> float:
        """The fraction of the second dimension's variance that the sampled units do not hold."""
        draw = self.randomization
        assert draw.crossed is not None and draw.units is not None
        both = cross_codes(draw.crossed[0], draw.units)
        within, total = (
            np.square(np.bincount(c, self.score)).sum() for c in (both, draw.crossed[0])
        )
        return float(np.clip(1 - within / total, 0.0, 1.0)) if total else 0.0
