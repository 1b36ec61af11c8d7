import copy
import dataclasses
import datetime as dt
import json
import pickle
import subprocess
import sys
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.genmod import families
from statsmodels.genmod.families import links

import catglm
from catglm.families.family import Family
from catglm.storage.fields import Field, write_dataclass

GROUPS = {"g": [["a", "c", "e"], ["b", "d"]]}


def square(values):
    return values**2


def assert_deep_equal(left, right):
    if isinstance(left, Family):  # test_families_and_links_round_trip compares the parameters
        assert type(left.statsmodels_family) is type(right.statsmodels_family)
    elif dataclasses.is_dataclass(left):
        for field in dataclasses.fields(left):
            assert_deep_equal(getattr(left, field.name), getattr(right, field.name))
    elif isinstance(left, dict):
        assert left.keys() == right.keys()
        assert_deep_equal(list(left.values()), [right[key] for key in left])
    elif isinstance(left, (list, tuple)):
        for pair in zip(left, right, strict=True):
            assert_deep_equal(*pair)
    elif isinstance(left, np.ndarray):
        np.testing.assert_allclose(left, right, rtol=1e-9, atol=1e-15)
    else:
        np.testing.assert_equal(left, right)


def test_every_field_of_the_record_round_trips(data, assert_round_trip):
    data.loc[3, "x"] = np.nan
    formula = "k ~ C(g, Treatment('d'))*h + bs(x, df=4) + offset(np.log(x))"
    model = catglm.poisson(formula, data, exposure="t", ordered={"h": ["w", "u", "v"]})
    results = model.fit(
        method=catglm.Binarize(restarts=2), cov_type="cluster", cov_kwds={"groups": "firm"}
    )
    loaded = assert_round_trip(results, data)
    assert_deep_equal(loaded.record, results.record)
    pd.testing.assert_series_equal(loaded.joint_test, results.joint_test)
    assert loaded.groups == results.groups
    pd.testing.assert_frame_equal(loaded.groups_table(), results.groups_table())
    pd.testing.assert_frame_equal(loaded.transform(data), results.transform(data))
    for name in ("formula", "llf", "aic", "bic", "deviance", "nobs", "relative_complexity"):
        assert getattr(loaded, name) == getattr(results, name)


@pytest.mark.parametrize(
    "term",
    [
        "center(x) + scale(t)",
        "standardize(np.log(x)):h",
        "poly(x, 3)",
        "poly(x, 2, raw=True)",
        "bs(center(x), df=5, degree=2)",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=4, constraints='center')",
        "I(x**2 / 3 - (t > 1.5) * x)",
        "np.where((x > 2) & (h == 'u'), np.sqrt(x), 0)",
        "C(h.isin(['u', 'w'])) + x.clip(1.5, 2.5)",
        "C(h.str.upper())",
        "C(pd.cut(x, [0, 1.5, 2, 9]))",
        "bs(x, knots=knots, degree=degree)",
        "log1p(x)",
        "x.replace(table)",
    ],
)
def test_expressions_round_trip(data, assert_round_trip, term):
    knots, degree, log1p, table = np.array([1.5, 2.0]), 2, np.log1p, {1.0: 2.0}  # noqa: F841
    assert_round_trip(catglm.ols(f"y ~ g + {term}", data).fit(None), data)


