"""A statsmodels family as functions of the linear predictor, with fast canonical cases."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from catglm.families.quasi import QuasiBinomial, QuasiLikelihood, QuasiPoisson

type Array = np.ndarray
# A floor for denominators and for arguments of logarithms.
MIN_POSITIVE = 1e-300
_VARIANCE_POWERS = {
    families.Gaussian: 0.0,
    families.Poisson: 1.0,
    families.Gamma: 2.0,
    families.InverseGaussian: 3.0,
}


class Derivatives(NamedTuple):
    """Each row's score and expected information with respect to the linear predictor."""

    score: Array
    information: Array


class Family:
    """Any family with any link.

    `compute_loss` is the unit deviance less `compute_saturated_term`, a term in the response alone.
    `estimated_parameter` is the key of `parameters` that each fit estimates, or None.
    """

    is_least_squares = False
    is_canonical = False  # set only by the specialized classes

    def __init__(self, family: Any, is_estimated: bool = False) -> None:
        self.statsmodels_family, self.link, self.name = family, family.link, type(family).__name__
        self.is_binomial = isinstance(family, families.Binomial)
        self.is_gaussian = isinstance(family, families.Gaussian)
        self.is_quasi = isinstance(family, QuasiLikelihood)
        self.has_fixed_scale = not self.is_quasi and isinstance(
            family, (families.Binomial, families.Poisson, families.NegativeBinomial)
        )
        self.has_log_link = isinstance(family.link, links.Log)
        # The p of variance = mean**p, or None if the variance has another form.
        self.variance_power: float | None = next(
            (
                power
                for family_type, power in _VARIANCE_POWERS.items()
                if isinstance(family, family_type)
            ),
            getattr(family, "var_power", None),
        )
        self.requires_positive_response = (self.variance_power or 0) >= 2
        self._link_power = family.link.power if isinstance(family.link, links.Power) else 0.0
        self.parameters: dict[str, float] = {}
        if isinstance(family, families.NegativeBinomial):
            self.parameters["alpha"] = family.alpha
        elif isinstance(family, families.Tweedie):
            self.parameters["power"] = family.var_power
        self.estimated_parameter = next(iter(self.parameters), None) if is_estimated else None

    def replace_parameter(self, value: float) -> Family:
        """The family with its `estimated_parameter` at `value`."""
        keyword = "alpha" if self.estimated_parameter == "alpha" else "var_power"
        family = type(self.statsmodels_family)(self.link, check_link=False, **{keyword: value})
        return build_family(family, is_estimated=True)

    def compute_mean(self, eta: Array) -> Array:
        return self.link.inverse(eta)

    def compute_mean_derivative(self, eta: Array) -> Array:
        """The derivative of the mean in the linear predictor."""
        return self.link.inverse_deriv(eta)

    def compute_variance(self, mean: Array) -> Array:
        return self.statsmodels_family.variance(mean)

    def compute_derivatives(self, y: Array, eta: Array) -> Derivatives:
        """Each row's score and expected information in `eta`, at unit weight and scale."""
        mean, slope = self.compute_mean(eta), self.compute_mean_derivative(eta)
        ratio = slope / np.maximum(self.compute_variance(mean), MIN_POSITIVE)
        return Derivatives((y - mean) * ratio, slope * ratio)

    def compute_loss(self, y: Array, eta: Array) -> Array:
        """Infinite where the mean leaves the family's range."""
        mean = self.compute_mean(eta)
        valid = np.isfinite(mean)
        if self.is_binomial:
            valid &= (mean >= 0) & (mean <= 1)
        elif not self.is_gaussian:
            valid &= mean > 0
        if self._link_power == -1 and self.is_gaussian:
            valid &= eta * y.mean() > 0  # the opposite sign has spurious optima
        elif abs(self._link_power) not in (0, 1):
            valid &= eta > 0  # an even power would map negative values back into range
        # The public `resid_dev` clips and takes a signed root, and `deviance` sums over rows.
        return np.where(valid, self.statsmodels_family._resid_dev(y, mean), np.inf)

    def compute_saturated_term(self, y: Array) -> Array:
        return np.zeros_like(y)

    def is_at_infinite_bound(self, y: Array) -> Array:
        """The responses that an infinite linear predictor fits exactly."""
        return (y == 0) | (y == 1) if self.is_binomial else y == 0

    def is_at_finite_bound(self, y: Array) -> Array:
        """The responses that a finite linear predictor fits exactly, at a bound of its range."""
        link = self.link
        if not self.is_gaussian and self._link_power > 0:
            return self.is_at_infinite_bound(y)
        if self.is_binomial and isinstance(link, (links.Log, links.LogC)):
            return y == int(self.has_log_link)
        return np.zeros(len(y), dtype=bool)


