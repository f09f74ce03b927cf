import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import countbayes as cb

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"
FORMAT_3 = Path(__file__).parent / "format_3"
PAIRS = [*((site, site + 1) for site in range(7)), (7, 99)]
NEW = pd.DataFrame({"x": [0.3, -0.5], "g": ["b", "東京"], "site": [3, 99], "t": [2.0, 5.0]})


def table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=120),
            "g": rng.choice(["a", "b", "東京"], 120),
            "site": rng.integers(8, size=120),
            "t": rng.uniform(1, 3, 120),
        }
    )
    rate = (
        np.exp(1 + 0.4 * frame["x"] + frame["site"] / 8)
        * rng.gamma(3, 1 / 3, 120)
        * (rng.random(120) > 0.2)
    )
    return frame.assign(y=rng.poisson(frame["t"] * rate)).set_axis(
        pd.date_range("2020", periods=120)
    )


def regression(formula, **options):
    return lambda: cb.regress(formula, table(), exposure="t", seed=1, **options)


def normal(point):
    return -point @ point / 2


FITS = {
    "splines": regression(
        "y ~ bs(x, df=4) + poly(t, 2) + C(g, contr.sum)", method="mle", draws=100
    ),
    "zeros": regression(
        "y ~ cr(x, df=3, constraints='center') * g",
        family="hurdle_negative_binomial",
        zeros="~ scale(x)",
        method="laplace",
        draws=100,
        prior={"theta": cb.priors.StudentT()},
    ),
    "chains": regression("y ~ x", method="mcmc", draws=1000),
    "groups": regression("y ~ x + (1 | site) + (1 | g)", method="laplace", draws=100),
    "group_chains": regression("y ~ x + (1 | site)", family="poisson", draws=1600),
    "adjusted": lambda: cb.shrink_adjusted(
        "y ~ x + g", table(), exposure="t", by="site", prior="two_gamma"
    ),
    "shrinkage": lambda: cb.shrink(table()["y"], table()["t"], prior="exponential_mixture"),
    "columns": lambda: cb.shrink_columns(table()[["y", "site"]]),
    "mixture": lambda: cb.GammaMixture([0.5], [2], [3], atoms=[0], atom_weights=[0.5]),
    "laplace": lambda: cb.laplace(normal, [1.0, 2.0]),
    "metropolis": lambda: cb.sample_metropolis(normal, [0.0], draws=4000, seed=1),
    "proportions": lambda: cb.mix_sqp([[1, 0.2], [1, 0.2], [0.2, 1]]),
}
SINCE_FORMAT_2 = {
    "slopes": regression(
        "y ~ x + (x | site)",
        family="zero_inflated_negative_binomial_1",
        zeros="~ (1 | g)",
        errors="robust",
        method="laplace",
        draws=100,
    ),
    "clustered": regression(
        "y ~ x", family="generalised_poisson", errors=cb.Clustered("site"), method="mle", draws=100
    ),
    "default_adjusted": lambda: cb.shrink_adjusted(
        "y ~ x", table(), exposure="t", by=["site", "g"]
    ),
    "trend": lambda: cb.shrink(
        np.round(np.arange(1, 200) ** 0.6), np.arange(1, 200), reference=0.2
    ),
}
SINCE_FORMAT_3 = {
    "curves": regression(
        "y ~ s(x, k=6, by=g) + s(t, period=1, k=5) + spatial(site)",
        neighbours=PAIRS,
        method="laplace",
        draws=100,
    ),
    "series": regression(
        "y ~ x + rw(site, order=2) + ar1(t, by=g)", family="poisson", method="laplace", draws=100
    ),
    "horseshoe": regression("y ~ x + g", prior=cb.priors.Horseshoe(), draws=1600),
    "adjusted_map": lambda: cb.shrink_adjusted(
        "y ~ s(x, k=5) + spatial(site)", table(), exposure="t", by="site", neighbours=PAIRS
    ),
    "adjusted_spread": lambda: cb.shrink_adjusted("y ~ x", table(), exposure="t", dispersion="~ x"),
}
EVERY_FIT = FITS | SINCE_FORMAT_2 | SINCE_FORMAT_3
WRITTEN = {FORMAT_1: FITS, FORMAT_2: FITS | SINCE_FORMAT_2, FORMAT_3: EVERY_FIT}


