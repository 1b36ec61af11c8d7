import inspect
import re
import textwrap
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import matplotlib.pyplot as plt
import pytest

import catglm
from catglm.covariance.registry import ESTIMATORS
from catglm.inference.registry import STRATEGIES
from vignettes.refresh import execute_code

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_missing_libraries(block):
    """The uninstalled libraries that `block` imports, among those unavailable on Python 3.15."""
    names = re.findall(r"import (pyfixest|marginaleffects)", block[1])
    return [name for name in names if find_spec(name) is None]


@pytest.fixture
def restore_registries():
    """Undo the registrations that examples make."""
    with mock.patch.dict(STRATEGIES), mock.patch.dict(ESTIMATORS):
        yield


@pytest.mark.usefixtures("restore_registries")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if "```python" in read_page(p)], ids=lambda p: p.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text, namespace = read_page(page), {"__name__": "__main__"}
    blocks = list(CODE_BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        if find_missing_libraries(block):
            continue
        execute_code(
            textwrap.dedent(block[1]), page, text.count("\n", 0, block.start(1)), namespace
        )
        plt.close("all")
    if missing := [name for block in blocks for name in find_missing_libraries(block)]:
        pytest.skip(f"The blocks that import {missing} did not run; the others passed.")


def test_readme_summary_matches_example_output(german):
    formula = "y ~ checking_account + credit_history + duration_months"
    summary = str(catglm.logit(formula, german).fit(n_groups=3).summary())
    assert "\n".join(map(str.rstrip, summary.splitlines())) in read_page(ROOT / "README.md")


def test_link_targets_exist():
    broken_links = [
        f"{page.name}: {target}"
        for page in [*PAGES, *ROOT.glob("vignettes/*.md")]
        for target in re.findall(r"\]\(([\w./-]+\.\w+|[\w./-]+/)(?:#[\w-]*)?\)", read_page(page))
        if not (page.parent / target).exists()
    ]
    assert broken_links == []


def test_every_public_name_has_a_docstring(german):
    results = catglm.logit("y ~ housing + age", german).fit()
    modules = [catglm, catglm.datasets, catglm.sklearn]
    public_objects = [getattr(module, name) for module in modules for name in module.__all__]
    # The classes of what the public functions return.
    public_objects += map(type, [results.summary(), catglm.table(results), results.get_margeff()])
    public_objects += map(type, [results.get_prediction(), results.provenance])
    undocumented = [
        public_object.__name__
        for public_object in [*modules, *filter(callable, public_objects)]
        # A dataclass with no docstring has its signature in __doc__.
        if not public_object.__doc__
        or public_object.__doc__.startswith(f"{public_object.__name__}(")
    ]
    for cls in filter(inspect.isclass, public_objects):
        for base in (base for base in cls.__mro__ if base.__module__.startswith("catglm")):
            for name, member in vars(base).items():
                is_public_descriptor = hasattr(member, "__get__") and not name.startswith("_")
                # An override may inherit the docstring of the overridden member.
                if is_public_descriptor and not any(
                    get_own_docstring(vars(c).get(name)) for c in cls.__mro__
                ):
                    undocumented.append(f"{base.__name__}.{name}")
    assert not undocumented, f"No docstring: {sorted(set(undocumented))}"


def get_own_docstring(member):
    """None for a member that has only the docstring of its type."""
    return None if member.__doc__ == type(member).__doc__ else member.__doc__
