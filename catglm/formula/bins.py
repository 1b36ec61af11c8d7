"""``bins(x)``: a numeric variable as candidate intervals, which depend on `x` alone."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from catglm import limits
from catglm.data.columns import read_numbers, require_finite
from catglm.data.levels import EncodedColumn, find_level_indices, to_python_value
from catglm.engine.codes import downcast_codes
from catglm.errors import DataError, FormulaError, require_choice, require_count

MISSING_LEVEL = "missing"
# A candidate edge is the roundest number within this fraction of a bin of its quantile.
_QUANTILE_TOLERANCE = 0.4


@dataclass(frozen=True)
class BinSpec:
    """The arguments of ``bins()``.

    The levels are right-closed intervals in ascending order, then `special`, then the missing one.
    """

    max_bins: int = 64
    missing: str = "drop"
    special: tuple[float, ...] = ()
    edges: tuple[float, ...] | None = None

    @classmethod
    def from_arguments(
        cls, max_bins: Any = 64, missing: Any = "drop", special: Any = (), edges: Any = None
    ) -> BinSpec:
        require_count("max_bins", max_bins, 2, limits.BINS)
        require_choice("missing", missing, ("drop", "level"))
        if edges is not None:
            edges = tuple(filter(math.isfinite, _parse_numbers(edges, "edges")))
        return cls(int(max_bins), missing, _parse_numbers(special, "special"), edges)

    def format_call(self, text: str) -> str:
        """The call of ``bins()`` on the expression `text`, without default arguments."""
        changed = {k: v for k, v in vars(self).items() if v != getattr(BinSpec, k)}
        arguments = (f"{k}={list(v) if isinstance(v, tuple) else v!r}" for k, v in changed.items())
        return f"bins({', '.join([text, *arguments])})"

    def read_values(self, columns: Iterable[pd.Series], name: str) -> np.ndarray:
        values = read_numbers(columns, name)
        if len(values) != 1:
            raise DataError(f"bins({name}) has {len(values)} columns; it must have one.")
        return values[0]

    def find_edges(self, values: np.ndarray, counts: np.ndarray | None, name: str) -> list[float]:
        """The candidate edges for `values`, with rows between any two and beyond the outer ones."""
        is_ordinary = ~(np.isnan(values) | np.isin(values, self.special))
        require_finite(values := values[is_ordinary], name)
        if not len(values):
            raise DataError(f"{name!r} holds only missing or special values. Leave out its bins().")
        if counts is None:
            distinct, sizes = np.unique(values, return_counts=True)
        else:
            distinct, inverse = np.unique(values, return_inverse=True)
            sizes = np.bincount(inverse, counts[is_ordinary])
        edges = self.edges
        if edges is None:
            windows = _list_edge_windows(sizes, self.max_bins)
            edges = tuple(find_round_number(distinct[i], distinct[j + 1]) for i, j in windows)
        edges = tuple(sorted(edges))
        ranks, indices = np.unique(distinct.searchsorted(edges, side="right"), return_index=True)
        return [edges[i] for i in indices[(ranks > 0) & (ranks < len(distinct))]]

    def encode_values(self, values: np.ndarray, edges: Sequence[float]) -> EncodedColumn:
        bounds = [-math.inf, *map(to_python_value, edges), math.inf]
        levels: list[Any] = [pd.Interval(low, high) for low, high in pairwise(bounds)]
        codes = np.searchsorted(np.array(edges, dtype=float), values)
        for code in self.special:
            codes[values == code] = len(levels)
            levels.append(code)
        codes[np.isnan(values)] = len(levels) if self.missing == "level" else -1
        levels += [MISSING_LEVEL] * (self.missing == "level")
        return EncodedColumn(downcast_codes(codes, len(levels)), levels)


def list_edges(levels: Iterable[Any]) -> list[float]:
    """The finite right ends of the intervals among `levels`."""
    return [v.right for v in levels if isinstance(v, pd.Interval) and v.right < math.inf]


def merge_intervals(levels: Sequence[Any]) -> list[Any]:
    """`levels` with their consecutive intervals, which come first, as one."""
    count = sum(isinstance(level, pd.Interval) for level in levels)
    merged = [pd.Interval(levels[0].left, levels[count - 1].right)] if count else []
    return [*merged, *levels[count:]]


def format_bin(levels: Sequence[Any]) -> str:
    """A label such as ``(25, 40]`` or ``(40, inf) + missing``."""
    return " + ".join(str(level).replace("inf]", "inf)") for level in merge_intervals(levels))


def find_bin_levels(member: Any, levels: Sequence[Any], special: Sequence[float]) -> list[int]:
    """The levels that an interval, a number or a code stands for; -1 if there is none."""
    edges = list_edges(levels)
    if isinstance(member, pd.Interval):
        return [i for i, end in enumerate([*edges, math.inf]) if member.left < end <= member.right]
    if isinstance(member, Real) and member not in special and not math.isnan(member):
        return [int(np.searchsorted(edges, float(member)))]
    return find_level_indices([member], levels)


def find_round_number(low: float, high: float) -> float:
    """The number with the fewest digits from `low` to below `high`, preferring a final 5."""
    low, high = float(low), float(high)
    if low <= 0 < high:
        return 0.0
    top = math.ceil(math.log10(max(-low, high)))
    for exponent in range(top, max(top - 18, -300), -1):
        for unit in (10, 5, 1):
            nearest = round((low / 2 + high / 2) / (unit * 10.0 ** (exponent - 1)))
            for multiple in (nearest, nearest - 1):
                if low <= (number := float(f"{multiple * unit}e{exponent - 1}")) < high:
                    return number
    return low


def _list_edge_windows(sizes: np.ndarray, max_bins: int) -> list[tuple[int, int]]:
    """For each edge, the first and the last distinct value that it may follow.

    A frequent value counts as one bin, so that the other values share the remaining bins.
    """
    if len(sizes) <= max_bins:
        return [(index, index) for index in range(len(sizes) - 1)]
    descending, mode = np.sort(sizes)[::-1], int(sizes.argmax())
    is_inflated = max_bins > 3 and sizes[mode] > sizes.sum() / max_bins
    windows = [(i, i) for i in (mode - 1, mode) if is_inflated and 0 <= i < len(sizes) - 1]
    count = max_bins - len(windows)
    bin_sizes = (sizes.sum() - np.append(0, descending[: count - 1].cumsum())) / range(count, 0, -1)
    bin_size = bin_sizes.min()
    positions = np.minimum(sizes, bin_size).cumsum()[:-1] / bin_size
    quantiles = np.arange(1, count)
    nearest = np.rint(np.interp(quantiles, positions, np.arange(len(positions)))).astype(int)
    first = np.minimum(nearest, positions.searchsorted(quantiles - _QUANTILE_TOLERANCE))
    last = np.maximum(nearest, positions.searchsorted(quantiles + _QUANTILE_TOLERANCE) - 1)
    return [*windows, *zip(first.tolist(), last.tolist(), strict=True)]


def _parse_numbers(values: Any, argument: str) -> tuple[float, ...]:
    numbers = list(values) if is_list_like(values) else [values]
    if not all(isinstance(number, Real) and not math.isnan(number) for number in numbers):
        raise FormulaError(
            f"{argument}= of bins() must be a list of numbers, not {values!r}. "
            "For missing values, write missing='level'."
        )
    require_count(f"The length of {argument}=", len(numbers), 0, limits.BINS)
    return tuple(sorted({to_python_value(float(number)) for number in numbers}))
