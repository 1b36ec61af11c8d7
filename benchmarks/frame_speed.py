"""CPU time to build the model frame of a million rows, beside another checkout of catglm.

python benchmarks/frame_speed.py                  # the catglm that PYTHONPATH selects
python benchmarks/frame_speed.py --baseline PATH  # and the checkout at PATH, with ratios
"""

import argparse
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
from protocol import measure_cpu_time

import catglm

COLUMNS = "text + category + C(code) + x + z"
FORMULAS = {
    "columns": f"y ~ {COLUMNS}",
    "object text": "y ~ objects + x + z",
    "missing values": f"y ~ {COLUMNS} + sparse",
    "arithmetic": f"y ~ {COLUMNS} + I(x**2) + np.log(z) + I(age**2) + I(x > 0)",
    "expressions with missing values": f"y ~ {COLUMNS} + I(sparse**2) + I(sparse > 0)",
    "text comparison": f"y ~ {COLUMNS} + I(text == 'level 1') + I(objects == 'level 1')",
    "float32": f"y ~ {COLUMNS} + I(narrow**2)",
    "methods": f"y ~ {COLUMNS} + sparse.fillna(0) + x.clip(-1, 1) + np.where(z > 2, z, 0)",
    "transforms": f"y ~ {COLUMNS} + center(age) + poly(z, 2) + lag(x)",
    "fitted statistics": f"y ~ {COLUMNS} + I(age - age.mean()) + pd.qcut(z, 5)",
}


def simulate_data(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    labels = np.array([f"level {index}" for index in range(50)], dtype=object)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["y", "x", "sparse"])
    for name, dtype in {"text": "str", "category": "category", "objects": object}.items():
        data[name] = pd.Series(rng.choice(labels, row_count), dtype=dtype)
    return data.assign(
        sparse=data["sparse"].mask(rng.random(row_count) < 0.1),
        z=rng.uniform(1, 5, row_count),
        narrow=rng.normal(size=row_count).astype("float32"),
        age=rng.integers(18, 90, row_count),
        code=rng.integers(100, size=row_count),
    )


def build_model(formula: str, data: pd.DataFrame) -> catglm.Model:
    return catglm.ols(formula, data)


def measure_formulas(row_count: int, repeats: int) -> dict[str, float]:
    data = simulate_data(row_count)
    return {
        name: measure_cpu_time(partial(build_model, formula, data), repeats)[1]
        for name, formula in FORMULAS.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", help="the root of another checkout")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    seconds = measure_formulas(arguments.rows, arguments.repeats)
    if arguments.json:
        print(json.dumps(seconds))
        return
    table = pd.DataFrame({"seconds": seconds})
    if arguments.baseline:
        options = f"--json --rows {arguments.rows} --repeats {arguments.repeats}".split()
        environment = {**os.environ, "PYTHONPATH": arguments.baseline}
        output = subprocess.check_output([sys.executable, __file__, *options], env=environment)
        table["baseline"] = pd.Series(json.loads(output))
    table.loc["total"] = table.sum()
    if arguments.baseline:
        table["ratio"] = table["seconds"] / table["baseline"]
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
