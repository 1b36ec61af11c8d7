"""Table columns from catglm, statsmodels and pyfixest results, and from marginal effects."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from catglm.errors import CatglmError
from catglm.record import FitRecord
from catglm.report.model_column import CoefficientEntry, ModelColumn, get_ratio_name, read_record
from catglm.report.name_parts import NamePart, build_variable_part, list_group_parts, parse_name

_STATSMODELS_STATISTICS = {
    **{name: name for name in ("nobs", "rsquared", "rsquared_adj", "aic", "bic", "llf")},
    **{"deviance": "deviance", "pseudo_rsquared": "prsquared"},
}
# pyfixest has no public accessors for these; its own table library reads the same attributes.
_PYFIXEST_STATISTICS = {
    **{"nobs": "_N", "rsquared": "_r2", "rsquared_adj": "_adj_r2", "rsquared_within": "_r2_within"},
    **{"llf": "_loglik", "deviance": "deviance", "pseudo_rsquared": "_pseudo_r2"},
}
_PYFIXEST_COV_TYPES = {"iid": "nonrobust", "hetero": "HC1", "CRV1": "cluster", "CRV3": "CR3"}
_PYFIXEST_RATIOS = {"fepois": "rate ratios", "feglm-logit": "odds ratios"}
_EFFECT_NAMES = {
    "dydx": "marginal effects",
    "eyex": "elasticities",
    "dyex": "semi-elasticities (dy/d log x)",
    "eydx": "semi-elasticities (d log y/dx)",
}


def build_column(results: Any, alpha: float) -> ModelColumn:
    """Build a column from fitted `results`, with ``1 - alpha`` intervals."""
    if isinstance(record := getattr(results, "record", None), FitRecord):
        return read_record(record, alpha, list_data_columns(results))
    if hasattr(results, "margeff_se"):
        return _read_margins(results, alpha)
    if hasattr(results, "_fixef"):
        return _read_pyfixest(results, alpha)
    required = ("params", "bse", "pvalues", "model")
    if not all(hasattr(results, name) for name in required) or np.ndim(results.params) != 1:
        hint = " Call its fit() first." if hasattr(results, "fit") else ""
        hint = " Pass its to_list()." if hasattr(results, "all_fitted_models") else hint
        raise CatglmError(
            "table() takes fitted catglm, statsmodels or pyfixest results with one equation, or "
            f"their get_margeff(), not {type(results).__name__}.{hint}"
        )
    return _read_statsmodels(results, alpha)


def list_data_columns(results: Any) -> list[Any]:
    """The columns of the frame that catglm's `results` were fitted on; none if they are loaded."""
    return list(results.fitted.context.frame.data.columns) if results.has_rows else []


def _read_margins(margins: Any, alpha: float) -> ModelColumn:
    column, frame = build_column(margins.results, alpha), margins.summary_frame(alpha)
    parts = {entry.name: entry.parts for entry in column.entries}
    if coding := column.coding:
        parts |= {name: (NamePart(name, name),) for name in coding.spec.columns}
        parts |= {v.label: (build_variable_part(v),) for v in coding.spec.numerics}
        groups = (part for grouping in coding.all_groupings for part in list_group_parts(grouping))
        parts |= {f"{part.label}[T.{part.group}]": (part,) for part in groups}
    values = frame.iloc[:, [0, 1, 3, 4, 5]].to_numpy(float).tolist()
    entries = [
        CoefficientEntry(name, parts.get(name) or parse_name(name), *row)
        for name, row in zip(frame.index, values, strict=True)
    ]
    reason = "the effect has no valid one"
    entries = [
        e._replace(withheld_reason=reason) if math.isnan(e.std_error) else e for e in entries
    ]
    at, name = margins.margeff_options["at"], _EFFECT_NAMES[margins.margeff_options["method"]]
    name = f"average {name}" if at == "overall" else f"{name} at {'the ' * (at != 'zero')}{at}"
    return replace(column, entries=entries, ratio_name=None, effect_name=name)