@pytest.mark.parametrize(
    "levels",
    [
        ["é & ü", 'say "no"', "a\\b", "日本", "1"],
        [-3, 0, 7, 2**62 + 1, 11],
        [0.1, 1 / 3, 2.0, 1e-300, np.inf],
        [True, False, True, False, True],
        [1, "a", 2.5, "b", "c"],
        [dt.date(2020, 1, day) for day in range(1, 6)],
        [dt.time(hour, 30) for hour in range(5)],
        [Decimal(text) for text in ("1.10", "2.2", "3", "4.5", "5")],
        [(1, "a"), (1, "b"), (2, "a"), (2, "b"), (3, "a")],
        pd.date_range("2020-01-01", periods=5, freq="7h"),
        pd.date_range("2020-03-27", periods=5, tz="Europe/Copenhagen"),
        pd.to_timedelta(range(5), unit="h"),
        pd.period_range("2020Q1", periods=5, freq="Q-MAR"),
        pd.period_range("2020-01-06", periods=5, freq="W"),
        pd.interval_range(0, 2.5, 5, closed="left"),
        pd.interval_range(pd.Timestamp("2020-01-01"), periods=5),
    ],
    ids=lambda levels: type(levels[0]).__name__,
)
def test_levels_keep_their_type(data, assert_round_trip, levels):
    data["g"] = pd.Series(levels).take(data["g"].map("abcde".index)).array
    results = catglm.ols("y ~ C(g) + x", data).fit({"g": 2}, "tree")
    loaded = assert_round_trip(results, data)
    assert loaded.groups == results.groups
    assert [list(map(type, group)) for group in loaded.groups["g"]] == [
        list(map(type, group)) for group in results.groups["g"]
    ]


@pytest.mark.parametrize(
    ("response", "family"),
    [
        ("y", families.Gaussian(links.Log())),
        ("y", families.Gamma()),
        ("y", families.InverseGaussian()),
        ("y", families.Tweedie(links.Power(0.3), var_power=1.7, eql=True)),
        ("k", families.Tweedie(var_power=1.2)),
        ("k", families.Poisson(links.Sqrt())),
        ("k", families.Poisson(links.Identity())),
        ("k", families.NegativeBinomial(links.NegativeBinomial(0.4), alpha=0.4)),
        *(
            ("b", families.Binomial(link))
            for link in (links.Probit(), links.Cauchy(), links.CLogLog(), links.LogLog())
        ),
        ("b", families.Binomial(links.LogC())),
        ("b", families.Binomial(links.CDFLink(stats.t(4, scale=2)), check_link=False)),
    ],
    ids=lambda part: f"{type(part).__name__}-{type(getattr(part, 'link', '')).__name__}",
)
def test_families_and_links_round_trip(data, assert_round_trip, response, family):
    results = catglm.glm(f"{response} ~ g + x", data, family).fit(groups=GROUPS)
    loaded = assert_round_trip(results, data)
    assert loaded.family.variance(0.3) == family.variance(0.3)
    assert getattr(loaded.family, "eql", None) == getattr(family, "eql", None)


def test_responses_round_trip(data, assert_round_trip):
    data["paid up"] = data["b"].map({0: "no", 1: "yes"})
    results = catglm.logit("`paid up` ~ g", data, event="no").fit(groups=GROUPS)
    assert "paid up = no" in str(assert_round_trip(results, data).summary())
    assert_round_trip(catglm.logit("k + firm ~ g", data).fit(groups=GROUPS), data)


def test_stepped_and_shrunk_models(data, assert_round_trip):
    model = catglm.ols("y ~ g*h + x + t", data)
    stepped = model.fit(method=catglm.Binarize(restarts=2)).step()
    loaded = assert_round_trip(stepped, data)
    assert loaded.formula == stepped.formula != model.formula
    pd.testing.assert_frame_equal(loaded.history, stepped.history)
    assert assert_round_trip(model.fit("auto", shrink=True), data).bse.isna().all()


def test_omitted_and_infinite_coefficients(data, assert_round_trip):
    data.loc[data["g"] == "e", "b"] = 0
    empty = (data["g"] == "b") & (data["h"] == "v")
    with pytest.warns(catglm.CatglmWarning, match="infinite"):
        results = catglm.logit("b ~ g*h", data[~empty]).fit(None)
    loaded = assert_round_trip(results, data[~empty])
    pd.testing.assert_series_equal(loaded.bse, results.bse)
    with pytest.warns(catglm.CatglmWarning, match="cannot estimate"):
        assert loaded.predict(data).isna().equals(empty)


