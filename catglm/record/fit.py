"""`FitRecord`. A field with a default, added to one of its parts, is saved and loaded."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from catglm.estimation.coefficients import Coefficients
from catglm.estimation.dummies import DummyEstimates
from catglm.estimation.fixed_effects import EffectEstimates
from catglm.grouping.coding import Coding
from catglm.record.comparison import JointTest, OnehotComparison
from catglm.record.groups import GroupStatistics, build_groups_table
from catglm.record.provenance import Provenance


@dataclass(frozen=True)
class FitStatistics:
    """Each field is computed by the `RecordBuilder` property of the same name."""

    nobs: float
    df_resid: float
    scale: float
    llf: float
    llnull: float
    deviance: float
    null_deviance: float
    pearson_chi2: float
    aic: float
    bic_llf: float
    cov_type: str
    n_clusters: dict[str, int]
    rsquared: float | None = None  # least squares only
    rsquared_adj: float | None = None
    rsquared_within: float | None = None  # least squares with fixed effects only
    n_fixed_effects: dict[str, int] = field(default_factory=dict)  # levels, by name
    is_bias_corrected: bool = False

    @property
    def pseudo_rsquared(self) -> float:
        """Cox and Snell's pseudo R-squared."""
        with np.errstate(all="ignore"):
            return float(1 - np.exp((self.llnull - self.llf) * 2 / self.nobs))


@dataclass(frozen=True, eq=False)
class FitRecord:
    """A fit without its rows. `history` is the trace of stepwise selection, if there was one."""

    coefficients: Coefficients
    statistics: FitStatistics
    provenance: Provenance
    groups: list[GroupStatistics]
    comparison: OnehotComparison
    history: pd.DataFrame | None
    effects: EffectEstimates | None = None
    dummies: DummyEstimates | None = None  # computed only for saving

    @property
    def groups_table(self) -> pd.DataFrame:
        wald_table = compute_wald_table(self.coefficients)
        return build_groups_table(self.coefficients.coding, self.groups, wald_table)

    @property
    def df_model(self) -> int:
        parameter_count = int(self.statistics.nobs - self.statistics.df_resid)
        return parameter_count - count_constants(self.coefficients.coding)

    @property
    def n_categorical(self) -> int:
        return count_categorical(self.coefficients, self.statistics.n_fixed_effects)

    @property
    def relative_complexity(self) -> float:
        """NaN if a loaded file does not hold it."""
        fraction = self.comparison.relative_complexity
        return np.nan if fraction is None else fraction

    @property
    def joint_test(self) -> JointTest | None:
        """The test of all groupings against one-hot; None if no levels were merged."""
        return self.comparison.summarize_test(self.coefficients.coding)


def count_constants(coding: Coding) -> int:
    """1 if the design spans a constant, else 0: statsmodels' ``k_constant``."""
    return int(any(not term.numerics for term in coding.active_terms))


def count_categorical(
    coefficients: Coefficients, level_counts: dict[str, int] | None = None
) -> int:
    """The estimable coefficients on categorical terms; with `level_counts`, absorbed ones too."""
    effects = coefficients.coding.spec.fixed_effects
    absorbed = sum(level_counts[e.name] - 1 for e in effects if level_counts and e.dummy_term)
    return int((coefficients.coding.layout.categorical & ~coefficients.omitted).sum()) + absorbed


def compute_wald_table(coefficients: Coefficients, alpha: float = 0.05) -> pd.DataFrame:
    """Each coefficient's estimate, error, test and ``1 - alpha`` interval; NaN where invalid."""
    variances = coefficients.reported_cov.diagonal()
    df = coefficients.column_df if coefficients.use_t else None
    return build_wald_table(coefficients.coding.names, coefficients.params, variances, df, alpha)


def build_wald_table(
    names: Any, params: np.ndarray, variances: np.ndarray, df: np.ndarray | None, alpha: float
) -> pd.DataFrame:
    """`compute_wald_table` for any estimates under t distributions, or the normal without `df`."""
    bse = np.sqrt(variances)
    distribution = stats.norm if df is None else stats.t(df)
    tvalues, half_width = params / bse, distribution.ppf(1 - alpha / 2) * bse
    columns = {"params": params, "bse": bse, "tvalues": tvalues}
    columns["pvalues"] = 2 * distribution.sf(np.abs(tvalues))
    columns |= {"lower": params - half_width, "upper": params + half_width}
    return pd.DataFrame(columns, names)
