import re
import sys
from functools import partial
from itertools import combinations

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation, Text
from scipy.cluster.hierarchy import linkage

import catglm
from catglm import CatglmError, CatglmWarning
from catglm.estimation.fitted import FitContext
from catglm.plots.hierarchy import build_hierarchy
from catglm.plots.levels import compare_levels

matplotlib.use("agg")

SPECIAL_LEVELS = ["$5 to $10", "_low", r"a\b & 50%", r"$\frac$", "é#<|", "a very long label " * 6]
PAIRS = {"g": [["a", "b"], ["c", "d"], ["e", "f"]]}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    code = rng.integers(6, size=900)
    frame = pd.DataFrame({"g": np.array(list("abcdef"))[code], "h": rng.choice(list("uv"), 900)})
    frame["x"] = rng.normal(size=900)
    frame["y"] = code // 2 + frame["x"] + rng.normal(size=900)
    return frame


def get_row_labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def get_texts(ax):
    return [text.get_text() for text in ax.texts if not isinstance(text, Annotation)]


def get_point_positions(ax):
    """The x coordinate of each row's filled marker."""
    lines = [line for line in ax.lines if line.get_marker() not in ("None", "<", ">")]
    return {get_row_labels(ax)[int(row)]: x for line in lines for x, row in line.get_xydata()}


def assert_no_text_overlap(ax):
    """No text extends past the figure or overlaps another text."""
    figure = ax.figure
    figure.draw_without_rendering()
    shown = [*ax.texts, ax.title, ax.xaxis.label, ax.yaxis.label]
    shown += ax.get_legend().get_texts() if ax.get_legend() else []
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        ticks = zip(axis.get_ticklocs(), axis.get_ticklabels(), strict=True)
        shown += [label for location, label in ticks if low <= location <= high]
    boxes = [(text.get_text(), text.get_window_extent()) for text in shown if text.get_text()]
    assert [t for t, box in boxes if not all(figure.bbox.contains(*p) for p in box.corners())] == []
    assert [(s, t) for (s, a), (t, b) in combinations(boxes, 2) if a.overlaps(b)] == []


def test_level_effects_equal_statsmodels_contrasts(data):
    results = catglm.ols("y ~ g + x", data).fit(groups=PAIRS, cov_type="HC1")
    cells = smf.ols("y ~ 0 + g + x", data).fit(cov_type="HC1", use_t=True)
    shares = data["g"].value_counts()[["a", "b"]].to_numpy()
    contrasts = np.eye(6, 7) - np.r_[shares / shares.sum(), np.zeros(5)]
    expected = cells.t_test(contrasts)
    actual = compare_levels(results.fitted, 0, 0.1)
    np.testing.assert_allclose(
        actual.levels.value + actual.levels.margin, expected.conf_int(0.1)[:, 1]
    )
    np.testing.assert_allclose(actual.groups.value[1:], results.params.iloc[1:3])
    positions = get_point_positions(results.plot_groups())
    np.testing.assert_allclose([positions[level] for level in "abcdef"], expected.effect)


def test_interacting_factor_is_plotted_by_its_main_effects(data):
    crossed = catglm.ols("y ~ g*h + g:x", data).fit(groups=PAIRS).plot_groups()
    additive = catglm.ols("y ~ g + h + x", data).fit(groups=PAIRS).plot_groups()
    assert get_point_positions(crossed) == pytest.approx(get_point_positions(additive))
    assert "main effects only" in crossed.get_xlabel()
    assert "main effects only" not in additive.get_xlabel()


def test_refitted_groups_use_only_the_rows_that_did_not_choose_them(data):
    results = catglm.ols("y ~ g*h + x", data).fit(3, "tree")
    holdout = results.transform(data.drop(index=results.selection_rows))
    expected = smf.ols("y ~ g + h + x", holdout).fit()
    groups = compare_levels(results.fitted, 0, 0.05).groups
    np.testing.assert_allclose((groups.value + groups.margin)[1:], expected.conf_int()[1].iloc[1:3])
    assert "held-out rows" in results.plot_groups("g").get_xlabel()


