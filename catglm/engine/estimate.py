"""The maximum-likelihood fit that is reported: aliased columns omitted, infinite ones found."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import linalg

from catglm.engine.absorption import fit_with_effects
from catglm.engine.design import Design
from catglm.engine.irls import fit_irls
from catglm.engine.layout import Layout
from catglm.engine.linalg import (
    ALIAS_TOLERANCE,
    compute_residual_fractions,
    find_independent_columns,
    find_null_directions,
    invert_positive,
    orthonormalize_columns,
)
from catglm.engine.sample import Sample
from catglm.engine.within import Projection
from catglm.families.family import Array, Derivatives

# Normal equations lose too many digits on a numeric column with a smaller residual fraction.
_MIN_NUMERIC_RESIDUAL = 1e-6
_MAX_DENSE_ENTRIES = 100_000_000
# Above this variance inflation factor, inverting the information leaves under seven digits.
_MAX_VARIANCE_INFLATION = 1e9
# Under this weighted residual fraction, Newton's steps are mostly rounding error.
_MIN_WEIGHTED_RESIDUAL = 1e-13


@dataclass(frozen=True, eq=False)
class Basis:
    """A full-rank *working* design that spans a layout's columns.

    It holds the columns `kept`, or those times `rotation` where they are badly conditioned.
    `aliases` has a column for each direction of the coefficients that the rows do not identify.
    Under absorbed effects, `design` has the residuals of those columns from `projection`.
    """

    design: Design
    kept: Array
    aliases: Array
    rotation: Array | None = None
    projection: Projection | None = None

    @classmethod
    def from_layout(cls, layout: Layout, sample: Sample) -> Basis:
        design, projection = Design.build(layout, sample.x), None
        if sample.absorbed is not None:
            projection = Projection(sample.absorbed, sample.weights)
            design = projection.project_design(design)
        gram = design.compute_gram(sample.support)
        fractions = compute_residual_fractions(gram)
        numeric = layout.repeat_by_column([bool(b.numerics) for b in layout.blocks]).astype(bool)
        is_ill_conditioned = numeric & (fractions < _MIN_NUMERIC_RESIDUAL) & (gram.diagonal() > 0)
        if not is_ill_conditioned.any() or design.n_rows * design.size > _MAX_DENSE_ENTRIES:
            kept = np.flatnonzero(fractions > ALIAS_TOLERANCE)
            aliases = find_null_directions(gram, kept)
            return cls(design.select_columns(kept), kept, aliases, None, projection)
        kept, orthonormal, triangle = orthonormalize_columns(design.to_array())
        rotation = linalg.solve_triangular(triangle[:, kept], np.eye(len(kept)))
        working = Design.from_array(np.ascontiguousarray(orthonormal.T))
        return cls(working, kept, find_null_directions(gram, kept), rotation, projection)

    def transform_design(self, design: Design) -> Design:
        """The working design for other rows of the same layout, without any projection."""
        kept = design.select_columns(self.kept)
        return kept if self.rotation is None else Design.from_array(kept.matvec(self.rotation.T))

    def expand_coefficients(self, working: Array) -> Array:
        """Working coefficients (the first axis) as the layout's, with zeros for omitted columns."""
        expanded = np.zeros((len(self.aliases), *working.shape[1:]))
        expanded[self.kept] = working if self.rotation is None else self.rotation @ working
        return expanded

    def expand_covariance(self, working: Array) -> Array:
        return self.expand_coefficients(self.expand_coefficients(working).T)