def _read_statsmodels(results: Any, alpha: float) -> ModelColumn:
    model = results.model
    names = getattr(results.params, "index", None)
    names = model.data.param_names if names is None else names
    data = getattr(model.data, "frame", None)
    values = [results.params, results.bse, results.pvalues, results.conf_int(alpha)]
    entries = _build_entries(names, np.column_stack(values), data)
    n_effects = len(names) - getattr(model, "k_extra", 0)
    entries[n_effects:] = [entry._replace(ancillary=True) for entry in entries[n_effects:]]
    statistics = _read_statistics(results, _STATSMODELS_STATISTICS)
    statistics["nobs"] = getattr(model, "wnobs", statistics.get("nobs", math.nan))
    cov_type, clusters = getattr(results, "cov_type", "nonrobust"), {}
    if cov_type == "cluster":
        # The arrays have no names, so each key is blank.
        counts = pd.DataFrame(np.asarray(results.cov_kwds["groups"])).nunique()
        clusters = {" " * index: count for index, count in enumerate(counts)}
    response = model.endog_names
    response = response if isinstance(response, str) else " + ".join(map(str, response))
    ratio_name = get_ratio_name(getattr(model, "family", model))
    columns = list(getattr(data, "columns", ()))
    return ModelColumn(
        response, entries, statistics, cov_type, clusters, ratio_name, (), None, columns
    )


def _read_pyfixest(fit: Any, alpha: float) -> ModelColumn:
    frame = fit.tidy(alpha=alpha)
    data: Any = getattr(fit, "_data", None)  # a lean fit has no data
    entries = _build_entries(frame.index, frame.iloc[:, [0, 1, 3, 4, 5]].to_numpy(float), data)
    clusters = {
        # Under two-way clustering `_G` repeats the smaller count.
        name: data[name].nunique() if name in getattr(data, "columns", ()) else count
        for name, count in zip(fit._clustervar or (), fit._G, strict=False)
    }
    effects = filter(None, (fit._fixef or "").replace(" ", "").split("+"))
    return ModelColumn(
        fit._depvar,
        entries,
        _read_statistics(fit, _PYFIXEST_STATISTICS),
        _PYFIXEST_COV_TYPES.get(fit._vcov_type_detail, fit._vcov_type_detail),
        clusters,
        _PYFIXEST_RATIOS.get(fit._method),
        [tuple(re.split("[:^]", effect)) for effect in effects],
        data_columns=list(getattr(data, "columns", ())),
    )


def _read_statistics(results: Any, attributes: dict[str, str]) -> dict[str, float]:
    statistics = {}
    for statistic, attribute in attributes.items():
        with suppress(AttributeError, NotImplementedError, TypeError):
            statistics[statistic] = float(getattr(results, attribute))
    return statistics


def _build_entries(names: Iterable[Any], values: np.ndarray, data: Any) -> list[CoefficientEntry]:
    """A factor's reference is the one level in `data` that no coefficient names."""
    name_parts = [(str(name), parse_name(str(name))) for name in names]
    levels = defaultdict[str, set[str]](set)
    for part in (part for _, parts in name_parts for part in parts if part.group):
        levels[part.variable].add(part.group)
    references = {}
    for variable in levels.keys() & set(data.columns if isinstance(data, pd.DataFrame) else ()):
        if len(others := set(map(str, data[variable].dropna().unique())) - levels[variable]) == 1:
            references[variable] = frozenset(others)

    def add_reference(part: NamePart) -> NamePart:
        if not part.group or part.variable not in references:
            return part
        reference, is_binary = references[part.variable], len(levels[part.variable]) == 1
        return replace(part, reference=reference, is_contrast=True, is_binary=is_binary)

    return [
        CoefficientEntry(name, tuple(map(add_reference, parts)), *row)
        for (name, parts), row in zip(name_parts, values.tolist(), strict=True)
    ]