@pytest.mark.parametrize(
    ("formula", "slope"),
    [("x + x:C(g) | g", None), ("C(t) + C(t):C(g) | g", None), ("C(g)*x", "x")],
)
def test_grouped_slopes_equal_those_of_separate_regressions(data, formula, slope):
    data["t"] = data["x"] = (data["x"] > 0) * 1
    data["y"] += 2 * data["x"] * data["g"].isin(["c", "d"])
    ax = catglm.ols(f"y ~ {formula}", data).fit(groups=PAIRS).plot_groups("g", slope=slope)
    expected = {level: smf.ols("y ~ x", rows).fit().params.x for level, rows in data.groupby("g")}
    assert get_point_positions(ax) == pytest.approx(expected)
    lines = [c for c in ax.collections if isinstance(c, LineCollection)][::2]
    for line, pair in zip(lines, PAIRS["g"], strict=True):
        intercepts = "g" if slope is None else "1"
        pooled = smf.ols(f"y ~ x + {intercepts}", data[data["g"].isin(pair)]).fit()
        assert line.get_segments()[0][0, 0] == pytest.approx(pooled.params.x)


@pytest.mark.parametrize("formula", ["y ~ C(g)", "y ~ x + x:C(g) | g"])
def test_thousands_of_levels_are_plotted_without_a_onehot_fit(formula, monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.repeat(np.arange(1500), 4), "x": rng.normal(size=6000)})
    data["y"] = data["g"] % 2 * (1 + data["x"]) + rng.normal(size=6000)
    groups = {"g": [[*range(0, 1500, 2)], [*range(1, 1500, 2)]]}
    results = catglm.ols(formula, data).fit(groups=groups, protect=False)
    monkeypatch.delattr(FitContext, "fit_coding")
    ax = results.plot_groups()
    expected = data.groupby("g").y.mean() - data.y[data.g % 2 == 0].mean()
    if "x" in formula:
        expected = data.groupby("g").apply(lambda rows: np.polyfit(rows.x, rows.y, 1)[0])
    points = np.concatenate([line.get_xdata() for line in ax.lines[1:]])
    np.testing.assert_allclose(np.sort(points), np.sort(expected), atol=1e-8)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "A (750 levels)",
        "B (750 levels)",
    ]


def test_every_plot_takes_labels_and_shows_no_formula_syntax(data):
    data["g"] = data["g"].map("level {} with a name that labels truncate".format)
    model = catglm.ols("y ~ C(g)*C(h) + x", data)
    results, fused = model.fit(3, catglm.Binarize(restarts=2)), model.fit("auto")
    named = results.name_groups({"g": ["Low", "Middle", "High"]})
    plots = [results.plot_interactions, results.plot_coefficients, named.plot_coefficients]
    plots += [partial(plot, "g") for plot in (results.plot_proximity, fused.plot_path)]
    plots += [partial(plot, "g") for plot in (named.plot_groups, named.plot_dendrogram)]
    for index, plot in enumerate(plots):
        ax = plot(labels={"g": "Occupation", "y": "Wage", "N": "Rows"})
        assert_no_text_overlap(ax)
        text = " ".join(" ".join(t.get_text() for t in ax.findobj(Text)).split())
        assert "Occupation" in text and not re.search(r"C\(|\[T\.|~|…", text)
        assert index == 4 or all(level in text for level in data["g"].unique())
        assert ("Middle" in text) == (index in (2, 5, 6))


def test_separated_reference_level_does_not_affect_other_levels(data):
    data["y"] = (data["y"] > 1) & (data["g"] != "a")
    ax = catglm.logit("y ~ g + x", data).fit(groups=PAIRS).plot_groups()
    assert sorted(get_point_positions(ax)) == list("bcdef")
    (arrow,) = (line for line in ax.lines if line.get_marker() == "<")
    assert get_row_labels(ax)[arrow.get_ydata()[0]] == "a"


def test_coefficients_are_drawn_with_their_intervals(data):
    results = catglm.ols("y ~ g*h + x", data).fit(groups=PAIRS)
    ax = results.plot_coefficients(["x", "h"], labels={"x": "Size"}, alpha=0.2)
    names = ["x", *(name for name in results.params.index if "h[" in name)]
    assert get_row_labels(ax) == ["Size", "h: v", "g: c, d × h: v", "g: e, f × h: v"]
    interval_bounds = np.array(ax.collections[0].get_segments())[:, :, 0]
    np.testing.assert_allclose(interval_bounds, results.conf_int(0.2).loc[names])
    assert ax.texts[0].get_text() == "h (reference: u). g (reference: a, b)."
    assert len(get_row_labels(results.plot_coefficients())) == len(results.params) - 1


def test_the_matrix_puts_each_coefficient_in_its_cell(data):
    data["y"] += 3 * (data["h"] == "v") * data["x"] ** 2
    results = catglm.ols("y ~ h*poly(x, 2) + g*h", data).fit(groups=PAIRS)
    ax = results.plot_interactions()
    assert [row.split("  ")[0] for row in get_row_labels(ax)[:3]] == [
        "h: v",
        "g: c, d",
        "g: e, f",
    ]
    cells = {text.get_position(): text.get_text().replace("−", "-") for text in ax.texts[1:]}
    assert len(cells) == len(results.params) - 1
    square = results.params.filter(like="h[T.v]:poly").iloc[1]
    assert cells[0, 4].endswith("\n***")
    assert float(cells[0, 4][:-4]) == pytest.approx(square, rel=0.01)
    assert cells[2, 2] == f"{results.params['g[T.e + f]']:.2f}\n***"


