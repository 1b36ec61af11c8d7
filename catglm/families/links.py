"""The links by name."""

from typing import Any

from statsmodels.genmod.families import links

from catglm.errors import CatglmError, format_values, suggest_name

_LINK_TYPES = {
    "identity": links.Identity,
    "log": links.Log,
    "logit": links.Logit,
    "probit": links.Probit,
    "cloglog": links.CLogLog,
    "loglog": links.LogLog,
    "cauchit": links.Cauchy,
    "sqrt": links.Sqrt,
    "inverse": links.InversePower,
    "inverse_squared": links.InverseSquared,
}
# The names of R and statsmodels that differ from those above.
_ALIASES = {"cauchy": "cauchit", "inverse_power": "inverse", "1/mu^2": "inverse_squared"}


def set_link(family: Any, link: Any) -> None:
    """Set the link of a statsmodels family, from a name or a statsmodels link."""
    resolved = link
    if not isinstance(link, links.Link):
        name = _ALIASES.get(str(link).lower(), str(link).lower())
        if name not in _LINK_TYPES:
            raise CatglmError(f"link={link!r} is not known. {suggest_name(link, _LINK_TYPES)}")
        resolved = _LINK_TYPES[name]()
    valid_types = tuple(family.links)
    if not isinstance(resolved, valid_types):
        names = [name for name, cls in _LINK_TYPES.items() if issubclass(cls, valid_types)]
        raise CatglmError(
            f"link={link!r} does not apply to the {type(family).__name__} family. "
            f"Use one of {format_values(names, len(names))}."
        )
    family.link = resolved
