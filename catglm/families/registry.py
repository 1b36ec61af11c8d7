"""The families by name."""

import copy
import math
from typing import Any

from statsmodels.genmod import families

from catglm.errors import CatglmError, suggest_name
from catglm.families.quasi import QuasiBinomial, QuasiPoisson

_FAMILY_FACTORIES = {
    "gaussian": families.Gaussian,
    "binomial": families.Binomial,
    "poisson": families.Poisson,
    "gamma": families.Gamma,
    "inverse_gaussian": families.InverseGaussian,
    "quasipoisson": QuasiPoisson,
    "quasibinomial": QuasiBinomial,
    # Starting values, where the parameter is estimated.
    "negative_binomial": lambda: families.NegativeBinomial(alpha=1.0),
    "tweedie": lambda: families.Tweedie(var_power=1.5),
}


def is_parameter_estimated(family: Any) -> bool:
    """Whether the argument `family` leaves alpha or the power free; an instance fixes them."""
    return not isinstance(family, families.Family)


def resolve_family(family: Any) -> Any:
    """A new statsmodels family instance, from a name, a family or its class."""
    if isinstance(family, type) and issubclass(family, families.Family):
        family = family.__name__
    if isinstance(family, families.Family):
        family_copy = copy.deepcopy(family)
        if isinstance(family_copy, families.Binomial):
            family_copy.n = 1  # statsmodels leaves the trials of an earlier fit here
        if (
            isinstance(family_copy, families.NegativeBinomial)
            and not 0 < family_copy.alpha < math.inf
        ):
            raise CatglmError(
                f"The negative binomial needs an alpha above zero, not {family_copy.alpha!r}. "
                "For no overdispersion, use the Poisson family."
            )
        return family_copy
    normalized_name = "".join(filter(str.isalpha, str(family).lower()))
    for name, create_family in _FAMILY_FACTORIES.items():
        if normalized_name == name.replace("_", ""):
            return create_family()
    raise CatglmError(
        f"family={family!r} is not known. {suggest_name(family, _FAMILY_FACTORIES)} "
        "A statsmodels family, such as sm.families.Gamma(sm.families.links.Log()), also works."
    )
