"""A family and its link as JSON."""

from typing import Any

import numpy as np
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

from catglm.errors import CatglmError
from catglm.families.family import Family, build_family
from catglm.families.quasi import QuasiBinomial, QuasiPoisson
from catglm.storage.fields import Field

# Each class with the names of its parameters.
_FAMILIES: dict[str, tuple[Any, tuple[str, ...]]] = {
    "gaussian": (families.Gaussian, ()),
    "binomial": (families.Binomial, ()),
    "poisson": (families.Poisson, ()),
    "quasipoisson": (QuasiPoisson, ()),
    "quasibinomial": (QuasiBinomial, ()),
    "gamma": (families.Gamma, ()),
    "inverse_gaussian": (families.InverseGaussian, ()),
    "negative_binomial": (families.NegativeBinomial, ("alpha",)),
    "tweedie": (families.Tweedie, ("var_power", "eql")),
}
_LINKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "identity": (links.Identity, ()),
    "log": (links.Log, ()),
    "logc": (links.LogC, ()),
    "logit": (links.Logit, ()),
    "probit": (links.Probit, ()),
    "cauchy": (links.Cauchy, ()),
    "cloglog": (links.CLogLog, ()),
    "loglog": (links.LogLog, ()),
    "sqrt": (links.Sqrt, ()),
    "inverse_power": (links.InversePower, ()),
    "inverse_squared": (links.InverseSquared, ()),
    "power": (links.Power, ("power",)),
    "negative_binomial": (links.NegativeBinomial, ("alpha",)),
    "cdf": (links.CDFLink, ()),
}
_DISTRIBUTIONS = {name: v for name, v in vars(stats).items() if isinstance(v, stats.rv_continuous)}


def write_family(family: Family) -> dict[str, Any]:
    link = _write_instance(family.link, _LINKS)
    if link["name"] == "cdf":
        link |= _write_distribution(family.link.dbn)
    estimated = {"estimated": True} if family.estimated_parameter else {}
    return {**_write_instance(family.statsmodels_family, _FAMILIES), **estimated, "link": link}


def read_family(saved: Field) -> Family:
    extra = {}
    if saved["link"]["name"].value == "cdf":
        distribution = _DISTRIBUTIONS[saved["link"]["distribution"].read_choice(_DISTRIBUTIONS)]
        arguments = [entry.read_number() for entry in saved["link"]["arguments"].read_list()]
        keywords = {
            key: v.read_number() for key, v in saved["link"]["keywords"].read_object().items()
        }
        extra["dbn"] = distribution(*arguments, **keywords)
    link = _read_instance(saved["link"], _LINKS, **extra)
    family = _read_instance(saved, _FAMILIES, link=link, check_link=False)
    return build_family(
        family, "estimated" in saved.read_object() and saved["estimated"].read_boolean()
    )


def _write_instance(
    instance: Any, registry: dict[str, tuple[Any, tuple[str, ...]]]
) -> dict[str, Any]:
    cls = type(instance)
    if cls.__module__ == links.__name__ and cls.__name__.islower():
        cls = cls.__bases__[0]  # statsmodels' older spelling, such as links.log
    for name, (standard, parameters) in registry.items():
        if cls is standard:
            return {"name": name} | {
                key: np.asarray(getattr(instance, key)).item() for key in parameters
            }
    raise _build_custom_class_error(cls.__name__)


def _read_instance(
    saved: Field, registry: dict[str, tuple[Any, tuple[str, ...]]], **arguments: Any
) -> Any:
    cls, parameters = registry[saved["name"].read_choice(registry)]
    for key in parameters:
        arguments[key] = saved[key].read_boolean() if key == "eql" else saved[key].read_number()
    return cls(**arguments)


def _write_distribution(frozen: Any) -> dict[str, Any]:
    distribution = getattr(frozen, "dist", frozen)  # a frozen one holds its parameters too
    name = getattr(distribution, "name", "")
    if type(distribution) is not type(_DISTRIBUTIONS.get(name)):
        raise _build_custom_class_error(type(distribution).__name__)
    return {
        "distribution": name,
        "arguments": [float(value) for value in getattr(frozen, "args", ())],
        "keywords": {key: float(value) for key, value in getattr(frozen, "kwds", {}).items()},
    }


def _build_custom_class_error(name: str) -> CatglmError:
    return CatglmError(
        f"{name} is not one of statsmodels' families and links, and a file holds no code. "
        "Use a standard one, or pickle the results."
    )
