"""The covariance estimators by `cov_type`."""

from collections.abc import Mapping
from typing import Any

from catglm.covariance.adaptive import AdaptiveClusterCovariance
from catglm.covariance.bias_reduced import BiasReducedCovariance
from catglm.covariance.cluster import ClusterCovariance
from catglm.covariance.estimator import CovarianceEstimator
from catglm.covariance.hac import HacCovariance
from catglm.covariance.heteroskedastic import HeteroskedasticCovariance
from catglm.covariance.model_based import ModelBasedCovariance
from catglm.covariance.moderated import ModeratedCovariance
from catglm.covariance.stratified import StratifiedCovariance
from catglm.errors import CatglmError, require_choice, suggest_name
from catglm.formula.frame import ModelFrame

ESTIMATORS: dict[str, type[CovarianceEstimator]] = {
    "nonrobust": ModelBasedCovariance,
    "moderated": ModeratedCovariance,
    **dict.fromkeys(("HC0", "HC1", "HC2", "HC3"), HeteroskedasticCovariance),
    "cluster": AdaptiveClusterCovariance,
    "CR1": ClusterCovariance,
    **dict.fromkeys(("CR2", "CR3"), BiasReducedCovariance),
    "survey": StratifiedCovariance,
    "HAC": HacCovariance,
}


def build_estimator(
    frame: ModelFrame,
    cov_type: str | None,
    cov_kwds: Mapping[str, Any] | None,
    cluster: Any,
    strata: Any,
) -> CovarianceEstimator:
    """Validate the arguments of `Model.fit`; return their estimator on all rows of the data."""
    if cov_type is None:
        cov_type = _get_default_type(frame) if cluster is None else "cluster"
        cov_type = cov_type if strata is None else "survey"
    cov_type = {name.lower(): name for name in ESTIMATORS}.get(str(cov_type).lower(), cov_type)
    require_choice("cov_type", cov_type, ESTIMATORS)
    if not isinstance(cov_kwds or {}, Mapping):
        raise CatglmError("cov_kwds must be a dict, such as {'groups': 'firm'}.")
    estimator, keywords = ESTIMATORS[cov_type], dict(cov_kwds or {})
    for argument, keyword, value in (("cluster", "groups", cluster), ("strata", "strata", strata)):
        if value is None:
            continue
        if keyword in keywords:
            raise CatglmError(f"{argument}= and cov_kwds[{keyword!r}] are the same. Give one.")
        if keyword not in estimator.keywords:
            raise CatglmError(f"cov_type={cov_type!r} ignores {argument}=. Remove one of them.")
        keywords[keyword] = value
    for keyword in keywords.keys() - set(estimator.keywords):
        hint = suggest_name(keyword, estimator.keywords)
        hint = "Pass cov_type='cluster' with it." if keyword == "groups" else hint
        raise CatglmError(f"cov_type={cov_type!r} takes no {keyword!r} in cov_kwds. {hint}")
    return estimator.from_keywords(cov_type, keywords, frame.data)


def _get_default_type(frame: ModelFrame) -> str:
    if frame.options.sample_weights is not None:
        return "HC1"
    has_trials = frame.trials is not None and frame.trials.max() > 1
    can_be_overdispersed = has_trials or not frame.sample.is_binary
    is_moderated = frame.sample.family.has_fixed_scale and can_be_overdispersed
    return "moderated" if is_moderated else "nonrobust"
