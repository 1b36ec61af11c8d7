"""How often levels share a group: a graph for few levels, and a heat map for many."""

from itertools import pairwise

import numpy as np
import pandas as pd

from catglm.errors import CatglmError, require_choice
from catglm.grouping.grouping import Grouping
from catglm.plots import drawing
from catglm.plots.drawing import Axes
from catglm.report.group_labels import format_level
from catglm.report.labels import Labels
from catglm.report.name_parts import build_variable_part

_AUTO_GRAPH_LEVELS, _MAX_GRAPH_LEVELS = 16, 30
_MIN_EDGE_SHARE = 0.05


def plot_proximity(
    grouping: Grouping, shares: pd.DataFrame, unit: str, kind: str, labels: Labels, ax: Axes | None
) -> Axes:
    """`unit` names the replicates that `shares` counts: "restarts" or "resamples"."""
    require_choice("kind", kind, ("auto", "graph", "heatmap"))
    factor = grouping.factor
    matrix = _align_shares(shares, grouping)
    order = _sort_levels(matrix, grouping)
    matrix, groups = matrix[np.ix_(order, order)], np.array(grouping.group_of)[order]
    levels = [format_level(factor.levels[level]) for level in order]
    if kind == "graph" and len(order) > _MAX_GRAPH_LEVELS:
        raise CatglmError(
            f"{factor.name!r} has {len(order):,} levels, but a graph's limit is "
            f"{_MAX_GRAPH_LEVELS}. Use kind='heatmap'."
        )
    color_label = f"Share of {unit} together"
    if kind == "graph" or kind == "auto" and len(order) <= _AUTO_GRAPH_LEVELS:
        ax = _draw_graph(matrix, levels, groups, ax)
        note = f"Lines: share of {unit} together. Markers: the fitted groups."
    else:
        ax = _draw_heatmap(matrix, levels, groups, color_label, ax)
        note = "Boxes: the fitted groups." + " Grey: not known." * bool(np.isnan(matrix).any())
    name = labels.format_variable(build_variable_part(factor))
    drawing.set_captions(ax, f"{name}: levels that stay together", note)
    return ax


def _align_shares(shares: pd.DataFrame, grouping: Grouping) -> np.ndarray:
    levels = pd.Index(grouping.factor.levels, tupleize_cols=False)
    if not all(len(axis) == len(levels) and levels.isin(axis).all() for axis in shares.axes):
        raise CatglmError(
            f"The frame must have the levels of {grouping.factor.name!r} as its rows and its "
            "columns, like those of proximity() and stability()."
        )
    return shares.reindex(index=levels, columns=levels).to_numpy(dtype=float)


def _sort_levels(matrix: np.ndarray, grouping: Grouping) -> np.ndarray:
    """Sort the levels by group, then by the proximity-weighted mean group index."""
    groups = np.array(grouping.group_of)
    if grouping.factor.ordinal:
        return np.arange(len(groups))
    weights = np.nan_to_num(matrix)
    return np.lexsort((weights @ groups / np.maximum(weights.sum(axis=1), 1e-12), groups))


def _draw_graph(matrix: np.ndarray, levels: list, groups: np.ndarray, ax: Axes | None) -> Axes:
    """Draw the levels on a circle, evenly spaced vertically so that labels do not overlap."""
    labels = [drawing.wrap_label(level, 24) for level in levels]
    n_right = (len(levels) + 1) // 2
    y_by_side = [1 - (2 * np.arange(n) + 1) / n for n in (n_right, len(levels) - n_right)]
    y = np.concatenate([y_by_side[0], -y_by_side[1]])
    x = np.sqrt(1 - y**2) * np.where(np.arange(len(y)) < n_right, 1, -1)
    diameter = max(3.0, 1.1 * drawing.estimate_height(labels) * n_right / len(labels))
    margin = drawing.estimate_width(labels) + 0.25
    ax = drawing.prepare_axes(ax, max(diameter + 2 * margin, 4.8), diameter + 1.4)

    def get_edge_style(share: float) -> dict:
        return {"color": str(0.9 - 0.7 * share), "lw": 0.3 + share * min(1.9, 14 / len(levels))}

    left, right = np.triu_indices(len(levels), 1)
    for edge in np.argsort(matrix[left, right]):
        nodes = [left[edge], right[edge]]
        if (share := matrix[nodes[0], nodes[1]]) >= _MIN_EDGE_SHARE:
            ax.plot(x[nodes], y[nodes], **get_edge_style(share))
    for label, group, node_x, node_y in zip(labels, groups, x, y, strict=True):
        ax.plot(node_x, node_y, **drawing.get_marker_style(group, 10), markeredgecolor="white")
        ax.annotate(
            label,
            (node_x, node_y),
            (np.copysign(9, node_x), 0),
            textcoords="offset points",
            ha="left" if node_x > 0 else "right",
            va="center",
            fontsize=drawing.FONT_SIZE,
            **drawing.LITERAL_TEXT,
        )
    x_limit = 1 + 2 * margin / diameter
    ax.set(xlim=(-x_limit, x_limit), ylim=(-1.25, 1.05), xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    legend_shares = (0.25, 0.5, 0.75, 1.0)
    handles = [ax.plot([], [], **get_edge_style(share))[0] for share in legend_shares]
    options = {"loc": "lower center", "bbox_to_anchor": (0.5, 0.0), "borderaxespad": 0, "ncols": 4}
    drawing.add_legend(ax, handles, [f"{share:.0%}" for share in legend_shares], **options)
    return ax


def _draw_heatmap(
    matrix: np.ndarray, levels: list, groups: np.ndarray, color_label: str, ax: Axes | None
) -> Axes:
    labels = [drawing.wrap_label(level, 48) for level in levels]
    has_labels = len(labels) <= drawing.MAX_ROWS
    length = max(drawing.estimate_height(labels), 3.0) if has_labels else 5.0
    margin = drawing.estimate_width(labels) if has_labels else 0.0
    ax = drawing.prepare_axes(ax, length + margin + 1.2, length + margin + 0.8)
    image = ax.imshow(matrix, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="none")
    ax.set_facecolor(drawing.MUTED_COLOR)  # visible where a share is NaN
    drawing.add_colorbar(ax, image, color_label)
    if has_labels:
        size = drawing.label_rows(ax, labels)
        ax.set_xticks(range(len(labels)), labels, rotation=90, size=size, **drawing.LITERAL_TEXT)
    else:
        ax.set(xticks=[], yticks=[])
        ax.set_ylabel(f"{len(labels):,} levels", fontsize=drawing.FONT_SIZE)
    bounds = np.flatnonzero(np.diff(groups, prepend=-1, append=-1)) - 0.5
    for a, b in pairwise(bounds):
        ax.plot([a, b, b, a, a], [a, a, b, b, a], color=drawing.get_color(1), lw=1.5, clip_on=False)
    ax.set(xlim=(bounds[0], bounds[-1]), ylim=(bounds[-1], bounds[0]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax
