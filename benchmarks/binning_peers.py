"""Fits optbinning and AutoCarver for binning.py, under an interpreter that has them.

python benchmarks/binning_peers.py TASK_DIRECTORY PEER ...

Each task has ``<task>.json``, ``<task>.train.csv`` and ``<task>.test.csv``, and gets
``<task>.<peer>.out``. Times are CPU seconds from the training frame to the fitted logit.
"""

import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder
from threadpoolctl import threadpool_limits


def fit_optbinning(x: pd.DataFrame, y: pd.Series, task: dict):
    """The default binning, then a logit on the weights of evidence."""
    from optbinning import BinningProcess

    start = time.process_time()
    process = BinningProcess(list(x), categorical_variables=[*task["nominal"], *task["ordinal"]])
    options = {"metric_missing": "empirical"}
    logit = LogisticRegression(C=np.inf, solver="newton-cholesky")
    logit.fit(process.fit_transform(x, y, **options), y)
    seconds, size = time.process_time() - start, int((process.summary().n_bins - 1).sum())
    return lambda rows: logit.predict_proba(process.transform(rows, **options)), size, seconds


def fit_autocarver(x: pd.DataFrame, y: pd.Series, task: dict):
    """The recommended settings, then a logit on the dummies."""
    from AutoCarver import BinaryCarver, Features

    start = time.process_time()
    features = Features(task["nominal"], task["continuous"], task["ordinal"])
    carver = BinaryCarver(features, min_freq=0.02, max_n_mod=5)
    carved = carver.fit_transform(x.copy(), y)
    columns = [feature.name for feature in carver.features]
    encoder = OneHotEncoder(drop="first", handle_unknown="ignore")
    logit = LogisticRegression(C=np.inf, solver="newton-cholesky")
    logit.fit(encoder.fit_transform(carved[columns].astype(str)), y)
    seconds = time.process_time() - start

    def predict_classes(rows: pd.DataFrame) -> np.ndarray:
        carved = carver.transform(rows.copy())
        return logit.predict_proba(encoder.transform(carved[columns].astype(str)))

    return predict_classes, logit.coef_.size, seconds


PEERS = {"optbinning": fit_optbinning, "AutoCarver": fit_autocarver}


def run_task(path: Path, peer: str) -> dict:
    task = json.loads(path.read_text())
    dtypes = dict.fromkeys([*task["nominal"], *task["ordinal"]], object)
    train, test = (
        pd.read_csv(path.with_suffix(f".{p}.csv"), dtype=dtypes) for p in ("train", "test")
    )
    y = train.pop("y")
    for name in dtypes:  # AutoCarver refuses unseen levels
        test[name] = test[name].where(test[name].isin(train[name]), train[name].mode()[0])
    try:
        predict_classes, size, seconds = PEERS[peer](train, y, task)
        mean = predict_classes(test[list(train)])[:, 1].tolist()
    except Exception as error:
        return {"error": repr(error)}
    return {"mean": mean, "size": size, "seconds": seconds}


def main() -> None:
    directory, *peers = sys.argv[1:]
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        for path in sorted(Path(directory).glob("*.json")):
            for peer in peers:
                path.with_suffix(f".{peer}.out").write_text(json.dumps(run_task(path, peer)))


if __name__ == "__main__":
    main()
