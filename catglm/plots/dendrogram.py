"""A tree over a factor's levels, with the fitted groups at its leaves."""

from typing import NamedTuple

import numpy as np

from catglm.errors import CatglmError
from catglm.plots import drawing, labelling
from catglm.plots.drawing import Axes
from catglm.plots.hierarchy import ClusterMerge, build_hierarchy
from catglm.plots.source import PlotSource
from catglm.report.labels import Labels
from catglm.report.name_parts import build_variable_part


class _Node(NamedTuple):
    levels: list[int]  # in drawing order
    height: float = 0.0
    children: tuple[_Node, ...] = ()


def plot_dendrogram(source: PlotSource, factor_index: int, labels: Labels, ax: Axes | None) -> Axes:
    grouping = source.coefficients.coding.groupings[factor_index]
    factor, group_of = grouping.factor, np.array(grouping.group_of)
    if len(group_of) > drawing.MAX_ROWS:
        raise CatglmError(
            f"{factor.name!r} has {len(group_of):,} levels, but a dendrogram's limit is "
            f"{drawing.MAX_ROWS}. plot_groups() has no limit."
        )
    hierarchy = build_hierarchy(source, factor_index)
    roots = _build_trees(hierarchy.merges, np.arange(len(group_of)) if factor.ordinal else group_of)
    order = [level for root in roots for level in root.levels]
    row_by_level = np.argsort(order)
    row_labels, legend = (
        labelling.format_levels(grouping, order),
        labelling.list_legend_labels(grouping),
    )
    height = 1.3 + max(drawing.estimate_height(row_labels), 1.2)
    width = 4.8 + drawing.estimate_width(row_labels) + drawing.estimate_legend_width(legend)
    axes = drawing.prepare_axes(ax, width, height)

    def draw_node(node: _Node) -> float:
        """Draw a cluster, and return the vertical coordinate of its root."""
        if not node.children:
            return float(row_by_level[node.levels[0]])
        rows = [draw_node(child) for child in node.children]
        for child, row in zip(node.children, rows, strict=True):
            axes.plot([child.height, node.height], [row, row], color=get_color(child), lw=1.2)
        axes.plot([node.height] * 2, rows, color=get_color(node), lw=1.2)
        return float(row_by_level[node.levels].mean())

    def get_color(node: _Node) -> str:
        groups = np.unique(group_of[node.levels])
        return drawing.get_color(groups[0]) if len(groups) == 1 else drawing.MUTED_COLOR

    for root in roots:
        draw_node(root)
    for group, levels in enumerate(grouping.level_indices):
        style = drawing.get_marker_style(group)
        axes.plot(np.zeros(len(levels)), row_by_level[levels], clip_on=False, **style)
    drawing.label_rows(axes, row_labels)
    labelling.add_group_legend(axes, legend)
    max_height = max(root.height for root in roots) or 1.0
    if hierarchy.use_log_scale and max_height > 30:
        axes.set_xscale("symlog", linthresh=1.0)
        axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlim(0, max_height * (1.3 if axes.get_xscale() == "symlog" else 1.03))
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", pad=7)

    notes = ["Markers: the fitted groups, which need not be whole branches."]
    if any(len(root.levels) == 1 and root.levels[0] in grouping.unsearched for root in roots):
        notes.append("The search saw no row of a level that has no branch.")
    title = f"{labels.format_variable(build_variable_part(factor))}: how the levels merge"
    drawing.set_captions(axes, title, hierarchy.height_label, notes)
    return axes


def _build_trees(merges: list[ClusterMerge], rank: np.ndarray) -> list[_Node]:
    """Return the root nodes. Siblings and roots are sorted by the mean `rank` of their levels."""

    def compute_mean_rank(node: _Node) -> float:
        return float(rank[node.levels].mean())

    nodes = [_Node([level]) for level in range(len(rank))]  # each level's current root
    for left, right, height in merges:
        if nodes[left] is not nodes[right]:
            first, second = sorted([nodes[left], nodes[right]], key=compute_mean_rank)
            height = max(height, first.height, second.height)
            parent = _Node(first.levels + second.levels, height, (first, second))
            for level in parent.levels:
                nodes[level] = parent
    roots = (node for level, node in enumerate(nodes) if node.levels[0] == level)
    return sorted(roots, key=compute_mean_rank)
