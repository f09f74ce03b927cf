"""What the command line costs beyond the work itself."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from benchmarks import problems
from benchmarks.measure import Line, figure, python, warm_median

FROM_PYTHON = """import sys, pandas, countbayes
table = pandas.read_csv(sys.argv[1])
countbayes.shrink(table["count"], table["exposure"]).summary()"""


def _within_double(work: str, ours: list[str], name: str, floor: list[str], repeats: int) -> Line:
    mine, theirs = (warm_median(lambda a=a: python(*a), repeats)[0] for a in (ours, floor))
    ratio, peer = mine / theirs, f"{name} {figure(theirs, 's')}"
    return Line(work, figure(mine, "s"), peer, f"{ratio:.1f}× its time", "< 2×", ratio < 2)


def overheads(_: bool) -> Iterator[Line]:
    command = ["-m", "countbayes"]
    yield _within_double(
        "`countbayes --help`", [*command, "--help"], "`import typer`", ["-c", "import typer"], 9
    )
    counts, exposure, _truth = problems.peaked_rates(1_000_000)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "rates.csv")
        pd.DataFrame({"count": counts, "exposure": exposure}).to_csv(path, index=False)
        command += ["shrink", path, "--count", "count", "--exposure", "exposure"]
        work = "`countbayes shrink`, a CSV of 1,000,000 rows"
        yield _within_double(work, command, "pandas and `cb.shrink`", ["-c", FROM_PYTHON, path], 1)
