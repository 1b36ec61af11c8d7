import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import catglm


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.choice([np.nan, *range(10)], 600)
    plt.switch_backend("agg")
    yield pd.DataFrame({"x": x, "g": rng.choice(list("abc"), 600), "y": rng.normal(3 * (x > 4))})
    plt.close("all")


def test_steps_show_the_coefficients_at_the_cut_points(data, tmp_path):
    catglm.ols("y ~ bins(x, missing='level')", data).fit().save(tmp_path / "model.json")
    results = catglm.load(tmp_path / "model.json")
    ax = results.plot_bins(labels={"x": "Years"})
    values, edges, _ = next(p for p in ax.patches if hasattr(p, "get_data")).get_data()
    np.testing.assert_allclose(values, [0, results.params.iloc[1]])
    assert edges[1] == 4
    band = ax.containers[1][1]
    np.testing.assert_allclose(band.get_bbox().intervaly, results.conf_int().iloc[1])
    assert [text.get_text() for text in ax.get_xticklabels()] == ["4", "missing"]
    assert ax.get_title() == "Years: 2 bins"


@pytest.mark.parametrize("term", ["bins(x)", "bins(x > 4)", "bins(0 * x)"])
@pytest.mark.parametrize("options", [{"n_groups": 1}, {"shrink": True}])
def test_few_candidates_and_withheld_intervals_are_drawn(data, term, options):
    ax = catglm.ols(f"y ~ {term}", data).fit(**options).plot_bins()
    ax.figure.canvas.draw()
    assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()


def test_a_factor_without_bins_is_refused(data):
    with pytest.raises(catglm.CatglmError, match="not in bins"):
        catglm.ols("y ~ g", data).fit().plot_bins()
