"""The peers in R. It times itself, so its start and the exchange of files are left out."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.measure import Sample, require
from benchmarks.peers import CORES
from benchmarks.problems import Grouped, Regression


def _call(function: str, arrays: dict[str, np.ndarray], *, forks: bool, **options) -> dict:
    """Call a function of peers.R; every result comes back as a flat array."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for key, array in arrays.items():
            np.asarray(array, float).T.tofile(folder / key)  # R stores by column
        shapes = {key: np.shape(array) for key, array in arrays.items()}
        options["cores"] = CORES if forks else 1
        request = {"call": function, "shapes": shapes, "options": options}
        (folder / "request.json").write_text(json.dumps(request))
        command = ["Rscript", Path(__file__).with_name("peers.R"), folder]
        blas = {"OPENBLAS_NUM_THREADS": "1"} if forks else {}
        done = subprocess.run(command, env=os.environ | blas, capture_output=True, text=True)
        require(done.returncode == 0, f"R failed:\n{done.stderr}")
        return {path.stem: np.fromfile(path) for path in folder.glob("*.out")}


def mcmcpack(problem: Regression, draws: int) -> dict[str, Sample]:
    precision = np.linalg.inv(problem.priors["mean"][1])
    arrays = {"design": problem.design, "counts": problem.counts, "precision": precision}
    found = _call("metropolis", arrays, forks=True, draws=draws)
    chains = found["draws"].reshape(CORES, len(precision), -1).transpose(0, 2, 1)
    return {"MCMCpack": Sample(found["seconds"].item(), chains)}


def glmmtmb(problem: Grouped) -> dict:
    """`seconds`, `log_likelihood` and `sd` of a Poisson regression on one column, with slopes."""
    names = {"y": "y", "x": problem.slope, "unit": problem.groups[0]}
    arrays = {key: problem.table[name].to_numpy() for key, name in names.items()}
    return _call("random_slopes", arrays, forks=True)


def four_smooths(table, size: int) -> dict:
    """The seconds of `bam` and `bam_discrete`, and the second's fitted `means`."""
    arrays = {"x": table.drop(columns="y").to_numpy(), "y": table["y"].to_numpy()}
    return _call("four_smooths", arrays, forks=True, k=size)


def one_smooth(x: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    """`gam`'s fitted log means and their standard errors, for each column of both."""
    found = _call("one_smooth", {"x": x, "counts": counts}, forks=True)
    return [found[name].reshape(x.shape, order="F") for name in ("logs", "errors")]


def mixsqp(counts: np.ndarray, exposure: np.ndarray, ratio: float, repeats: int = 1) -> dict:
    """`seconds`, `log_likelihood` and `means` for a vector of counts, or each column of many."""
    arrays = {"counts": counts.reshape(len(counts), -1), "exposure": exposure}
    return _call("exponential_mixture", arrays, forks=counts.ndim > 1, ratio=ratio, repeats=repeats)
