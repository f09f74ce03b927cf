"""The shrinkage rows. Each yields its lines, beside the peers if `peers` is true."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy.io
from scipy import stats

import countbayes as cb
from benchmarks import problems
from benchmarks.measure import Line, figure, memory_line, race, require, timed, warm_median
from benchmarks.peers import r
from benchmarks.problems import DATA

SAMPLED_GENES = 400


def _require_optimum(ours, theirs, rows: int) -> None:
    """Ours may lose only its stopping tolerance; mixsqp's shortcut is allowed to stop shorter."""
    gap = (np.asarray(ours) - theirs) / rows
    complaint = f"The log-likelihood a row is {gap.min():.2g} to {gap.max():.2g} above mixsqp's"
    require((gap > -2e-8) & (gap < 1e-4), complaint)


def _prove_optimum(counts, exposure, prior, claimed: float) -> None:
    """Recompute an exponential mixture's log-likelihood, and check that no component gains."""
    success = prior.rates / (prior.rates + exposure[:, None])
    likelihoods = np.exp(stats.geom.logpmf(counts[:, None] + 1, success))
    marginal = likelihoods @ prior.weights
    require(abs(np.log(marginal).sum() - claimed) < 1e-4, "The log-likelihood is misreported")
    require((likelihoods / marginal[:, None]).mean(0) < 1 + 1e-6, "The weights are not optimal")


def _check_shared(counts, exposure, prior, claimed: float) -> None:
    """Recompute a default prior's log-likelihood, and check that its intervals have a width."""
    success = prior.rates / (prior.rates + exposure[:, None])
    marginal = stats.nbinom.pmf(counts[:, None], prior.shapes, success) @ prior.weights
    require(abs(np.log(marginal).sum() - claimed) < 1e-4, "The log-likelihood is misreported")
    require(prior.std() > 0.05 * prior.mean(), "A gene's rates are all taken to be equal")


def _exponential_mixture(work: str, counts, exposure, target: int, peers: bool) -> Line:
    prior, small = cb.rate_priors.ExponentialMixture(ratio=1.1), len(counts) < 10_000

    def fit():
        found = cb.shrink(counts, exposure=exposure, prior=prior)
        return found, found.posterior.mean()

    seconds, (ours, means) = warm_median(fit, 21 if small else 3)
    require(ours.converged, "Our fit did not converge")
    others = {}
    if peers:
        theirs = r.mixsqp(counts, exposure, 1.1, repeats=7 if small else 1)
        _require_optimum(ours.log_likelihood, theirs["log_likelihood"], len(counts))
        distance = np.sqrt(np.mean(((means - theirs["means"]) / ours.posterior.std()) ** 2))
        require(distance < 0.05, f"The means are {distance:.2g} posterior SDs from R's")
        others["R mixsqp"] = theirs["seconds"].item()
    return race(f"Exponential mixture, ratio 1.1, {work}", seconds, others, target)


def simulated_rates(peers: bool) -> Iterator[Line]:
    table = pd.read_csv(DATA / "simulated_rates.csv")
    yield _exponential_mixture(
        "4,000 rows", table["x"].to_numpy(), table["s"].to_numpy(), 100, peers
    )


def distinct_exposures(peers: bool) -> Iterator[Line]:
    yield memory_line("Exponential mixture, 1,000,000 distinct exposures", "rates", 0.5)
    for rows, target in ((100_000, 150), (1_000_000, 300)):
        work = f"{rows:,} distinct exposures"
        yield _exponential_mixture(work, *problems.exponential_rates(rows), target, peers)


