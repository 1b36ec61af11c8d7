"""The labels of a plot, which read as those of a table."""

from collections.abc import Iterable
from typing import Any

from catglm.grouping.grouping import Grouping
from catglm.plots import drawing
from catglm.plots.drawing import Axes
from catglm.plots.source import PlotSource
from catglm.report.column_readers import list_data_columns
from catglm.report.group_labels import GroupLabeler, format_level
from catglm.report.labels import Labels
from catglm.report.row_labels import RowLabeler
from catglm.report.table_footer import STATISTICS
from catglm.report.table_rows import TableRow

_MAX_MEMBERS, _MAX_LEGEND_GROUPS = 24, 12
_SCALE_BY_LINK = {"Logit": "log-odds", "Log": "log of the mean", "Probit": "probit index"}


def read_labels(source: PlotSource, labels: Any) -> Labels:
    """Validate `labels`, which may be a dict that tables use too."""
    texts = Labels(labels)
    texts.register_model(source.coefficients.coding)
    texts.find_text("Observations", *(statistic.heading for statistic in STATISTICS.values()))
    texts.check_keys(list_data_columns(source))
    return texts


def build_labeler(source: PlotSource, rows: Iterable[TableRow], labels: Labels) -> RowLabeler:
    return RowLabeler(rows, {"": source.coefficients.coding}, labels, _MAX_MEMBERS)


def describe_groups(labeler: RowLabeler) -> list[str]:
    """A paragraph for each factor with lettered or named groups, then one for other references."""
    headings = {
        name: f"{name} (reference: {group})." for name, group in labeler.iterate_references()
    }
    paragraphs = [
        " ".join([headings.pop(name, f"{name}."), *(f"{key}: {text}." for key, text in entries)])
        for name, entries in labeler.build_panel().items()
    ]
    return paragraphs + [" ".join(headings.values())] * bool(headings)


def format_levels(grouping: Grouping, order: Iterable[int], width: int = 34) -> list[str]:
    return [drawing.wrap_label(format_level(grouping.factor.levels[i]), width) for i in order]


def format_scale(source: PlotSource, labels: Labels) -> str:
    """The name of the linear predictor's scale, for axis labels."""
    link = type(source.coefficients.family.link).__name__
    if link == "Identity":
        return labels.format_response(source.coefficients.coding)
    return _SCALE_BY_LINK.get(link, "linear predictor")


def list_legend_labels(grouping: Grouping) -> list[str]:
    """The groups' labels, if they are named or their levels are too many to label."""
    is_needed = grouping.names or len(grouping.group_of) > drawing.MAX_ROWS
    if not is_needed or grouping.n_groups > _MAX_LEGEND_GROUPS:
        return []
    return [drawing.wrap_label(label.full, 20) for label in GroupLabeler(0).add_grouping(grouping)]


def add_group_legend(ax: Axes, labels: list[str]) -> None:
    if labels:
        handles = [ax.plot([], [], **drawing.get_marker_style(g))[0] for g in range(len(labels))]
        drawing.add_legend(ax, handles, labels)
