"""One self-contained HTML page for a fit."""

import base64
import hashlib
import os
import platform
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from countbayes import __version__
from countbayes.errors import InputError, check_between, described, tail_probabilities
from countbayes.numerics.threads import numerical
from countbayes.plot.standing import Standing
from countbayes.regression.results.fit import RegressionFit
from countbayes.reporting import rates, regression
from countbayes.reporting.content import Bullets, Facts
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.tables.files.paths import expanded
from countbayes.tables.files.writing import write_whole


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
    per: float | None = None,
    event: str | None = None,
    unit: str | None = None,
    ebgm: bool = False,
) -> Path:
    """Write the fit's findings, plots, checks and method as one HTML file.

    The page loads nothing, so it can be mailed, read offline and printed.

    Parameters
    ----------
    fit : RegressionFit, ShrinkageFit or AdjustedFit
        The fit to describe.
    path : str or path
        The file, which is written whole or not at all.
    title : str, optional
        The page's heading. By default it names the model, or the rates and their units.
    source : str, optional
        The command or code that made the fit, shown as given.
    level : float, default 0.95
        The probability inside each interval.
    above, below : float, optional
        For rates, the thresholds of `fit.flag`. By default both are `fit.reference`.
    fdr : float, default 0.05
        The false discovery rate of the flags on each side.
    per : float, optional
        Rates are shown per this much exposure. By default the page picks what suits them.
    event : str, optional
        What is counted, such as "deaths". By default it comes from the name of the counts.
    unit : str, optional
        What a row is, such as "county". By default it comes from the name of the index.
    ebgm : bool, default False
        Whether the table of rates gives EBGM, EB05 and EB95 in place of the interval and the
        excess.

    Returns
    -------
    Path
        The file that was written.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 3, 12, 7], exposure=[1.5, 2, 6, 8], prior="gamma")
    >>> cb.report(fit, "rates.html", event="falls", unit="ward")  # doctest: +SKIP
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file, such as 'report.html', not {path!r}.")
    tail_probabilities(level)
    fdr = check_between("fdr", fdr, 0, 1)
    if isinstance(fit, ShrinkageFit):
        if above is None and below is None:
            above = fit.reference
            below = fit.reference or None  # nothing lies below 0
        standing = Standing.of(fit, above, below, fdr)
        content = rates.describe(fit, standing, level, ebgm, per=per, event=event, unit=unit)
    elif not isinstance(fit, RegressionFit):
        raise InputError(
            "A report needs a fit from cb.regress, cb.shrink or cb.shrink_adjusted, not "
            f"{described(fit)}. From cb.shrink_columns, pass one column's fit: fits[j]."
        )
    elif above is not None or below is not None:
        raise InputError("above= and below= flag units of a shrinkage fit. Leave them out.")
    elif ebgm or any(option is not None for option in (per, event, unit)):
        raise InputError("per=, event=, unit= and ebgm= describe a shrinkage fit. Leave them out.")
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
    heading = Bullets(content.heading or fit.heading())
    script = _resource("table.js") if isinstance(fit, ShrinkageFit) else ""
    page = environment.from_string(_resource("page.html")).render(
        script=script,
        # The page's policy lets the browser run that script and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        title=title or content.title,
        converged=fit.converged,
        warnings=content.warnings,
        sections={
            "Findings": content.findings,
            "Plots": content.plots,
            "Model checks": content.checks,
            "Estimates": content.estimates,
            "How the fit was made": [heading, Facts(origin), *content.method],
        },
    )
    target = expanded(path)
    write_whole(page.encode(errors="replace"), target)
    return target


def _resource(name: str) -> str:
    return files("countbayes.reporting").joinpath(name).read_text(encoding="utf-8")
