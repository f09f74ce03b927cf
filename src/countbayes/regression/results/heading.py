"""The lines above a regression's summary."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from countbayes.regression.methods.mle import LikelihoodEstimate
from countbayes.regression.model.earlier import EARLIER
from countbayes.regression.model.layout import Layout

if TYPE_CHECKING:
    from countbayes.regression.results.fit import RegressionFit

_SPELLINGS = {
    "_1": " (linear variance)",
    "poisson": "Poisson",
    "zero_inflated": "zero-inflated",
    "truncated": "zero-truncated",
    "_": " ",
}


def term_lines(layout: Layout, degrees: list[float]) -> Iterator[str]:
    """One line for all groups, and one for each other term, given their degrees of freedom."""
    terms = layout.terms
    pairs = [(term, term.description(df)) for term, df in zip(terms, degrees, strict=True)]
    if groups := dict.fromkeys(f"{t.group} ({text})" for t, text in pairs if t.kind == "group"):
        yield f"Group effects: {', '.join(groups)}"
    yield from (f"{t.effect_names[0]}: {text}" for t, text in pairs if t.kind != "group")


def lines(fit: "RegressionFit") -> Iterator[str]:
    """What ran and why, and whatever a reader must know before the numbers."""
    model = fit._model
    estimate = fit._estimate
    title = fit.family
    for part, spelling in _SPELLINGS.items():
        title = title.replace(part, spelling)
    yield f"{title[0].upper()}{title[1:]} regression" + f" ({model.reason})" * bool(model.reason)
    yield f"{model.rows:,} rows; {estimate.description()}"
    if estimate.layout.terms:
        yield from term_lines(estimate.layout, fit._effects.degrees_of_freedom)
    if model.prior is not None and model.prior.horseshoe is not None:
        yield "The slopes have a horseshoe prior, which pulls the small ones toward 0."
    if model.recipe.get("prior") == EARLIER:
        yield "The prior is the posterior of an earlier fit."
    if isinstance(estimate, LikelihoodEstimate):
        deviance = "" if np.isnan(fit.deviance) else f", deviance {fit.deviance:.2f}"
        yield f"Log-likelihood {fit.log_likelihood:.2f}{deviance}, AIC {fit.aic:.2f}"
    if model.reader.exposed_hurdle:
        yield "The exposure enters the hurdle too, by a complementary log-log link."
    if model.effective_rows is not None:
        yield (
            "The weights are not whole, so they are taken as sampling weights, worth "
            f"{model.effective_rows:,.0f} rows. With errors='model' they count repeats."
        )
    if fit._error_note:
        yield fit._error_note
    yield from estimate.remarks()
    if not fit.converged:
        yield "NOT CONVERGED"
