"""Held-out loss of the default inference beside the split's.

python benchmarks/holdout.py DATA_DIRECTORY
"""

import argparse
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from peers import SEED_COUNTS
from protocol import Dataset

import catglm


def measure_losses(data_directory: Path) -> pd.DataFrame:
    runs = []
    for name, seed_count in SEED_COUNTS.items():
        dataset = Dataset.from_directory(data_directory, name)
        for seed in range(min(seed_count, 5)):
            train, test = dataset.split_rows(seed)
            model = dataset.build_model(train)
            for n_groups, inference in product((2, "auto"), ("carve", "split")):
                results = model.fit(n_groups, inference=inference, seed=seed)
                loss = dataset.evaluate_results(results, test)["loss"]
                runs.append((name, str(n_groups), inference, loss))
    frame = pd.DataFrame(runs, columns=["dataset", "n_groups", "inference", "loss"])
    return frame.pivot_table("loss", "dataset", ["n_groups", "inference"], sort=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    warnings.simplefilter("ignore", catglm.CatglmWarning)
    losses = measure_losses(parser.parse_args().data_directory)
    losses.loc["mean"] = losses.mean()
    ratios = losses.xs("carve", axis=1, level=1) / losses.xs("split", axis=1, level=1)
    print(
        losses.round(4).to_string(),
        "\nMedian ratio, carve / split:",
        np.median(ratios[:-1], axis=0),
    )


if __name__ == "__main__":
    main()
