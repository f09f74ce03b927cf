"""What the columns of a command's table mean, for a workbook's second sheet."""

_ROW = {"row": "The row's number in the input file."}
_ANSWERS = {
    "probability": "That the mean of `level` is higher than that of `against`.",
    "statistic": "The test's statistic.",
    "df": "Its degrees of freedom.",
    "residual": "How far the row's count lies from what the model expects.",
    "exposure": "The total exposure of the level.",
    "events": "The total count of the level.",
    "relativity": "The level's rate over the base level's. The first row is the base rate.",
    "base": "Whether this is its factor's base level.",
    "log_score": "The mean log probability of the held-out counts. Higher is better.",
    "deviance": "The mean Poisson deviance of the held-out counts. Lower is better.",
    "actual": "The total of the held-out counts.",
    "expected": "The total that the model predicts for them.",
    "gini": "How well the model orders the rows by their rates. Higher is better.",
    "coverage": "The share of the held-out counts that lie inside their intervals.",
    "rows": "The number of rows that were scored.",
    "converged": "Whether the fit can be trusted.",
}


def usual(level: float) -> dict[str, str]:
    """For a regression's parameters, predictions and other answers."""
    return {
        **_ROW,
        **_ANSWERS,
        "parameter": "The term of the model.",
        "estimate": "The best estimate.",
        "mean": "The predicted count, on average.",
        "sd": "The standard deviation, which measures the uncertainty.",
        **_interval("", level),
        "z": "The estimate over its standard deviation.",
        "p_value": "The chance of a result this extreme, if the term had no effect.",
        "p_zero": "The probability of a count of 0.",
        "r_hat": "How far the chains disagree. It should be under 1.01.",
        "mcse": "The error that simulation leaves in the estimate.",
        "ess_bulk": "How many independent draws the chains are worth, for the centre.",
        "ess_tail": "How many independent draws the chains are worth, for the interval.",
    }


def of_rates(level: float, event: str, scale: str, flag_scale: str, fdr: float) -> dict[str, str]:
    """For shrunken rates, measured as `scale` says, and flagged on `flag_scale`."""
    return {
        **_ROW,
        "count": f"The number of events ({event}).",
        "exposure": "The population, time or expected count that the events are divided by.",
        "expected": "The count that the covariates predict.",
        "raw_rate": f"The count over the exposure, as {scale}. It is unreliable for small counts.",
        "estimate": f"The best estimate of the true value, as {scale}. It draws on the other rows.",
        "sd": "The standard deviation of the estimate, which measures its uncertainty.",
        **_interval("", level),
        "relative_rate": "The estimate over what the covariates predict: 1 is as expected.",
        **_interval("relative_", level),
        "EBGM": "The empirical Bayes geometric mean of the true ratio.",
        "EB05": "The true ratio lies below this with a probability of 5%.",
        "EB95": "The true ratio lies below this with a probability of 95%.",
        "signal": "Whether EB05 reaches a ratio of 2, the customary rule in drug safety.",
        "probability": f"That the true value lies beyond the threshold, which is {flag_scale}.",
        "q_value": "The smallest false discovery rate at which this row would be flagged.",
        "flagged": f"Whether the row stands out. At most {100 * fdr:g}% of those on each side are "
        "expected to be false alarms.",
        "side": "Whether a flagged row is above the upper threshold, or below the lower one.",
        "rank": "The expected rank of the true value, where 1 is the highest.",
        **_interval("rank_", level),
        "excess": "The estimated number of events beyond those at the reference rate.",
        **_interval("excess_", level),
        "excess_rank": "The place by excess, where 1 is the largest.",
    }


def of_before_after(level: float) -> dict[str, str]:
    """For the one row of a before-after study."""
    return {
        "observed": "The later count of all the treated units.",
        "expected": "The count that they would have had, allowing for regression to the mean.",
        "estimate": "The ratio of the two. Below 1 is a fall.",
        **_interval("", level),
        "probability": "That the rate fell.",
    }


EXPECTED = {
    "count": "The unit's events, over all its strata.",
    "expected": "The events that it would have at the whole table's rate for each stratum.",
}
PAIRS = {
    "count": "The number of distinct reports that name both.",
    "expected": "The number that would, if the two were reported independently in each stratum.",
}
COLUMNS = {
    "mean": "The mean of the gene's true rate over the cells.",
    "sd": "Its standard deviation between cells, with the noise of counting taken out.",
    "log_likelihood": "Of the gene's counts, under its prior.",
    "converged": "Whether the fit can be trusted.",
    "status": "ok, all_zero, not_converged or failed.",
}


def beside_labels(meanings: dict[str, str], labels: list[str]) -> dict[str, str]:
    """Under the names that `with_ids` gives results when a label has the same name."""
    return {f"{name}_result" if name in labels else name: text for name, text in meanings.items()}


def _interval(prefix: str, level: float) -> dict[str, str]:
    of = f" of the {prefix.replace('relative_', 'relative rate').rstrip('_')}" if prefix else ""
    return {
        f"{prefix}{end}": f"The {end} end of the {100 * level:g}% interval{of}."
        for end in ("lower", "upper")
    }
