"""Try the regression defaults on real counts. Exits with 1 if a target is missed."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.real_counts import agreement, placebo

PARTS = ("placebo", "widening", "agreement")


def run(part: str, repeats: int, mapper) -> bool:
    """Print one part's table, and say whether its targets are met."""
    if part == "agreement":
        table, met = agreement.agreement_table(mapper)
        print(table.to_string(float_format="{:.3f}".format))
        judged = table["gap"][table["events"] >= agreement.FEWEST_EVENTS]
        close = (judged <= agreement.LARGEST_GAP).sum()
        print(f"{close} of the {len(judged)} tables with enough events agree with the MLE.")
        print(f"Held-out coverage: {table['coverage'].describe().round(3).to_dict()}")
        return met
    if part == "placebo":
        table, met = placebo.placebo_table(repeats, mapper)
    else:
        table, met = placebo.widening_table(-(-repeats // 10), mapper)
    print(table.to_string(float_format="{:.1%}".format))
    return met


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real_counts", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--repeats", type=int, default=1000, help="A/A tests in each cell")
    parser.add_argument("--processes", type=int, default=os.cpu_count() or 1)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(PARTS)}")
    os.environ["COUNTBAYES_THREADS"] = "1"  # the processes share out the cores
    with ProcessPoolExecutor(options.processes) as pool:
        met = [run(part, options.repeats, pool.map) for part in options.parts or PARTS]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
