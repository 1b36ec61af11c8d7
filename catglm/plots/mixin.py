"""The ``plot_`` methods of results."""

from collections.abc import Mapping, Sequence

import pandas as pd

from catglm.errors import CatglmError, format_values
from catglm.plots import bins, coefficients, dendrogram, groups, interactions, path, proximity
from catglm.plots.drawing import Axes
from catglm.plots.labelling import read_labels
from catglm.plots.source import PlotSource


class Plots:
    """Each method draws on `ax`, or on a new figure sized to its labels, and returns the axes.

    `labels` gives new text for variables, the response and coefficients, as in `catglm.table`.
    """

    def plot_groups(
        self: PlotSource,
        column: str | None = None,
        ax: Axes | None = None,
        *,
        slope: str | None = None,
        labels: Mapping[str, str] | None = None,
        alpha: float = 0.05,
    ) -> Axes:
        """Each level's one-hot estimate and interval, against its group's.

        Main effects are measured from the reference group. Those of a factor in an interaction
        come from refits with main effects only, on rows that did not choose the groups.

        Parameters
        ----------
        column : str, optional
            A grouped factor; needed if there are several.
        ax : matplotlib Axes, optional
        slope : str, optional
            Show the slopes on this numeric or two-level variable, as for ``treat:C(school)``.
            That is the default for a factor without a main effect.
        labels : dict, optional
        alpha : float
            Intervals have the level ``1 - alpha``.

        Returns
        -------
        Axes
        """
        factor_index, texts = _get_factor_index(self, column), read_labels(self, labels)
        return groups.plot_groups(self, factor_index, slope, texts, alpha, ax)

    def plot_bins(
        self: PlotSource,
        column: str | None = None,
        ax: Axes | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        alpha: float = 0.05,
    ) -> Axes:
        """A binned variable's coefficients as steps with intervals, over its distribution.

        Parameters
        ----------
        column : str, optional
            A variable in ``bins()``; needed if several factors are grouped.
        ax : matplotlib Axes, optional
        labels : dict, optional
        alpha : float
            Intervals have the level ``1 - alpha``.

        Returns
        -------
        Axes
        """
        factor_index, texts = _get_factor_index(self, column), read_labels(self, labels)
        return bins.plot_bins(self, factor_index, texts, alpha, ax)

    def plot_proximity(
        self: PlotSource,
        column: str | pd.DataFrame | None = None,
        ax: Axes | None = None,
        *,
        shares: pd.DataFrame | Mapping[str, pd.DataFrame] | None = None,
        kind: str = "auto",
        labels: Mapping[str, str] | None = None,
    ) -> Axes:
        """How often two levels share a group, as a graph or a heat map.

        Parameters
        ----------
        column : str or DataFrame, optional
            A grouped factor, needed if there are several; or one frame from `stability`.
        ax : matplotlib Axes, optional
        shares : dict or DataFrame, optional
            What `stability` returned. By default, the `proximity` of the search's restarts.
        kind : {"auto", "graph", "heatmap"}
            "auto" draws a graph for up to 16 levels.
        labels : dict, optional

        Returns
        -------
        Axes
        """
        if isinstance(column, pd.DataFrame):
            column, shares = column.index.name, column
        factor_index = _get_factor_index(self, column)
        grouping = self.coefficients.coding.groupings[factor_index]
        name, texts = grouping.factor.name, read_labels(self, labels)
        if shares is None:
            if not (search := self.grouping_result) or factor_index not in search.outcome.restarts:
                raise CatglmError(
                    f"{name!r} has no restarts of Grasp or Binarize to show. Draw bootstrap "
                    f"resamples instead: plot_proximity({name!r}, shares=results.stability())."
                )
            restarts = self.proximity(name)
            return proximity.plot_proximity(grouping, restarts, "restarts", kind, texts, ax)
        frame = shares.get(name) if isinstance(shares, Mapping) else shares
        if not isinstance(frame, pd.DataFrame):
            raise CatglmError(f"shares has no frame for {name!r}. Pass what stability() returns.")
        return proximity.plot_proximity(grouping, frame, "resamples", kind, texts, ax)

    def plot_dendrogram(
        self: PlotSource,
        column: str | None = None,
        ax: Axes | None = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> Axes:
        """A tree over a factor's levels, with the fitted groups marked at the leaves.

        The tree is Binarize's own clustering, Fuse's order of merges, or Grasp's proximities
        clustered. For Tree and for given groups, it clusters the levels' mean responses.

        Parameters
        ----------
        column : str, optional
            A grouped factor; needed if there are several.
        ax : matplotlib Axes, optional
        labels : dict, optional

        Returns
        -------
        Axes
        """
        factor_index = _get_factor_index(self, column)
        return dendrogram.plot_dendrogram(self, factor_index, read_labels(self, labels), ax)

    def plot_interactions(
        self: PlotSource, ax: Axes | None = None, *, labels: Mapping[str, str] | None = None
    ) -> Axes:
        """Coefficients with stars: main effects on the diagonal, two-way interactions below it.

        A numeric variable has a row if it is in an interaction.

        Parameters
        ----------
        ax : matplotlib Axes, optional
        labels : dict, optional

        Returns
        -------
        Axes
        """
        return interactions.plot_interactions(self, read_labels(self, labels), ax)

    def plot_coefficients(
        self: PlotSource,
        keep: str | Sequence[str] | None = None,
        ax: Axes | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        alpha: float = 0.05,
    ) -> Axes:
        """Coefficients with their intervals.

        Parameters
        ----------
        keep : str or list, optional
            Variables, terms or coefficients, in the order to show. By default, all but the
            intercept. A variable includes its interactions.
        ax : matplotlib Axes, optional
        labels : dict, optional
        alpha : float
            Intervals have the level ``1 - alpha``.

        Returns
        -------
        Axes
        """
        return coefficients.plot_coefficients(self, keep, read_labels(self, labels), alpha, ax)

    def plot_path(
        self: PlotSource,
        column: str | None = None,
        ax: Axes | None = None,
        *,
        labels: Mapping[str, str] | None = None,
    ) -> Axes:
        """Fuse's criterion after each merge, against the number of categorical coefficients.

        Parameters
        ----------
        column : str, optional
            A grouped factor whose merges to mark.
        ax : matplotlib Axes, optional
        labels : dict, optional

        Returns
        -------
        Axes
        """
        factor_index = None if column is None else _get_factor_index(self, column)
        return path.plot_path(self, factor_index, read_labels(self, labels), ax)


def _get_factor_index(source: PlotSource, column: str | None) -> int:
    """The factor index of `column`; if it is None, the index of the only grouped factor."""
    coding = source.coefficients.coding
    names = format_values(coding.groups, 12)
    if not coding.groupings:
        raise CatglmError("This model groups no factor. plot_coefficients() shows its estimates.")
    if column is None:
        if len(coding.groupings) > 1:
            raise CatglmError(f"Name the factor to plot: column must be one of {names}.")
        return next(iter(coding.groupings))
    factor_index = coding.spec.get_factor_index(column, "The plot")
    if factor_index not in coding.groupings:
        raise CatglmError(f"{column!r} is not grouped. The grouped factors are {names}.")
    return factor_index
