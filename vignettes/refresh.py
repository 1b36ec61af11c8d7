"""Run the vignettes, and rewrite their outputs and figures: ``python vignettes/refresh.py``.

A vignette is one Markdown file. The ``text`` block and the images directly after a ``python``
block are its output, and are replaced. A ``<!-- check ... -->`` comment holds assertions of what
the prose claims. Give file names to refresh only those pages.
"""

import contextlib
import io
import os
import re
import sys
import tempfile
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from catglm import CatglmWarning

VIGNETTE_DIRECTORY = Path(__file__).resolve().parent
PAGES = sorted(VIGNETTE_DIRECTORY.glob("[0-9]*.md"))
# The README shows this figure of the vignettes.
README_FIGURE = "figures/4-wages-1.png", VIGNETTE_DIRECTORY.parent / "docs/figures/groups.png"

CELL = re.compile(
    r"^(?P<block>```python\n(?P<code>.*?)^```\n)"
    r"(?:\n```text\n.*?^```\n)?(?:\n!\[[^\n]*\]\(figures/[^\n]*\)\n)*"
    r"|^<!-- check\n(?P<check>.*?)^-->\n",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class RenderedPage:
    """A page with fresh outputs, its figures by relative path, and its failed assertions."""

    text: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    failed_assertions: list[str] = field(default_factory=list)


def execute_code(code: str, page: Path, line_offset: int, namespace: dict[str, Any]) -> str:
    """Run code that starts after line `line_offset` of `page`, and return what it prints.

    catglm's warnings are part of the output; others are errors, except one deprecation in pyfixest.
    """
    output = io.StringIO()
    with warnings.catch_warnings(), contextlib.redirect_stdout(output):
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "The inplace keyword", module="pyfixest")
        warnings.simplefilter("always", CatglmWarning)
        warnings.showwarning = lambda message, *_, **__: print(f"CatglmWarning: {message}")
        exec(compile("\n" * line_offset + code, str(page), "exec"), namespace)
    return "\n".join(text.rstrip() for text in output.getvalue().splitlines())


def render_page(page: Path) -> RenderedPage:
    """Run a page's blocks and checks in order, in one namespace, in the working directory."""
    source, rendered = page.read_text(encoding="utf-8"), RenderedPage()
    namespace: dict[str, Any] = {"__name__": "__main__"}

    def run_cell(cell: re.Match[str]) -> str:
        line_offset = source.count("\n", 0, cell.start()) + 1
        if cell["block"] is None:
            try:
                execute_code(cell["check"], page, line_offset, namespace)
            except AssertionError as error:
                frame = traceback.extract_tb(error.__traceback__)[-1]
                rendered.failed_assertions.append(f"{page.name}:{frame.lineno}: {frame.line}")
            return cell[0]
        output = execute_code(cell["code"], page, line_offset, namespace)
        parts = [cell["block"], f"\n```text\n{output}\n```\n" if output else ""]
        for figure in map(plt.figure, plt.get_fignums()):
            name = f"figures/{page.stem}-{len(rendered.figures) + 1}.png"
            rendered.figures[name] = figure
            parts.append(f"\n![{' '.join(figure.axes[0].get_title().split())}]({name})\n")
        plt.close("all")
        return "".join(parts)

    plt.switch_backend("agg")
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        rendered.text = CELL.sub(run_cell, source)
    return rendered


def save_palette_png(figure: Figure, path: Path) -> None:
    """Save `figure` as a 256-colour PNG, which is smaller than RGB."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=110)
    image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(path, optimize=True)


def main(pages: list[Path]) -> None:
    failed_assertions = []
    for page in pages:
        with tempfile.TemporaryDirectory() as working_directory:
            os.chdir(working_directory)
            rendered = render_page(page)
            os.chdir(VIGNETTE_DIRECTORY)
        page.write_text(rendered.text, encoding="utf-8")
        for stale_figure in VIGNETTE_DIRECTORY.glob(f"figures/{page.stem}-*.png"):
            stale_figure.unlink()
        for name, figure in rendered.figures.items():
            save_palette_png(figure, VIGNETTE_DIRECTORY / name)
            if name == README_FIGURE[0]:
                save_palette_png(figure, README_FIGURE[1])
        failed_assertions += rendered.failed_assertions
    if failed_assertions:
        sys.exit("\n".join(["The prose no longer matches the output:", *failed_assertions]))


if __name__ == "__main__":
    main([Path(name).resolve() for name in sys.argv[1:]] or PAGES)
