"""A binned variable's coefficients as steps, over the distribution of the variable."""

import numpy as np

from catglm.errors import CatglmError
from catglm.formula.bins import list_edges
from catglm.formula.spec import Factor
from catglm.plots import drawing, labelling
from catglm.plots.drawing import Axes
from catglm.plots.effects import describe_inference
from catglm.plots.source import PlotSource
from catglm.record.fit import compute_wald_table
from catglm.record.groups import get_main_effects
from catglm.report.labels import Labels
from catglm.report.name_parts import build_variable_part
from catglm.report.numbers import check_alpha

_BAR_COUNT = 30
# As fractions of the axes: the tallest bar, and the spacing of the floating levels.
_BAR_HEIGHT, _SLOT_WIDTH = 0.22, 0.12


def plot_bins(
    source: PlotSource, factor_index: int, labels: Labels, alpha: float, ax: Axes | None
) -> Axes:
    check_alpha(alpha)
    coefficients, coding = source.coefficients, source.coefficients.coding
    grouping, factor = coding.groupings[factor_index], coding.spec.factors[factor_index]
    if not factor.is_binned:
        raise CatglmError(f"{factor.name!r} is not in bins(). plot_groups() shows its groups.")
    effects = get_main_effects(coding, factor_index, compute_wald_table(coefficients, alpha))
    if np.isnan(effects[:, 0]).all():
        raise CatglmError(f"{factor.label} has no main effect. plot_groups() shows its slopes.")

    bounds, floating = _compute_bounds(factor), factor.floating_levels
    width = bounds[-1] - bounds[0]
    slots = bounds[-1] + _SLOT_WIDTH * width * np.arange(1, len(floating) + 1)
    ax, color = drawing.prepare_axes(ax, 6.0, 4.0), drawing.get_color(0)
    _draw_distribution(ax, factor, bounds, slots)
    ax.axhline(0.0, color=drawing.MUTED_COLOR, linewidth=0.6)
    groups = np.array(grouping.group_of)
    starts = np.flatnonzero(np.diff(groups[: len(bounds) - 1], prepend=-1))
    edges, steps = np.append(bounds[starts], bounds[-1]), effects[groups[starts]]
    ax.stairs(steps[:, 0], edges, baseline=None, color=color, linewidth=1.8)
    ax.bar(
        edges[:-1], steps[:, 2] - steps[:, 1], np.diff(edges), steps[:, 1],
        align="edge", color=color, alpha=0.18,
    )  # fmt: skip
    points = effects[groups[floating]]
    ax.vlines(slots, points[:, 1], points[:, 2], color=color, linewidth=6, alpha=0.18)
    ax.plot(slots, points[:, 0], **drawing.get_marker_style(0))

    low, high = min(np.nanmin(effects), 0.0), max(np.nanmax(effects), 0.0)
    span = (high - low) or 1.0
    ax.set_ylim(low - 1.7 * _BAR_HEIGHT * span, high + 0.05 * span)
    ax.set_xlim(bounds[0], bounds[-1] + _SLOT_WIDTH * width * (len(slots) + 0.5) * bool(floating))
    cuts = [factor.levels[start].left for start in starts[1:]] or list_edges(factor.levels)[::10]
    texts = [*map(str, cuts), *(str(factor.levels[level]) for level in floating)]
    ticks = np.array([*cuts, *slots], dtype=float)
    labels_overlap = (
        np.diff(ticks) < 0.015 * width * max(map(len, texts[: len(cuts)]), default=0)
    ).any()
    ax.set_xticks(ticks, texts, rotation=90 * labels_overlap)

    name, count = labels.format_variable(build_variable_part(factor)), grouping.n_groups
    ylabel = f"Difference from the reference ({labelling.format_scale(source, labels)})"
    ax.set_ylabel(drawing.wrap_label(ylabel), fontsize=drawing.FONT_SIZE, **drawing.LITERAL_TEXT)
    notes = [
        f"Bands: {100 * (1 - alpha):g}% intervals. " * (not coefficients.withheld) + "Bars: rows."
    ]
    if any(factor_index in t.factors and sum(map(len, t)) > 1 for t in coding.active_terms):
        notes.append("Its interactions are at zero or their reference.")
    title = f"{name}: {count:,} bin{'s' * (count > 1)}"
    drawing.set_captions(ax, title, name, notes + describe_inference(source))
    return ax


def _compute_bounds(factor: Factor) -> np.ndarray:
    """The ends of the candidate intervals. The outer ones get their neighbours' width."""
    edges = np.array(list_edges(factor.levels) or [0.0], dtype=float)
    widths = np.diff(edges) if len(edges) > 1 else np.ones(1)
    bounds = np.r_[edges[0] - widths[0], edges, edges[-1] + widths[-1]]
    return bounds if list_edges(factor.levels) else bounds[::2]


def _draw_distribution(ax: Axes, factor: Factor, bounds: np.ndarray, slots: np.ndarray) -> None:
    """A histogram from the counts of the candidate intervals, which a saved model has too."""
    counts = np.array(factor.counts, dtype=float)
    edges = np.linspace(bounds[0], bounds[-1], min(_BAR_COUNT, len(bounds) - 1) + 1)
    cumulative = np.interp(edges, bounds, np.append(0, counts[: len(bounds) - 1].cumsum()))
    heights = np.append(np.diff(cumulative), counts[factor.floating_levels])
    ax.bar(
        np.append((edges[:-1] + edges[1:]) / 2, slots),
        _BAR_HEIGHT * heights / heights.max(),
        0.9 * (edges[1] - edges[0]),
        color=drawing.MUTED_COLOR,
        alpha=0.5,
        transform=ax.get_xaxis_transform(),
    )
