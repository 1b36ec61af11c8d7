"""How the CPU time of get_margeff() grows with the levels of a factor.

python benchmarks/margins.py [--scale 1.0]
"""

import argparse

from large_factors import Design
from protocol import ignore_catglm_warnings, measure_cpu_time

import catglm

ROWS_PER_LEVEL = 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every level count")
    scale = parser.parse_args().scale
    ignore_catglm_warnings()

    def build_model(level_count: int) -> catglm.Model:
        level_count = round(level_count * scale)
        design = Design("logit", level_count, level_count * ROWS_PER_LEVEL, slope=0.3)
        return design.build_model(design.simulate_data(0))

    small, large = (measure_cpu_time(build_model(n).fit().get_margeff, 5)[1] for n in (900, 9_000))
    print(f"Grouped: {small:.3f} s, and {large:.3f} s at ten times the size: {large / small:.1f}x")
    model = build_model(3_000)
    results, fit_seconds = measure_cpu_time(lambda: model.fit(None))
    seconds = measure_cpu_time(results.get_margeff)[1]
    print(f"Kept levels: {seconds:.2f} s, which is {seconds / fit_seconds:.2f} of the fit's time")


if __name__ == "__main__":
    main()