class _LogitFamily(Family):
    is_canonical = True

    def compute_mean(self, eta: Array) -> Array:
        return 1.0 / (1.0 + np.exp(-np.maximum(eta, -700.0)))

    def compute_mean_derivative(self, eta: Array) -> Array:
        tail = np.exp(-np.abs(eta))
        return tail / (1.0 + tail) ** 2

    def compute_derivatives(self, y: Array, eta: Array) -> Derivatives:
        mean = self.compute_mean(eta)
        return Derivatives(y - mean, mean * (1.0 - mean))

    def compute_loss(self, y: Array, eta: Array) -> Array:
        return 2.0 * (np.log(1.0 + np.exp(-np.abs(eta))) + np.maximum(eta, 0.0) - y * eta)

    def compute_saturated_term(self, y: Array) -> Array:
        term = np.zeros_like(y)
        is_interior = (y > 0) & (y < 1)
        term[is_interior] = -2.0 * (
            special.entr(y[is_interior]) + special.entr(1.0 - y[is_interior])
        )
        return term


class _ProbitFamily(Family):
    def compute_mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def compute_mean_derivative(self, eta: Array) -> Array:
        return np.exp(-0.5 * eta**2) / np.sqrt(2.0 * np.pi)


class _LogPoissonFamily(Family):
    is_canonical = True

    def compute_derivatives(self, y: Array, eta: Array) -> Derivatives:
        mean = np.exp(eta)
        return Derivatives(y - mean, mean)

    def compute_loss(self, y: Array, eta: Array) -> Array:
        return 2.0 * (np.exp(eta) - y * eta)

    def compute_saturated_term(self, y: Array) -> Array:
        return 2.0 * (special.xlogy(y, y) - y)


class _LogNegativeBinomialFamily(Family):
    def compute_derivatives(self, y: Array, eta: Array) -> Derivatives:
        mean = np.exp(eta)
        ratio = 1.0 / (1.0 + self.parameters["alpha"] * mean)
        return Derivatives((y - mean) * ratio, mean * ratio)

    def compute_loss(self, y: Array, eta: Array) -> Array:
        alpha = self.parameters["alpha"]  # log1p keeps the precision as alpha approaches zero
        return 2.0 * ((y + 1.0 / alpha) * np.log1p(alpha * np.exp(eta)) - y * eta)

    def compute_saturated_term(self, y: Array) -> Array:
        alpha = self.parameters["alpha"]
        return 2.0 * (special.xlogy(y, y) - (y + 1.0 / alpha) * np.log1p(alpha * y))


class _LeastSquaresFamily(Family):
    is_least_squares = is_canonical = True

    def compute_mean(self, eta: Array) -> Array:
        return eta

    def compute_derivatives(self, y: Array, eta: Array) -> Derivatives:
        return Derivatives(y - eta, np.ones_like(eta))

    def compute_loss(self, y: Array, eta: Array) -> Array:
        return (y - eta) ** 2


_SPECIALIZED_FAMILIES = {
    (families.Binomial, links.Logit): _LogitFamily,
    (families.Binomial, links.Probit): _ProbitFamily,
    (families.Poisson, links.Log): _LogPoissonFamily,
    (QuasiBinomial, links.Logit): _LogitFamily,
    (QuasiPoisson, links.Log): _LogPoissonFamily,
    (families.NegativeBinomial, links.Log): _LogNegativeBinomialFamily,
    (families.Gaussian, links.Identity): _LeastSquaresFamily,
}


def build_family(family: Any, is_estimated: bool = False) -> Family:
    """The fastest `Family` for a statsmodels family. `is_estimated` frees its alpha or power."""
    family_class = _SPECIALIZED_FAMILIES.get((type(family), type(family.link)), Family)
    return family_class(family, is_estimated)