def default_prior(peers: bool) -> Iterator[Line]:
    counts, exposure, truth = problems.peaked_rates(100_000)

    def fit():
        posterior = cb.shrink(counts, exposure=exposure).posterior
        return posterior.mean(), posterior.interval()

    seconds, (means, (lower, upper)) = warm_median(fit)
    coverage = np.mean((lower <= truth) & (truth <= upper))
    require(0.94 < coverage < 0.96, f"The 95% intervals cover {coverage:.1%}")
    others = {}
    if peers:
        import ashrink

        elapsed, theirs = timed(lambda: ashrink.fit_poisson(counts, exposure).posterior_mean)
        distance = np.linalg.norm(means - theirs) / np.linalg.norm(theirs - truth)
        require(distance < 0.1, f"The means differ from ashrink's by {distance:.0%} of their error")
        others["ashrink, without intervals,"] = elapsed
    yield race("Default shrinkage, means and intervals, 100,000 rows", seconds, others, 25)


def every_gene(peers: bool) -> Iterator[Line]:
    matrix = scipy.io.mmread(DATA / "pbmc_facs_counts.mtx.gz", spmatrix=False).tocsc()
    exposure = matrix.sum(1).astype(float)
    genes = np.random.default_rng(1).choice(matrix.shape[1], SAMPLED_GENES, replace=False)
    sampled, others = matrix[:, genes].toarray(), {}

    def fit(**options):
        found = cb.shrink_columns(matrix, exposure=exposure, **options)
        return found, found.summary()["log_likelihood"].to_numpy()[genes]

    exponentials = cb.rate_priors.ExponentialMixture(ratio=2.0)
    seconds, (fits, ours) = warm_median(lambda: fit(prior=exponentials))
    for gene, counts, claimed in zip(genes, sampled.T, ours, strict=True):
        _prove_optimum(counts, exposure, fits[int(gene)].prior, claimed)
    if peers:
        theirs = r.mixsqp(sampled, exposure, 2.0)
        # mixsqp stops at a wrong vertex on about a tenth of the genes. It must agree on the
        # typical gene and never win, and every one of our optima is proved directly.
        gap = (ours - theirs["log_likelihood"]) / len(exposure)
        require(gap.min() > -2e-8 and np.median(gap) < 2e-8, "The optima differ from mixsqp's")
        name = f"R mixsqp, scaled from {SAMPLED_GENES} genes,"
        others[name] = theirs["seconds"].item() * matrix.shape[1] / SAMPLED_GENES
    yield race("Every PBMC gene's prior, exponential mixture, ratio 2", seconds, others, 50)

    seconds, (fits, ours) = warm_median(fit)
    require(fits.converged, "Some genes did not converge")
    for gene, counts, claimed in zip(genes, sampled.T, ours, strict=True):
        _check_shared(counts, exposure, fits[int(gene)].prior, claimed)
    yield race("Every PBMC gene's prior, the default", seconds, others, 50)

    seconds, (_, ours) = warm_median(lambda: fit(prior="gamma"))
    for j in np.flatnonzero(sampled.any(0))[:20]:
        alone = cb.shrink(sampled[:, j], exposure=exposure, prior="gamma").log_likelihood
        require(abs(ours[j] - alone) < 1e-4, f"Gene {genes[j]} differs from its fit alone")
    yield race("Every PBMC gene's prior, gamma", seconds, others, 50)


def warm_start(_: bool) -> Iterator[Line]:
    """As in a matrix factorisation, whose exposures move a little between calls."""
    counts, exposure, _ = problems.peaked_rates(1000)
    moved = exposure * np.random.default_rng(2).lognormal(0, 0.01, len(counts))

    def fit(prior, start):
        found = cb.shrink(counts, exposure=moved, prior=prior, start=start)
        return found.log_likelihood, found.posterior.mean(), found.posterior.mean_log()

    for prior in ("gamma", "exponential_mixture"):
        start = cb.shrink(counts, exposure=exposure, prior=prior).prior
        (warm, found), (cold, right) = (
            warm_median(lambda prior=prior, start=start: fit(prior, start), 51)
            for start in (start, None)
        )
        require(found[0] > right[0] - 0.1, "The warm start ends below the cold one")
        work = f"Warm start, 1,000 rows, {prior}, means and mean logs"
        yield Line(work, figure(warm, "s"), f"without a start {figure(cold, 's')}")
