import re

import pytest

from vignettes import refresh


def count_outputs(text):
    """Outputs are counted and not compared, since their last digits vary between platforms."""
    return text.count("```text\n")


@pytest.mark.parametrize("page", refresh.PAGES, ids=lambda page: page.stem)
def test_vignette_runs_and_its_assertions_pass(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rendered = refresh.render_page(page)
    assert rendered.failed_assertions == []
    committed = page.read_text(encoding="utf-8")
    assert count_outputs(rendered.text) == count_outputs(committed)
    assert all(
        (refresh.VIGNETTE_DIRECTORY / name).exists() and name in committed
        for name in rendered.figures
    )


def test_the_index_lists_every_vignette():
    index = (refresh.VIGNETTE_DIRECTORY / "README.md").read_text(encoding="utf-8")
    assert re.findall(r"\]\((.*?\.md)\)", index) == [page.name for page in refresh.PAGES]


def test_stale_output_is_replaced_and_a_failed_assertion_reported(tmp_path):
    page = tmp_path / "page.md"
    code, check = "```python\nx = 2\nprint(x)\n```\n", "\n<!-- check\nassert x == 1\n-->\n"
    page.write_text(f"{code}\n```text\n1\n```\n\n![old](figures/old.png)\n{check}")
    rendered = refresh.render_page(page)
    assert rendered.text == f"{code}\n```text\n2\n```\n{check}"
    assert rendered.failed_assertions == ["page.md:13: assert x == 1"]
