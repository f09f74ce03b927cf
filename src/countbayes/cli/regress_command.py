"""The options of `countbayes regress`."""

from dataclasses import replace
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
    Neighbours,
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
    neighbours: Neighbours = None,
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
            "flat, zellner:G, normal:SD, normal:MEAN,SD, student_t:DF,SCALE, horseshoe, "
            "horseshoe:NONZERO, or earlier:FILE for a saved model. For single parameters, repeat "
            "it with names: age=normal:0,0.1. Default: weakly informative.",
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
    means: Annotated[
        str | None, option("COLUMN", "Show the mean count for each value of this column instead.")
    ] = None,
    contrasts: Annotated[
        str | None, option("COLUMN", "Show the ratios between those means instead.")
    ] = None,
    against: Annotated[str | None, option("VALUE", "Compare each value with this one.")] = None,
    difference: Annotated[
        bool, typer.Option("--difference", help="Give contrasts as differences.")
    ] = False,
    by: Annotated[
        str | None,
        option("COLUMN", "Give means or contrasts within each level; or hold out whole groups."),
    ] = None,
    at: Annotated[
        list[str] | None,
        option("COLUMN=VALUES", "Give every row these values, as in age=30,60. May be repeated."),
    ] = None,
    over: Annotated[
        str | None, option("WHAT", "Average over the rows, the default, or over the levels.")
    ] = None,
    total: Annotated[
        bool, typer.Option("--total", help="Add up the rows at their own exposures.")
    ] = False,
    test: Annotated[
        list[str] | None, option("TERM", "Show a test of this whole term instead. May be repeated.")
    ] = None,
    group_effects: Annotated[
        str | None, option("NAME", "Show the effect of each level of this group instead.")
    ] = None,
    rating_table: Annotated[
        bool, typer.Option("--rating-table", help="Show each level's relativity instead.")
    ] = False,
    base: Annotated[
        list[str] | None,
        option("COLUMN=LEVEL", "A base of the rating table, or the word largest. May be repeated."),
    ] = None,
    residuals: Annotated[
        str | None, option("KIND", "Show quantile, pearson or deviance residuals instead.")
    ] = None,
    score: Annotated[
        str | None, option("FILE", "Show the scores on this file's held-out rows instead.")
    ] = None,
    cross_validate: Annotated[
        int | None, option("FOLDS", "Show the scores of cross-validation instead.")
    ] = None,
    time: Annotated[str | None, option("COLUMN", "Cross-validate on the future.")] = None,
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
    countbayes regress policies.csv "claims ~ age + C(region)" --exposure years --contrasts region
    """
    with guarded(), connected(scheduler, file):
        from countbayes.cli import files, regress_job, regress_tables

        source = files.Source(file, encoding, separator, decimal, sheet, keep_totals)
        output = files.Output(printed, out, level, save, report)
        question = regress_tables.Question(
            rate_ratios=rate_ratios, means=means, contrasts=contrasts, against=against,
            difference=difference, by=by, at=at, over=over, total=total, test=test,
            group_effects=group_effects, rating_table=rating_table, base=base, residuals=residuals,
            score=None if score is None else replace(source, source=score),
            cross_validate=cross_validate, time=time,
        )  # fmt: skip
        regress_job.run(
            source, output, formula, question, prior=prior,
            method=method, exposure=exposure, weights=weights, family=family, zeros=zeros,
            dispersion=dispersion, errors=errors, draws=draws, chains=chains, warmup=warmup,
            integration=integration, neighbours=neighbours, seed=seed,
        )  # fmt: skip