@dataclass(frozen=True, eq=False)
class Estimate:
    """A fitted layout. Vectors and matrices are in the working basis unless they say otherwise."""

    layout: Layout
    sample: Sample
    basis: Basis
    working_coef: Array
    converged: bool
    n_iter: int
    separated: Array | None = None  # rows fitted exactly by infinite coefficients
    absorbed_predictor: Array | None = None  # `eta` less the offset and the working design's part

    def __post_init__(self) -> None:
        # Rows that are extreme only through a large predictor leave every coefficient finite.
        # Infinite absorbed effects do so too, but their rows stay separated.
        is_checked = self.separated is not None and self.sample.absorbed is None
        if is_checked and len(self._identified_subspace[0]) == self.rank:
            object.__setattr__(self, "separated", None)

    @property
    def rank(self) -> int:
        return len(self.basis.kept)

    @property
    def parameter_count(self) -> int:
        """The estimable coefficients and the absorbed effects."""
        return self.rank + self.sample.absorbed_df

    @property
    def df_resid(self) -> float:
        return self.sample.n_obs - self.parameter_count

    @cached_property
    def scale(self) -> float:
        """1 if the family fixes the dispersion, or else Pearson's estimate."""
        if self.sample.family.has_fixed_scale:
            return 1.0
        if self.df_resid <= 0:
            return np.nan
        return self.sample.compute_pearson_chi2(self.eta) / self.df_resid

    @property
    def has_negligible_weights(self) -> bool:
        """Whether a coefficient is identified only by rows of numerically negligible weight."""
        weights = self.sample.weights
        if weights[weights > 0].min() > 1e-6 * weights.max():  # avoids the Gram matrix
            return False
        fractions = compute_residual_fractions(self.basis.design.compute_gram(weights))
        return bool((fractions < _MIN_WEIGHTED_RESIDUAL).any())

    def build_layout_design(self) -> Design:
        """Every column of the layout, omitted ones too, projected as the working design is."""
        design, projection = Design.build(self.layout, self.sample.x), self.basis.projection
        return design if projection is None else projection.project_design(design)

    @cached_property
    def coef(self) -> Array:
        """One coefficient for each column of the layout; zero where omitted."""
        return self.basis.expand_coefficients(self.working_coef)

    @cached_property
    def eta(self) -> Array:
        eta = self.sample.add_offset(self.basis.design.matvec(self.working_coef))
        return eta if self.absorbed_predictor is None else eta + self.absorbed_predictor

    @cached_property
    def deviance(self) -> float:
        return max(float(self.sample.compute_deviance(self.eta)), 0.0)

    @cached_property
    def derivatives(self) -> Derivatives:
        """Each row's weighted score and information; zero in separated rows."""
        derivatives = self.sample.compute_derivatives(self.eta)
        if self.separated is None:
            return derivatives
        return Derivatives(*(values * ~self.separated for values in derivatives))

    @cached_property
    def bread(self) -> Array:
        """The inverse information at unit scale; a generalised inverse under separation."""
        information = self.basis.design.compute_gram(self.derivatives.information)
        if self.separated is None:
            return self._invert_information(information, np.arange(self.rank))
        finite = np.ix_(self._identified_subspace[0], self._identified_subspace[0])
        bread = np.zeros_like(information)
        bread[finite] = self._invert_information(information[finite], self._identified_subspace[0])
        return bread

    def _invert_information(self, information: Array, columns: Array) -> Array:
        inverse, design = invert_positive(information), self.basis.design
        inflated = inverse.diagonal() * information.diagonal() > _MAX_VARIANCE_INFLATION
        if not inflated.any() or design.n_rows * design.size > _MAX_DENSE_ENTRIES:
            return inverse
        # Very unequal row weights lose precision in the information's sums, but not in a QR.
        rows = design.to_array()[:, columns] * np.sqrt(self.derivatives.information)[:, None]
        root, singular = linalg.lapack.dtrtri(np.linalg.qr(rows, mode="r"))
        return inverse if singular else root @ root.T

    @cached_property
    def divergent(self) -> Array:
        """Directions (columns) of the layout's coefficients that only separated rows identify."""
        if self.separated is None:
            return np.zeros((self.layout.size, 0))
        return self._identified_subspace[1]

    @cached_property
    def _identified_subspace(self) -> tuple[Array, Array]:
        """The working columns that the other rows identify, and the directions that they do not."""
        assert self.separated is not None
        unseparated_support = self.sample.support * ~self.separated
        gram = self.basis.design.compute_gram(unseparated_support)
        if self.basis.rotation is None:
            finite = find_independent_columns(gram)
            return finite, self.basis.expand_coefficients(find_null_directions(gram, finite))
        # Rotation leaves rounding noise where a column was exactly zero.
        is_negligible = gram.diagonal() < 1e-16
        gram[is_negligible], gram[:, is_negligible] = 0.0, 0.0
        finite = find_independent_columns(gram)
        directions = self.basis.expand_coefficients(find_null_directions(gram, finite))
        design = Design.build(self.layout, self.sample.x)
        norms = np.sqrt(design.compute_gram(self.sample.support).diagonal())
        sizes = np.abs(directions) * norms[:, None]
        return finite, np.where(sizes > 1e-6 * sizes.max(axis=0, initial=0), directions, 0.0)


