"""`Table` and its output formats."""

import os
import re
from collections.abc import Iterable

import pandas as pd

from catglm.errors import CatglmError
from catglm.files import write_atomically
from catglm.report.docx_writer import write_document
from catglm.report.escape import to_single_line
from catglm.report.grid import Grid
from catglm.report.html_writer import format_html
from catglm.report.latex_writer import format_latex, format_latex_document
from catglm.report.text_writer import format_markdown, format_text

type OutputPath = str | os.PathLike[str]


class Table:
    """A table for a paper, as returned by `catglm.table`. It prints as text.

    Each method that returns text also writes it to `path`, if one is given.

    Attributes
    ----------
    notes : list of str
        The notes under the table, which may be edited.
    """

    def __init__(self, grid: Grid, frame: pd.DataFrame, notes: Iterable[str]) -> None:
        self._grid, self._frame, self.notes = grid.map_texts(to_single_line), frame, list(notes)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    @property
    def _notes(self) -> list[str]:
        return [to_single_line(note) for note in self.notes]

    def to_text(self, path: OutputPath | None = None) -> str:
        """Plain text, with the decimal points aligned."""
        return _write_text(format_text(self._grid, self._notes), path)

    def to_latex(
        self,
        path: OutputPath | None = None,
        *,
        label: str | None = None,
        longtable: bool = False,
        standalone: bool = False,
    ) -> str:
        """LaTeX for the booktabs package. With a title or a label, it is a ``table`` float.

        Parameters
        ----------
        path : str or path, optional
        label : str, optional
            The key for ``\\ref``.
        longtable : bool
            Break the table across pages, which needs the longtable package too.
        standalone : bool
            Give a whole document, with its preamble.
        """
        if label is not None and not re.fullmatch(r"[\w:.\-/ ]+", str(label)):
            raise CatglmError(f"label={label!r} is not a LaTeX key, such as 'tab:main'.")
        source = format_latex(self._grid, self._notes, label, longtable)
        return _write_text(format_latex_document(source) if standalone else source, path)

    def to_html(self, path: OutputPath | None = None) -> str:
        """An HTML fragment. It is all ASCII, so it reads the same in a page of any encoding."""
        markup = format_html(self._grid, self._notes)
        return _write_text(markup.encode("ascii", "xmlcharrefreplace").decode(), path)

    def to_markdown(self, path: OutputPath | None = None) -> str:
        """A pipe table, as GitHub, Quarto and pandoc read it."""
        return _write_text(format_markdown(self._grid, self._notes), path)

    def to_frame(self) -> pd.DataFrame:
        """The cells as text, indexed by coefficient name, with a column for each model.

        ``attrs["notes"]`` has the notes, and ``attrs["groups"]`` the members of the groups.
        """
        frame = self._frame.copy()
        groups = {heading: dict(entries) for heading, entries in self._grid.panel.items()}
        frame.attrs.update(notes=self._notes, groups=groups)
        return frame

    def to_docx(self, path: OutputPath) -> None:
        """Write a Word document, which needs the ``tables`` extra."""
        with write_atomically(path) as temporary:
            write_document(self._grid, self._notes, temporary)


def build_frame(header: list[str], rows: Iterable[list[str]]) -> pd.DataFrame:
    """A frame whose index is the first cell of each row."""
    header, *cells = (list(map(to_single_line, row)) for row in [header, *rows])
    return pd.DataFrame([row[1:] for row in cells], [row[0] for row in cells], header[1:])


def _write_text(text: str, path: OutputPath | None) -> str:
    """Return `text`, after writing it to `path` if one is given."""
    if path is not None:
        with write_atomically(path) as temporary:
            temporary.write_text(text + "\n", encoding="utf-8")
    return text
