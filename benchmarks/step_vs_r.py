"""step() against R's step on a binarized model with all pairs: times and paths, in one run.

python benchmarks/step_vs_r.py DATA_DIRECTORY [--dataset german] [--factors 13]
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from protocol import Dataset, ignore_catglm_warnings, measure_cpu_time

R_SCRIPT = """
arguments <- commandArgs(TRUE)
rows <- read.csv(arguments[1])
fit <- suppressWarnings(glm(as.formula(arguments[2]), arguments[3], rows))
timing <- system.time(selected <- suppressWarnings(step(fit, direction = "both", trace = 0)))
cat(jsonlite::toJSON(list(
  seconds = timing[["user.self"]] + timing[["sys.self"]],
  moves = I(as.character(selected$anova$Step)), aic = I(selected$anova$AIC)
), auto_unbox = TRUE, digits = 10))
"""


def parse_moves(labels: list[str]) -> list[tuple[str, frozenset[str]]]:
    return [(label[:1], frozenset(_strip_factor_calls(label[2:]).split(":"))) for label in labels]


def _strip_factor_calls(formula: str) -> str:
    return formula.replace("C(", "").replace(")", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--dataset", default="german")
    parser.add_argument("--factors", type=int, help="use only the first FACTORS nominal factors")
    options = parser.parse_args()
    ignore_catglm_warnings()
    dataset = Dataset.from_directory(options.data_directory, options.dataset)
    if options.factors:
        dataset = replace(dataset, nominal=dataset.nominal[: options.factors], ordinal={})
    full_results = dataset.build_model(dataset.data, pairs=True).fit(inference="naive")
    stepped, seconds = measure_cpu_time(full_results.step, repeats=3)
    with tempfile.TemporaryDirectory() as working_directory:
        csv_path, script = Path(working_directory) / "rows.csv", Path(working_directory) / "step.R"
        full_results.transform(dataset.data).to_csv(csv_path, index=False)
        script.write_text(R_SCRIPT)
        command = [
            "Rscript",
            script,
            csv_path,
            _strip_factor_calls(full_results.formula),
            dataset.family,
        ]
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        r_results = json.loads(subprocess.check_output(command, env=environment))
    print(f"{dataset.name}: {len(dataset.data):,} rows, {len(full_results.params)} columns")
    aic_path = stepped.history["AIC"].tolist()
    for name, elapsed, aic in (
        ("catglm", seconds, aic_path),
        ("R", r_results["seconds"], r_results["aic"]),
    ):
        print(f"{name:7}{elapsed:8.2f} s, {len(aic) - 1} moves, final AIC {aic[-1]:.6f}")
    pairs = zip(
        parse_moves(list(stepped.history["Step"])), parse_moves(r_results["moves"]), strict=False
    )
    max_aic_difference = max(abs(a - b) for a, b in zip(aic_path, r_results["aic"], strict=False))
    print(f"{r_results['seconds'] / seconds:.0f} times faster")
    mismatch_count = sum(a != b for a, b in pairs)
    print(f"{mismatch_count} moves differ; the AIC paths are within {max_aic_difference:.1e}")


if __name__ == "__main__":
    main()
