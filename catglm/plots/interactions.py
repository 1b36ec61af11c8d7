"""The matrix of coefficients: main effects on the diagonal, interactions below it."""

import numpy as np

from catglm.errors import CatglmError
from catglm.grouping.coding import Coding
from catglm.plots import drawing, labelling
from catglm.plots.drawing import Axes
from catglm.plots.effects import describe_inference
from catglm.plots.source import PlotSource
from catglm.report.labels import Labels
from catglm.report.model_column import CoefficientEntry, list_entries
from catglm.report.name_parts import NamePart
from catglm.report.numbers import format_star_legend, format_stars
from catglm.report.table_rows import build_rows

_MAX_MATRIX_ROWS = 40
_COLOR_LIMIT = 5.0  # in standard errors


def plot_interactions(source: PlotSource, labels: Labels, ax: Axes | None) -> Axes:
    coefficients = source.coefficients
    entries = list_entries(coefficients, alpha=0.05)
    parts = _list_matrix_parts(coefficients.coding, entries)
    if not parts:
        raise CatglmError("The model has no factor or interaction left. Use plot_coefficients().")
    if len(parts) > _MAX_MATRIX_ROWS:
        raise CatglmError(
            f"The matrix would have {len(parts):,} rows, but the limit is {_MAX_MATRIX_ROWS}. "
            "Fit fewer groups, or show some terms with plot_coefficients()."
        )
    row_by_key = {(part.label, part.group): row for row, part in enumerate(parts)}
    cells, z_matrix = {}, np.full((len(parts),) * 2, np.nan)
    for entry in entries:
        rows = [row_by_key.get((part.label, part.group), -1) for part in entry.parts]
        if len(rows) <= 2 and min(rows) >= 0:
            cells[max(rows), min(rows)] = entry
            z_matrix[max(rows), min(rows)] = np.nan_to_num(entry.coef / entry.std_error)

    labeler = labelling.build_labeler(source, build_rows({"": cells.values()}), labels)
    names = {entry.parts[0].key: [entry.name] for entry in entries if len(entry.parts) == 1}
    texts = (labeler.format_inline(names.get(part.key, []), [part]) for part in parts)
    tick_labels = [f"({row + 1})" for row in range(len(parts))]
    row_labels = [f"{drawing.wrap_label(t, 38)}  {tick_labels[i]}" for i, t in enumerate(texts)]
    width = max(0.55 * len(parts), 3.9) + 1.2 + drawing.estimate_width(row_labels)
    footnote = drawing.wrap_footnote(labelling.describe_groups(labeler), width)
    ax = drawing.prepare_axes(ax, width, max(0.42 * len(parts), 1.8) + 1.4, footnote)
    edges = np.arange(len(parts) + 1) - 0.5
    absent = np.tri(len(parts), dtype=bool) & np.isnan(z_matrix)
    ax.plot(*np.nonzero(absent.T), ".", color=drawing.MUTED_COLOR, markersize=2)
    mesh = ax.pcolormesh(edges, edges, z_matrix, cmap="RdBu_r", edgecolor="white", lw=1)
    mesh.set_clim(-_COLOR_LIMIT, _COLOR_LIMIT)
    size = drawing.label_rows(ax, row_labels) - 1
    for (row, x), entry in cells.items():
        text = _format_cell(entry)
        color = "white" if abs(z_matrix[row, x]) > 0.5 * _COLOR_LIMIT else drawing.TEXT_COLOR
        weight = "bold" if row == x else "normal"
        ax.text(x, row, text, ha="center", va="center", c=color, size=size, weight=weight)
    ax.set_xticks(range(len(parts)), tick_labels, size=size + 1)
    ax.set(xlim=(edges[0], edges[-1]), ylim=(edges[-1], edges[0]))
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)

    notes = describe_inference(source)
    if not coefficients.withheld:
        notes.insert(0, format_star_legend())
        drawing.add_colorbar(ax, mesh, "Estimate / standard error", extend="both")
    if n_hidden := sum(len(entry.parts) > 2 for entry in entries):
        notes.append(f"Not shown: {n_hidden:,} of the coefficients, on three or more variables.")
    title = f"Coefficients for {labels.format_response(coefficients.coding)}"
    drawing.set_captions(ax, title, "Main effects on the diagonal, interactions below it.", notes)
    return ax


def _list_matrix_parts(coding: Coding, entries: list[CoefficientEntry]) -> list[NamePart]:
    """Every group, then each numeric column that is in a two-way interaction."""
    parts = {
        (part.label, part.group): part
        for entry in entries
        for part in entry.parts
        if len(entry.parts) == 2 or (len(entry.parts) == 1 and part.members)
    }
    order = [variable.label for variable in coding.spec.variables]
    return sorted(parts.values(), key=lambda part: (order.index(part.label), part.rank))


def _format_cell(entry: CoefficientEntry) -> str:
    """The estimate in at most six characters, above its stars."""
    value, magnitude = entry.coef, abs(entry.coef)
    if np.isnan(value):
        return "omitted"
    if entry.infinite:
        return "+∞" if value > 0 else "−∞"
    if 0 < magnitude < 0.001 or magnitude >= 1e5:
        text = f"{value:.0e}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
    else:
        text = f"{value:.{sum(magnitude < limit for limit in (0.1, 10, 100))}f}"
    return f"{text.replace('-', '−')}\n{format_stars(entry.p_value)}".strip()
