"""Coefficients with the state that predictions and tests need, without the sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from catglm.covariance.satterthwaite import VarianceComponent, combine_df
from catglm.families.family import Family
from catglm.grouping.coding import Coding

NOT_ESTIMABLE = "it cannot be estimated from these rows"
# Omitting this fraction of a variance takes a 95% interval's coverage to 94%.
UNMEASURED_FRACTION = 0.1


@dataclass(frozen=True, eq=False)
class Coefficients:
    """`coef` and `cov` are finite, with zeros for the columns that are `omitted`.

    `aliases` spans the null space of the design, and `divergent` the directions that only
    separated rows identify: a combination of coefficients has no standard error along either.
    `withheld` is the reason if no standard error is valid. `unmeasured` has the directions that
    one cluster or a few rows determine, each scaled to the model-based standard error that a
    robust covariance omits there. `n_clusters` counts the coarsest dimension.

    `components` give each contrast its Satterthwaite degrees of freedom. A loaded model may have
    only the coefficients' own, in `stored_df`.
    """

    coding: Coding
    family: Family
    coef: np.ndarray
    cov: np.ndarray
    omitted: np.ndarray
    aliases: np.ndarray
    divergent: np.ndarray
    df_default: float  # of t and F distributions, unless they vary by contrast
    use_t: bool
    withheld: str | None = None
    unmeasured: np.ndarray | None = None
    n_clusters: int | None = None
    unmeasured_reason: str | None = None  # if not that of a single row or cluster
    covariance_note: str | None = None  # a sentence on the method behind `cov`
    components: tuple[VarianceComponent, ...] = ()
    stored_df: np.ndarray | None = None

    @cached_property
    def infinite(self) -> np.ndarray:
        return self.divergent.any(axis=1) & ~self.omitted

    @cached_property
    def params(self) -> np.ndarray:
        return np.where(self.omitted, np.nan, self.coef)

    @cached_property
    def understated(self) -> np.ndarray:
        """The coefficients whose robust error omits what a single row or cluster contributes."""
        if self.unmeasured is None:
            return np.zeros(len(self.coef), dtype=bool)
        return (
            _is_understated(self.unmeasured, self.cov.diagonal()) & ~self.omitted & ~self.infinite
        )

    @cached_property
    def reported_cov(self) -> np.ndarray:
        """`cov` with NaN wherever it is not valid."""
        invalid = self.omitted | self.infinite | self.understated | (self.withheld is not None)
        invalid |= ~(self.cov.diagonal() > 0)
        return np.where(invalid | invalid[:, None], np.nan, self.cov)

    @cached_property
    def reasons(self) -> list[str | None]:
        """For each coefficient, why it has no standard error, or None if it has one."""
        masks = self.omitted, self.infinite, self.understated, self.cov.diagonal()
        return [self._get_reason(*flags) for flags in zip(*masks, strict=True)]

    @property
    def has_contrast_df(self) -> bool:
        """Whether the degrees of freedom vary by contrast."""
        return bool(self.components) or self.stored_df is not None

    @cached_property
    def column_df(self) -> np.ndarray:
        """Each coefficient's degrees of freedom; `df_default` where it has no standard error."""
        if self.stored_df is not None:
            return self.stored_df
        df = np.full(len(self.coef), float(self.df_default))
        if self.components:
            is_valid = np.isfinite(self.reported_cov.diagonal())
            df[is_valid] = self.compute_df(np.eye(len(df))[is_valid])
        return df

    @property
    def df_inference(self) -> float:
        """The degrees of freedom for every contrast, or else the smallest of a coefficient."""
        if not self.has_contrast_df:
            return self.df_default
        return float(self.column_df.min(initial=self.df_default))

    def compute_df(self, weights: np.ndarray) -> np.ndarray | float:
        """The degrees of freedom of each combination (a row), or one value for all of them."""
        if not self.has_contrast_df:
            return self.df_default
        return np.array([self.compute_joint_df(row[None]) for row in weights])

    def compute_joint_df(self, weights: np.ndarray) -> float:
        """The degrees of freedom of the covariance of linearly independent combinations (rows)."""
        if not self.components:
            return float(self.column_df[weights.any(axis=0)].min(initial=self.df_default))
        return combine_df(self.components, weights) or self.df_default

    def get_withheld_reasons(
        self,
        weights: np.ndarray,
        omitted_as_zero: bool = False,
        linear: np.ndarray | None = None,
        variances: np.ndarray | None = None,
    ) -> list[str | None]:
        """For each combination of coefficients (a row), why it has no standard error, or None.

        `omitted_as_zero` accepts any combination of the coefficients that are not omitted. `linear`
        replaces `weights` in the check for infinite coefficients. `variances` are the
        combinations', if they are known.
        """
        if variances is None:
            variances = np.einsum("ij,ij->i", weights @ self.cov, weights)
        aliased = _depends_on(weights, self.aliases)
        if omitted_as_zero:
            aliased &= weights[:, self.omitted].any(axis=1)
        # A protected column is omitted for an alias in the one-hot model, not in this one.
        aliased |= weights.any(axis=1) & ~weights[:, ~self.omitted].any(axis=1)
        infinite = _depends_on(weights if linear is None else linear, self.divergent)
        masks = aliased, infinite, self.has_understated_variance(weights, variances), variances
        return [self._get_reason(*flags) for flags in zip(*masks, strict=True)]

    def compute_combinations(self, weights: np.ndarray) -> np.ndarray:
        """The value of each combination of coefficients (a row); infinite where it diverges."""
        values = weights @ self.coef
        return np.where(_depends_on(weights, self.divergent), np.copysign(np.inf, values), values)

    def has_understated_variance(self, weights: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """Which combinations (rows), of the given robust variances, depend on `unmeasured`."""
        if self.unmeasured is None:
            return np.zeros(len(weights), dtype=bool)
        return _is_understated(weights @ self.unmeasured, variances)

    def check_restriction_count(self, n_restrictions: int) -> str | None:
        """Why a joint test has no p-value, if the clusters cannot support its restrictions."""
        if self.n_clusters is None or n_restrictions < self.n_clusters:
            return None
        return f"{self.n_clusters:,} clusters are too few for {n_restrictions:,} restrictions"

    def _get_reason(
        self, aliased: bool, infinite: bool, understated: bool, variance: float
    ) -> str | None:
        if aliased:
            return NOT_ESTIMABLE
        if self.withheld:
            return self.withheld
        if infinite:
            return "it is infinite, because some rows are predicted perfectly"
        if understated and self.unmeasured_reason:
            return self.unmeasured_reason
        if understated:
            unit = "row" if self.n_clusters is None else "cluster"
            return (
                f"it depends on a single {unit} or on a few equal responses, whose residuals "
                "cannot show its variance"
            )
        return None if variance > 0 else "its estimated variance is not positive"


def combine_directions(directions: np.ndarray) -> np.ndarray:
    """A random combination of columns, on which a row depends if it does on any of them."""
    return directions @ np.random.default_rng(0).uniform(1, 2, directions.shape[1])


def _is_understated(unmeasured: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.square(unmeasured).sum(axis=1) > UNMEASURED_FRACTION * np.abs(variances)


def _depends_on(weights: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Which combinations change along any of the directions, by more than rounding error."""
    bound = np.abs(weights) @ np.abs(directions)
    return (np.abs(weights @ directions) > 1e-7 * bound).any(axis=1)
