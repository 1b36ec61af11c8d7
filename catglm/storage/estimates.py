"""The coefficients and their covariance as JSON."""

from typing import Any

import numpy as np

from catglm.estimation.coefficients import Coefficients
from catglm.families.family import Family
from catglm.grouping.coding import Coding
from catglm.storage.fields import Field, write_number
from catglm.storage.satterthwaite import read_satterthwaite, write_satterthwaite


def write_estimates(coefficients: Coefficients) -> dict[str, Any]:
    unmeasured = coefficients.unmeasured
    return {
        "names": coefficients.coding.names,
        "values": coefficients.coef.tolist(),
        "omitted": np.flatnonzero(coefficients.omitted).tolist(),
        "covariance": [row[: i + 1].tolist() for i, row in enumerate(coefficients.cov)],
        "aliases": coefficients.aliases.T.tolist(),
        "divergent": coefficients.divergent.T.tolist(),
        "unmeasured": None if unmeasured is None else unmeasured.T.tolist(),
        "unmeasured_reason": coefficients.unmeasured_reason,
        "covariance_note": coefficients.covariance_note,
        "n_clusters": coefficients.n_clusters,
        "df_inference": write_number(coefficients.df_default),
        "satterthwaite": write_satterthwaite(coefficients),
        "use_t": bool(coefficients.use_t),
        "withheld": coefficients.withheld,
    }


def read_estimates(saved: Field, coding: Coding, family: Family) -> Coefficients:
    size = coding.layout.size
    saved["names"].read_list(size)
    coef = saved["values"].read_vector(size)
    rows = [row.read_vector(i + 1) for i, row in enumerate(saved["covariance"].read_list(size))]
    cov = np.zeros((size, size))
    for i, row in enumerate(rows):
        cov[i, : i + 1] = cov[: i + 1, i] = row
    omitted = np.zeros(size, dtype=bool)
    omitted[list(saved["omitted"].read_indices(size))] = True
    notes: dict[str, Any] = {
        name: saved[name].read_optional_string()
        for name in ("unmeasured_reason", "covariance_note")
        if name in saved.value
    }
    return Coefficients(
        coding,
        family,
        coef,
        cov,
        omitted,
        aliases=_read_directions(saved["aliases"], size),
        divergent=_read_directions(saved["divergent"], size),
        df_default=saved["df_inference"].read_number(),
        use_t=saved["use_t"].read_boolean(),
        withheld=saved["withheld"].read_optional_string(),
        unmeasured=None
        if saved["unmeasured"].is_null
        else _read_directions(saved["unmeasured"], size),
        n_clusters=None if saved["n_clusters"].is_null else saved["n_clusters"].read_count(),
        **notes,
        **read_satterthwaite(saved, size),
    )


def _read_directions(saved: Field, size: int) -> np.ndarray:
    directions = [direction.read_vector(size) for direction in saved.read_list()]
    return np.reshape(directions, (len(directions), size)).T
