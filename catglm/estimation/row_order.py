"""A canonical order of the rows, on which every random partition and tie-break is based.

It is a function of the set of rows. It does not depend on their order, on the labels or the order
of levels and clusters, on the order of terms, or on the units of a numeric variable. Any order
followed by a uniform shuffle is uniform, so a split stays independent of the response.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from catglm.covariance.estimator import CovarianceEstimator
from catglm.engine.sample import Sample
from catglm.estimation.partition import RowSubset
from catglm.formula.frame import ModelFrame

# Values closer than this fraction of their range differ by rounding only, and share a rank.
_RANK_TOLERANCE = 1e-13
_SKEWNESS_DIGITS = 6
_REFINEMENT_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class RowOrder:
    """The canonical order of a frame's rows, computed on first use."""

    frame: ModelFrame
    covariance: CovarianceEstimator

    @cached_property
    def indices(self) -> np.ndarray:
        """Row indices in canonical order. Serially dependent rows keep their order."""
        spec, sample = self.frame.spec, self.frame.sample
        if self.covariance.maxlags is not None:
            return np.arange(len(sample.y))
        factors = sorted(range(len(spec.factors)), key=lambda f: spec.factors[f].name)
        numerics = sorted(range(len(spec.numerics)), key=lambda v: spec.numerics[v].label)
        codes = [*(sample.x.codes[f] for f in factors), *self.covariance.clusters.values()]
        codes += sample.absorbed.codes if sample.absorbed else ()
        columns = [column for v in numerics for column in sample.x.numerics[v]]
        return _sort_rows(sample, [*columns, sample.offset, sample.precision], codes)

    def take_rows(self, subset: RowSubset) -> tuple[Sample, np.ndarray | None]:
        """The rows of `subset` in canonical order, and their sampling units by first row."""
        if not len(subset.rows):
            return subset.select_from(self.frame.sample), None
        positions = np.full(len(self.indices), -1)
        positions[subset.rows] = np.arange(len(subset.rows))
        order = positions[self.indices]
        order = order[order >= 0]
        rows, counts = subset.rows[order], None if subset.counts is None else subset.counts[order]
        units = self.covariance.get_sampling_units(rows)
        units = None if units is None else pd.factorize(units)[0]
        return self.frame.sample.take_rows(rows, counts), units


def _sort_rows(
    sample: Sample, columns: Iterable[np.ndarray | None], codes: Sequence[np.ndarray]
) -> np.ndarray:
    """First the rows that the predictors identify, then those that need the response too."""
    keys = _hash_numerics(columns, np.zeros(len(sample.y), dtype=np.uint64))
    if (is_tied := _find_duplicates(keys)).any():
        level_hashes = _hash_levels(codes, keys, rounds=1)
        keys = np.where(is_tied, _add_level_hashes(keys, codes, level_hashes), keys)
        is_tied = _find_duplicates(keys)
    if not is_tied.any():
        return keys.argsort()
    unique_rows, tied_rows = np.flatnonzero(~is_tied), np.flatnonzero(is_tied)

    full_keys = _hash_numerics([sample.y, sample.counts], keys)
    level_hashes = _break_level_ties(_hash_levels(codes, full_keys, _REFINEMENT_ROUNDS))
    tied_keys = _add_level_hashes(full_keys, codes, level_hashes)[tied_rows]
    # Sorting puts equal responses side by side, where a fixed seed would select them in a fixed
    # pattern. A shuffle that the data seed removes that dependence on the response.
    tied_rows = np.random.default_rng(tied_keys.sum()).permutation(tied_rows[tied_keys.argsort()])
    return np.concatenate([unique_rows[keys[unique_rows].argsort()], tied_rows])


def _hash_numerics(columns: Iterable[np.ndarray | None], keys: np.ndarray) -> np.ndarray:
    """Add each column's ranks to `keys`. A row whose rank is unique needs no further column."""
    skewed = [(_compute_skewness(values), values) for values in columns if values is not None]
    keys, rows = keys.copy(), np.arange(len(keys))
    for skewness, values in sorted(skewed, key=lambda pair: -abs(pair[0])):
        if not len(rows):
            break
        ranks = _compute_ranks(-values[rows] if skewness < 0 else values[rows])
        keys[rows] = _mix_bits(keys[rows] + _mix_bits(ranks))
        rows = rows[np.bincount(ranks)[ranks] > 1]
    return keys


def _compute_skewness(values: np.ndarray) -> float:
    """Orders and orients the columns, whatever their names, units and signs."""
    centered = values - values.mean()
    squares = centered * centered
    variance = squares.mean()
    skewness = squares @ centered / len(values) / variance**1.5 if np.ptp(values) else 0.0
    return round(float(skewness), _SKEWNESS_DIGITS)


def _compute_ranks(values: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(values)
    order = distinct.argsort()
    ranks = np.zeros(len(distinct), dtype=np.intp)
    ranks[order[1:]] = np.cumsum(np.diff(distinct[order]) > _RANK_TOLERANCE * np.ptp(distinct))
    return ranks[codes]


def _hash_levels(codes: Sequence[np.ndarray], keys: np.ndarray, rounds: int) -> list[np.ndarray]:
    """Hash each level by its size and, while hashes collide, by its rows (colour refinement)."""
    sizes = [np.bincount(values) for values in codes]
    hashes = [_mix_bits(_mix_bits(counts) + _mix_bits(counts).sum()) for counts in sizes]
    for _ in range(rounds):
        is_tied = _split_levels(_find_duplicates(_join_levels(hashes)), hashes)
        tied_factors = [factor for factor, mask in enumerate(is_tied) if mask.any()]
        if not tied_factors:
            break
        # Sums of 24-bit integers are exact in floating point, in any order.
        weights = (_add_level_hashes(keys, codes, hashes) >> 40).astype(float)
        for factor in tied_factors:
            sums = np.bincount(codes[factor], weights).astype(np.uint64)
            hashes[factor] = _mix_bits(hashes[factor] + sums)
    return hashes


def _break_level_ties(hashes: list[np.ndarray]) -> list[np.ndarray]:
    """Levels that no row distinguishes are interchangeable, so their codes may order them."""
    return _split_levels(_mix_bits(_join_levels(hashes).argsort(kind="stable").argsort()), hashes)


def _join_levels(hashes: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, dtype=np.uint64), *hashes])


def _split_levels(values: np.ndarray, hashes: list[np.ndarray]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(part) for part in hashes], dtype=int))[:-1]


def _add_level_hashes(
    keys: np.ndarray, codes: Sequence[np.ndarray], hashes: Sequence[np.ndarray]
) -> np.ndarray:
    total = keys.copy()
    for values, level_hashes in zip(codes, hashes, strict=True):
        total += level_hashes.take(values)
    return _mix_bits(total)


def _find_duplicates(keys: np.ndarray) -> np.ndarray:
    return pd.Series(keys, copy=False).duplicated(keep=False).to_numpy()


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """A bijective hash of 64-bit integers, under which zero is not a fixed point."""
    return pd.util.hash_array(values.astype(np.uint64, copy=False) + 1)
