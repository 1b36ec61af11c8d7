"""Coefficients with their intervals."""

from typing import Any

import numpy as np

from catglm.errors import CatglmError
from catglm.plots import drawing, labelling
from catglm.plots.drawing import Axes
from catglm.plots.effects import Effects, describe_inference
from catglm.plots.forest_plot import describe_infinite, draw_estimates, draw_zero_line
from catglm.plots.source import PlotSource
from catglm.report.labels import Labels
from catglm.report.model_column import list_entries
from catglm.report.numbers import check_alpha
from catglm.report.table_rows import build_rows, select_rows

_LABEL_WIDTH = 52


def plot_coefficients(
    source: PlotSource, keep: Any, labels: Labels, alpha: float, ax: Axes | None
) -> Axes:
    check_alpha(alpha)
    coefficients = source.coefficients
    rows = build_rows({"": list_entries(coefficients, alpha)})
    slopes = [row for row in rows if row.name != "Intercept"]
    rows = slopes or rows if keep is None else select_rows(rows, keep, None)
    if not rows:
        raise CatglmError("There is no coefficient to plot.")
    if len(rows) > drawing.MAX_ROWS:
        raise CatglmError(
            f"There are {len(rows):,} coefficients, but the limit is {drawing.MAX_ROWS}. "
            "Select variables or terms with keep, as in plot_coefficients(['age'])."
        )
    entries, labeler = (
        [row.entries[""] for row in rows],
        labelling.build_labeler(source, rows, labels),
    )
    values = [np.copysign(np.inf, e.coef) if e.infinite else e.coef for e in entries]
    effects = Effects(np.array(values), np.array([e.upper - e.coef for e in entries]))
    texts = [
        drawing.wrap_label(labeler.format_inline(r.names, r.parts), _LABEL_WIDTH) for r in rows
    ]
    width = 4.6 + drawing.estimate_width(texts)
    footnote = drawing.wrap_footnote(labelling.describe_groups(labeler), width)
    height = 1.3 + max(drawing.estimate_height(texts), 1.0)
    ax = drawing.prepare_axes(ax, width, height, footnote)
    font_size = drawing.label_rows(ax, texts)
    draw_zero_line(ax)
    draw_estimates(ax, np.arange(len(rows)), effects, drawing.get_marker_style(0), font_size)
    interval = "" if coefficients.withheld else f", with {100 * (1 - alpha):g}% interval"
    title = f"Coefficients for {labels.format_response(coefficients.coding)}"
    xlabel = f"Estimate ({labelling.format_scale(source, labels)}){interval}"
    drawing.set_captions(ax, title, xlabel, describe_infinite(effects) + describe_inference(source))
    return ax
