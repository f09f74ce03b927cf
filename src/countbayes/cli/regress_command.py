"""The options of `countbayes regress`."""

from typing import Annotated

import typer

from countbayes.cli.cluster import connected
from countbayes.cli.options import (
    Decimal,
    Encoding,
    Exposure,
    File,
    Format,
    KeepTotals,
    Level,
    Out,
    Printed,
    Report,
    Save,
    Scheduler,
    Seed,
    Separator,
    Sheet,
    Weights,
    option,
)
from countbayes.cli.terminal import guarded


def regress(
    file: File,
    formula: Annotated[
        str, typer.Argument(metavar="FORMULA", help='Such as "claims ~ age + (1 | fleet)".')
    ],
    exposure: Exposure = None,
    weights: Weights = None,
    family: Annotated[
        str,
        option(
            "NAME",
            "auto, poisson, negative_binomial, negative_binomial_1 or generalised_poisson; or one "
            "of the last four after zero_inflated_, hurdle_ or truncated_.",
        ),
    ] = "auto",
    zeros: Annotated[str | None, option("FORMULA", 'The logit of a zero, as in "~ age".')] = None,
    dispersion: Annotated[str | None, option("FORMULA", 'Log theta, as in "~ region".')] = None,
    errors: Annotated[
        str,
        option(
            "KIND",
            "auto, model, robust, clustered:COLUMN, clustered:COLUMN,COLUMN, serial:COLUMN or "
            "serial:COLUMN,LAGS. auto is robust unless a family is named.",
        ),
    ] = "auto",
    prior: Annotated[
        list[str] | None,
        option(
            "[NAME=]PRIOR",
            "flat, zellner:G, normal:SD, normal:MEAN,SD or student_t:DF,SCALE. For single "
            "parameters, repeat it with names: age=normal:0,0.1. Default: weakly informative.",
        ),
    ] = None,
    method: Annotated[
        str, option("NAME", "auto, mle, laplace, mcmc, metropolis or metropolis:COVARIANCE_SCALE.")
    ] = "auto",
    integration: Annotated[
        str, option("NAME", "For the MLE of one group effect: auto, quadrature or laplace.")
    ] = "auto",
    draws: Annotated[int | None, option("N", "Kept draws. Default: until converged.")] = None,
    chains: Annotated[int | None, option("N", "The number of chains.")] = None,
    warmup: Annotated[int | None, option("N", "Discarded draws of each chain.")] = None,
    seed: Seed = None,
    rate_ratios: Annotated[
        bool, typer.Option("--rate-ratios", help="Show exp(coefficient) instead.")
    ] = False,
    level: Level = 0.95,
    printed: Printed = Format.table,
    out: Out = None,
    save: Save = None,
    report: Report = None,
    encoding: Encoding = "utf-8",
    separator: Separator = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    keep_totals: KeepTotals = False,
    scheduler: Scheduler = None,
) -> None:
    """Explain counts by other columns.

    \b
    countbayes regress policies.csv "claims ~ age + C(region)" --exposure years
    """
    with guarded(), connected(scheduler, file):
        from countbayes.cli import files, regress_job

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, level, save, report)
        regress_job.run(
            source, output, formula, rate_ratios=rate_ratios, prior=prior,
            method=method, exposure=exposure, weights=weights, family=family, zeros=zeros,
            dispersion=dispersion, errors=errors, draws=draws, chains=chains, warmup=warmup,
            integration=integration, seed=seed,
        )  # fmt: skip
