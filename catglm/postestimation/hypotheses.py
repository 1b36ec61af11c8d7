"""Tests of linear hypotheses. An invalid test is NaN, with a warning and a `note`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg
from statsmodels.stats.contrast import ContrastResults, MultiCompResult, WaldTestResults
from statsmodels.stats.multitest import multipletests

from catglm.errors import CatglmError, emit_warning, format_values, suggest_name
from catglm.estimation.coefficients import NOT_ESTIMABLE, Coefficients
from catglm.postestimation.linear_constraints import build_unit_rows, read_constraints
from catglm.postestimation.size_corrections import is_size_controlled

# A requested joint test is withheld if its predicted size at the 5% level reaches this.
_MAX_WALD_SIZE = 0.15


def warn_withheld(labels: Iterable[str], reasons: Iterable[str | None], quantity: str) -> str:
    """Emit one warning for the `labels` that have a reason, and return its message."""
    by_reason: dict[str, list[str]] = {}
    for label, reason in zip(labels, reasons, strict=True):
        if reason:
            by_reason.setdefault(reason, []).append(label)
    note = " ".join(
        f"No {quantity} for {format_values(v, 4)}: {reason}." for reason, v in by_reason.items()
    )
    if note:
        emit_warning(note)
    return note


@dataclass(frozen=True, eq=False)
class HypothesisTester:
    """`compute_noise` is `compute_covariance_noise`, or None if the sample is not stored."""

    coefficients: Coefficients
    use_t: bool
    compute_noise: Callable[[np.ndarray], float] | None = None

    def t_test(self, constraints: Any, labels: list[str] | None = None) -> ContrastResults:
        fit = self.coefficients
        matrix, values = read_constraints(constraints, fit.coding.names)
        reasons = self._get_reasons(matrix)
        effect = np.where(
            [reason == NOT_ESTIMABLE for reason in reasons],
            np.nan,
            fit.compute_combinations(matrix),
        )
        variances = np.einsum("ij,ij->i", matrix @ fit.cov, matrix)
        errors = np.sqrt(np.where([reason is None for reason in reasons], variances, np.nan))
        statistic = (effect - values) / errors
        keywords = (
            {"t": statistic} if self.use_t else {"statistic": statistic, "distribution": "norm"}
        )
        df = fit.compute_df(matrix)
        test = ContrastResults(effect=effect, sd=errors, df_denom=df, **keywords)
        test.c_names = labels or test.c_names
        test.note = warn_withheld(test.c_names, reasons, "test")
        return test

    def wald_test(self, constraints: Any) -> ContrastResults:
        test, reason = self._test_jointly(
            *read_constraints(constraints, self.coefficients.coding.names)
        )
        test.note = f"No test: {reason}." if reason else ""
        if reason:
            emit_warning(test.note)
        return test

    def test_overall(self) -> ContrastResults:
        """The test that the predictions are constant, or zero if the model has no constant."""
        fit = self.coefficients
        layout, kept = fit.coding.layout, np.flatnonzero(~fit.omitted)
        matrix = build_unit_rows(kept, layout.size)
        for block, _, span in layout:
            if not block.numerics and not any(block.first):  # its columns sum to one
                indices = np.flatnonzero((kept >= span.start) & (kept < span.stop))
                matrix[indices] -= matrix[indices[0]]
                break
        return self._test_jointly(matrix, np.zeros(len(matrix)))[0]

    def wald_test_terms(
        self, skip_single: bool, extra: Iterable[tuple[str, Any]], combine: Iterable[str]
    ) -> WaldTestResults:
        coding = self.coefficients.coding
        terms = coding.term_columns
        columns = [(name, indices) for name, indices in terms.items() if len(indices) > skip_single]
        for pattern in [combine] if isinstance(combine, str) else combine:
            matches = [indices for name, indices in terms.items() if pattern in name]
            if not matches:
                raise CatglmError(
                    f"No term name contains {pattern!r}. {suggest_name(pattern, terms)}"
                )
            columns.append((pattern, np.concatenate(matches)))
        size = len(coding.names)
        tests = [self._test_jointly(build_unit_rows(c, size), np.zeros(len(c))) for _, c in columns]
        labels = [name for name, _ in columns]
        for name, constraints in extra:
            labels.append(name)
            tests.append(self._test_jointly(*read_constraints(constraints, coding.names)))
        table = pd.DataFrame(
            [
                (t.statistic, float(t.pvalue), t.df_num if self.use_t else t.df_denom)
                for t, _ in tests
            ],
            index=labels,
            columns=["statistic", "pvalue", "df_constraint"],
        )
        if self.use_t:
            table["df_denom"] = [test.df_denom for test, _ in tests]
        results = WaldTestResults(None, "F" if self.use_t else "chi2", None, table=table)
        results.note = warn_withheld(labels, [reason for _, reason in tests], "test")
        return results

    def test_pairwise(
        self, factor: str, methods: Any, alpha: float, labels: Any
    ) -> MultiCompResult:
        """The differences between all groups of a factor, with adjusted p-values."""
        coding = self.coefficients.coding
        index = coding.spec.get_factor_index(factor, "t_test_pairwise")
        groups = coding.all_groupings[index].labels
        encoding = np.zeros((len(groups), len(coding.names)))
        for column, (term, cell) in enumerate(coding.iterate_cells()):
            if term == ((index,), ()) and cell:
                encoding[cell[index], column] = 1.0
        if not encoding.any():
            raise CatglmError(f"{factor!r} has no main effect in this model, so no pairs to test.")
        if labels is not None and len(labels) != len(groups):
            raise CatglmError(f"factor_labels needs a label for each of {format_values(groups)}.")
        group_labels = groups if labels is None else labels
        first, second = np.array(list(combinations(range(len(groups)), 2))).T
        names = [f"{group_labels[j]}-{group_labels[i]}" for i, j in zip(first, second, strict=True)]
        contrasts = encoding[second] - encoding[first]
        test = self.t_test(contrasts, names)
        frame, p_values = test.summary_frame(alpha=alpha), np.atleast_1d(test.pvalue)
        valid = np.isfinite(p_values)
        for method in [methods] if isinstance(methods, str) else methods:
            adjusted = np.full(len(names), np.nan)
            if valid.any():
                adjusted[valid] = multipletests(p_values[valid], alpha, method)[1]
            frame[f"pvalue-{method}"], frame[f"reject-{method}"] = adjusted, adjusted <= alpha
        return MultiCompResult(frame, contrasts, factor, names, encoding)

    def _get_reasons(self, matrix: np.ndarray) -> list[str | None]:
        return self.coefficients.get_withheld_reasons(matrix, omitted_as_zero=True)

    def _test_jointly(
        self, matrix: np.ndarray, values: np.ndarray
    ) -> tuple[ContrastResults, str | None]:
        fit = self.coefficients
        # That an omitted coefficient is zero restricts nothing.
        is_active = matrix[:, ~fit.omitted].any(axis=1) | (values != 0)
        matrix, values = _drop_redundant(matrix[is_active], values[is_active])
        df, statistic = len(matrix), np.nan
        reason = next(filter(None, self._get_reasons(matrix)), None) if df else NOT_ESTIMABLE
        reason = reason or fit.check_restriction_count(df) or self._check_size(matrix)
        if not reason:
            cov = matrix @ fit.cov @ matrix.T
            errors = np.sqrt(cov.diagonal())
            variances, axes = linalg.eigh(cov / errors / errors[:, None])
            if variances[0] < 1e-13 * variances[-1]:
                reason = "the covariance of the restrictions is not positive definite"
            elif fit.has_understated_variance(axes.T @ (matrix / errors[:, None]), variances).any():
                reason = "a combination of the restrictions depends on a single row or cluster"
            else:
                deviations = (matrix @ fit.coef - values) / errors @ axes
                statistic = float((deviations**2 / variances).sum())
        if self.use_t:
            f_value, df_denom = statistic / max(df, 1), fit.df_default
            if fit.has_contrast_df and not reason:  # Hotelling's T-squared distribution
                df_denom = (wishart_df := fit.compute_joint_df(matrix)) - df + 1
                f_value *= df_denom / wishart_df
                if df_denom <= 0:
                    f_value = df_denom = np.nan
                    reason = f"too few clusters bear on the {df:,} restrictions"
            return ContrastResults(F=f_value, df_denom=df_denom, df_num=df), reason
        chi2 = {"distribution": "chi2", "statistic": statistic, "dist_args": (df,)}
        return ContrastResults(df_denom=df, **chi2), reason

    def _check_size(self, matrix: np.ndarray) -> str | None:
        """The reason to withhold a robust Wald test of `matrix` that would over-reject, or None."""
        df, n_clusters = len(matrix), self.coefficients.n_clusters
        if df == 1 or (self.use_t and self.coefficients.has_contrast_df):
            return None
        excess = df * (df + 1) / n_clusters if n_clusters else 0.0  # lower bound
        if self.compute_noise is not None:
            excess = max(excess, self.compute_noise(matrix))
        if is_size_controlled(df, excess, tolerated=_MAX_WALD_SIZE):
            return None
        units = "clusters" if n_clusters else "rows"
        return f"too few {units} bear on the {df:,} restrictions for a robust Wald test"


def _drop_redundant(matrix: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A linearly independent subset of the constraints."""
    reduced = matrix[:, matrix.any(axis=0)]
    # Rows that each have the only nonzero entry of a column are independent.
    if reduced[:, np.count_nonzero(reduced, axis=0) == 1].any(axis=1).all():
        return matrix, values
    reduced = reduced / np.abs(reduced).max(axis=0)  # coefficients differ in their units
    lengths = np.linalg.norm(reduced, axis=1)
    reduced, targets = reduced / lengths[:, None], values / lengths
    r_factor, order = linalg.qr(reduced.T, mode="r", pivoting=True)
    rows = np.sort(order[: np.count_nonzero(np.abs(r_factor.diagonal()) > 1e-10)])
    solution = linalg.lstsq(reduced[rows], targets[rows])[0]
    if np.abs(reduced @ solution - targets).max() > 1e-8 * np.abs(targets).max():
        raise CatglmError("The constraints contradict each other. Remove one of them.")
    return matrix[rows], values[rows]
