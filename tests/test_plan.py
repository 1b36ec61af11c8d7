"""The options that say which groups to learn, with every method."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import catglm
from catglm.selection.plan import GroupingOptions, GroupingPlan
from tests.frames import G_GROUPS, METHODS, get_method_name, make_grouped_frame, to_level_sets

DATA = make_grouped_frame()
every_method = pytest.mark.parametrize("method", METHODS, ids=get_method_name)


def test_given_groups_use_all_rows_and_keep_their_reference():
    groups = {"g": [["c", "b", "absent"], ["a", "d"]]}
    results = catglm.ols("y ~ g + x", DATA).fit(groups=groups, protect=False)
    expected = smf.ols("y ~ I(1 * g.isin(['a', 'd'])) + x", DATA).fit()
    assert results.groups == {"g": [["b", "c"], ["a", "d"]]}
    assert len(results.selection_rows) == 0
    assert_allclose([*results.params, *results.pvalues], [*expected.params, *expected.pvalues])


@every_method
def test_given_kept_and_learned_factors_mix(method):
    model = catglm.ols("y ~ g + h + C(k) + x", DATA, keep=["C(k)"])
    results = model.fit(method=method, groups={"h": [["u"], ["v"], ["w"]]})
    assert results.groups == {"g": G_GROUPS, "h": [["u"], ["v"], ["w"]]}
    assert {"C(k)[T.2]", "C(k)[T.3]"} < set(results.params.index)


@every_method
@pytest.mark.parametrize("spelling", ["list", "categories"])
def test_ordinal_groups_are_runs(method, spelling):
    order = ["b", "a", "d", "c"]
    data, ordered = DATA, {"g": order}
    if spelling == "categories":
        data, ordered = DATA.assign(g=pd.Categorical(DATA.g, order)), ["g"]
    results = catglm.ols("y ~ g + h + x", data, ordered=ordered).fit(3, method)
    assert results.groups["g"] == [["b"], ["a", "d"], ["c"]]


@every_method
def test_together_overrides_the_data(method):
    results = catglm.ols("y ~ g + h + x", DATA).fit(2, method, together={"g": [["a", "b"]]})
    assert any({"a", "b"} <= set(group) for group in results.groups["g"])
    assert len(results.groups["g"]) == 2


@every_method
def test_together_includes_intermediate_ordinal_levels(method):
    model = catglm.ols("y ~ g + h + x", DATA, ordered={"g": list("abcd")})
    assert model.fit(2, method, together={"g": [["c", "a"]]}).groups["g"] == [list("abc"), ["d"]]


@every_method
def test_min_group_size_absorbs_a_rare_level(method):
    rare = DATA.index < 12
    model = catglm.ols("y ~ g + h", DATA.assign(g=DATA.g.mask(rare, "e"), y=DATA.y + 30 * rare))
    assert ["e"] in model.fit(2, method).groups["g"]
    table = model.fit(2, method, min_group_size={"g": 50}, inference="naive").groups_table()
    assert (table.factor == "g").sum() == 2
    assert table.rows[table.factor == "g"].min() >= 50


@every_method
def test_a_size_that_leaves_one_group_is_reported(method):
    data = DATA.assign(g=np.where(DATA.index < 30, DATA.g, "most"))
    with pytest.warns(catglm.CatglmWarning, match="'g'.*one group"):
        results = catglm.ols("y ~ g + x", data).fit(2, method, min_group_size=40)
    assert len(results.groups["g"]) == 1


@every_method
def test_counts_by_column(method):
    results = catglm.ols("y ~ g + h + C(k)", DATA).fit({"g": 10**9, "h": 1, "k": None}, method)
    assert results.groups.keys() == {"g", "h"}
    assert len(results.groups["h"]) == 1
    assert all(
        set(group) <= {"a", "d"} or set(group) <= {"b", "c"} for group in results.groups["g"]
    )


@pytest.mark.parametrize(
    ("terms", "options", "method"),
    [
        ("g + h", {}, catglm.Grasp),
        ("g*h", {}, catglm.Binarize),
        ("g*x", {}, catglm.Binarize),
        ("g + x*z", {}, catglm.Grasp),
        ("g*h", {"n_groups": {"g": "auto"}}, catglm.Fuse),
        ("g", {"method": "tree"}, catglm.Tree),
    ],
)
def test_default_method(terms, options, method):
    frame = catglm.ols(f"y ~ {terms}", DATA).frame
    plan = GroupingPlan.from_options(frame, GroupingOptions(**options))
    assert plan.method == method()


def test_auto_drops_a_null_two_level_factor_unless_it_is_kept():
    data = DATA.assign(null=np.where(DATA.index % 2, "p", "q"))
    results = catglm.ols("y ~ g + null + x", data).fit("auto", inference="naive")
    assert results.groups["null"] == [["p", "q"]]
    assert to_level_sets(results.groups["g"]) == to_level_sets(G_GROUPS)
    kept = catglm.ols("y ~ g + null + x", data, keep=["null", "x"]).fit("auto", inference="naive")
    assert "null[T.q]" in kept.params


@pytest.mark.parametrize(
    ("model", "fit", "message"),
    [
        ({"keep": ["hh"]}, {}, "Did you mean 'h'"),
        ({"ordered": ["gg"]}, {}, "Did you mean 'g'"),
        ({"ordered": ["x"]}, {}, r"numeric. Write it as C\(x\)"),
        ({"ordered": {"g": ["a", "b"]}}, {}, "lack 'c', 'd'"),
        ({"ordered": {"g": list("abcda")}}, {}, "repeat a level"),
        ({"ordered": {"g": set("abcd")}}, {}, "no order"),
        ({"ordered": {"g": list("abcd")}}, {"groups": {"g": G_GROUPS}}, "consecutive"),
        ({"keep": "g"}, {"groups": {"g": G_GROUPS}}, "both keep= and groups="),
        ({"var_weights": "zz"}, {}, "Did you mean 'z'"),
        ({"offset": "xx"}, {}, "Did you mean 'x'"),
        ({"exposure": "z"}, {}, "log link"),
        ({"missing": "none"}, {}, "'drop', 'raise'"),
        ({"family": "poisson"}, {}, "catglm.glm"),
        ({}, {"n_groups": {"gg": 2}}, "Did you mean 'g'"),
        ({}, {"n_groups": 0}, "at least 1"),
        ({}, {"n_groups": 2.5}, "whole number"),
        ({}, {"n_groups": np.array([2, 3])}, "whole number"),
        ({}, {"n_groups": "auto", "method": "grasp"}, "needs a number"),
        ({}, {"method": "lasso"}, "'grasp'"),
        ({}, {"inference": "honest"}, "'split', 'naive'"),
        ({}, {"shrink": "no"}, "True or False"),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": pd.Series([[1]] * 400)}}, "lists"),
        ({}, {"seed": -1}, "seed"),
        ({}, {"groups": G_GROUPS}, "dict by column"),
        ({}, {"groups": {"g": ["a", "b"]}}, "list of lists"),
        ({}, {"groups": {"g": [["a"], ["b"]]}}, "leaves out 'c', 'd'"),
        ({}, {"groups": {"g": [[["a"]], ["b", "c", "d"]]}}, "leaves out 'a'"),
        ({}, {"groups": {"g": [["a", "b"], ["b", "c", "d"]]}}, "'b' in two groups"),
        ({}, {"groups": {"g": G_GROUPS}, "together": {"g": [["a", "b"]]}}, "separates levels"),
        ({}, {"groups": {"g": G_GROUPS}, "min_group_size": {"g": 300}}, "fewer than"),
        ({}, {"together": {"g": [["a", "B"]]}}, "Did you mean 'b'"),
        ({}, {"together": {"g": [["a", "b"]]}, "n_groups": None}, "not being grouped"),
        ({}, {"min_group_size": 201}, "cannot be met"),
        ({}, {"min_group_size": {"g": "many"}}, "whole number"),
        ({}, {"cov_type": "cluster", "cov_kwds": {"groups": "kk"}}, "Did you mean 'k'"),
    ],
)
def test_invalid_options_are_rejected(model, fit, message):
    with pytest.raises(catglm.CatglmError, match=message):
        catglm.ols("y ~ g + h + x", DATA, **model).fit(**fit)


def test_unknown_family():
    with pytest.raises(catglm.CatglmError, match="Did you mean 'poisson'"):
        catglm.glm("y ~ g", DATA, "poison")
    with pytest.raises(catglm.CatglmError, match="alpha above zero"):
        catglm.glm("count ~ g", DATA, sm.families.NegativeBinomial(alpha=0))
