"""Each format is read back by a third-party parser."""

import re
import shutil
import subprocess
import sys
import unicodedata

import docx
import pytest
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text, MacroTextSpec, get_default_latex_context_db

import catglm
from catglm.report.escape import escape_latex
from tests.report.samples import (
    SPECIAL_LEVELS,
    ParsedHtml,
    collapse_whitespace,
    get_rendered_rows,
    make_data,
)

SPECIAL_TEXT = "& _ % $ # \\ < | é"


@pytest.fixture(scope="module")
def table():
    grouped = catglm.poisson("count ~ g + x", make_data(SPECIAL_LEVELS)).fit()
    return catglm.table(
        {"A & B_1": grouped.onehot, "[50%] <é>": grouped},
        labels={"x": f"[x] {SPECIAL_TEXT}", "Intercept": "*two\nlines\x00"},
        spanners=[SPECIAL_TEXT] * 2,
        title=f"# {SPECIAL_TEXT}",
        notes=["- $a$ & <b>", "[key]: value", "1. first"],
    )


def get_members(table):
    (members,) = table.to_frame().attrs["groups"].values()
    return [f"{label}: {levels}" for label, levels in members.items()]


def test_frame_and_text_contain_the_labels(table):
    assert f"[x] {SPECIAL_TEXT}" in table.to_frame().index
    assert f"[x] {SPECIAL_TEXT}" in repr(table) == str(table)
    assert all(level in collapse_whitespace(table) for level in SPECIAL_LEVELS)
    lines = [line for line in str(table).splitlines() if line.startswith(("*two", "[x] "))]
    assert lines[0].rindex(".") == lines[1].rindex(".")


def test_html_round_trip(table):
    parsed, rows = ParsedHtml(table._repr_html_()), get_rendered_rows(table)
    assert rows[:2] == [["", SPECIAL_TEXT], ["", "A & B_1", "[50%] <é>"]]
    cells = [row[1:] for row in rows[2:] if len(row) > 1]
    assert cells == table.to_frame().to_numpy().tolist()
    assert all(t in parsed.text for t in [f"# {SPECIAL_TEXT}", *table.notes, *get_members(table)])
    assert parsed.tags == {"table", "caption", "tr", "th", "td", "p", "br"}
    assert table.to_html().isascii()


def test_markdown_round_trip(table):
    parsed = ParsedHtml(MarkdownIt("commonmark").enable("table").render(table.to_markdown()))
    assert parsed.rows[0] == ["", f"{SPECIAL_TEXT} A & B_1", f"{SPECIAL_TEXT} [50%] <é>"]
    expected = [[cell.strip() for cell in [*row, "", ""][:3]] for row in get_rendered_rows(table)]
    assert [[cell.strip() for cell in row] for row in parsed.rows[1:]] == expected[2:]
    assert all(t in parsed.text for t in [f"# {SPECIAL_TEXT}", *table.notes, *get_members(table)])
    assert parsed.tags == {"table", "thead", "tbody", "tr", "th", "td", "p", "ul", "li"}


def test_docx_round_trip(table, tmp_path):
    table.to_docx(tmp_path / "table.docx")
    document = docx.Document(tmp_path / "table.docx")
    # python-docx repeats a merged cell for each of its columns.
    *rows, (panel,) = (
        [cell.text for cell in dict.fromkeys(row.cells)] for row in document.tables[0].rows
    )
    assert rows == get_rendered_rows(table)
    assert panel.splitlines()[1:] == get_members(table)
    assert [paragraph.text for paragraph in document.paragraphs] == [
        f"# {SPECIAL_TEXT}",
        *table.notes,
    ]


