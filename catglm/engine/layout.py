"""Which columns a list of terms has, and their indices in the coefficient vector."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate, combinations
from operator import sub
from typing import NamedTuple

import numpy as np

from catglm import limits
from catglm.errors import LimitError
from catglm.families.family import Array

# The group of each level of a factor. Level 0 is the reference and is always in group 0.
LevelMap = tuple[int, ...]


class Term(NamedTuple):
    """A product of factors and numeric variables, by index. The empty term is the intercept."""

    factors: tuple[int, ...] = ()
    numerics: tuple[int, ...] = ()


class Block(NamedTuple):
    """Columns of one term. A factor whose `first` level is 1 leaves out its reference."""

    term: int
    factors: tuple[int, ...]
    first: tuple[int, ...]
    numerics: tuple[int, ...]


class FactorColumns(NamedTuple):
    """The columns that hold one factor. Levels that merge share a column in each slot."""

    columns: Array
    level: Array
    slot: Array
    n_slots: int


@lru_cache(maxsize=256)
def build_treatment_blocks(terms: tuple[Term, ...]) -> tuple[Block, ...]:
    """R's rule: a factor drops its reference where the term without it is already spanned."""
    spanned: set[tuple[frozenset[int], frozenset[int]]] = set()
    blocks = []
    for index, term in enumerate(terms):
        codings: list[dict[int, int]] = []
        for size in range(len(term.factors) + 1):
            for subset in combinations(term.factors, size):
                key = (frozenset(subset), frozenset(term.numerics))
                if key not in spanned:
                    spanned.add(key)
                    _absorb_coding(codings, dict.fromkeys(subset, 1))
        blocks += [Block(index, tuple(p), tuple(p.values()), term.numerics) for p in codings]
    return tuple(blocks)


def _absorb_coding(codings: list[dict[int, int]], coding: dict[int, int]) -> None:
    """Add `coding`, merged into a full coding with any that lacks one of its reduced factors."""
    for other in codings:
        extra = [factor for factor in coding if factor not in other]
        if len(extra) == 1 and coding[extra[0]] and other.items() <= coding.items():
            codings.remove(other)
            return _absorb_coding(codings, {**coding, extra[0]: 0})
    codings.append(coding)


def build_cell_blocks(terms: Sequence[Term]) -> tuple[Block, ...]:
    """A column for every cell of every term. Only a penalty identifies them."""
    return tuple(
        Block(index, term.factors, (0,) * len(term.factors), term.numerics)
        for index, term in enumerate(terms)
    )


@dataclass(frozen=True)
class Layout:
    """Blocks with their sizes. In a block the first factor varies fastest, numerics slowest."""

    blocks: tuple[Block, ...]
    n_levels: tuple[int, ...]
    widths: tuple[int, ...]

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        n_levels, widths = self.n_levels, self.widths
        return [
            (
                *map(sub, map(n_levels.__getitem__, factors), first, strict=False),
                *map(widths.__getitem__, numerics),
            )
            for _, factors, first, numerics in self.blocks
        ]

    @cached_property
    def spans(self) -> list[slice]:
        ends = list(accumulate(map(math.prod, self.shapes), initial=0))
        return list(map(slice, ends, ends[1:], strict=False))

    @property
    def size(self) -> int:
        return self.spans[-1].stop if self.blocks else 0

    def __iter__(self) -> Iterator[tuple[Block, tuple[int, ...], slice]]:
        return zip(self.blocks, self.shapes, self.spans, strict=True)

    def repeat_by_column(self, block_values: Sequence[object]) -> Array:
        """Repeat each block's value for each of its columns."""
        return np.repeat(np.array(block_values), [span.stop - span.start for span in self.spans])

    @cached_property
    def categorical(self) -> Array:
        """Whether each column holds a factor."""
        return self.repeat_by_column([bool(block.factors) for block in self.blocks]).astype(bool)

    def check_coefficient_limit(
        self, model_name: str, remedy: str, limit: int | None = None
    ) -> None:
        limit = limit or limits.COEFFICIENTS
        if self.size > limit:
            raise LimitError(
                f"{model_name} has {self.size:,} coefficients, and the limit is {limit:,}. {remedy}"
            )

    def resize_factors(self, n_levels: tuple[int, ...]) -> Layout:
        return _build_cached_layout(self.blocks, n_levels, self.widths)

    def apply_groupings(self, maps: Sequence[LevelMap | None]) -> tuple[Layout, Array]:
        """The layout under groupings, and the new column of each column here.

        A column that merges into the reference goes to one past the last new column.
        """
        sizes = zip(maps, self.n_levels, strict=True)
        target = self.resize_factors(tuple(n if m is None else max(m) + 1 for m, n in sizes))
        columns = [np.zeros(0, dtype=np.intp)]
        for block, shape, span in zip(self.blocks, self.shapes, target.spans, strict=True):
            block_maps = tuple(map(maps.__getitem__, block.factors))
            columns.append(_map_merged_columns(block.first, shape, block_maps, span.start))
        return target, np.minimum(np.concatenate(columns), target.size)

    def get_factor_columns(self, factor: int) -> FactorColumns:
        parts, n_slots = [], 0
        for index in _index_blocks_by_factor(self.blocks)[factor]:
            block = self.blocks[index]
            axis = block.factors.index(factor)
            local, level, slot, count = _index_slots(self.shapes[index], axis, block.first[axis])
            parts.append((local + self.spans[index].start, level, slot + n_slots))
            n_slots += count
        columns, level, slot = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return FactorColumns(columns, level, slot, n_slots)


_build_cached_layout = lru_cache(maxsize=2048)(Layout)


@lru_cache(maxsize=4096)
def _map_merged_columns(
    first: tuple[int, ...], shape: tuple[int, ...], maps: tuple[LevelMap | None, ...], start: int
) -> Array:
    columns, stride, sentinel = np.full(1, start), 1, 1 << 40
    for axis, extent in enumerate(shape):
        indices = np.arange(extent)
        if axis < len(maps) and (group_of := maps[axis]) is not None:
            indices = np.array(group_of[first[axis] :], dtype=np.intp) - first[axis]
            extent = max(group_of) + 1 - first[axis]
        columns = np.add.outer(np.where(indices < 0, sentinel, indices * stride), columns).ravel()
        stride *= extent
    return columns


@lru_cache(maxsize=64)
def _index_blocks_by_factor(blocks: tuple[Block, ...]) -> dict[int, list[int]]:
    indices: dict[int, list[int]] = {}
    for index, block in enumerate(blocks):
        for factor in block.factors:
            indices.setdefault(factor, []).append(index)
    return indices


@lru_cache(maxsize=1024)
def _index_slots(shape: tuple[int, ...], axis: int, first: int) -> FactorColumns:
    local = np.arange(math.prod(shape))
    inner, extent = max(math.prod(shape[:axis]), 1), max(shape[axis], 1)
    slot = local % inner + local // (inner * extent) * inner
    return FactorColumns(local, local // inner % extent + first, slot, len(local) // extent)
