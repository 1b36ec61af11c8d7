"""Shared drawing helpers: axes sized to their labels, literal text, and group styles."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from catglm.errors import CatglmError, require_extra
from catglm.report.text_writer import wrap_text

if TYPE_CHECKING:
    import matplotlib.axes

# Evaluated lazily, so annotations can use it without matplotlib installed.
type Axes = matplotlib.axes.Axes
FONT_SIZE = 9
# Users' labels are neither mathtext nor TeX.
LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
TEXT_COLOR, MUTED_COLOR = "#222222", "#999999"
MAX_ROWS = 150  # the maximum number of labelled rows

# The Okabe-Ito palette without yellow. Markers distinguish the groups in greyscale.
_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPXph*"
_LINE_HEIGHT_INCHES = 0.155


def prepare_axes(ax: Axes | None, width: float, height: float, footnote: str = "") -> Axes:
    """Style and return `ax`; if it is None, create a figure of `width` by `height` inches.

    `footnote` goes below the axis label, and adds to the height.
    """
    pyplot = require_extra("matplotlib.pyplot", "plot")
    if ax is None:
        height += _LINE_HEIGHT_INCHES * len(footnote.splitlines())
        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    elif not isinstance(ax, pyplot.Axes):
        raise CatglmError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    ax.tick_params(labelsize=FONT_SIZE)
    ax.spines[["top", "right"]].set_visible(False)
    if footnote:
        origin = ax.yaxis.get_tightbbox, ax.xaxis.label  # the left and the bottom edge
        options = {"textcoords": "offset points", "va": "top", "size": FONT_SIZE - 1}
        ax.annotate(footnote, (0, 0), (0, -6), origin, **options, **LITERAL_TEXT)
    return ax


def wrap_label(label: Any, width: int = 34) -> str:
    """Wrap `label` at `width` characters, or at more if it would need over about three lines."""
    text = " ".join(str(label).split())
    return "\n".join(wrap_text(text, max(width, len(text) // 3 + 8), ""))


def wrap_footnote(paragraphs: Iterable[str], width_inches: float) -> str:
    width = int((width_inches - 0.8) / 0.06)
    return "\n".join(line for text in paragraphs for line in wrap_text(text, width, "   "))


def estimate_width(labels: Iterable[str]) -> float:
    """The approximate width of the longest line, in inches."""
    lines = (line for label in labels for line in label.split("\n"))
    lengths = (len(line) + 0.25 * sum(map(str.isupper, line)) for line in lines)
    return 0.068 * max(lengths, default=0)


def estimate_legend_width(labels: Sequence[str]) -> float:
    return estimate_width(labels) + 0.6 if labels else 0.0


def estimate_height(labels: Sequence[str]) -> float:
    """The height, in inches, of evenly spaced rows with these `labels`."""
    return len(labels) * (_LINE_HEIGHT_INCHES * _count_max_lines(labels) + 0.04)


def label_rows(ax: Axes, labels: Sequence[str]) -> float:
    """Label rows 0, 1, ... from the top. Return the font size, reduced to fit small axes."""
    height_inches = ax.get_position(original=True).height * ax.figure.bbox.height / ax.figure.dpi
    size = min(FONT_SIZE, 72 * height_inches / (1.25 * len(labels) * _count_max_lines(labels)))
    ax.set_yticks(range(len(labels)), labels, fontsize=size, **LITERAL_TEXT)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return size


def set_captions(ax: Axes, title: str, xlabel: str, notes: Iterable[str] = ()) -> None:
    """Set `title` and `xlabel`, with one line below `xlabel` for each of the `notes`."""
    ax.set_title(wrap_label(title, 48), fontsize=FONT_SIZE + 2, **LITERAL_TEXT)
    lines = [textwrap.fill(line, 64) for line in (xlabel, *notes) if line]
    ax.set_xlabel("\n".join(lines), fontsize=FONT_SIZE, **LITERAL_TEXT)


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """Add a legend, by default outside the axes on the right."""
    options = {"loc": "upper left", "bbox_to_anchor": (1.0, 1.0), **options}
    legend = ax.legend(handles, [" "] * len(handles), frameon=False, fontsize=FONT_SIZE, **options)
    # Set afterwards, since matplotlib ignores labels that start with an underscore.
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, **LITERAL_TEXT)


def add_colorbar(ax: Axes, mappable: Any, label: str, **options: Any) -> None:
    colorbar = ax.figure.colorbar(mappable, ax=ax, fraction=0.04, aspect=25, pad=0.03, **options)
    colorbar.set_label(label, fontsize=FONT_SIZE)
    colorbar.ax.tick_params(labelsize=FONT_SIZE)


def get_color(group: int) -> str:
    return _COLORS[group % len(_COLORS)]


def get_marker_style(group: int, size: float = 5) -> dict[str, Any]:
    """The keyword arguments of ``Axes.plot`` for the points of a group."""
    marker = _MARKERS[group % len(_MARKERS)]
    return {"color": get_color(group), "marker": marker, "markersize": size, "linestyle": ""}


def _count_max_lines(labels: Sequence[str]) -> int:
    return 1 + max(label.count("\n") for label in labels)
