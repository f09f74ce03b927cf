"""One self-contained HTML page for a fit."""

import os
import platform
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from countbayes import __version__
from countbayes.errors import InputError, check_between, described, tail_probabilities
from countbayes.numerics.threads import numerical
from countbayes.regression.results.fit import RegressionFit
from countbayes.reporting import rates, regression
from countbayes.reporting.content import Bullets, Facts
from countbayes.shrinkage.fit import ShrinkageFit
from countbayes.tables.paths import expanded
from countbayes.tables.writing import write_whole


@numerical
def report(
    fit: RegressionFit | ShrinkageFit,
    path: str | os.PathLike[str],
    *,
    title: str | None = None,
    source: str | None = None,
    level: float = 0.95,
    above: float | None = None,
    below: float | None = None,
    fdr: float = 0.05,
) -> Path:
    """Write the fit's findings, plots, checks and method as one HTML file, and return its path.

    `source` is the command or code that made the fit, shown as given. For rates, units stand out
    `above` or `below` a threshold at the false discovery rate `fdr`; by default, on either side of
    `fit.reference`.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, such as 'report.html', not {path!r}.")
    tail_probabilities(level)
    fdr = check_between("fdr", fdr, 0, 1)
    if isinstance(fit, ShrinkageFit):
        content = rates.describe(fit, level, above, below, fdr)
    elif not isinstance(fit, RegressionFit):
        raise InputError(
            "A report needs a fit from cb.regress, cb.shrink or cb.shrink_adjusted, not "
            f"{described(fit)}. From cb.shrink_columns, pass one column's fit: fits[j]."
        )
    elif above is not None or below is not None:
        raise InputError("above= and below= flag units of a shrinkage fit. Leave them out.")
    else:
        content = regression.describe(fit, level)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "pandas"))
    origin = {"Made by": source} if source else {}
    origin["Software"] = (
        f"countbayes {__version__}, Python {platform.python_version()}, {libraries}"
    )
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["kind"] = lambda block: type(block).__name__
    template = files("countbayes.reporting").joinpath("page.html").read_text(encoding="utf-8")
    page = environment.from_string(template).render(
        title=title or content.title,
        converged=fit.converged,
        warnings=content.warnings,
        sections={
            "Findings": content.findings,
            "Plots": content.plots,
            "Model checks": content.checks,
            "Estimates": content.estimates,
            "How the fit was made": [Bullets(fit.heading()), Facts(origin), *content.method],
        },
    )
    target = expanded(path)
    write_whole(page.encode(errors="replace"), target)
    return target
