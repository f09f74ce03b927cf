"""Time countbayes beside its peers, and print a Markdown table.

Exits with 1 if a target is missed, an answer differs or a row fails. Run it on an idle machine.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path

from benchmarks import (
    command_rows,
    core_rows,
    group_rows,
    large_rows,
    regression_rows,
    shrinkage_rows,
    term_rows,
    wide_rows,
)
from benchmarks.measure import HEADER, Line
from benchmarks.peers import CORES

ROWS = {
    "1": regression_rows.ebay_posterior,
    "2": regression_rows.large_posterior,
    "3": regression_rows.ebay_metropolis,
    "4": regression_rows.cold_start,
    "5": shrinkage_rows.simulated_rates,
    "6": shrinkage_rows.distinct_exposures,
    "7": shrinkage_rows.default_prior,
    "8": shrinkage_rows.every_gene,
    "9": regression_rows.motor_mle,
    "10": regression_rows.negative_binomial,
    "11": group_rows.one_group,
    "12": group_rows.three_groups,
    "13": large_rows.ten_million,
    "14": group_rows.crossed_groups,
    "15": group_rows.slopes_mle,
    "16": group_rows.slopes_posterior,
    "17": term_rows.four_smooths,
    "18": term_rows.county_map,
    "19": regression_rows.inflated_zeros,
    "20": wide_rows.horseshoe,
    "lasso": wide_rows.held_out,
    "21": core_rows.every_core,
    "dask": large_rows.beyond_memory,
    "units": group_rows.many_units,
    "terms": term_rows.large_terms,
    "cli": command_rows.overheads,
    "warm": shrinkage_rows.warm_start,
    "factor": regression_rows.many_levels,
}
# These hold OpenBLAS to an older processor's kernels.
HANDICAPS = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
PACKAGES = {
    "numpy",
    "scipy",
    "pandas",
    "arviz",
    "pymc",
    "nutpie",
    "numpyro",
    "glum",
    "ashrink",
    "dask",
}
R_VERSIONS = """cat(", R ", format(getRversion()), sep = "")
for (name in c("mixsqp", "MCMCpack", "glmmTMB", "mgcv"))
  cat(",", name, format(packageVersion(name)))"""


def machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    found = {f"{d.name} {d.version}" for d in metadata.distributions() if d.name in PACKAGES}
    versions = ", ".join([f"Python {platform.python_version()}", *sorted(found)])
    if shutil.which("Rscript"):
        command = ["Rscript", "-e", R_VERSIONS]
        versions += subprocess.run(command, capture_output=True, text=True).stdout
    processor = next(names, platform.machine())
    return f"{processor}, {CORES} cores, {memory:.0f} GB, {platform.system()}. {versions}."


def run(row: str, peers: bool) -> bool:
    """Print a row's lines as they finish, and say whether all is well."""
    well = True
    try:
        for line in ROWS[row](peers):
            print(line.markdown(row), flush=True)
            well &= line.met is not False
    except Exception as error:
        traceback.print_exc()
        reason = f"failed: {error!r}"[:160].replace("|", "/")
        print(Line(ROWS[row].__name__, reason, met=False).markdown(row), flush=True)
        return False
    return well


def main() -> int:
    if HANDICAPS & os.environ.keys():  # OpenBLAS has read them already, so start again
        environment = {key: value for key, value in os.environ.items() if key not in HANDICAPS}
        os.execve(sys.executable, sys.orig_argv, environment)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--ours-only", action="store_true", help="skip the peers")
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"no row {min(unknown)}; choose from {', '.join(ROWS)}")
    print(f"{machine()}\n\n{HEADER}", flush=True)
    start = time.perf_counter()
    well = [run(row, not options.ours_only) for row in options.rows or ROWS]
    print(f"\nThe run took {time.perf_counter() - start:.0f} s.")
    return 0 if all(well) else 1


if __name__ == "__main__":
    sys.exit(main())