def test_omitted_and_infinite_coefficients(data):
    data = data[(data["g"] < "e") | (data["h"] == "u")]
    data = data.assign(y=(data["y"] > 1) | (data["g"] >= "e"))
    with pytest.warns(CatglmWarning, match="infinite"):
        results = catglm.logit("y ~ g*h", data).fit(groups=PAIRS)
    assert {"omitted", "+∞"} <= set(get_texts(results.plot_interactions()))
    ax = results.plot_coefficients()
    assert get_texts(ax) == ["omitted"] and "infinite" in ax.get_xlabel()
    assert np.abs(ax.get_xlim()).max() < 5


def test_withheld_and_naive_inference_are_flagged(data):
    model = catglm.ols("y ~ g + x", data)
    shrunk, naive = model.fit("auto", shrink=True), model.fit("auto", inference="naive")
    for plot in ("plot_groups", "plot_coefficients", "plot_interactions"):
        assert "No intervals" in getattr(shrunk, plot)().get_xlabel()
        assert "ignore the search" in getattr(naive, plot)().get_xlabel()
    assert not shrunk.plot_coefficients().collections[0].get_segments()
    assert "*" not in "".join(get_texts(shrunk.plot_interactions()))


@pytest.mark.parametrize("method", ["grasp", "binarize", "fuse", "tree", None])
def test_every_dendrogram_merges_true_groups_first(data, method):
    results = catglm.ols("y ~ g + x", data).fit(3, method, groups=None if method else PAIRS)
    first = {frozenset(join[:2]) for join in build_hierarchy(results, 0).merges[:3]}
    assert first == {frozenset({0, 1}), frozenset({2, 3}), frozenset({4, 5})}
    order = get_row_labels(results.plot_dendrogram())
    assert sorted(sorted(order[i : i + 2]) for i in (0, 2, 4)) == PAIRS["g"]


def test_dendrogram_of_given_groups_equals_scipy_linkage(data):
    results = catglm.ols("y ~ g", data).fit(groups=PAIRS)
    expected = linkage(data.groupby("g")[["y"]].mean(), "complete")[:, 2]
    np.testing.assert_allclose([join[2] for join in build_hierarchy(results, 0).merges], expected)


def test_fuse_merges_together_levels_at_height_zero(data):
    results = catglm.ols("y ~ g + x", data).fit("auto", together={"g": [["a", "f"]]})
    assert (0, 5, 0.0) in build_hierarchy(results, 0).merges
    assert sorted(get_row_labels(results.plot_dendrogram())) == list("abcdef")


def test_proximity_draws_restarts_or_resamples(data):
    results = catglm.ols("y ~ g + x", data).fit()
    ax = results.plot_proximity(kind="heatmap")
    np.testing.assert_allclose(
        ax.images[0].get_array(), results.proximity("g").loc[get_row_labels(ax), get_row_labels(ax)]
    )
    shares = results.stability(n_boot=4)
    for ax in (
        results.plot_proximity(shares["g"].iloc[::-1], kind="heatmap"),
        results.plot_proximity("g", shares=shares, kind="heatmap"),
    ):
        np.testing.assert_allclose(
            ax.images[0].get_array(), shares["g"].loc[get_row_labels(ax), get_row_labels(ax)]
        )
    graph = results.plot_proximity(shares["g"])
    edges = [line for line in graph.lines if len(line.get_xdata()) == 2]
    assert len(edges) == np.count_nonzero(np.triu(shares["g"], 1))


def test_the_path_marks_the_chosen_size(data):
    results = catglm.ols("y ~ g + x", data).fit("auto")
    path, chosen, marked = results.plot_path("g").lines
    np.testing.assert_allclose(path.get_xydata(), results.path[["size", "criterion"]])
    assert chosen.get_xdata()[0] == 2 and len(marked.get_xdata()) == 5