def fit_estimate(layout: Layout, sample: Sample) -> Estimate:
    """Fit `layout` to `sample` by maximum likelihood."""
    estimate = fit_basis(layout, sample, Basis.from_layout(layout, sample))
    # At a finite bound the information is infinite: IRLS stops, but no standard error is valid.
    at_bound = sample.family.is_at_finite_bound(sample.y)
    if at_bound.any():
        distance = np.abs(sample.family.compute_mean(estimate.eta[at_bound]) - sample.y[at_bound])
        if not (distance.min() > 1e-6 * sample.mean_response and np.isfinite(estimate.deviance)):
            return replace(estimate, converged=False)
    return estimate


def fit_basis(
    layout: Layout, sample: Sample, basis: Basis, start: Array | None = None, max_iter: int = 300
) -> Estimate:
    """Fit the columns of `basis`, and any absorbed effects, which make `start` unused."""
    if sample.absorbed is None:
        fit = fit_irls(basis.design, sample, start=start, max_iter=max_iter)
        return Estimate(layout, sample, basis, fit.coef, fit.converged, fit.n_iter, fit.separated)
    projection = basis.projection
    if sample.family.is_least_squares and projection and projection.weights is sample.weights:
        response = sample.y if sample.offset is None else sample.y - sample.offset
        predictor = projection.compute_fitted(response)
        rhs = basis.design.rmatvec(sample.weights * (response - predictor))
        coef = basis.design.solve(sample.weights, np.zeros(len(rhs)), rhs)[0]
        return Estimate(layout, sample, basis, coef, True, 1, None, predictor)
    fit, linear = fit_with_effects(basis.design, sample, max_iter=max_iter)
    estimate = Estimate(layout, sample, basis, fit.coef, fit.converged, fit.n_iter)
    return _reproject_basis(estimate, linear, fit.separated)


def refit_effects(estimate: Estimate) -> Estimate:
    """`estimate` with the absorbed effects, if any, that fit best given its coefficients."""
    sample = estimate.sample
    if sample.absorbed is None:
        return estimate
    linear = estimate.basis.design.matvec(estimate.working_coef)
    no_columns = Design.from_array(np.zeros((0, len(linear))))
    fit, effects = fit_with_effects(no_columns, replace(sample, offset=sample.add_offset(linear)))
    separated = fit.separated if estimate.separated is None else estimate.separated
    return _reproject_basis(estimate, linear + effects, separated)


def _reproject_basis(estimate: Estimate, linear: Array, separated: Array | None) -> Estimate:
    """Make the working design orthogonal to the absorbed effects at the predictor `linear`."""
    sample = estimate.sample
    assert sample.absorbed is not None
    weights = sample.compute_derivatives(sample.add_offset(linear)).information
    projection = Projection(sample.absorbed, weights if separated is None else weights * ~separated)
    design = projection.project_design(estimate.basis.design)
    return replace(
        estimate,
        basis=replace(estimate.basis, design=design, projection=projection),
        separated=separated,
        absorbed_predictor=linear - design.matvec(estimate.working_coef),
    )


def project_predictor(layout: Layout, sample: Sample, linear: Array) -> Estimate:
    """The coefficients of `layout` that give a linear predictor found by other means."""
    basis = Basis.from_layout(layout, sample)
    rhs = basis.design.rmatvec(sample.weights * linear)
    coef = basis.design.solve(sample.weights, np.zeros(len(rhs)), rhs)[0]
    return refit_effects(Estimate(layout, sample, basis, coef, True, 1))
