"""Loss, size and time of the four methods, and whether Fuse matches the R peers.

    python benchmarks/peers.py DATA_DIRECTORY PEERS_CSV [--rscript Rscript ...]

Peers that an Rscript has installed (DMRnet, smurf, glmnet) are run on seed 0 for their times.
Losses and sizes over all seeds are read from PEERS_CSV.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import pandas as pd
from protocol import Dataset, ignore_catglm_warnings, measure_cpu_time

import catglm

SEED_COUNTS = {"german": 10, "adult": 3, "bank": 10, "coil2000": 3, "car": 10, "solar": 10}
SEED_COUNTS |= {"debtrivedi": 10, "mushrooms": 1, "nursery": 1, "bank_full": 1}
FUSE_VARIANTS = {
    f"Fuse {criterion}{' shrunk' * shrink}": {"method": catglm.Fuse(criterion), "shrink": shrink}
    for criterion in ("bic", "aic")
    for shrink in (False, True)
}
OTHER_VARIANTS = {"one-hot": {"n_groups": None}} | {
    m: {"method": m} for m in ("Grasp", "Binarize", "Tree")
}
NON_MERGING_PEERS = ("glm", "lasso", "glinternet")


def run_catglm_variants(dataset: Dataset, variants: dict[str, dict]) -> list[dict]:
    runs = []
    for seed in range(SEED_COUNTS[dataset.name]):
        train, test = dataset.split_rows(seed)
        for name, options in variants.items():
            results, seconds = measure_cpu_time(
                lambda rows=train, options=options: dataset.build_model(rows).fit(
                    inference="naive", **options
                )
            )
            run = {"dataset": dataset.name, "method": name, "seed": seed, "seconds": seconds}
            runs.append(run | dataset.evaluate_results(results, test))
    return runs


def evaluate_stepwise_pairs(dataset: Dataset) -> pd.Series:
    """Fuse with all pairs, then step(): mean scores over the seeds."""
    runs = []
    for train, test in map(dataset.split_rows, range(SEED_COUNTS[dataset.name])):
        results = dataset.build_model(train, pairs=True).fit("auto", inference="naive").step()
        runs.append(dataset.evaluate_results(results, test))
    return pd.DataFrame(runs).mean()


def match_peers(catglm_runs: pd.DataFrame, peers: pd.DataFrame) -> pd.DataFrame:
    """For each peer with three seeds or more, the Fuse variant that comes closest to matching."""
    peers = peers[(peers.status == "ok") & ~peers.peer.str.startswith(NON_MERGING_PEERS)]
    rows = []
    for (name, peer), runs in peers.groupby(["dataset", "peer"]):
        fuse_runs = catglm_runs[
            (catglm_runs.dataset == name)
            & catglm_runs.seed.isin(runs.seed)
            & catglm_runs.method.isin(FUSE_VARIANTS)
        ]
        if len(runs) < 3 or fuse_runs.empty:
            continue
        loss, size = runs.log_loss.fillna(runs.deviance).mean(), runs.cat_coefs.mean()
        means = fuse_runs.groupby("method")[["loss", "size"]].mean()
        within_size = means[means["size"] <= size + 0.5]
        best = within_size["loss"].idxmin() if len(within_size) else means["size"].idxmin()
        matched = len(within_size) > 0 and means.loss[best] <= 1.005 * loss
        rows.append((name, peer, loss, size, best, *means.loc[best], matched))
    columns = ["dataset", "peer", "peer loss", "peer size", "variant", "loss", "size", "matched"]
    return pd.DataFrame(rows, columns=columns)


def run_installed_peers(rscript: str, dataset: Dataset, peer_names: list[str]) -> list[dict]:
    train, test = dataset.split_rows(0)
    with tempfile.TemporaryDirectory() as working_directory:
        train.to_csv(Path(working_directory, "train.csv"), index=False)
        test.to_csv(Path(working_directory, "test.csv"), index=False)
        metadata = {key: getattr(dataset, key) for key in ("family", "nominal", "ordinal")}
        Path(working_directory, "metadata.json").write_text(json.dumps(metadata))
        script = Path(__file__).with_name("peers.R")
        subprocess.run([rscript, script, working_directory, *peer_names], check=True)
        runs = json.loads(Path(working_directory, "runs.json").read_text())
    return [
        {"dataset": dataset.name, **dataset.compute_scores(test["y"], run.pop("mean")), **run}
        for run in runs
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--datasets", nargs="+", default=list(SEED_COUNTS))
    parser.add_argument("--fuse-only", action="store_true")
    parser.add_argument("--rscript", nargs="*", default=[], help="R installations with peers")
    parser.add_argument("--run", nargs="+", default=["DMR", "smurf", "lasso"], help="their peers")
    args = parser.parse_args()
    ignore_catglm_warnings()
    datasets = [Dataset.from_directory(args.data_directory, name) for name in args.datasets]
    variants = FUSE_VARIANTS if args.fuse_only else OTHER_VARIANTS | FUSE_VARIANTS
    catglm_runs = pd.DataFrame(
        [run for dataset in datasets for run in run_catglm_variants(dataset, variants)]
    )
    means = catglm_runs.drop(columns="seed").groupby(["dataset", "method"], sort=False).mean()
    print(means.round(4).to_string())
    table = match_peers(catglm_runs, pd.read_csv(args.peers))
    print(table.round(4).to_string(), f"\nMatched {table.matched.sum()} of {len(table)}.")

    for dataset in datasets:
        if dataset.name == "car":
            print(
                "Car with pairs, Fuse then step():",
                evaluate_stepwise_pairs(dataset).round(4).to_dict(),
            )

    peer_runs = pd.DataFrame(
        [run for r in args.rscript for d in datasets for run in run_installed_peers(r, d, args.run)]
    )
    if len(peer_runs):
        fuse = means.xs("Fuse bic", level="method")["seconds"]
        peer_runs["times Fuse"] = peer_runs["seconds"] / peer_runs["dataset"].map(fuse)
        print(peer_runs.round(4).to_string())


if __name__ == "__main__":
    main()
