"""The table that `countbayes regress` gives: the parameters, or one answer drawn from the fit."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

import countbayes as cb
from countbayes.cli.files import Source
from countbayes.cli.scoring import scores_on
from countbayes.errors import InputError
from countbayes.tables.files.cells import Kind

_TABLES = (
    *("rate_ratios", "means", "contrasts", "test", "group_effects", "rating_table"),
    *("residuals", "score", "cross_validate"),
)
# Each of these options refines some of the tables, and means nothing without one.
_REFINES = {
    "against": ("contrasts",),
    "difference": ("contrasts",),
    "by": ("means", "contrasts", "cross_validate"),
    "at": ("means", "contrasts"),
    "over": ("means", "contrasts"),
    "total": ("means", "contrasts"),
    "base": ("rating_table",),
    "time": ("cross_validate",),
}


@dataclass(frozen=True)
class Question:
    """The options that choose the table. None or false stands for one that was not given."""

    rate_ratios: bool
    means: str | None
    contrasts: str | None
    against: str | None
    difference: bool
    by: str | None
    at: list[str] | None
    over: str | None
    total: bool
    test: list[str] | None
    group_effects: str | None
    rating_table: bool
    base: list[str] | None
    residuals: str | None
    score: Source | None
    cross_validate: int | None
    time: str | None

    def __post_init__(self) -> None:
        options = vars(self).items()
        given = [name for name, value in options if value is not None and value is not False]
        if len(tables := [name for name in given if name in _TABLES]) > 1:
            raise InputError(f"A run gives one table. Choose {_options(tables, ' or ')}.")
        for name in given:
            if name in _REFINES and not set(_REFINES[name]) & set(tables):
                needed = _options(_REFINES[name], " or ")
                raise InputError(f"{_options([name])} has no meaning without {needed}.")

    @property
    def columns(self) -> dict[str, Kind]:
        """Those that it needs from the file, besides the formulas'."""
        kinds: dict[str | None, Kind] = {self.by: "category", self.time: "any"}
        return {name: kind for name, kind in kinds.items() if name is not None}

    def answer(
        self, fit: cb.RegressionFit, data: Any, level: float, seed: int | None
    ) -> tuple[list[str], pd.DataFrame]:
        """Lines for the heading, and the table."""
        if self.means is not None or self.contrasts is not None:
            return self._compared(fit, level)
        if self.test:
            tests = [fit.test(term) for term in self.test]
            labels = {"term": self.test, "test": [test.name for test in tests]}
            return ["Tests of whole terms"], pd.DataFrame(labels).join(
                pd.DataFrame(tests).reset_index(drop=True)
            )
        if self.group_effects is not None:
            effects = fit.group_effects(self.group_effects, level=level)
            return [f"Effects of {self.group_effects}, on the log scale"], _flat(effects)
        if self.rating_table:
            base: Any = "largest" if self.base == ["largest"] else _pairs("--base", self.base)
            title = "Rating table: a rate is the base rate times one relativity of each factor"
            return [title], fit.rating_table(base=base, level=level)
        if self.residuals is not None:
            residuals = fit.residuals(self.residuals, seed=seed or 0).rename("residual")
            return [f"{self.residuals.capitalize()} residuals"], _flat(residuals)
        if self.score is not None:
            return [f"Scores on {self.score.source}"], scores_on(fit, self.score, None, level)
        if self.cross_validate is not None:
            folds = cb.cross_validate(
                fit, data, self.cross_validate, self.by, self.time, level=level, seed=seed or 0
            )
            return ["Cross-validation: scores on each held-out fold"], _flat(folds)
        table = (fit.rate_ratios if self.rate_ratios else fit.summary)(level=level)
        return ["Rate ratios: exp(coefficient)"] * self.rate_ratios, _flat(table)

    def _compared(self, fit: cb.RegressionFit, level: float) -> tuple[list[str], pd.DataFrame]:
        at = {name: _values(fit, name, text) for name, text in _pairs("--at", self.at).items()}
        over = self.over or "rows"
        options: dict[str, Any] = {"by": self.by, "at": at, "over": over, "total": self.total}
        what = "total count" if self.total else "mean count at exposure 1"
        if self.means is not None:
            table = _flat(fit.means(self.means, level=level, **options))
            return [f"The {what} for each value of {self.means}, over the {over}"], table
        assert self.contrasts is not None
        scale = "difference" if self.difference else "ratio"
        table = fit.contrasts(self.contrasts, self.against, scale, level=level, **options)
        return [f"Contrasts of {self.contrasts}: the {scale} of the {what}"], table


def _options(names: Any, joint: str = "") -> str:
    return joint.join(f"--{name.replace('_', '-')}" for name in names)


def _flat(table: Any) -> pd.DataFrame:
    """With the labels as columns. A label keeps its name, so a result of that name gives way."""
    table = pd.DataFrame(table)
    return table.rename(
        columns={name: f"{name}_result" for name in table.index.names}
    ).reset_index()


def _pairs(option: str, specs: list[str] | None) -> dict[str, str]:
    found = {}
    for spec in specs or []:
        name, equals, text = (part.strip() for part in spec.partition("="))
        if not equals or name in found:
            raise InputError(f"Write {option} as COLUMN=VALUE, once for each column, not {spec!r}.")
        found[name] = text
    return found


def _values(fit: cb.RegressionFit, name: str, text: str) -> list[Any]:
    """Labels stay as they were typed, since 007 is not 7."""
    values = pd.Series([part.strip() for part in text.split(",")])
    if fit.columns.get(name) == "category":
        return list(values)
    if values.str.lower().isin(["true", "false"]).all():
        return list(values.str.lower() == "true")
    numbers = pd.to_numeric(values, errors="coerce")
    return list(values if numbers.isna().any() else numbers)
