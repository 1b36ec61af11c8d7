"""Scores the candidates of many additive factors at once, while factors are grouped in turn.

Grouping a factor restricts the one-hot fit by a low-rank update. The held-out information is taken
to be proportional to the training information, so no step needs a full matrix product.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import blas

from catglm.engine.layout import LevelMap
from catglm.engine.linalg import compute_cholesky, invert_positive
from catglm.engine.restrict import build_contrasts
from catglm.families.family import Array
from catglm.search.heldout import Fold

# A factor's scoring rows are recomputed once a variance of its coefficients falls to this fraction.
_REFRESH_FRACTION = 0.9
# The columns of grouped factors are removed once the others are at most this fraction.
_COMPACTION_FRACTION = 0.75


class _FactorRows(NamedTuple):
    """One factor's `columns`, the group indicators of its candidates, and its `entries` of the
    scoring matrix.
    """

    columns: slice
    indicators: Array  # (candidates, groups but the reference's, columns)
    entries: slice


class SweepPlan:
    """What the restarts share: the one-hot fit of one fold, and the candidates' scoring rows.

    With precision P of a factor's coefficients b, a candidate's Wald cost is b'Pb less the part
    that its groups explain. Both are sums of squares of rows of ``scoring @ b``.
    """

    def __init__(self, fold: Fold, candidates: Mapping[int, Array]) -> None:
        fit = fold.training_fit
        columns = [fit.layout.get_factor_columns(factor).columns for factor in candidates]
        used, inverse = np.concatenate(columns), invert_positive(fit.hessian)
        self.covariance = inverse[np.ix_(used, used)]
        self.loss, gradient, curvature = fold.quadratic_expansion
        self.curvature_ratio = np.vdot(inverse, curvature) / len(inverse)
        # The coefficients, and the direction in which the held-out deviance falls.
        self.vectors = np.column_stack([fit.coef[used], inverse[used] @ gradient])
        self.factors: list[_FactorRows] = []
        patterns, signs, column, entry = [], [], 0, 0
        for maps in candidates.values():
            width, count = maps.shape[1] - 1, max(int(maps.max()), 1)
            indicators = (maps[:, None, 1:] == np.arange(1, count + 1)[:, None]).astype(float)
            patterns.append(sparse.csr_array(np.ones((width + len(maps) * count, width))))
            explained = np.repeat(np.eye(len(maps)), count, axis=1)
            signs.append(sparse.csr_array(np.hstack([np.ones((len(maps), width)), -explained])))
            span, entries = slice(column, column + width), slice(entry, entry + patterns[-1].nnz)
            self.factors.append(_FactorRows(span, indicators, entries))
            column, entry = span.stop, entries.stop
        self.signs, self.scoring = (sparse.block_diag(b, "csr") for b in (signs, patterns))
        self.factor_of_column = np.repeat(np.arange(len(columns)), list(map(len, columns)))
        for rows in self.factors:
            block = self.covariance[rows.columns, rows.columns]
            self.scoring.data[rows.entries] = _compute_scoring_rows(block, rows.indicators)


class Sweep:
    """One restart's fit. The covariance of the `active` columns is `base` minus the Gram matrix of
    the first `rank` rows of `updates`.
    """

    def __init__(self, plan: SweepPlan) -> None:
        self.plan, self.loss, size = plan, plan.loss, len(plan.covariance)
        self.vectors, self.scoring = plan.vectors.copy(), plan.scoring.copy()
        self.variances = plan.covariance.diagonal().copy()
        self.thresholds = _REFRESH_FRACTION * self.variances
        self.active, self.is_free = np.arange(size), np.ones(size, dtype=bool)
        self.base, self.updates, self.rank = plan.covariance, np.empty((size, size)), 0

    def score_candidates(self) -> Array:
        """Each candidate's Wald cost and held-out loss (rows); stale for grouped factors."""
        is_stale = self.is_free & (self.variances < self.thresholds)
        for index in set(self.plan.factor_of_column[is_stale].tolist()):
            columns, indicators, entries = self.plan.factors[index]
            span = self._find_active_span(columns)
            updates = self.updates[: self.rank, span]
            block = self.base[span, span] - updates.T @ updates
            self.scoring.data[entries] = _compute_scoring_rows(block, indicators)
            self.thresholds[columns] = _REFRESH_FRACTION * self.variances[columns]
        coef, direction = (self.scoring @ self.vectors).T
        costs, slopes = self.plan.signs @ (coef * coef), self.plan.signs @ (coef * direction)
        return np.array([costs, self.loss + 2 * slopes + self.plan.curvature_ratio * costs])

    def apply_grouping(self, index: int, groups: LevelMap) -> None:
        """Restrict the fit exactly by a grouping of the factor at `index`."""
        columns, contrasts = self.plan.factors[index].columns, build_contrasts(groups)
        active = self.active
        self.is_free[columns] = False
        if len(contrasts):
            span, updates = self._find_active_span(columns), self.updates[: self.rank]
            cross = self.base[span] - updates[:, span].T @ updates
            block = cross[:, span]
            whitened = blas.dtrsm(
                1.0, compute_cholesky(contrasts @ block @ contrasts.T), contrasts, lower=True
            )
            update = np.matmul(
                whitened, cross, out=self.updates[self.rank : self.rank + len(whitened)]
            )
            violations = whitened @ self.vectors[columns]
            cost, slope = violations[:, 0] @ violations
            self.loss += 2 * slope + self.plan.curvature_ratio * cost
            self.vectors[active] -= update.T @ violations
            self.variances[active] -= np.einsum("ij,ij->j", update, update)
            self.rank += len(update)
        kept = np.flatnonzero(self.is_free[active])
        if len(kept) < _COMPACTION_FRACTION * len(active):
            updates = self.updates[: self.rank].take(kept, axis=1)
            self.base = self.base.take(kept, axis=0).take(kept, axis=1)
            self.base -= updates.T @ updates
            self.active, self.rank = active[kept], 0
            self.updates = self.updates.ravel()[: self.base.size].reshape(self.base.shape)

    def _find_active_span(self, columns: slice) -> slice:
        start = self.active.searchsorted(columns.start)
        return slice(start, start + columns.stop - columns.start)


def _compute_scoring_rows(covariance: Array, indicators: Array) -> Array:
    """A root of the precision, then each candidate's orthonormal rows in its span, flattened."""
    precision = invert_positive(covariance)
    weighted = indicators @ precision
    normal = weighted @ indicators.transpose(0, 2, 1)
    normal += np.eye(normal.shape[1]) * (normal == 0)  # a candidate may have fewer groups
    explained = np.linalg.solve(np.linalg.cholesky(normal), weighted)
    return np.append(compute_cholesky(precision).T, explained)
