"""The default of `shrink_columns`, in which the columns share what they say about dispersion."""

import numpy as np
import pytest
from pytest import approx
from scipy import io, sparse, stats

import countbayes as cb
from benchmarks import column_coverage
from countbayes.shrinkage.matrix.shared.profiles import Grid, profiles


def genes(seed, rows, means, shapes, spread=0.5):
    rng = np.random.default_rng(seed)
    exposure = rng.lognormal(0, spread, rows)
    rates = means * rng.gamma(shapes, 1 / np.asarray(shapes), (rows, len(means)))
    return rng.poisson(exposure[:, None] * rates).astype(float), exposure


@pytest.mark.parametrize(
    ("case", "most_poor"),
    [
        ("simulate.cells(500, 200)", 0.02),
        ("a fifth are highly variable", 0.02),
        ("12 samples of large counts", 0.02),
        # With a few molecules, all of a gene's intervals stand or fall by its one total.
        ("rare genes, 0.03 a cell", 0.05),
    ],
)
def test_intervals_cover_overall_and_gene_by_gene(case, most_poor):
    covered = column_coverage.coverage(column_coverage.CASES[case](1), "shared")
    assert 0.92 < covered.mean() < 0.98
    assert np.mean(covered < 0.7) <= most_poor


def test_no_pbmc_gene_has_intervals_of_no_width(data):
    matrix = io.mmread(data / "pbmc_facs_counts.mtx.gz", spmatrix=False)
    fits = cb.shrink_columns(matrix, matrix.sum(1))
    table = fits.summary()
    assert (table["status"] == "ok").all()
    for gene in (table["sd"] / table["mean"]).nsmallest(5).index:
        lower, upper = fits[gene].posterior.interval()
        assert (upper > 1.3 * lower).all()


def test_rare_columns_borrow_their_dispersion_from_those_of_their_mean():
    means, shapes = np.repeat([0.1, 30], 300), np.repeat([1, 25], 300)
    table = cb.shrink_columns(*genes(0, 400, means, shapes)).summary()
    variation = (table["sd"] / table["mean"]).to_numpy()
    assert np.quantile(variation[:300], [0.05, 0.95]) == approx(1.1, rel=0.3)
    assert np.quantile(variation[300:], [0.05, 0.95]) == approx(0.2, rel=0.12)


def test_a_column_with_much_data_keeps_its_own_shape():
    shapes = [0.05, 0.9, 1.0, 1.1, 40]
    counts, exposure = genes(1, 20_000, np.full(5, 50), shapes)
    shared, apart = (
        cb.shrink_columns(counts, exposure, prior=prior).summary() for prior in ("shared", "gamma")
    )
    assert shared["mean"].to_numpy() == approx(apart["mean"], rel=1e-3)
    assert shared["sd"].to_numpy() == approx(apart["sd"], rel=0.01)


def test_a_profile_is_the_integral_over_the_mean():
    counts, exposure = genes(2, 60, np.array([0.4, 200]), [0.5, 5], spread=1.5)
    grid = Grid.of(exposure)
    found = profiles(sparse.csc_array(counts), grid)
    for column, own in enumerate(counts.T):
        logs = np.log(own.sum() / exposure.sum()) + np.linspace(-2.5, 2.5, 2001)
        means = np.exp(logs)[:, None] * exposure
        right = [
            np.logaddexp.reduce(stats.nbinom.logpmf(own, shape, shape / (shape + means)).sum(1))
            for shape in np.exp(grid.log_shapes[3:12])
        ]
        assert np.ptp(found.log_evidence[column, 3:12] - right) < 0.03


@pytest.mark.parametrize("spread", [0, 0.5, 3])
def test_the_summary_describes_each_columns_fit(spread):
    counts, exposure = genes(3, 200, np.geomspace(1e-3, 1e10, 14), 2, spread)
    counts[:, 0] = 0
    counts[:, 5] /= 3
    counts[7], exposure[7] = 0, 0
    fits = cb.shrink_columns(counts, exposure)
    table = fits.summary()
    assert table["status"][0] == "all_zero"
    assert fits.converged
    for column, fit in enumerate(fits):
        fixed = cb.shrink(counts[:, column], exposure, prior=fit.prior)
        assert table["log_likelihood"][column] == approx(fixed.log_likelihood, abs=1e-4)
        assert table["sd"][column] == approx(fit.prior.std())


def test_a_column_without_events_has_an_honest_upper_bound():
    counts, exposure = genes(4, 300, np.geomspace(0.01, 10, 50), 10)
    counts[:, 0] = 0
    upper = cb.shrink_columns(counts, exposure)[0].posterior.interval()[1] * exposure.sum()
    assert ((upper > 2) & (upper < 5)).all()


@pytest.mark.parametrize("size", [3, 1e4, 1e12, 1e40])
def test_one_column_alone_finds_its_shape_at_any_size_of_count(size):
    rates = np.random.default_rng(5).gamma(4, 1 / 4, 2000)
    counts = np.random.default_rng(6).poisson(size * rates) if size < 1e15 else size * rates
    prior = cb.shrink_columns(counts[:, None])[0].prior
    assert prior.std() / prior.mean() == approx(rates.std() / rates.mean(), rel=0.08)


@pytest.mark.parametrize("matrix", [[[0]], [[5]], [[0, 0], [0, 0]], [[0, 1], [1e6, 1]]])
def test_the_smallest_matrices_have_finite_intervals(matrix):
    for fit in cb.shrink_columns(matrix):
        lower, upper = fit.posterior.interval()
        assert (np.isfinite(upper) & (lower < upper)).all()


def test_units_and_order_change_nothing():
    counts, exposure = genes(7, 50, np.geomspace(0.05, 50, 1100), 3)
    table = cb.shrink_columns(counts, exposure).summary()
    turned = cb.shrink_columns(counts[::-1, ::-1], 1e6 * exposure[::-1]).summary()
    assert 1e6 * turned["sd"].to_numpy()[::-1] == approx(table["sd"], rel=1e-8)


def test_a_misspelt_prior_is_told_of_the_default():
    with pytest.raises(cb.InputError, match="'shared'"):
        cb.shrink_columns([[1]], prior="shard")


def test_pooled_counts_of_one_leave_an_exponential_mixture_optimal():
    counts, exposure = genes(8, 3000, np.array([0.2, 0.5, 2]), 0.2, spread=1)
    for own, fit in zip(
        counts.T, cb.shrink_columns(counts, exposure, prior="exponential_mixture"), strict=True
    ):
        rates = fit.prior.rates
        likelihoods = stats.geom.pmf(own[:, None] + 1, rates / (rates + exposure[:, None]))
        marginal = likelihoods @ fit.prior.weights
        assert fit.log_likelihood == approx(np.log(marginal).sum(), abs=1e-7)
        assert (likelihoods / marginal[:, None]).mean(0).max() < 1 + 2e-8
