"""Partitions the rows into selection and estimation rows, independently of the response."""

from collections.abc import Collection
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from catglm.carving.randomization import Randomization
from catglm.engine.absorption import find_sampling_units
from catglm.engine.codes import downcast_codes, is_nested
from catglm.engine.sample import Sample
from catglm.errors import CatglmError, DataError
from catglm.estimation.partition import RowPartition, RowSubset
from catglm.estimation.row_order import RowOrder
from catglm.formula.frame import ModelFrame

_ALTERNATIVES = (
    "Give groups=, or pass inference='naive' and accept p-values that ignore the search."
)


MIN_CLUSTERS = 4
_ABSORBED_UNIT = "fixed effects"


def split_rows(order: RowOrder, grouped: Collection[int], seed: int) -> RowPartition:
    """Two independent halves, balanced on the levels of the factors."""
    frame, covariance = order.frame, order.covariance
    rng, row_count = np.random.default_rng([seed, 0]), len(frame.rows)
    if covariance.maxlags is not None:
        # The gap makes the errors of the two parts uncorrelated.
        middle = max(row_count - covariance.maxlags, 0) // 2
        estimation_rows = np.arange(middle + covariance.maxlags, row_count)
        partition = RowPartition(RowSubset(np.arange(middle)), RowSubset(estimation_rows), "time")
    elif covariance.clusters:
        partition = RowPartition(*_split_clusters(order, grouped, rng), "clusters")
    elif (
        frame.syntax.fixed_effects
        and (units := find_sampling_units(frame.sample, grouped)) is not None
    ):
        mask = _select_units(order, units, _ABSORBED_UNIT, rng, 0.5)
        parts = RowSubset(np.flatnonzero(mask)), RowSubset(np.flatnonzero(~mask))
        partition = RowPartition(*parts, _ABSORBED_UNIT)
    else:
        partition = _select_rows(
            order, grouped, rng, 0.5, selects_singletons=True
        ).build_partition()
        assert partition.holdout is not None
        partition = RowPartition(partition.selection, partition.holdout, partition.unit)
    _check_responses(frame, {"choose": partition.selection, "estimate": partition.estimation})
    return partition


def draw_selection(
    order: RowOrder, grouped: Collection[int], seed: int, fraction: float
) -> Randomization:
    """Select a `fraction` of the rows, of the coarsest clusters or of the blocks of time."""
    frame, covariance = order.frame, order.covariance
    rng, rows = np.random.default_rng([seed, 0]), np.arange(len(frame.rows))
    units, unit = covariance.get_sampling_units(rows), "clusters" if covariance.clusters else "time"
    if units is None:
        units, unit = find_sampling_units(frame.sample, grouped), _ABSORBED_UNIT
    if units is None:
        draw = _select_rows(order, grouped, rng, fraction, selects_singletons=False)
    else:
        selected = _select_units(order, units, unit, rng, fraction).astype(float)
        others = [codes for codes in covariance.clusters.values() if not is_nested(codes, units)]
        crossed = next(((c, _select_units(order, c, unit, rng, fraction)) for c in others), None)
        draw = Randomization(
            frame.sample, selected, units, np.zeros(len(rows), bool), unit, crossed
        )
    _check_responses(frame, {"choose": draw.build_partition().selection})
    return draw


def _select_rows(
    order: RowOrder,
    grouped: Collection[int],
    rng: np.random.Generator,
    fraction: float,
    selects_singletons: bool,
) -> Randomization:
    frame, rows = order.frame, order.indices
    sample, fixed, selected = frame.sample, np.zeros(len(rows), dtype=bool), np.empty(len(rows))
    if sample.counts is not None and not _has_proportions(sample):
        # Each observation is assigned independently: dividing counts would duplicate responses.
        counts = sample.counts[rows]
        selected[rows] = rng.binomial(counts.astype(np.int64), fraction) / counts
        return Randomization(sample, selected, None, fixed, "counts")
    for factor in (frame.spec.factors[index] for index in grouped):
        if len(factor.levels) > 0.75 * len(sample.y):
            raise DataError(
                f"Most levels of {factor.name!r} have one row, so no split of the rows can "
                "both group and estimate them. For a table of events, give one row for "
                f"each outcome, with its count in freq_weights. {_ALTERNATIVES}"
            )
    strata, is_grouped = _stratify_by_rarest_level(
        order, grouped if selects_singletons else (), rng
    )
    selected[rows] = _select_systematically(strata, is_grouped, rng, fraction)
    return Randomization(sample, selected, None, fixed, "rows")


