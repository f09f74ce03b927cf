"""Which models are calibrated, on which data and with which settings."""

from calibration.families import FAMILIES, FURTHER_FAMILIES
from calibration.ranks import Cell
from calibration.scenarios import SIZES, Scenario
from calibration.terms import TermScenario

# Many short chains in lockstep give nearly independent draws at the least cost. They are often too
# short for `converged`, which asks for 400 effective draws where the ranks need 64.
MCMC = {"method": "mcmc", "chains": 16, "draws": 1280}
METROPOLIS = {"method": "metropolis", "chains": 32, "draws": 12_800}
GROUP_MCMC = {"method": "mcmc", "chains": 32, "draws": 960}


def _every_family(options: dict, predicts: bool) -> list[Cell]:
    cells = [
        Cell(Scenario(family, size), options, predicts and size != "easy")
        for family in FAMILIES
        for size in SIZES
    ]
    return [*cells, Cell(Scenario("negative_binomial", "small", stated=True), options)]


def _groups() -> list[Cell]:
    one_factor = [Scenario(family, size, ("site",)) for family in FAMILIES[:2] for size in SIZES]
    several = [
        Scenario("poisson", "easy", ("site", "region", "year")),
        Scenario("poisson", "sparse", ("site", "region")),
        Scenario("negative_binomial", "small", ("site", "year")),
    ]
    return [Cell(s, GROUP_MCMC, predicts=s.size == "small") for s in one_factor + several]


def _further_families() -> list[Cell]:
    scenarios = [Scenario(name, size) for name in FURTHER_FAMILIES for size in ("easy", "small")]
    return [Cell(s, MCMC, predicts=s.size == "small") for s in scenarios]


def _formulas() -> list[Cell]:
    families = ("negative_binomial", "zero_inflated_poisson", "hurdle_negative_binomial")
    return [Cell(Scenario(name, "easy", formulas=True), MCMC, predicts=True) for name in families]


def _slopes() -> list[Cell]:
    scenarios = [
        Scenario("poisson", "easy", ("site",), slopes=True),
        Scenario("poisson", "sparse", ("site",), slopes=True),
        Scenario("zero_inflated_poisson", "easy", ("site",), formulas=True),
        Scenario("negative_binomial_1", "easy", ("site", "year"), slopes=True),
    ]
    return [Cell(s, GROUP_MCMC, predicts=len(s.groups) == 1) for s in scenarios]


def _terms() -> list[Cell]:
    terms = ("s(t, k=8)", "s(t, period=12)", "ar1(t)", "rw(t)", "rw(t, order=2)", "spatial(area)")
    scenarios = [TermScenario("poisson", "easy", (term,)) for term in terms]
    scenarios += [
        TermScenario("poisson", "sparse", ("s(t, k=8)",)),
        TermScenario("poisson", "sparse", ("spatial(area)",)),
        TermScenario("negative_binomial", "easy", ("ar1(t, by=g)",)),
        TermScenario("zero_inflated_poisson", "easy", ("rw(t)",)),
    ]
    return [Cell(s, GROUP_MCMC, predicts=True) for s in scenarios]


def _defaults() -> list[Cell]:
    """Lengths, chains and stopping are left to the library."""
    return [
        *(Cell(Scenario("poisson", size), {"method": "mcmc"}, predicts=True) for size in SIZES),
        Cell(Scenario("poisson", "sparse"), {"method": "metropolis"}),
        Cell(Scenario("negative_binomial", "sparse"), {}),
        Cell(Scenario("poisson", "small", ("site",)), {}),
    ]


PARTS = {
    "mcmc": ('`"mcmc"`, six families', _every_family(MCMC, predicts=True)),
    "metropolis": ('`"metropolis"`, six families', _every_family(METROPOLIS, predicts=False)),
    "families": ("Linear-variance, generalised and truncated families", _further_families()),
    "formulas": ("`zeros=` and `dispersion=` formulas", _formulas()),
    "groups": ("Group effects", _groups()),
    "slopes": ("Random slopes, and other families with groups", _slopes()),
    "terms": ("Curves, series and maps", _terms()),
    "defaults": ("Default settings", _defaults()),
}
