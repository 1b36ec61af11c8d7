"""Binarize's probe models: a main-effects fit plus one interaction, as tables of cell sums.

Adding the cells of factor s with a partner to the main-effects model moves each cell, to first
order, by its summed score over its summed information. Groups only add cells together, so the
tables are computed once and no probe reads the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from catglm.engine.layout import LevelMap, Term
from catglm.engine.sample import Sample
from catglm.families.family import MIN_POSITIVE, Array

# The ridge on interaction cells, which are often sparse, in observations.
CELL_RIDGE = 1.0


class Partner(NamedTuple):
    """A factor, or a numeric variable, that shares a term with the factor being grouped."""

    is_factor: bool
    variable: int


def list_partners(factor: int, terms: Sequence[Term]) -> list[Partner]:
    shared = [term for term in terms if factor in term.factors]
    factors = [Partner(True, f) for term in shared for f in term.factors if f != factor]
    numerics = [Partner(False, v) for term in shared for v in term.numerics]
    return list(dict.fromkeys(factors + numerics))


@dataclass(frozen=True, eq=False)
class PartnerColumns:
    """The columns of one factor's tables: each partner's levels, or its numeric columns."""

    factor: int
    partners: list[Partner]
    starts: Array  # each partner's first slot, and then the number of slots
    owner: Array  # (slots, partners) indicator

    @classmethod
    def from_partners(cls, factor: int, partners: list[Partner], sample: Sample) -> PartnerColumns:
        x = sample.x
        widths = [(x.n_levels if is_factor else x.widths)[v] for is_factor, v in partners]
        owner = np.repeat(np.eye(len(partners)), widths, axis=0)
        return cls(factor, partners, np.cumsum([0, *widths]), owner)

    def map_merged_slots(self, state: Sequence[LevelMap | None]) -> Array:
        """The slot that each slot joins once the partners are grouped as in `state`."""
        merged = np.arange(self.starts[-1])
        for (is_factor, variable), start in zip(self.partners, self.starts.tolist(), strict=False):
            if is_factor and (groups := state[variable]) is not None:
                merged[start : start + len(groups)] = [start + group for group in groups]
        return merged

    def list_entries(
        self, partner: int, sample: Sample, weights: Array
    ) -> list[tuple[Array, Array]]:
        """Each row's slot and value, for each column of a partner. Numerics centre by level."""
        is_factor, variable = self.partners[partner]
        start, n_rows = int(self.starts[partner]), len(sample.y)
        if is_factor:
            return [(sample.x.codes[variable].astype(np.intp) + start, np.ones(1))]
        codes = sample.x.codes[self.factor]
        totals = np.maximum(np.bincount(codes, weights), MIN_POSITIVE)
        return [
            (np.full(n_rows, start + i), x - (np.bincount(codes, weights * x) / totals)[codes])
            for i, x in enumerate(sample.x.numerics[variable])
        ]

    def compute_tables(self, sample: Sample, score: Array, information: Array) -> Array:
        """The summed score and information (first axis) of each level and slot."""
        n_levels, n_slots = sample.x.n_levels[self.factor], int(self.starts[-1])
        row_start = sample.x.codes[self.factor].astype(np.intp) * n_slots
        tables = np.zeros((2, n_levels * n_slots))
        for partner in range(len(self.partners)):
            for slot, value in self.list_entries(partner, sample, information):
                cell = row_start + slot
                tables[0] += np.bincount(cell, score * value, tables.shape[1])
                tables[1] += np.bincount(cell, information * value**2, tables.shape[1])
        return np.nan_to_num(tables, posinf=0.0, neginf=0.0).reshape(2, n_levels, n_slots)


def merge_slots(tables: Array, merged: Array) -> Array:
    return tables @ (merged[:, None] == np.arange(len(merged)))


def merge_levels(tables: Array, candidates: Array) -> Array:
    """Tables (..., levels, slots) summed within groups, as (..., candidates, groups, slots)."""
    n_groups = int(candidates.max()) + 1
    in_group = candidates[:, None, :] == np.arange(n_groups)[:, None]
    summed = in_group.reshape(-1, candidates.shape[1]).astype(float) @ tables
    return summed.reshape(*tables.shape[:-2], len(candidates), n_groups, tables.shape[-1])