def _select_units(
    order: RowOrder, units: np.ndarray, name: str, rng: np.random.Generator, fraction: float
) -> np.ndarray:
    """A mask of the rows of the selected clusters or blocks."""
    if units.max() + 1 < MIN_CLUSTERS:
        raise DataError(
            f"{name!r} has {units.max() + 1} clusters, too few to split. {_ALTERNATIVES}"
        )
    strata, is_grouped = _stratify_by_rarest_level(order, (), rng)
    codes, distinct = pd.factorize(units[order.indices])
    rarest = np.full(units.max() + 1, len(is_grouped) - 1)
    np.minimum.at(rarest, codes, strata)
    return _select_systematically(rarest, is_grouped, rng, fraction)[distinct.argsort()[units]]


def _check_responses(frame: ModelFrame, parts: dict[str, RowSubset]) -> None:
    for role, part in parts.items():
        y = frame.sample.y[part.rows]
        if len(y) < 2 or y.min() == y.max():
            raise DataError(
                f"The response {frame.spec.response.name!r} does not vary in the {len(y):,} "
                f"rows that would {role} the model: there are too few rows or events to "
                f"split. {_ALTERNATIVES}"
            )


def _has_proportions(sample: Sample) -> bool:
    """Weights on proportions count trials, and dividing them would copy each response."""
    return sample.family.is_binomial and not sample.family.is_at_infinite_bound(sample.y).all()


def _stratify_by_rarest_level(
    order: RowOrder, grouped: Collection[int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rarest level of each row in canonical order, and whether each is to be grouped.

    These strata are numbered by size, and at random among equal sizes.
    """
    frame, row_count = order.frame, len(order.indices)
    x = replace(frame.sample.x, numerics=()).take_rows(order.indices)
    factors = sorted(range(len(frame.spec.factors)), key=lambda f: frame.spec.factors[f].name)
    if not factors:
        return np.zeros(row_count, dtype=np.int8), np.zeros(1, dtype=bool)
    sizes = np.concatenate([frame.spec.factors[f].counts for f in factors])
    first_rows = np.concatenate([x.find_first_rows(f) for f in factors])
    priorities = rng.permutation(len(sizes))[first_rows.argsort(kind="stable").argsort()]
    rank = downcast_codes(np.lexsort((priorities, sizes)).argsort(), len(sizes))
    ranks = np.split(rank, np.cumsum([x.n_levels[f] for f in factors])[:-1])
    strata = np.full(row_count, len(sizes) - 1, dtype=rank.dtype)
    is_grouped = np.zeros(len(sizes), dtype=bool)
    for factor, level_ranks in zip(factors, ranks, strict=True):
        np.minimum(strata, level_ranks.take(x.codes[factor]), out=strata)
        is_grouped[level_ranks] = factor in grouped
    return strata, is_grouped


def _select_systematically(
    strata: np.ndarray, is_grouped: np.ndarray, rng: np.random.Generator, fraction: float
) -> np.ndarray:
    """Select an evenly spaced `fraction` of the shuffled units of each stratum.

    A unit that is alone in a level to be grouped is a selection unit.
    """
    is_singleton = (np.bincount(strata, minlength=len(is_grouped)) == 1) & is_grouped
    if is_singleton.sum() > len(strata) / 4:
        is_singleton[:] = False
    shuffled = rng.permutation(len(strata))
    order = shuffled[strata[shuffled].argsort(kind="stable")]
    is_selection = is_singleton[strata]
    order = order[~is_selection[order]]
    is_selection[order] = np.diff(np.floor(fraction * np.arange(len(order) + 1))) > 0
    return is_selection


def _split_clusters(
    order: RowOrder, grouped: Collection[int], rng: np.random.Generator
) -> tuple[RowSubset, RowSubset]:
    """Whole clusters. Two crossed dimensions are each halved, and the mixed rows go unused."""
    frame, covariance = order.frame, order.covariance
    dimensions = dict(covariance.clusters)
    if len(dimensions) == 2:
        for name, other in permutations(covariance.clusters):
            if is_nested(dimensions[name], dimensions[other]):
                del dimensions[name]
                break
    masks = []
    for name, clusters in dimensions.items():
        for factor in grouped:
            if is_nested(frame.sample.x.codes[factor], clusters):
                factor_name = frame.spec.factors[factor].name
                raise CatglmError(
                    f"Each level of {factor_name!r} lies within one cluster of {name!r}, so no "
                    "split of whole clusters can learn its groups on one half and estimate them "
                    f"on the other. Use inference='carve' or keep=[{factor_name!r}], or cluster on "
                    f"another variable. {_ALTERNATIVES}"
                )
        masks.append(_select_units(order, clusters, name, rng, 0.5))
    return RowSubset(np.flatnonzero(np.all(masks, 0))), RowSubset(np.flatnonzero(~np.any(masks, 0)))
