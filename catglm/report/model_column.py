"""One model as a table column, and its construction from a `FitRecord`."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from statsmodels.genmod.families import Family

from catglm.estimation.coefficients import Coefficients
from catglm.grouping.coding import Coding
from catglm.record import FitRecord, compute_wald_table
from catglm.report.name_parts import NamePart, iterate_parts

_COUNT_MODELS = ("Poisson", "NegativeBinomial", "NegativeBinomialP", "GeneralizedPoisson")


class CoefficientEntry(NamedTuple):
    """A coefficient. An `ancillary` one, such as a dispersion, is never exponentiated."""

    name: str
    parts: tuple[NamePart, ...]
    coef: float
    std_error: float
    p_value: float
    lower: float
    upper: float
    infinite: bool = False
    withheld_reason: str | None = None
    ancillary: bool = False


@dataclass(frozen=True)
class ModelColumn:
    """`ratio_name` names the exponentiated coefficients; None if the link gives no ratios.

    `statistics` has only those that the model defines. `cluster_counts` is by column name, and
    each of `fixed_effects` has the columns of one absorbed effect. `effect_name` is set if the
    entries are marginal effects. `record` is None for the results of other libraries.
    """

    response: str
    entries: list[CoefficientEntry]
    statistics: dict[str, float]
    cov_type: str
    cluster_counts: dict[str, int]
    ratio_name: str | None
    fixed_effects: Sequence[tuple[str, ...]] = ()
    effect_name: str | None = None
    data_columns: Collection[Any] = ()
    record: FitRecord | None = None

    @property
    def coding(self) -> Coding | None:
        return self.record.coefficients.coding if self.record else None

    @property
    def event_suffix(self) -> str:
        """The suffix of the response's name, if the modelled class is not 1."""
        event = self.coding and self.coding.spec.response.event
        return "" if event is None or event == 1 else f" = {event}"


def list_entries(coefficients: Coefficients, alpha: float) -> list[CoefficientEntry]:
    coding, wald_table = coefficients.coding, compute_wald_table(coefficients, alpha)
    estimates = wald_table[["params", "bse", "pvalues", "lower", "upper"]].to_numpy().T.tolist()
    is_estimated = ~coefficients.omitted & ~coefficients.infinite
    reasons = [
        r if flag else None for r, flag in zip(coefficients.reasons, is_estimated, strict=True)
    ]
    fields = coding.names, iterate_parts(coding), *estimates, coefficients.infinite, reasons
    return [CoefficientEntry(*values) for values in zip(*fields, strict=True)]


def read_record(record: FitRecord, alpha: float, data_columns: Collection[Any]) -> ModelColumn:
    coefficients, fit, test = record.coefficients, record.statistics, record.joint_test
    statistics = {"nobs": fit.nobs, "aic": fit.aic, "bic": fit.bic_llf, "llf": fit.llf}
    statistics["deviance"], spec = fit.deviance, coefficients.coding.spec
    if spec.factors:
        statistics["n_categorical"] = record.n_categorical
        statistics["relative_complexity"] = record.relative_complexity
    if fit.rsquared is not None and fit.rsquared_adj is not None:
        statistics |= {"rsquared": fit.rsquared, "rsquared_adj": fit.rsquared_adj}
    else:
        statistics["pseudo_rsquared"] = 1 - fit.llf / (fit.llnull or math.nan)
    if fit.rsquared_within is not None:
        statistics["rsquared_within"] = fit.rsquared_within
    if test is not None and test.p_values:
        statistics["joint_test"] = test.preferred[1]
    return ModelColumn(
        spec.response.name,
        list_entries(coefficients, alpha),
        statistics,
        fit.cov_type,
        fit.n_clusters,
        get_ratio_name(coefficients.family.statsmodels_family),
        [tuple(s.column or s.text for s in effect.sources) for effect in spec.fixed_effects],
        data_columns=data_columns,
        record=record,
    )


def get_ratio_name(family: Any) -> str | None:
    """`family` is a statsmodels family, or a model that has none, such as ``Logit``."""
    # Compare names, because in statsmodels the probit and cloglog links inherit from the logit.
    family_name = type(family).__name__.removeprefix("Quasi")
    link = type(family.link).__name__.lower() if isinstance(family, Family) else None
    if link == "logit" or family_name == "Logit":
        return "odds ratios"
    if family_name in _COUNT_MODELS and link in ("log", None):
        return "rate ratios"
    if link == "log":
        return "risk ratios" if family_name == "Binomial" else "ratios of means"
    return None
