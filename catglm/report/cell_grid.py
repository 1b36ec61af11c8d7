"""A statsmodels `SimpleTable` that escapes and wraps its cells for each format."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from statsmodels.iolib.table import SimpleTable

from catglm.report.escape import to_single_line
from catglm.report.grid import Grid
from catglm.report.html_writer import format_html
from catglm.report.latex_writer import format_latex_tabular
from catglm.report.text_writer import compute_text_width, format_text


class CellGrid(SimpleTable):
    """One table of a summary. The arguments are those of `Grid`."""

    def __init__(
        self,
        rows: Iterable[Sequence[object]],
        aligns: str,
        *,
        n_header: int = 1,
        wrap_column: int = 0,
        title: str = "",
    ) -> None:
        cells = [[to_single_line(cell) for cell in row] for row in rows]
        super().__init__(cells, title=to_single_line(title))
        self.aligns, self.n_header, self.wrap_column = aligns, n_header, wrap_column

    @property
    def _grid(self) -> Grid:
        return Grid(self.data, self.aligns, self.n_header, (), self.wrap_column, self.title)

    @property
    def text_width(self) -> int:
        return compute_text_width(self._grid)

    def as_text(self, width: int = 0, **_: Any) -> str:
        """Plain text, stretched to `width`."""
        return format_text(self._grid, min_width=width)

    def as_html(self, **_: Any) -> str:
        return format_html(self._grid)

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        """A booktabs ``tabular``."""
        return format_latex_tabular(self._grid, center)

    def as_csv(self, **_: Any) -> str:
        return pd.DataFrame(self.data).to_csv(header=False, index=False, lineterminator="\n")
