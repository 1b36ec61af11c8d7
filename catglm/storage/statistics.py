"""The statistics, provenance and history of a `FitRecord` as JSON."""

from typing import Any

import pandas as pd

from catglm.estimation.coefficients import Coefficients
from catglm.record import FitRecord, FitStatistics, Provenance
from catglm.record.comparison import OnehotComparison
from catglm.record.groups import GroupStatistics
from catglm.storage.fields import Field, write_dataclass, write_number
from catglm.storage.fixed_effects import read_dummy_estimates, read_effect_estimates

_STEP_KEYS = ("df", "deviance", "resid_df", "resid_deviance", "value")


def write_statistics(record: FitRecord) -> dict[str, Any]:
    return {
        "fit": write_dataclass(record.statistics),
        "provenance": write_dataclass(record.provenance),
        "groups": [write_dataclass(group) for group in record.groups],
        "against_onehot": write_dataclass(record.comparison),
    }


def read_record(document: Field, coefficients: Coefficients) -> FitRecord:
    saved = document["statistics"]
    for name in ("rsquared", "rsquared_adj") if coefficients.family.is_least_squares else ():
        saved["fit"][name].read_number()
    group_count = sum(grouping.n_groups for grouping in coefficients.coding.groupings.values())
    return FitRecord(
        coefficients,
        saved["fit"].read_as(FitStatistics),
        saved["provenance"].read_as(Provenance),
        [group.read_as(GroupStatistics) for group in saved["groups"].read_list(group_count)],
        saved["against_onehot"].read_as(OnehotComparison),
        _read_history(document["history"]),
        read_effect_estimates(document, coefficients.coding.spec),
        read_dummy_estimates(document, coefficients.coding),
    )


def write_history(history: pd.DataFrame | None) -> dict[str, Any] | None:
    """The trace of stepwise selection, whose last column is named for its criterion."""
    if history is None:
        return None
    steps = [
        {"move": move, **dict(zip(_STEP_KEYS, map(write_number, values), strict=True))}
        for move, *values in history.itertuples(index=False)
    ]
    return {"criterion": history.columns[-1], "steps": steps}


def _read_history(saved: Field) -> pd.DataFrame | None:
    if saved.is_null:
        return None
    steps = [
        (step["move"].read_string(), *(step[name].read_number() for name in _STEP_KEYS))
        for step in saved["steps"].read_list()
    ]
    criterion = saved["criterion"].read_choice(("AIC", "BIC"))
    return pd.DataFrame(
        steps, columns=["Step", "Df", "Deviance", "Resid. Df", "Resid. Dev", criterion]
    )
