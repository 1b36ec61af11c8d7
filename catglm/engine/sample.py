"""The rows of a model as plain arrays."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from catglm.engine.codes import downcast_codes, is_nested
from catglm.families.family import MIN_POSITIVE, Array, Derivatives, Family

# Rows handled at a time, so that the working arrays stay in cache.
CHUNK_ROWS = 1 << 15
# With fewer residual degrees of freedom, overdispersion cannot be distinguished from effects.
MIN_DISPERSION_DF = 5


def iterate_chunks(n_rows: int, size: int = CHUNK_ROWS) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, n_rows, size))


class DesignProjection(Protocol):
    """A linear map that `Design.build` applies to every column; see `engine.within`."""

    def project_design(self, design: Any) -> Any: ...
    def take_rows(self, rows: Array) -> DesignProjection: ...


@dataclass(frozen=True, eq=False)
class AbsorbedFactors:
    """The codes of the factors whose effects are fitted, but are not columns of the design.

    The first `n_declared` are fixed effects of the formula; the others replace wide dummies.
    """

    codes: tuple[Array, ...]
    n_levels: tuple[int, ...]
    n_declared: int

    def take_rows(self, rows: Array) -> AbsorbedFactors:
        return replace(self, codes=tuple(codes.take(rows) for codes in self.codes))

    def append_factor(self, codes: Array, n_levels: int) -> AbsorbedFactors:
        return replace(self, codes=(*self.codes, codes), n_levels=(*self.n_levels, n_levels))

    def select_declared(self) -> AbsorbedFactors | None:
        count = self.n_declared
        return AbsorbedFactors(self.codes[:count], self.n_levels[:count], count) if count else None

    @cached_property
    def occupied_counts(self) -> list[int]:
        """The number of levels with rows in each factor."""
        return [np.count_nonzero(np.bincount(codes)) for codes in self.codes]

    def count_parameters(self, clusters: Collection[Array] = ()) -> int:
        """fixest's count: one reference for each further factor, whatever the connected sets.

        A declared factor that is nested in one of the `clusters` is left out.
        """
        return 1 + sum(
            count - 1
            for index, count in enumerate(self.occupied_counts)
            if index >= self.n_declared
            or not any(is_nested(self.codes[index], codes) for codes in clusters)
        )


@dataclass(frozen=True, eq=False)
class Predictors:
    """A code for each row and factor, and a (columns, rows) array for each numeric variable.

    `projection` is set only in searches, where it removes absorbed effects from each design.
    """

    n_rows: int
    codes: tuple[Array, ...]
    n_levels: tuple[int, ...]
    numerics: tuple[Array, ...]
    projection: DesignProjection | None = None

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.numerics)

    def find_first_rows(self, factor: int) -> Array:
        """The first row of each level, or `n_rows` if it has none."""
        first_rows = np.full(self.n_levels[factor], self.n_rows)
        start = 0
        while start < self.n_rows and first_rows.max() == self.n_rows:
            codes = self.codes[factor][start : 4 * start + 4096]
            np.minimum.at(first_rows, codes, np.arange(start, start + len(codes)))
            start += len(codes)
        return first_rows

    def take_rows(self, rows: Array) -> Predictors:
        codes = tuple(values.take(rows) for values in self.codes)
        numerics = tuple(values.take(rows, axis=1) for values in self.numerics)
        projection = self.projection and self.projection.take_rows(rows)
        return Predictors(len(rows), codes, self.n_levels, numerics, projection)

    def apply_groupings(self, maps: Mapping[int, Array | Sequence[int]]) -> Predictors:
        """Recode the factors in `maps`, each of which gives the group of every level."""
        codes, n_levels = list(self.codes), list(self.n_levels)
        for factor, group_of in maps.items():
            n_levels[factor] = int(np.max(group_of)) + 1
            codes[factor] = downcast_codes(group_of, n_levels[factor]).take(codes[factor])
        return replace(self, codes=tuple(codes), n_levels=tuple(n_levels))


@dataclass(frozen=True, eq=False)
class Sample:
    """Predictors with their response.

    `counts` are frequency weights and `precision` variance weights times binomial trials;
    None stands for ones, or for no offset. With `has_relative_weights`, `precision` may hold
    sampling weights, and its scale has no meaning. In a search the `absorbed` effects are part of
    the offset, and have used `absorbed_fraction` of the degrees of freedom.
    """

    family: Family
    x: Predictors
    y: Array
    offset: Array | None = None
    counts: Array | None = None
    precision: Array | None = None
    absorbed: AbsorbedFactors | None = None
    absorbed_fraction: float = 0.0
    has_relative_weights: bool = False

    @cached_property
    def weights(self) -> Array:
        if self.counts is not None and self.precision is not None:
            return self.counts * self.precision
        given = self.precision if self.counts is None else self.counts
        return np.ones(len(self.y)) if given is None else given

    @property
    def support(self) -> Array:
        """One for each row with weight. Ranks use these: unequal weights lose precision."""
        return (self.weights > 0).astype(float)

    @cached_property
    def n_obs(self) -> float:
        """Rows, each counted by its frequency weight."""
        return float(len(self.y) if self.counts is None else self.counts.sum())

    @property
    def absorbed_df(self) -> int:
        """The degrees of freedom that absorbed effects use."""
        if self.absorbed is not None:
            return self.absorbed.count_parameters()
        return round(self.absorbed_fraction * self.n_obs)

    @property
    def has_fixed_scale(self) -> bool:
        """Whether the family fixes the dispersion, and the scale of the weights has a meaning."""
        return self.family.has_fixed_scale and not self.has_relative_weights

    @cached_property
    def mean_weight(self) -> float:
        return float(self.weights.sum() / self.n_obs)

    @cached_property
    def is_binary(self) -> bool:
        """Whether the family is binomial and every response is 0 or 1."""
        return self.family.is_binomial and bool(self.family.is_at_infinite_bound(self.y).all())

    @property
    def allows_saturation(self) -> bool:
        """Whether the rows may be the cells of a table, and so each have a coefficient."""
        return self.precision is not None or (self.family.has_fixed_scale and not self.is_binary)

    def normalize_weights(self) -> Sample:
        """The sample with variance weights that average 1."""
        if self.precision is None:
            return self
        return replace(self, precision=self.precision / self.mean_weight)

    def convert_trial_counts(self) -> Sample:
        """The sample with one observation per row, if its frequency weights are binomial trials."""
        if self.counts is None or self.precision is not None or not self.family.is_binomial:
            return self
        successes = self.y * self.counts
        if self.is_binary or not np.allclose(successes, successes.round(), atol=0.01):
            return self
        return replace(self, counts=None, precision=self.counts)

    @cached_property
    def mean_response(self) -> float:
        return float(self.weights @ self.y / self.weights.sum())

    @cached_property
    def saturated_term(self) -> float:
        return float(self.weights @ self.family.compute_saturated_term(self.y))

    def take_rows(self, rows: Array, counts: Array | None = None) -> Sample:
        """The given rows, with new frequency weights if `counts` is given."""

        def take_values(values: Array | None) -> Array | None:
            return None if values is None else values.take(rows)

        counts = take_values(self.counts) if counts is None else counts
        x, y, offset = self.x.take_rows(rows), self.y.take(rows), take_values(self.offset)
        precision, absorbed = take_values(self.precision), self.absorbed
        absorbed = absorbed and absorbed.take_rows(rows)
        return replace(
            self, x=x, y=y, offset=offset, counts=counts, precision=precision, absorbed=absorbed
        )

    def apply_groupings(self, maps: Mapping[int, Array | Sequence[int]]) -> Sample:
        return replace(self, x=self.x.apply_groupings(maps))

    def add_offset(self, linear: Array) -> Array:
        return linear if self.offset is None else linear + self.offset

    def compute_deviance(self, eta: Array) -> Array:
        """The deviance at a linear predictor, or at each row of a stack of them."""
        total, eta = np.float64(self.saturated_term), self._broadcast_eta(eta)
        for rows in iterate_chunks(len(self.y)):
            losses = self.family.compute_loss(self.y[rows], eta[..., rows])
            total = total + losses @ self.weights[rows]
        return np.asarray(total)

    def compute_derivatives(self, eta: Array) -> Derivatives:
        """Each row's weighted score and information."""
        eta = self._broadcast_eta(eta)
        score, information = np.empty(len(self.y)), np.empty(len(self.y))
        for rows in iterate_chunks(len(self.y)):
            derivatives = self.family.compute_derivatives(self.y[rows], eta[rows])
            score[rows], information[rows] = derivatives
        if self.counts is None and self.precision is None:
            return Derivatives(score, information)
        return Derivatives(score * self.weights, information * self.weights)

    def _broadcast_eta(self, eta: Array) -> Array:
        """`eta`, or a constant repeated."""
        return np.full(len(self.y), np.ravel(eta)[0]) if np.size(eta) == 1 < len(self.y) else eta

    def compute_pearson_chi2(self, eta: Array) -> float:
        return float(self.weights @ self._compute_squared_residuals(eta))

    def _compute_squared_residuals(self, eta: Array) -> Array:
        """Squared Pearson residuals at unit weight."""
        mean = self.family.compute_mean(eta)
        variance = np.maximum(self.family.compute_variance(mean), MIN_POSITIVE)
        return (self.y - mean) ** 2 / variance

    def estimate_dispersion(
        self, eta: Array, n_columns: int, df_model: float | None = None
    ) -> float:
        """Pearson's estimate, for searches: overdispersed counts must not inflate test statistics.

        `df_model` is the effective degrees of freedom under a ridge; it defaults to `n_columns`.
        """
        family = self.family
        if self.is_binary and self.precision is None:
            return 1.0
        if (converted := self.convert_trial_counts()) is not self:
            return converted.estimate_dispersion(eta, n_columns, df_model)
        squares = self.weights * self._compute_squared_residuals(eta)
        chi2 = float(squares.sum())
        if self.has_relative_weights and self.precision is not None:
            # Unequal sampling weights inflate test statistics by Kish's design effect.
            chi2 = max(chi2, float(squares @ self.precision) / self.mean_weight)
        df_total = self.n_obs - self.absorbed_df
        estimate = chi2 / max(df_total - (df_model or n_columns), 1.0)
        if family.has_fixed_scale and (self.precision is not None or not family.is_binomial):
            if df_total - n_columns < MIN_DISPERSION_DF:
                return 1.0
            if not self.has_relative_weights:
                return max(estimate, 1.0)
        null_chi2 = self.compute_pearson_chi2(family.link(np.full(1, self.mean_response)))
        return max(estimate, 1e-10 * null_chi2 / self.n_obs, MIN_POSITIVE)

    def count_levels(self, factor: int) -> Array:
        """Observations in each level of a factor."""
        return np.bincount(self.x.codes[factor], self.counts, self.x.n_levels[factor])
