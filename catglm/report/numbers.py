"""Formatting of numbers and significance stars."""

import math
from collections.abc import Sequence
from numbers import Real

from catglm.errors import CatglmError

STAR_LEVELS = (0.1, 0.05, 0.01)


def check_alpha(alpha: float) -> None:
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise CatglmError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha!r}.")


def format_number(value: float, digits: int, cutoff: float = 0.0) -> str:
    """`digits` decimals, or two significant digits if `value` rounds to 0 or is below `cutoff`."""
    if math.isnan(value):
        return ""
    if value and not 1e-6 <= abs(value) < 1e9:
        return f"{value:.2e}"
    if value and abs(value) < max(0.5 * 10.0**-digits, cutoff):
        digits = 1 - math.floor(math.log10(abs(value)))
    return f"{value + 0.0:.{digits}f}"


def format_estimate(value: float, digits: int, infinite: bool, cutoff: float = 0.0) -> str:
    """Format a coefficient. If it is `infinite`, only the sign of `value` is meaningful."""
    if infinite:
        return "+inf" if value > 0 else "-inf"
    return format_number(value, digits, cutoff) or "(omitted)"


def format_count(value: float) -> str:
    return f"{value:,.0f}"


def format_percent(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def format_p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def format_stars(p: float, levels: Sequence[float] = STAR_LEVELS) -> str:
    return "*" * sum(bool(p < level) for level in levels)


def format_star_legend(levels: Sequence[float] = STAR_LEVELS) -> str:
    ranked = enumerate(sorted(levels, reverse=True), 1)
    return ", ".join(f"{'*' * n} p<{level:g}" for n, level in ranked) + "."
