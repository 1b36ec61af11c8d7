"""The degrees of freedom of CR2 and CR3 as JSON."""

from typing import Any

import numpy as np

from catglm.covariance.satterthwaite import ClusterMoments, VarianceComponent
from catglm.estimation.coefficients import Coefficients
from catglm.storage.fields import Field

# Above this many numbers, only the coefficients' own degrees of freedom are saved.
_MAX_ENTRIES = 250_000


def write_satterthwaite(coefficients: Coefficients) -> dict[str, Any] | None:
    if not coefficients.has_contrast_df:
        return None
    components = coefficients.components
    moments = [component.moments for component in components if component.moments]
    entry_count = sum(m.loadings.size + m.factors.size for m in moments)
    # The moments of a cluster with one row would reveal that row's predictors.
    if entry_count > _MAX_ENTRIES or any(np.diff(m.starts).min() == 1 for m in moments):
        components = ()
    return {
        "df": coefficients.column_df.tolist(),
        "components": [_write_component(component) for component in components],
    }


def read_satterthwaite(estimates: Field, size: int) -> dict[str, Any]:
    """The fields of `Coefficients` that `write_satterthwaite` wrote to `estimates`."""
    if estimates.value.get("satterthwaite") is None:
        return {}
    saved = estimates["satterthwaite"]
    df = saved["df"].read_vector(size)
    saved["df"].require((df > 0).all(), "must hold positive numbers")
    components = tuple(_read_component(entry, size) for entry in saved["components"].read_list())
    return {"stored_df": df, "components": components}


def _write_component(component: VarianceComponent) -> dict[str, Any]:
    moments = component.moments and {
        "loadings": component.moments.loadings.tolist(),
        "factors": component.moments.factors.tolist(),
        "kernel": component.moments.kernel.tolist(),
        "sizes": np.diff(component.moments.starts).tolist(),
    }
    return {"covariance": component.cov.tolist(), "df": float(component.df), "moments": moments}


def _read_component(saved: Field, size: int) -> VarianceComponent:
    df, moments = saved["df"].read_number(), None
    saved["df"].require(df > 0, "must be positive")
    if not (entry := saved["moments"]).is_null:
        sizes = [count.read_count() for count in entry["sizes"].read_list()]
        rank = len(entry["kernel"].read_list())
        entry["sizes"].require(sum(sizes) > 0, "counts no rows")
        moments = ClusterMoments(
            _read_matrix(entry["loadings"], sum(sizes), size),
            _read_matrix(entry["factors"], sum(sizes), rank),
            _read_matrix(entry["kernel"], rank, rank),
            np.cumsum([0, *sizes]),
        )
    return VarianceComponent(_read_matrix(saved["covariance"], size, size), df, moments)


def _read_matrix(saved: Field, row_count: int, column_count: int) -> np.ndarray:
    rows = [row.read_vector(column_count) for row in saved.read_list(row_count)]
    return np.reshape(rows, (row_count, column_count))
