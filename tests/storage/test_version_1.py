"""A version 1 file and the results recorded with it. Never regenerate these fixtures."""

import json
from pathlib import Path

import pandas as pd
from numpy.testing import assert_allclose

import catglm

FIXTURE_DIRECTORY = Path(__file__).with_name("version_1")


def test_version_1_file_reproduces_its_recorded_results():
    loaded = catglm.load(
        FIXTURE_DIRECTORY / "model.json", functions={"halved": lambda values: values / 2}
    )
    expected = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
    rows = pd.DataFrame(expected["rows"]).astype({"day": "datetime64[ns]"})
    actual = loaded.get_prediction(rows).summary_frame()
    assert_allclose(actual["mean"], expected["mean"], rtol=1e-9)
    assert_allclose(actual["mean_se"], expected["mean_se"], rtol=1e-9)
    assert_allclose(loaded.pvalues[list(expected["pvalues"])], list(expected["pvalues"].values()))
    assert loaded.groups["job"] == expected["groups"]
    assert loaded.history["Step"].tolist() == expected["steps"]
    assert f"{expected['aic']:.2f}" in str(loaded.summary())
    assert f"{expected['nobs']:,}" in str(catglm.table([loaded]))


def collect_key_paths(value, prefix=""):
    if isinstance(value, dict):
        children = [(f"{prefix}.{key}", child) for key, child in value.items()]
    else:
        children = [(prefix, child) for child in value] if isinstance(value, list) else []
    return {prefix}.union(*(collect_key_paths(child, path) for path, child in children))


def test_saving_writes_all_keys_of_version_1(tmp_path):
    """Earlier releases can read a new file only if both hold."""
    original_path, saved_path = FIXTURE_DIRECTORY / "model.json", tmp_path / "saved.json"
    catglm.load(original_path, functions={"halved": abs}).save(saved_path)
    original, saved = (json.loads(path.read_text()) for path in (original_path, saved_path))
    assert saved["version"] == 2
    assert collect_key_paths(original) - collect_key_paths(saved) == set()
