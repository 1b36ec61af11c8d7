"""Fuse's criterion along its path of merges."""

from dataclasses import replace

from catglm.plots import drawing
from catglm.plots.drawing import Axes
from catglm.plots.source import PlotSource
from catglm.report.labels import Labels
from catglm.report.name_parts import build_variable_part


def plot_path(
    source: PlotSource, factor_index: int | None, labels: Labels, ax: Axes | None
) -> Axes:
    path, coding = source.path, source.coefficients.coding
    chosen_size = int(replace(coding, terms=coding.spec.terms).layout.categorical.sum())
    ax = drawing.prepare_axes(ax, 6.6, 3.6)
    handles = [
        *ax.plot(path["size"], path["criterion"], "o-", ms=2.5, lw=1, c=drawing.get_color(0)),
        ax.axvline(chosen_size, color=drawing.TEXT_COLOR, linestyle="--", linewidth=1),
    ]
    legend = ["After each merge", f"Chosen: {chosen_size:,}"]
    if factor_index is not None:
        part = build_variable_part(coding.spec.factors[factor_index])
        merges = path[path["factor"] == part.variable]
        handles += ax.plot(merges["size"], merges["criterion"], **drawing.get_marker_style(1))
        legend.append(drawing.wrap_label(f"Merges in {labels.format_variable(part)}", 18))

    # The ends of a long path are far from its minimum, which a linear scale would flatten.
    if 0 < 20 * path["criterion"].min() < path["criterion"].max():
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:,g}")
    if path["size"].max() > 20 * max(chosen_size, 5):
        ax.set_xscale("symlog", linthresh=10)
        ax.xaxis.set_major_formatter("{x:,g}")
        ax.set_xlim(left=min(chosen_size, path["size"].min()) - 0.5)
    else:
        ax.locator_params(axis="x", integer=True)
    ax.set_ylabel("Criterion (lower is better)", fontsize=drawing.FONT_SIZE)
    drawing.add_legend(ax, handles, legend)
    notes = ["The chosen groups may be a refinement off the path."]
    drawing.set_captions(ax, "Fuse's path", "Categorical coefficients", notes)
    return ax
