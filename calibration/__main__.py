"""Check that posteriors and predictions are calibrated, and print a Markdown table.

Exits with 1 if a check fails or a planted error is missed.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from calibration import auto, cells, coverage, horseshoe, planted, ranks
from calibration.findings import Finding, Mapper, markdown, threshold

PARTS = (*cells.PARTS, "auto", "coverage", "horseshoe", "planted")
SETS = 500
# One comparison with a long exact run costs about as much as ranking this many data sets.
SETS_PER_AUTO_PROBLEM = 125


def run(part: str, sets: int, seed: int, mapper: Mapper) -> list[Finding]:
    if part == "planted":
        # With fewer data sets, a missed error would say nothing about a full run.
        return planted.check(max(sets, SETS), seed, mapper)
    if part == "coverage":
        return [coverage.check("The default's intervals", [*coverage.CASES], sets, seed, mapper)]
    if part == "horseshoe":
        return [horseshoe.check(horseshoe.CELLS, sets, seed, mapper)]
    if part == "auto":
        problems = auto.problems(repeats=-(-sets // SETS_PER_AUTO_PROBLEM))
        return [auto.check('`"auto"` at its boundary', problems, seed, mapper)]
    return [ranks.check(*cells.PARTS[part], sets, seed, mapper)]


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m calibration", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--sets", type=int, default=SETS, help="data sets in each cell")
    parser.add_argument("--processes", type=int, default=os.cpu_count() or 1)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no part {min(unknown)}; choose from {', '.join(PARTS)}")
    if min(options.sets, options.processes) < 1 or options.seed < 0:
        parser.error("--sets and --processes must be positive, and --seed not negative")
    os.environ["COUNTBAYES_THREADS"] = "1"  # the processes share out the cores
    findings, start = [], time.perf_counter()
    with ProcessPoolExecutor(options.processes) as pool:
        mapper = map if options.processes == 1 else partial(pool.map, chunksize=4)
        for part in dict.fromkeys(options.parts or PARTS):
            findings += run(part, options.sets, options.seed, mapper)
            print(f"{part} done after {time.perf_counter() - start:.0f} s", file=sys.stderr)
    print(markdown(findings))
    limit = threshold(findings)
    return 0 if all(finding.is_well(limit) for finding in findings) else 1


if __name__ == "__main__":
    sys.exit(main())
