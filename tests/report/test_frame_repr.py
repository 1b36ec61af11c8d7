import pandas as pd

import catglm


def test_repr_shows_every_column_in_a_narrow_terminal(german, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    results = catglm.logit("y ~ purpose + age", german).fit(method="tree")
    with pd.option_context("display.max_columns", 0):
        for frame in (results.compare_onehot(), results.groups_table()):
            assert set(frame.columns) <= set(repr(frame).split())
            assert not set(frame.columns) <= set(repr(pd.DataFrame(frame)).split())
