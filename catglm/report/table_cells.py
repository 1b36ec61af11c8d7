"""The text of a table's estimates, with their errors or intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from catglm.report import numbers
from catglm.report.model_column import CoefficientEntry

_DEFAULT_DECIMALS, _MAX_DECIMALS = 3, 7


@dataclass(frozen=True)
class CellFormat:
    """`as_ratios` has a flag for each model, in order. `digits` is None to choose by row."""

    as_ratios: Mapping[str, bool]
    digits: int | None
    star_levels: Sequence[float]
    intervals: bool

    def format_rows(self, label: str, entries: Mapping[str, CoefficientEntry]) -> list[list[str]]:
        """The row of estimates and, if there are any, the row of errors or intervals."""
        shown = {m: _exponentiate_entry(e) if self.as_ratios[m] else e for m, e in entries.items()}
        decimals = _choose_decimals(shown.values()) if self.digits is None else self.digits
        cells = [
            self._format_entry(shown[model], decimals) if model in shown else ("", "")
            for model in self.as_ratios
        ]
        estimates, errors = zip(*cells, strict=True)
        return [[label, *estimates], *[["", *errors]] * any(errors)]

    def _format_entry(self, entry: CoefficientEntry, decimals: int) -> tuple[str, str]:
        def format_value(value: float) -> str:
            # A value far below its error may round to zero; the error never does.
            is_resolved = self.digits is None and entry.std_error >= 10.0**-decimals
            return numbers.format_number(round(value, decimals) if is_resolved else value, decimals)

        if entry.infinite:
            return numbers.format_estimate(entry.coef, decimals, True) if entry.coef else "0", ""
        estimate = format_value(entry.coef) or "(omitted)"
        estimate += numbers.format_stars(entry.p_value, self.star_levels)
        if math.isnan(entry.std_error):
            return estimate, ""
        if self.intervals:
            return estimate, f"[{format_value(entry.lower)}, {format_value(entry.upper)}]"
        return estimate, f"({format_value(entry.std_error)})"


def _exponentiate_entry(entry: CoefficientEntry) -> CoefficientEntry:
    """The ratio, with its delta-method error. That of an infinite coefficient is 0 or infinite."""
    if entry.ancillary:
        return entry
    if entry.infinite:
        return entry._replace(coef=math.inf if entry.coef > 0 else 0.0)
    with np.errstate(over="ignore"):
        ratio, lower, upper = np.exp([entry.coef, entry.lower, entry.upper]).tolist()
    return entry._replace(coef=ratio, std_error=entry.std_error * ratio, lower=lower, upper=upper)


def _choose_decimals(entries: Iterable[CoefficientEntry]) -> int:
    """Three, or as many as show the row's smallest error to two to four significant digits."""
    scales = [abs(e.coef) if math.isnan(e.std_error) else e.std_error for e in entries]
    smallest = min((scale for scale in scales if 0 < scale < math.inf), default=1.0)
    exponent = math.floor(math.log10(smallest))
    if exponent > 0:
        return max(2 - exponent, 0)
    return min(max(_DEFAULT_DECIMALS, 1 - exponent), _MAX_DECIMALS)
