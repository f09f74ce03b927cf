"""The BYM2 model in PyMC, sampled by nutpie."""

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components, laplacian
from threadpoolctl import threadpool_limits

from benchmarks.measure import Sample, timed
from benchmarks.peers import CORES
from benchmarks.term_problems import Mapped


def compiled(problem: Mapped):
    """Non-centred, with Normal(0, 2.5) coefficients, a half-normal(1) SD and a uniform share."""
    table, pairs = problem.table, problem.neighbours.dropna()
    areas = pd.Index(np.union1d(table["area"], pairs.to_numpy(table["area"].to_numpy().dtype)))
    ends = np.sort([areas.get_indexer(pairs[name]) for name in pairs], axis=0)
    first, second = np.unique(ends, axis=1)
    touching = sparse.csr_array((np.ones(len(first)), (first, second)), (len(areas),) * 2)
    precision = laplacian(touching + touching.T).toarray()
    count, pieces = connected_components(touching, directed=False)
    with pm.Model() as model:
        design = np.column_stack([np.ones(len(table)), table[list(problem.columns)]])
        fixed = pt.dot(design, pm.Normal("mean", 0, 2.5, shape=design.shape[1]))
        sd, share = pm.HalfNormal("sd", 1), pm.Uniform("share")
        raw = field = pm.Flat("raw", shape=len(areas))
        density = pt.sum((raw[first] - raw[second]) ** 2)
        is_island = np.bincount(pieces)[pieces] == 1
        density += pt.sum(raw[np.flatnonzero(is_island)] ** 2)
        for piece in range(count):
            if (own := np.flatnonzero(pieces == piece)).size > 1:
                variances = np.diag(np.linalg.inv(precision[np.ix_(own, own)] + 1 / own.size))
                scale = stats.gmean(variances - 1 / own.size)
                # The sum is exactly 0, and the raw mean is an idle normal of a like size.
                mean = pt.mean(raw[own])
                field = pt.set_subtensor(field[own], (raw[own] - mean) / np.sqrt(scale))
                density += own.size * mean**2
        pm.Potential("field", -density / 2)
        independent = pm.Normal("independent", shape=len(areas))
        effects = sd * (pt.sqrt(share) * field + pt.sqrt(1 - share) * independent)
        pm.Deterministic("effects", effects)
        logs = fixed + effects[areas.get_indexer(table["area"])] + np.log(table["exposure"].values)
        pm.Poisson("counts", pt.exp(logs), observed=table["y"].to_numpy())
    return nutpie.compile_pymc_model(model)


def sample(model, draws: int, names=("mean", "sd", "share"), **options) -> Sample:
    options = {"tune": 400, "chains": CORES, "cores": CORES, "seed": 1} | options
    with threadpool_limits(1, "blas"):
        seconds, trace = timed(
            lambda: nutpie.sample(model, draws=draws // CORES, progress_bar=False, **options)
        )
    return Sample(seconds, np.dstack([trace.posterior[name] for name in names]))