def test_failed_save_preserves_the_existing_file(table, tmp_path, monkeypatch):
    def raise_error(_, path):
        with open(path, "w") as partial_file:
            partial_file.write("PK")
        raise OSError("disk full")

    path = tmp_path / "table.docx"
    path.write_text("old")
    monkeypatch.setattr(docx.document.Document, "save", raise_error)
    with pytest.raises(OSError, match="disk full"):
        table.to_docx(path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_only_docx_requires_the_extra(table, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(catglm.CatglmError, match=r'pip install "\.\[tables\]"'):
        table.to_docx(tmp_path / "table.docx")
    for write in (table.to_text, table.to_latex, table.to_html, table.to_markdown):
        assert write(tmp_path / "out") + "\n" == (tmp_path / "out").read_text(encoding="utf-8")


@pytest.mark.parametrize("text", [SPECIAL_TEXT, *SPECIAL_LEVELS[:4], "[a] ~^ {b} -- c"])
def test_latex_escaping_round_trip(text):
    context = get_default_latex_context_db()
    names = {"textless": "<", "textgreater": ">", "textbar": "|", "textasciicircum": "^"}
    macros = [MacroTextSpec(name, symbol) for name, symbol in names.items()]
    context.add_context_category("signs", macros=macros, prepend=True)
    source = escape_latex(text)
    assert LatexNodes2Text(latex_context=context).latex_to_text(source) == text
    assert set(source).isdisjoint("<>|~^")


def test_unsupported_symbols_become_latex_commands():
    assert escape_latex("≥ α é") == r"\ensuremath{\geq} \ensuremath{\alpha} é"


def test_invalid_latex_label_raises(table):
    with pytest.raises(catglm.CatglmError, match="not a LaTeX key"):
        table.to_latex(label="a}b")


def compile_latex(source, directory, packages="booktabs"):
    """Each word of the PDF, with the x coordinates of its ends."""
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("pdflatex and pdftotext are not both installed.")
    preamble = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}"
    (directory / "t.tex").write_text(f"{preamble}\n{source}\n\\end{{document}}", encoding="utf-8")
    options = {"cwd": directory, "capture_output": True, "text": True, "errors": "replace"}
    process = subprocess.run(["pdflatex", "-interaction=nonstopmode", "t.tex"], **options)
    assert process.returncode == 0, re.findall("^!.*", process.stdout, re.MULTILINE)
    assert "Overfull" not in process.stdout
    boxes = subprocess.run(["pdftotext", "-bbox", "t.pdf", "-"], **options).stdout
    words = re.findall(r'xMin="(.*?)".*?xMax="(.*?)".*?>(.*?)</word>', boxes)
    return [(word, float(left), float(right)) for left, right, word in words]


@pytest.mark.parametrize(
    ("options", "packages"),
    [({}, "booktabs"), ({"label": "tab:a_b", "longtable": True}, "booktabs,longtable")],
)
def test_latex_compiles(table, options, packages, tmp_path):
    words = {word for word, *_ in compile_latex(table.to_latex(**options), tmp_path, packages)}
    assert {"[50%]", "Observations", "(reference:"} <= words


def test_latex_aligns_the_decimal_points(tmp_path):
    data = make_data().assign(wage=lambda d: d.wage - 30 * d.x + 0.02 * d.firm)
    table = catglm.table(catglm.ols("wage ~ x + firm", data).fit(), digits=3, statistics=[])
    table.notes.clear()
    words = compile_latex(table.to_latex(), tmp_path)
    # With three decimals everywhere, a point is at a fixed distance from the last digit.
    star_width, parenthesis_width = 4.08, 3.87
    ends = [
        right - star_width * word.count("∗") - parenthesis_width * word.count(")")
        for word, _, right in words
        if re.search(r"\.\d{3}", word)
    ]
    assert len(ends) == 6 and max(ends) - min(ends) < 0.3


def test_pdflatex_compiles_latin_letters_and_symbols(tmp_path):
    blocks = [(0xA0, 0x400), (0x1E00, 0x1F00), (0x2000, 0x2300), (0x2700, 0x2760), (0xFE00, 0xFE10)]
    characters = [chr(code) for block in blocks for code in range(*block)] + [*"\ufeff％😀"]
    labels = [unicodedata.normalize("NFD", "Café Đà Nẵng"), "1\u202f000", "a\u200bb", "✓ ₹5"]
    source = "\n\n".join(map(escape_latex, [*labels, *(f"q{c}b" for c in characters)]))
    words = [word for word, *_ in compile_latex(source, tmp_path)]
    assert {"ab", "INR5"} <= set(words[:14])
    assert escape_latex("Київ 東京") == "Київ 東京"
