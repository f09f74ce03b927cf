"""The examples in CONTRIBUTING, dropped into a copy of the package, work with no other change."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import countbayes as cb
from countbayes.regression.families import FAMILIES

GUIDE = Path(__file__).resolve().parents[1] / "CONTRIBUTING.md"
FITS = """
import numpy as np
from scipy import optimize, stats
import countbayes as cb

rng = np.random.default_rng(0)
data = {"y": rng.negative_binomial(2, 0.4, 600), "g": np.arange(600) % 20}
mean = data["y"].mean()
size = optimize.minimize_scalar(
    lambda size: -stats.nbinom.logpmf(data["y"], size, size / (size + mean)).sum(), bounds=(1, 3)
)
best = cb.regress("y ~ 1", data, family="polya", method="mle")
assert np.isclose(best.log_likelihood, -size.fun)
assert np.allclose(best.summary()["estimate"], [np.log(mean), 1 / size.x], rtol=1e-4)
assert np.isclose(best.summary()["sd"].iloc[0], np.sqrt((1 / mean + 1 / size.x) / 600))
fit = cb.regress("y ~ 1", data, family="polya", method="mcmc", seed=0)
assert fit.names == ["Intercept", "alpha"]
assert np.allclose(fit.summary()[["estimate", "sd"]], best.summary()[["estimate", "sd"]], rtol=0.1)
cb.save(fit, "fit.cb")
zero = (1 + mean / size.x) ** -size.x
assert np.allclose(cb.load("fit.cb").predict({"g": [0]}).pmf(0), zero, rtol=0.03)
for form, formula in (("hurdle_", "y ~ 1"), ("zero_inflated_", "y ~ 1"), ("", "y ~ (1 | g)")):
    new, known = (
        cb.regress(formula, data, family=form + name, method="mle").log_likelihood
        for name in ("polya", "negative_binomial")
    )
    assert abs(new - known) < 1e-4

rates = cb.shrink(data["y"], prior="smooth")
assert rates.converged and np.isclose(rates.prior.mean(), mean, rtol=0.02)
assert cb.shrink(data["y"], prior=cb.rate_priors.Smooth(shape=3)).family == "smooth"
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python on a copy of the package that has the guide's files."""
    shutil.copytree(Path(cb.__file__).parent, tmp_path / "src" / "countbayes")
    examples = re.findall(r"```python\n# (\S+)\n(.*?)```", GUIDE.read_text(encoding="utf-8"), re.S)
    assert len(examples) == 2
    for path, source in examples:
        (tmp_path / path).write_text(source, encoding="utf-8")
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "src")}}
    return lambda *arguments: subprocess.run(
        [sys.executable, *arguments], capture_output=True, encoding="utf-8", **options
    )


def test_a_new_family_and_a_new_rate_prior_fit(python):
    done = python("-c", FITS)
    assert done.returncode == 0, done.stderr


def test_the_command_line_knows_a_new_rate_prior(python, tmp_path):
    (tmp_path / "y.csv").write_text("y\n1\n5\n2\n9\n")
    done = python("-m", "countbayes", "shrink", "y.csv", "--count", "y", "--prior", "smooth")
    assert "smooth prior" in done.stdout, done.stderr


def test_a_name_cannot_be_taken_twice(python, tmp_path):
    path = tmp_path / "src/countbayes/shrinkage/priors/smooth.py"
    path.write_text(path.read_text().replace('"smooth"', '"gamma"'))
    assert "both named 'gamma'" in python("-c", "import countbayes.shrinkage.priors").stderr


def test_the_usual_choices_come_first():
    assert list(FAMILIES)[:2] == ["poisson", "negative_binomial"]
    assert list(cb.rate_priors.NAMED)[:4] == ["auto", "gamma", "point_gamma", "two_gamma"]
