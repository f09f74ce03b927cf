"""The table of `countbayes shrink`: its further columns, its order, and its words."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from countbayes.cli.flags import Flags
from countbayes.errors import InputError, check_between, suggest
from countbayes.results import format_number
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.priors import TwoGamma
from countbayes.shrinkage.results.fit import SIGNAL_EB05
from countbayes.tables.frames import is_dask

_FIRST_IS_LOWEST = ("row", "rank", "rank_lower", "rank_upper", "excess_rank", "q_value")


@dataclass(frozen=True)
class Wording:
    """The options that `cb.report` takes under the same names."""

    title: str | None
    per: float | None
    event: str | None
    unit: str | None

    @property
    def multiplier(self) -> float:
        """Of the table's rates. Only the report picks one of its own."""
        return 1 if self.per is None else check_between("--per", self.per)


@dataclass(frozen=True)
class Layout:
    """What is added to the summary, and which of its rows are shown in what order."""

    ranks: bool
    excess: bool
    ebgm: bool
    compare: tuple[str, str] | None
    only_flagged: bool
    sort: str | None
    reverse: bool

    @property
    def needs_all_units(self) -> bool:
        """Whether a fit on Dask must be brought into this process."""
        return bool(self.ranks or self.excess or self.compare or self.sort)

    def check(self, flags: Flags, *, has_labels: bool) -> None:
        """Refuse now what would otherwise fail after the fit."""
        if self.only_flagged and not (flags.thresholds or self.ebgm):
            raise InputError("--only-flagged needs a threshold: add --above, --below or --ebgm.")
        if self.reverse and self.sort is None:
            raise InputError("--reverse needs a column: add --sort, as in --sort estimate.")
        if self.compare and not has_labels:
            raise InputError("--compare finds its two units by name: add --id or --by.")

    def parts(self, fit: Any, flags: Flags, level: float, per: float) -> list[Any]:
        """The table's blocks of columns, the summary first."""
        parts = [fit.summary(level=level, per=per)]
        if self.ebgm:
            parts.append(fit.ebgm() * flags.per)
        if flags.thresholds:
            parts.append(fit.flag(**flags.rates(fit), fdr=flags.fdr))
        if self.ranks:
            parts.append(_prefixed("rank", fit.ranks(level=level)))
        if self.excess:
            columns = ["estimate", "lower", "upper", "rank"]
            parts.append(_prefixed("excess", fit.excess(level)[columns]))
        if self.ebgm:
            parts[1] = parts[1].assign(signal=parts[1]["EB05"] >= SIGNAL_EB05 * flags.per)
        return parts

    def findings(self, fit: Any, parts: list[Any], flags: Flags, level: float) -> list[str]:
        """Lines that count the flagged rows and the signals, and compare two units."""
        lines = [_two_gammas(fit.prior)] if self.ebgm and fit.family == TwoGamma.name else []
        for part in parts:
            if "flagged" in part.columns:
                lines.append(_counted(part, "flagged", "Flagged"))
            if "signal" in part.columns:
                rule = f"an EB05 of {SIGNAL_EB05 * flags.per:g} or more"
                lines.append(_counted(part, "signal", f"Signals, with {rule}"))
        if self.compare:
            labels = (_label(text, fit.labels) for text in self.compare)
            estimate, lower, upper, probability = fit.compare(*labels, level)
            lines.append(
                f"{' over '.join(self.compare)}: ratio {format_number(estimate)}, {100 * level:g}% "
                f"interval {format_number(lower)} to {format_number(upper)}; probability "
                f"{probability:.3f} that the first is higher"
            )
        return lines

    def arranged(self, table: Any, ids: list[str]) -> Any:
        """The rows that were asked for, in order. `ids` are the columns that hold labels."""
        if self.only_flagged:
            results = [name for name in table.columns if name not in ids]
            marks = ("flagged", "flagged_result", "signal", "signal_result")
            table = table[table[next(name for name in marks if name in results)]]
        if self.sort is None:
            return table
        if self.sort not in table.columns:
            raise InputError(
                f"--sort: there is no column {self.sort!r}. {suggest(self.sort, table)}"
            )
        is_label = self.sort in ids or table[self.sort].dtype.kind not in "biuf"
        ascending = (is_label or self.sort in _FIRST_IS_LOWEST) != self.reverse
        table = table.reset_index(drop=True)  # which may be named like a column
        return table.sort_values(self.sort, ascending=ascending, kind="stable", key=_sort_key)


def _prefixed(name: str, summary: pd.DataFrame) -> pd.DataFrame:
    return summary.add_prefix(f"{name}_").rename(columns={f"{name}_estimate": name})


def _two_gammas(prior: GammaMixture) -> str:
    """The five numbers that a drug-safety report quotes."""
    parts = zip(prior.weights, prior.shapes, prior.rates, strict=True)
    return "Prior: " + " + ".join(
        f"{w:.4g} Gamma(shape {a:.4g}, rate {b:.4g})" for w, a, b in parts
    )


def _counted(part: Any, column: str, title: str) -> str:
    """A Dask frame is counted in one pass."""
    groups = part["side" if "side" in part.columns else column].value_counts()
    counts = (groups.compute() if is_dask(groups) else groups).to_dict()
    rows = sum(counts.values())
    if "side" not in part.columns:
        return f"{title}: {counts.get(True, 0):,} of {rows:,} rows"
    above, below = (counts.get(side, 0) for side in ("above", "below"))
    return f"{title}: {above + below:,} of {rows:,} rows, {above:,} above and {below:,} below"


def _label(text: str, labels: pd.Index) -> Any:
    """A unit that several columns name is typed with commas between them."""
    if labels.nlevels == 1:
        return text
    known = {",".join(map(str, label)): label for label in labels}
    if text not in known:
        raise InputError(f"--compare: there is no unit {text!r}. {suggest(text, known)}")
    return known[text]


def _sort_key(column: pd.Series) -> pd.Series:
    """Labels that are all numbers sort as numbers, so that 9 comes before 10."""
    if column.dtype.kind in "biufM":
        return column
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    if numbers.count() == column.count():
        return numbers
    return column.astype(object).map(lambda cell: str(cell).casefold() or None, na_action="ignore")
