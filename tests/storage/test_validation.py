import copy
import enum
import pickle

import numpy as np
import pytest
from formulaic.transforms import stateful_transform
from scipy import special  # noqa: F401 (a formula names it)
from statsmodels.genmod import families

import catglm

EXPRESSION_PATH = ("design", "numerics", 0, "expression")


@stateful_transform
def center_with_row_state(values, _state=None):
    return values - _state.setdefault("rows", values).mean()


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("I(x * listed)", "'listed' from outside the frame, and a file holds no row"),
        ("I(x * nested['t'])", "'nested' from outside the frame, and a file holds no row"),
        ("firm.map(by_firm)", "'by_firm' from outside the frame, and a file holds no row"),
        ("x.apply(lambda v: v**2)", r"the attribute \.apply.*function of your own"),
        ("np.cumsum(x)", "uses np.cumsum"),
        ("special.expit(x)", "uses special.expit"),
        ("center_with_row_state(x)", "a stateful transform that is not a standard one"),
    ],
)
def test_a_formula_that_would_not_load_is_not_saved(data, path, term, message):
    by_firm = data.groupby("firm")["t"].mean()  # noqa: F841
    listed, nested = list(data["t"]), {"t": data["t"]}  # noqa: F841
    results = catglm.ols(f"y ~ g + {term}", data).fit(None)
    path.write_text("the earlier model")
    with pytest.raises(catglm.CatglmError, match=f"cannot be saved.*{message}"):
        results.save(path)
    assert path.read_text() == "the earlier model"
    assert list(path.parent.iterdir()) == [path]


def test_custom_links_and_level_types_are_not_saved(data, path):
    class CustomLink(families.links.Log):
        pass

    with pytest.raises(catglm.CatglmError, match="CustomLink is not one of statsmodels'"):
        catglm.glm("k ~ g", data, families.Poisson(CustomLink())).fit(None).save(path)
    data["h"] = data["h"].map(dict(enum.Enum("Kind", "u v w").__members__))
    with pytest.raises(catglm.CatglmError, match=r"levels of 'h', a Kind .*astype\(str\)"):
        catglm.ols("y ~ C(h)", data).fit(None).save(path)


def test_expressions_outside_the_allowlist_are_rejected(edit_document):
    for text in [
        "print(x)",
        "getattr(x, 'name')",
        "x.__class__",
        "x.to_csv()",
        "x.agg('sum')",
        "np.load(x)",
        "np.random.normal(x)",
        "I(np)",
        "np.log(x, x)",
        "np.log(x, out=x)",
        "[v for v in x]",
        "(lambda: x)()",
        "[abs][0](x)",
        "f'{x}'",
        "(z := x)",
        "I(*x)",
        "center(x, _state={})",
    ]:
        with pytest.raises(catglm.CatglmError, match="which a saved model may not"):
            catglm.load(edit_document((*EXPRESSION_PATH, "text"), text))
    with pytest.raises(catglm.CatglmError, match="library.center is 'os'"):
        catglm.load(edit_document((*EXPRESSION_PATH, "library"), {"center": "os"}))


def test_truncated_files_are_rejected(edit_document, path):
    content = path.read_bytes().rstrip()
    for length in [*range(40), *range(40, len(content), 97), len(content) - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(catglm.CatglmError, match="truncated"):
            catglm.load(path)


@pytest.mark.parametrize(
    "content",
    [b"y,x\n1,2\n", b'{"version": 1}', b"[1, 2]", b"\xff\xd8\xff", pickle.dumps({}), b"[" * 10**5],
    ids=["csv", "object", "list", "image", "pickle", "nested"],
)
def test_files_of_other_formats_are_rejected(path, content):
    path.write_bytes(content)
    with pytest.raises(catglm.CatglmError, match="model.json' is not a saved catglm model"):
        catglm.load(path)


def test_newer_version_is_rejected_and_unknown_keys_are_ignored(edit_document):
    with pytest.raises(catglm.CatglmError, match="version 3 .* Upgrade catglm"):
        catglm.load(edit_document(["version"], 3))
    assert catglm.load(edit_document(["added_later"], {})).nobs == 400


def test_inconsistent_files_are_rejected(edit_document):
    factor = ("design", "factors", 0)
    for key_path, value, message in [
        (("coefficients", "values"), [1.0], r"coefficients.values has 1 entries"),
        (("coefficients", "values", 0), "1", "must hold numbers only"),
        (("coefficients", "values", 0), np.nan, "NaN is not JSON"),
        (("coefficients", "covariance", 1), [1.0], r"covariance\[1\] has 1 entries, not 2"),
        ((*factor, "group_of"), [0, 2, 0, 2, 0], "skips a group"),
        ((*factor, "group_of"), [0, 1, 2, 3, 4], "coefficients.names has"),
        ((*factor, "levels"), list("aabcd"), "must be distinct"),
        ((*factor, "levels", 0), {"module": "os"}, "has no known type"),
        ((*factor, "levels", 0), {"date": "soon"}, "damaged"),
        (("design", "model_terms", 1, "factors"), [9], "is 9, but must be below 2"),
        ((*EXPRESSION_PATH, "transforms", 0, "center"), ..., r"transforms\[0\].center is missing"),
        (("family", "link", "name"), "arc", "family.link.name is 'arc'"),
    ]:
        with pytest.raises(catglm.CatglmError, match=message):
            catglm.load(edit_document(key_path, value))


def iterate_key_paths(value, key_path=()):
    """Every key of a document, and the first entry of every list."""
    keys = value if isinstance(value, dict) else [0] if value and isinstance(value, list) else []
    for key in keys:
        yield (*key_path, key)
        yield from iterate_key_paths(value[key], (*key_path, key))


def test_missing_or_mistyped_field_is_rejected_or_harmless(edit_document, data):
    loaded_count = 0
    for key_path in iterate_key_paths(copy.deepcopy(edit_document.original)):
        for value in (..., None, {"a": []}):
            try:
                results = catglm.load(edit_document(key_path, value))
            except catglm.CatglmError:
                continue
            loaded_count += 1
            assert "center(x)" in str(results.summary())
            assert results.predict(data.head(3), unseen="largest").notna().all()
    assert loaded_count < 60