def test_special_labels_are_literal_and_do_not_overlap(data):
    data["$g$"] = data["g"].map(dict(zip("abcdef", SPECIAL_LEVELS, strict=True)))
    model = catglm.ols("y ~ `$g$`*h + x", data)
    results, fused = model.fit(3, catglm.Binarize(restarts=2)), model.fit("auto")
    axes = [results.plot_groups(), results.plot_dendrogram(), results.plot_interactions()]
    axes += [results.plot_proximity(kind=kind) for kind in ("graph", "heatmap")]
    for ax in [*axes, results.onehot.plot_coefficients(), fused.plot_path("$g$")]:
        assert_no_text_overlap(ax)  # as mathtext, "$\frac$" could not be drawn at all
    whole_labels = {label.replace("\n", " ") for label in get_row_labels(axes[0])}
    assert whole_labels == {level.strip() for level in SPECIAL_LEVELS}


@pytest.mark.filterwarnings("ignore:The response is perfectly predicted")
def test_german_credit_interaction_plots_have_no_text_overlap(german):
    factors = "purpose + credit_history + personal_status + property + savings + employment_since"
    results = catglm.logit(f"y ~ ({factors})**2", german).fit(method=catglm.Binarize(restarts=3))
    for plot in (results.plot_groups, results.plot_proximity, results.plot_dendrogram):
        assert_no_text_overlap(plot("purpose"))
    assert_no_text_overlap(results.plot_interactions())
    assert_no_text_overlap(results.plot_coefficients())


def test_many_levels_omit_labels_or_raise():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": rng.integers(160, size=3000)})
    data["y"] = data["g"] % 2 + rng.normal(size=3000)
    results = catglm.ols("y ~ C(g)", data).fit(method=catglm.Grasp(restarts=2))
    assert results.plot_groups().get_ylabel() == "160 levels"
    assert results.plot_proximity().images[0].get_array().shape == (160, 160)
    onehot = results.onehot
    for plot in (results.plot_dendrogram, onehot.plot_coefficients, onehot.plot_interactions):
        with pytest.raises(CatglmError, match="160 levels|159"):
            plot()


def test_draws_on_the_given_axes(data):
    model = catglm.ols("y ~ g + x", data)
    results, (figure, axes) = model.fit(), plt.subplots(6)
    names = ["groups", "proximity", "dendrogram", "interactions", "coefficients"]
    plots = [*(getattr(results, f"plot_{name}") for name in names), model.fit("auto").plot_path]
    assert [plot(ax=ax) for plot, ax in zip(plots, axes, strict=True)] == list(axes)
    assert plt.get_fignums() == [figure.number]


def test_loaded_model_supports_only_row_free_plots(data, tmp_path):
    results = catglm.ols("y ~ g*h + x", data).fit(groups=PAIRS)
    results.save(tmp_path / "model.json")
    loaded = catglm.load(tmp_path / "model.json")
    assert get_point_positions(loaded.plot_coefficients()) == get_point_positions(
        results.plot_coefficients()
    )
    assert get_texts(loaded.plot_interactions()) == get_texts(results.plot_interactions())
    for plot in (loaded.plot_groups, loaded.plot_dendrogram):
        with pytest.raises(CatglmError, match="rows of the data"):
            plot()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.plot_groups(), "Name the factor.*'g', 'k'"),
        (lambda r: r.plot_groups("gg"), "Did you mean 'g'"),
        (lambda r: r.plot_groups("h"), "'h' is not grouped"),
        (lambda r: r.plot_groups("g", slope="x"), "slope='x' is not.*Leave it out"),
        (lambda r: r.plot_groups("g", labels={"gg": "Job"}), "Did you mean 'g'"),
        (lambda r: r.plot_groups("g", alpha=95), "alpha must"),
        (lambda r: r.plot_groups("g", ax="left"), "ax must"),
        (lambda r: r.onehot.plot_dendrogram("g"), "groups no factor"),
        (lambda r: r.plot_path(), "Only Fuse"),
        (lambda r: r.plot_proximity("g"), r"shares=results.stability\(\)"),
        (lambda r: r.plot_proximity("g", shares=pd.DataFrame(np.eye(6))), "levels of 'g'"),
        (lambda r: r.plot_coefficients("xx"), "Did you mean 'x'"),
        (lambda r: r.plot_coefficients(labels={"xx": "X"}), "Did you mean 'x'"),
    ],
)
def test_invalid_arguments_raise_and_create_no_figure(data, call, message):
    data["k"] = list("pqr") * 300
    results = catglm.ols("y ~ g + k + h + x", data).fit(groups=PAIRS | {"k": [["p"], ["q", "r"]]})
    with pytest.raises(CatglmError, match=message):
        call(results)
    assert not plt.get_fignums()


def test_missing_matplotlib_names_the_extra(data, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(CatglmError, match=r'pip install "\.\[plot\]"'):
        catglm.ols("y ~ x", data).fit().plot_coefficients()