def answers(fit):
    """Every number that a user could ask of the fit without its rows."""
    parts = [fit.summary().select_dtypes("number")]
    if isinstance(fit, cb.RegressionFit | cb.AdjustedFit):
        parts += [fit.predict(NEW).pmf([0, 3]), fit.predict(NEW).interval(), fit.log_likelihood]
    if isinstance(fit, cb.RegressionFit):
        parts += [
            fit.expected(NEW),
            fit.effect("x")[:3],
            fit.covariance,
            fit.aic,
            fit.log_evidence or 0,
        ]
        parts += [fit.group_effects("site")] if "sd(site)" in fit.names else []
    if hasattr(fit, "__getitem__"):
        parts.append(fit["y"].summary())
    return np.concatenate([np.ravel(part) for part in parts]).astype(float)


@pytest.mark.parametrize("name", EVERY_FIT)
def test_a_loaded_fit_gives_the_same_answers(name, tmp_path):
    fit = EVERY_FIT[name]()
    cb.save(fit, tmp_path / "fit")
    loaded = cb.load(tmp_path / "fit")
    cb.save(loaded, tmp_path / "again")
    for copy in (loaded, cb.load(tmp_path / "again")):
        np.testing.assert_allclose(answers(copy), answers(fit), rtol=1e-12, atol=1e-12)
        assert repr(copy) == repr(fit)


@pytest.mark.parametrize(
    ("folder", "name"),
    [(folder, name) for folder, names in WRITTEN.items() for name in names],
    ids=lambda value: getattr(value, "name", value),
)
def test_files_of_every_format_still_open(folder, name):
    """The first release of each format wrote these files and answers. Never regenerate them."""
    wanted = json.loads((folder / "answers.json").read_text())[name]
    np.testing.assert_allclose(
        answers(cb.load(folder / f"{name}.cb")), wanted, rtol=1e-8, atol=1e-12
    )


@pytest.mark.parametrize("folder", WRITTEN)
def test_training_rows_of_every_format_still_open(folder):
    fit = cb.load(folder / "with_rows.cb")
    np.testing.assert_allclose(fit.expected(), fit.expected(table()))


def test_a_new_process_predicts_the_same(tmp_path):
    fit = regression("y ~ bs(x, df=4) + g + (1 | site)", method="laplace")()
    cb.save(fit, tmp_path / "fit")
    rows = ascii(NEW.to_dict("list"))
    code = f"import countbayes as cb; print(cb.load('fit').predict({rows}).mean().tolist())"
    setup = f"import sys; sys.path.insert(0, {str(Path(cb.__file__).parents[1])!r}); "
    printed = subprocess.check_output([sys.executable, "-c", setup + code], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(printed), fit.predict(NEW).mean(), rtol=1e-12)


@pytest.mark.parametrize("name", ["zeros", "groups"])
def test_rows_are_kept_only_on_request(name, tmp_path):
    fit = FITS[name]()
    cb.save(fit, tmp_path / "bare")
    cb.save(fit, tmp_path / "full", rows=True)
    with zipfile.ZipFile(tmp_path / "bare") as archive:
        shapes = [
            np.load(archive.open(member)).shape
            for member in archive.namelist()
            if member.endswith("npy")
        ]
    assert not any(120 in shape for shape in shapes)
    bare, full = cb.load(tmp_path / "bare"), cb.load(tmp_path / "full")
    with pytest.raises(cb.InputError, match="rows=True"):
        bare.check()
    pd.testing.assert_frame_equal(full.check().summary(), fit.check().summary())
    np.testing.assert_allclose(bare.prior_predict(NEW).cdf(3), fit.prior_predict(NEW).cdf(3))


def rewritten(target, change):
    with zipfile.ZipFile(FORMAT_1 / "chains.cb") as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name == "fit.json" else old.read(name))
    return target


def test_damaged_newer_and_foreign_files_get_clear_errors(tmp_path):
    good = (FORMAT_1 / "chains.cb").read_bytes()
    for content in (b"", b"a,b\n1,2\n", good[:-200], good[:5000] + b"?" + good[5001:]):
        (tmp_path / "bad").write_bytes(content)
        with pytest.raises(cb.InputError, match="damaged"):
            cb.load(tmp_path / "bad")
    with pytest.raises(cb.InputError, match="Upgrade"):
        cb.load(
            rewritten(tmp_path / "new", lambda text: text.replace(b'"format": 1', b'"format": 99'))
        )
    with pytest.raises(cb.InputError, match="No such file"):
        cb.load(tmp_path / "absent")


def test_a_formula_in_a_file_is_not_run(tmp_path):
    edited = rewritten(tmp_path / "edited", lambda text: text.replace(b'"`x`"', b'"print(x)"'))
    with pytest.raises(cb.InputError, match="cannot call 'print'"):
        cb.load(edited).predict(NEW)
