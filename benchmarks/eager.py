"""Train the same dygraph networks on fluidjax and on Fluid 1.8.5, in turn, and print the ratios.

    python benchmarks/eager.py [CASE ...] [--turns N] [--clock process_time] [--json FILE]

A case named NAME:early reads the loss before `backward`, as many scripts do, rather than after the
update. Fluid is installed as for compare.py.
"""

import argparse
import contextlib
import json
import statistics
import sys
from pathlib import Path

import numpy as np
from compare import HERE, TUNING, Contender, python_of

CASES = ["mlp", "resnet20", "lstm"]
EARLY = [f"{case}:early" for case in CASES]
COLUMNS = [
    *("Case", "fluidjax ms", "Fluid ms", "Ratio (quartiles)", "First 20 steps s", "Fluid's s"),
    *("With import and set-up s", "Fluid's s", "Compiled at step", "Longest step s"),
    *("Peak MB", "Fluid's MB", "Error"),
]


def measure(case, options):
    with contextlib.ExitStack() as stack:

        def start(environment):
            command = [python_of(environment), HERE / "eager_contender.py", environment, case]
            settings = TUNING | {"FLUIDJAX_NO_CACHE": "1"}
            ready = Contender([*command, "--clock", options.clock], settings)
            return stack.enter_context(contextlib.closing(ready))

        ours, theirs = start("fluidjax"), start("fluid-1.8.5")
        for _ in range(options.turns):
            ours.take_turn(options.seconds)
            theirs.take_turn(options.seconds)
    error = float(np.abs(np.divide(ours.figures["losses"], theirs.figures["losses"]) - 1).max())
    if not error < 2e-3:
        sys.exit(f"{case}: the first losses differ from Fluid's by {error:.1e} of their size")
    quartiles = np.percentile(np.divide(theirs.times, ours.times), [50, 25, 75]).tolist()
    return {"ratios": quartiles, "error": error, "fluidjax": ours.figures, "fluid": theirs.figures}


def row(case, result):
    both = result["fluidjax"], result["fluid"]
    return [
        case,
        *(f"{figures['ms']:.3g}" for figures in both),
        "{:.2f} ({:.2f} to {:.2f})".format(*result["ratios"]),
        *(f"{figures['first_steps_s']:.3g}" for figures in both),
        *(f"{figures['from_start_s']:.3g}" for figures in both),
        str(both[0]["warm_after"]),
        f"{both[0]['longest_step_s']:.2g}",
        *(f"{figures['peak_mb']:.0f}" for figures in both),
        f"{result['error']:.0e}",
    ]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", default=CASES + EARLY, help="by default, all")
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least length of a turn")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    if unknown := set(options.cases).difference(CASES, EARLY):
        parser.error(f"no such case: {', '.join(unknown)}")

    results = {}
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for group in CASES, EARLY:
        for case in filter(options.cases.__contains__, group):
            results[case] = measure(case, options)
            print("|", " | ".join(row(case, results[case])), "|", flush=True)
        if results.keys() >= set(group):
            mean = statistics.geometric_mean(results[case]["ratios"][0] for case in group)
            print(f"| **Geometric mean** | | | **{mean:.2f}** |", flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
