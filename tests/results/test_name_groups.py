import numpy as np
import pytest

import catglm
from tests.report.samples import TRUE_GROUPS, make_data

DATA = make_data()
NAMES = {"g": ["Low", "High"]}


@pytest.mark.parametrize("inference", ["carve", "split", "naive"])
def test_names_reach_every_output_and_change_no_estimate(inference, tmp_path):
    results = catglm.logit("y ~ C(g)*x", DATA).fit(method="tree", inference=inference)
    named = results.name_groups(NAMES)
    assert results.params.index[1] == "C(g)[T.b + d]"
    assert named.groups == results.groups == TRUE_GROUPS
    assert named.provenance == results.provenance
    np.testing.assert_array_equal(named.conf_int(), results.conf_int())
    named.save(tmp_path / "named.json")
    results.save(tmp_path / "unnamed.json")
    renamed = catglm.load(tmp_path / "unnamed.json").name_groups(NAMES)
    expected = np.where(DATA.g.isin(["a", "c"]), "Low", "High").tolist()
    for model in (named, catglm.load(tmp_path / "named.json"), renamed):
        assert model.params.index.tolist() == ["Intercept", "C(g)[T.High]", "x", "C(g)[T.High]:x"]
        assert model.transform(DATA).g.tolist() == expected
        assert model.groups_table().group.tolist() == NAMES["g"]
        assert "High = {b, d}" in str(model.summary())
        assert model.t_test("C(g)[T.High] = 0").effect == results.params.iloc[1]
        np.testing.assert_allclose(model.predict(DATA), results.predict(DATA))
    assert "C(g)[T.High]" in named.step().params.index
    assert "C(g)[T.High]" in named.get_margeff().names
    assert "C(g)[T.b]" in named.onehot.params.index


def test_names_follow_their_groups_when_the_reference_moves():
    named = catglm.ols("wage ~ g", DATA).fit(groups=TRUE_GROUPS).name_groups(NAMES)
    moved = named.coefficients.coding.groupings[0].move_reference(1)
    assert dict(zip(moved.labels, moved.members, strict=True)) == {
        "High": ["b", "d"],
        "Low": ["a", "c"],
    }


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["Low", "High"], "takes a dict"),
        ({"gg": ["Low", "High"]}, "Did you mean 'g'"),
        ({"h": ["Low", "High"]}, "'h', which is not grouped"),
        ({"g": ["Low"]}, r"2 different strings for 'g'.*'a \+ c', 'b \+ d'"),
        ({"g": ["Low", "Low"]}, "2 different strings"),
        ({"g": "LH"}, "2 different strings"),
        ({"g": [0, 1]}, "2 different strings"),
    ],
)
def test_invalid_names_raise(names, message):
    results = catglm.ols("wage ~ g + h", DATA, keep="h").fit(groups=TRUE_GROUPS)
    with pytest.raises(catglm.CatglmError, match=message):
        results.name_groups(names)