def test_a_loaded_model_tests_tabulates_and_saves_again(data, assert_round_trip, path):
    results = catglm.ols("y ~ g + x + t", data).fit(groups=GROUPS, cov_type="HC3")
    loaded = assert_round_trip(results, data)
    assert loaded.t_test("x = t").pvalue == pytest.approx(results.t_test("x = t").pvalue)
    assert loaded.wald_test("x = 0, t = 0").pvalue == pytest.approx(
        results.wald_test("x = 0, t = 0").pvalue
    )
    pd.testing.assert_frame_equal(loaded.wald_test_terms().table, results.wald_test_terms().table)
    pd.testing.assert_frame_equal(
        loaded.get_prediction(data).summary_frame(), results.get_prediction(data).summary_frame()
    )
    assert str(catglm.table([loaded])) == str(catglm.table([results]))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    "access",
    [
        lambda r: r.predict(),
        lambda r: r.resid_pearson,
        lambda r: r.fittedvalues,
        lambda r: r.estimation_rows,
        lambda r: r.onehot,
        lambda r: r.compare_onehot(),
        lambda r: r.step(),
        lambda r: r.stability(),
        lambda r: r.get_margeff(),
        lambda r: r.proximity("g"),
        lambda r: r.path,
    ],
)
def test_row_dependent_members_of_a_loaded_model_raise(data, assert_round_trip, access):
    loaded = assert_round_trip(catglm.ols("y ~ g + x", data).fit(groups=GROUPS), data)
    with pytest.raises(catglm.CatglmError, match="needs the rows"):
        access(loaded)


def test_custom_functions_are_passed_by_name(data, assert_round_trip, path):
    assert_round_trip(catglm.ols("y ~ g + center(square(x))", data).fit(None), data, square=square)
    with pytest.raises(catglm.CatglmError, match=r"functions=\{'square': square\}"):
        catglm.load(path)
    with pytest.raises(catglm.CatglmError, match="must map names to functions"):
        catglm.load(path, functions=[square])


def test_the_file_is_strict_json_without_rows(data, path):
    offset = np.log(data["t"].to_numpy())
    formula = "y ~ g + poly(x, 2) + center(t)"
    catglm.ols(formula, data, offset=offset, var_weights="t").fit("auto").save(path)
    numbers = []
    json.loads(path.read_text(), parse_constant=pytest.fail, parse_float=numbers.append)
    assert len(numbers) < 100
    assert not set(map(float, numbers)) & {*data["x"], *data["y"], *data["t"], *offset}


def test_another_process_predicts_identically(data, path, tmp_path):
    model = catglm.poisson("k ~ g + h + bs(x, df=4) + poly(t, 2)", data, exposure="t")
    results = model.fit("auto")
    results.save(path)
    joblib.dump(results, tmp_path / "model.joblib")
    data.head(30).to_pickle(tmp_path / "rows.pickle")
    script = (
        "import catglm, joblib, pandas\n"
        "for model in catglm.load('model.json'), joblib.load('model.joblib'):\n"
        "    print(model.predict(pandas.read_pickle('rows.pickle')).tolist())"
    )
    run = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    expected = results.predict(data.head(30)).tolist()
    assert list(map(json.loads, run.stdout.splitlines())) == [expected, expected]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_pickles_keep_the_rows(data, assert_round_trip, clone):
    model = catglm.logit("b ~ g + C(pd.cut(t, [0, 1.5, 9])) + center(square(x))", data)
    results = clone(model).fit(method=catglm.Grasp(restarts=2))
    loaded = assert_round_trip(results, data, square=square)
    for original in (results, loaded):
        assert str(clone(original).summary()) == str(original.summary())
        pd.testing.assert_series_equal(clone(original).predict(data), original.predict(data))
    pd.testing.assert_frame_equal(clone(results).compare_onehot(), results.compare_onehot())


def test_new_record_field_round_trips_and_defaults_in_older_files(data):
    provenance = catglm.ols("y ~ g", data).fit().provenance

    @dataclasses.dataclass(frozen=True)
    class ExtendedProvenance(type(provenance)):
        new_seed: int | None = None
        new_names: tuple[str, ...] = ()

    extended = ExtendedProvenance(**vars(provenance), new_seed=3, new_names=("firm",))
    document = json.loads(json.dumps(write_dataclass(extended)))
    assert Field(document).read_as(ExtendedProvenance) == extended
    older = Field(write_dataclass(provenance)).read_as(ExtendedProvenance)
    assert older == ExtendedProvenance(**vars(provenance))
