"""How often levels share a group when the search is rerun on bootstrap resamples."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from catglm import limits
from catglm.engine.codes import downcast_codes
from catglm.engine.sample import Sample
from catglm.errors import CatglmError, DataError, LimitError, emit_warning, require_count
from catglm.estimation.fitted import FitContext
from catglm.formula.spec import Factor, FormulaSpec
from catglm.parallel import Workers
from catglm.selection.learning import GroupingResult, learn_groupings
from catglm.selection.plan import GroupingPlan

Maps = dict[int, np.ndarray]
_GROUP_BATCH_SIZE = 1_000


def compute_stability(
    context: FitContext, learned: GroupingResult | None, n_boot: int, seed: int, workers: Workers
) -> dict[str, pd.DataFrame]:
    """`compute_comembership` over resamples of the selection rows, for each learned factor."""
    require_count("n_boot", n_boot, maximum=limits.RESTARTS)
    require_count("seed", seed, 0)
    if learned is None or not learned.plan.n_groups:
        raise CatglmError(
            "This model learned no groups, so there is no search to repeat. Call stability() on "
            "a fit that groups a factor without groups= or n_groups=None."
        )
    spec, selection = context.frame.spec, context.partition.selection
    covariance = context.covariance
    factors = {f: spec.factors[f] for f in learned.groupings if f in learned.plan.n_groups}
    for factor in factors.values():
        _check_level_limit(factor)
    block_size = 1
    if covariance.maxlags is not None:
        block_size = max(covariance.maxlags + 1, round(len(selection.rows) ** (1 / 3)))
    rows, clusters = context.row_order.take_rows(selection)
    bootstrap = _Bootstrap(spec, learned.plan, rows, clusters, block_size)
    seeds = np.random.SeedSequence(seed).spawn(n_boot)
    replicates = workers.map(bootstrap.run_replicate, seeds, "Bootstrap draws")
    results = [maps for maps in replicates if not isinstance(maps, str)]
    if reason := next((maps for maps in replicates if isinstance(maps, str)), None):
        message = f"{n_boot - len(results):,} of {n_boot:,} resamples could not be grouped"
        if not results:
            raise DataError(f"{message}. {reason}")
        emit_warning(f"{message}, and are excluded from the fractions. {reason}")
    return {
        factor.name: compute_comembership(factor, np.array([maps[f] for maps in results]))
        for f, factor in factors.items()
    }


def compute_comembership(factor: Factor, maps: np.ndarray) -> pd.DataFrame:
    """Levels by levels: the fraction of level maps (rows of `maps`) in which two share a group.

    A group of -1 marks an absent level. Only the maps that have both levels count.
    """
    _check_level_limit(factor)
    present, comembership = maps >= 0, np.zeros((maps.shape[1],) * 2)
    groups = np.arange(maps.max() + 1)
    for batch in np.array_split(maps, math.ceil(len(maps) * len(groups) / _GROUP_BATCH_SIZE)):
        members = (batch.T[:, :, None] == groups).reshape(len(comembership), -1).astype(float)
        comembership += members @ members.T
    with np.errstate(invalid="ignore"):
        comembership /= present.T.astype(float) @ present.astype(float)
    index = pd.Index(factor.levels, name=factor.name, tupleize_cols=False)
    return pd.DataFrame(comembership, index=index, columns=index, copy=False)


def _check_level_limit(factor: Factor) -> None:
    if len(factor.levels) > limits.COEFFICIENTS:
        raise LimitError(
            f"{factor.name!r} has {len(factor.levels):,} levels, and a table of all their pairs "
            f"is limited to {limits.COEFFICIENTS:,}. Read its groups from groups_table()."
        )


@dataclass(frozen=True, eq=False)
class _Bootstrap:
    """The inputs of a worker. `block_size` is the number of consecutive rows drawn at a time."""

    spec: FormulaSpec
    plan: GroupingPlan
    sample: Sample
    clusters: np.ndarray | None
    block_size: int

    def run_replicate(self, seed: np.random.SeedSequence) -> Maps | str:
        """Each learned factor's level map on one resample, or the reason that there is none."""
        rng = np.random.default_rng(seed)
        sample, units = self.draw_sample(rng)
        if sample.y.min() == sample.y.max():
            return "The response does not vary in them: there are too few rows or events."
        try:
            learned = learn_groupings(
                self.spec, self.plan, sample, int(rng.integers(2**31)), Workers(1, False), units
            )
        except CatglmError as error:
            return str(error)
        return {
            f: downcast_codes(np.where(sample.count_levels(f) > 0, groups, -1), len(groups))
            for f, groups in learned.outcome.maps.items()
        }

    def draw_sample(self, rng: np.random.Generator) -> tuple[Sample, np.ndarray | None]:
        """The rows, and the unit that each copies, so that copies of a row share a fold."""
        sample, n_rows = self.sample, len(self.sample.y)
        if self.clusters is not None and self.block_size == 1:
            units = np.unique(self.clusters, return_inverse=True)[1]
            n_units = int(units.max()) + 1
            copies = np.bincount(rng.integers(n_units, size=n_units), minlength=n_units)
            rows = np.repeat(np.arange(n_rows), copies[units])
            return sample.take_rows(rows), units[rows]
        if sample.counts is not None:
            counts = rng.multinomial(int(sample.n_obs), sample.counts / sample.n_obs)
            return sample.take_rows(np.flatnonzero(counts), counts[counts > 0].astype(float)), None
        # Blocks wrap around, so that the first and last rows are drawn as often as the others.
        starts = rng.integers(n_rows, size=math.ceil(n_rows / self.block_size))
        rows = (starts[:, None] + np.arange(self.block_size)).ravel()[:n_rows] % n_rows
        return sample.take_rows(rows), rows // self.block_size
