"""The `Method` interface, with its input `Problem` and its output `Outcome`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from catglm.engine.irls import compute_central_mean
from catglm.engine.layout import Layout, LevelMap, Term, build_treatment_blocks
from catglm.engine.sample import Sample
from catglm.families.family import Array
from catglm.grouping.constraints import GroupingConstraints
from catglm.parallel import Workers

# The ridge on main effects in a search, in observations: it keeps separated levels finite.
MAIN_RIDGE = 0.1

# The level map of every factor, or None for one that is not grouped (yet).
GroupingState = tuple[LevelMap | None, ...]


@dataclass(frozen=True, eq=False)
class Problem:
    """The selection rows and the factors to group.

    A method receives it prepared: every level has rows and level 0 has the most, numerics are
    standardised, and each term comes with all the terms that drop some of its factors.
    """

    sample: Sample
    terms: tuple[Term, ...]
    targets: dict[int, GroupingConstraints]
    clusters: Array | None = None
    seed: int = 0
    workers: Workers = Workers()

    def build_layout(self, terms: tuple[Term, ...] | None = None) -> Layout:
        blocks = build_treatment_blocks(self.terms if terms is None else terms)
        return Layout(blocks, self.sample.x.n_levels, self.sample.x.widths)

    @cached_property
    def main_terms(self) -> tuple[Term, ...]:
        """An intercept, each factor alone, and the numeric part of each term."""
        factors = [Term((f,)) for term in self.terms for f in term.factors]
        numerics = [Term((), term.numerics) for term in self.terms]
        return tuple(dict.fromkeys([Term(), *factors, *numerics]))

    @cached_property
    def unit_information(self) -> float:
        """The information in a typical observation, which is the unit of every ridge."""
        sample = self.sample
        mean = np.array([compute_central_mean(sample)])
        derivatives = sample.family.compute_derivatives(mean, sample.family.link(mean))
        return float(derivatives.information[0] * sample.weights.sum() / sample.n_obs)

    def build_ridge(self, layout: Layout, observations: float) -> Array:
        """A diagonal penalty: `observations` on categorical columns, 1e-6 on numeric ones."""
        jitter = layout.repeat_by_column([1e-6 if b.numerics else 0.0 for b in layout.blocks])
        return self.unit_information * np.where(layout.categorical, observations, jitter)

    def create_rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])


class Merge(NamedTuple):
    """One step of a path: the groups of `left` and `right` merge, leaving `size` coefficients."""

    factor: int
    left: int
    right: int
    cost: float
    size: int
    criterion: float


@dataclass(frozen=True, eq=False)
class Outcome:
    """The chosen level map of each target, and the method's optional diagnostics."""

    maps: Mapping[int, LevelMap | Array]
    restarts: dict[int, Array] = field(default_factory=dict)  # (restarts, levels) maps
    dissimilarity: dict[int, Array] = field(default_factory=dict)  # (levels, levels)
    path: tuple[Merge, ...] = ()
    # Automatic counts minimize deviance / dispersion + penalty * coefficients + search penalty.
    penalty: float = 0.0
    dispersion: float | None = None
    pooled: frozenset[int] = frozenset()  # the factors that were cut by their posterior means
    # The means that replaced the response, in which case there is no search penalty.
    reference: Array | None = None


class Method(ABC):
    """A way to learn groupings. Subclasses are frozen dataclasses of their own settings."""

    # Factors with more levels have their nearest ones merged first; None means never.
    max_levels: ClassVar[int | None] = None
    # Whether the method fits every cell of every interaction, at a cost cubic in their count.
    fits_all_cells: ClassVar[bool] = False
    chooses_n_groups: ClassVar[bool] = False

    @property
    def allows_local_search(self) -> bool:
        """Whether the method minimizes deviance, so that carving may refine its groups."""
        return False

    @abstractmethod
    def search(self, problem: Problem) -> Outcome:
        """Group every target of a prepared problem."""


def relabel_groups(candidates: Array) -> Array:
    """Number the groups of each level map (a row) in order of first appearance."""
    n_groups = int(candidates.max()) + 1
    if n_groups <= 2:
        return candidates ^ candidates[:, :1]
    rows = np.arange(len(candidates))[:, None]
    first_index = np.full((len(candidates), n_groups), candidates.shape[1])
    np.minimum.at(first_index, (rows, candidates), np.arange(candidates.shape[1]))
    return first_index.argsort(axis=1).argsort(axis=1)[rows, candidates]


def to_level_map(groups: Array) -> LevelMap:
    return tuple(relabel_groups(np.asarray(groups)[None])[0].tolist())
