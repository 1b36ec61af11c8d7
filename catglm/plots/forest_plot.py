"""Forest plots: one estimate and its interval per row."""

from typing import Any

import numpy as np

from catglm.plots.drawing import MUTED_COLOR, Axes
from catglm.plots.effects import Effects


def draw_estimates(
    ax: Axes, rows: np.ndarray, effects: Effects, style: dict[str, Any], font_size: float
) -> None:
    """Draw `effects` as points and intervals at the vertical coordinates `rows`.

    An infinite estimate is an arrow at the edge; NaN is the text "omitted". `font_size` is 0 if
    the rows have no labels.
    """
    value, margin = effects.value, effects.margin
    finite, bounded = np.isfinite(value), np.isfinite(value) & np.isfinite(margin)
    lower, upper = value[bounded] - margin[bounded], value[bounded] + margin[bounded]
    # Rows too dense for labels would hide their points behind intervals of the same colour.
    color = style["color"] if font_size else "#dddddd"
    ax.hlines(rows[bounded], lower, upper, color, lw=1.1, zorder=0.9)
    blended = ax.get_yaxis_transform()  # x in axes coordinates, y in data coordinates
    for infinity, x, marker in ((-np.inf, 0.015, "<"), (np.inf, 0.985, ">")):
        if len(arrow_rows := rows[value == infinity]):
            hollow = {**style, "marker": marker, "markerfacecolor": "white"}
            ax.plot(np.full(len(arrow_rows), x), arrow_rows, transform=blended, **hollow)
    for row in rows[np.isnan(value)] if font_size else ():
        ax.text(0.01, row, "omitted", transform=blended, va="center", c="#666", size=font_size - 1)
    ax.plot(value[finite], rows[finite], **style)


def draw_zero_line(ax: Axes) -> None:
    ax.axvline(0.0, color=MUTED_COLOR, linewidth=0.8, zorder=0)
    ax.grid(axis="y", color="#eeeeee", linewidth=0.6)
    ax.set_axisbelow(True)


def describe_infinite(effects: Effects) -> list[str]:
    return ["Hollow arrows: infinite estimates."] * bool(np.isinf(effects.value).any())
