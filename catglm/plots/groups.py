"""Each level's one-hot estimate against its group's."""

from typing import Any

import numpy as np

from catglm.engine.layout import Term
from catglm.errors import CatglmError, format_values
from catglm.grouping.coding import Coding
from catglm.plots import drawing, labelling
from catglm.plots.drawing import Axes
from catglm.plots.effects import describe_inference
from catglm.plots.forest_plot import describe_infinite, draw_estimates, draw_zero_line
from catglm.plots.levels import LevelComparison, compare_levels, find_slopes
from catglm.plots.source import PlotSource
from catglm.report.labels import Labels
from catglm.report.name_parts import NamePart, build_variable_part
from catglm.report.numbers import check_alpha

# Approximate estimates of thin levels have long tails, so the axis covers these quantiles.
_VISIBLE_QUANTILES = 0.005, 0.995


def plot_groups(
    source: PlotSource, factor_index: int, slope: Any, labels: Labels, alpha: float, ax: Axes | None
) -> Axes:
    check_alpha(alpha)
    coding = source.coefficients.coding
    grouping, slope_term = (
        coding.groupings[factor_index],
        _select_slope(coding, factor_index, slope),
    )
    effects = compare_levels(source.fitted, factor_index, alpha, slope_term)
    group_of, n_groups = np.array(grouping.group_of), grouping.n_groups
    order = np.arange(len(group_of))
    if not grouping.factor.ordinal:
        order = np.lexsort((-effects.levels.value, group_of, -effects.groups.value[group_of]))

    legend = labelling.list_legend_labels(grouping)
    width = 4.8 + drawing.estimate_legend_width(legend)
    if len(order) <= drawing.MAX_ROWS:
        row_labels = labelling.format_levels(grouping, order)
        height = 1.5 + max(drawing.estimate_height(row_labels), 1.2)
        ax = drawing.prepare_axes(ax, width + drawing.estimate_width(row_labels), height)
        font_size = drawing.label_rows(ax, row_labels)
    else:
        ax, font_size = drawing.prepare_axes(ax, width + 1.0, 5.0), 0.0
        ax.set(yticks=[], ylim=(1.01 * len(order), -0.01 * len(order)))
        ax.set_ylabel(f"{len(order):,} levels", fontsize=drawing.FONT_SIZE)

    draw_zero_line(ax)
    for group in range(n_groups):
        rows = np.flatnonzero(group_of[order] == group)
        value, margin = effects.groups.value[group], effects.groups.margin[group]
        color = drawing.get_color(group)
        # A bin's special codes are not adjacent to its intervals.
        for run in np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1):
            span = run[0] - 0.45, run[-1] + 0.45
            if np.isfinite(margin):
                ax.fill_betweenx(
                    span, value - margin, value + margin, color=color, alpha=0.18, lw=0
                )
            if np.isfinite(value):
                ax.vlines(value, *span, color=color, linewidth=1.8)
        style = drawing.get_marker_style(group, 5 if font_size else 1.5)
        style["rasterized"] = effects.is_approximate
        draw_estimates(ax, rows, effects.levels.take_rows(order[rows]), style, font_size)
    if effects.is_approximate and not font_size:
        _limit_range(ax, effects)
    labelling.add_group_legend(ax, legend)

    name = labels.format_variable(build_variable_part(grouping.factor))
    title = f"{name}: {len(order):,} levels in {n_groups:,} group{'s' * (n_groups > 1)}"
    quantity = "Difference from the reference group"
    if slope_term is not None:
        part = _get_slope_part(coding, slope_term)
        quantity = (
            f"{'Effect of' if slope_term.factors else 'Slope on'} {labels.format_variable(part)}"
        )
    xlabel = f"{quantity} ({labelling.format_scale(source, labels)})"
    notes = _describe_comparison(source, effects, slope_term, alpha)
    drawing.set_captions(ax, title, xlabel, notes)
    return ax


def _get_slope_part(coding: Coding, slope: Term) -> NamePart:
    return build_variable_part(coding.spec.get_variables(slope)[0])


def _select_slope(coding: Coding, factor_index: int, name: Any) -> Term | None:
    """The slope that `name` asks for; by default the first, if the factor has no main effect."""
    slopes = find_slopes(coding, factor_index)
    if name is None:
        return next(iter(slopes), None) if Term((factor_index,)) not in coding.spec.terms else None
    parts = [_get_slope_part(coding, slope) for slope in slopes]
    for slope, part in zip(slopes, parts, strict=True):
        if name in (part.label, part.variable):
            return slope
    choices = format_values(part.variable for part in parts)
    raise CatglmError(
        f"slope={name!r} is not a numeric or two-level variable that the formula multiplies by "
        f"{coding.spec.factors[factor_index].name!r}. "
        + (f"Choose from {choices}." if choices else "Leave it out.")
    )


def _limit_range(ax: Axes, effects: LevelComparison) -> None:
    levels, groups = (e.value[np.isfinite(e.value)] for e in (effects.levels, effects.groups))
    if len(levels) and np.ptp(values := np.r_[np.quantile(levels, _VISIBLE_QUANTILES), groups]):
        ax.set_xlim(values.min() - 0.1 * np.ptp(values), values.max() + 0.1 * np.ptp(values))


def _describe_comparison(
    source: PlotSource, effects: LevelComparison, slope: Term | None, alpha: float
) -> list[str]:
    points = "approximate levels" if effects.is_approximate else "one-hot levels"
    notes = [f"Points: {points}. Lines: groups."]
    if not source.coefficients.withheld:
        notes = [f"Points: {points}. Bands: groups. {100 * (1 - alpha):g}% intervals."]
    if effects.is_refitted:
        rows_used = ", on the held-out rows" * (source.fitted.context.partition.holdout is not None)
        notes.append(f"Refitted with main effects only{rows_used}.")
    if slope is not None:
        terms = source.coefficients.coding.terms
        has_slope = (
            set(slope.factors) <= set(t.factors) and set(slope.numerics) <= set(t.numerics)
            for t in terms
            if len(t.factors) + len(t.numerics) > 1
        )
        notes += ["Its other interactions are at zero or their reference."] * (sum(has_slope) > 1)
    return notes + describe_infinite(effects.levels) + describe_inference(source)
