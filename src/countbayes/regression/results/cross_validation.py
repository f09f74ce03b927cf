"""`cross_validate`: refit without some rows, and score those."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from countbayes.errors import InputError, check_whole, described, tail_probabilities
from countbayes.numerics import Array, Seed, generator
from countbayes.numerics.threads import numerical
from countbayes.regression.data.rows import as_matrix, is_table
from countbayes.regression.results.fit import RegressionFit
from countbayes.regression.results.source import Key, Source
from countbayes.tables.columns import refuse_rows, row_labels
from countbayes.tables.frames import as_frame


@numerical
def cross_validate(
    fit: RegressionFit,
    data: Any,
    folds: int = 5,
    by: Any = None,
    time: Any = None,
    *,
    level: float = 0.95,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Repeat the call that made `fit` without each fold, and score the rows of that fold.

    Parameters
    ----------
    fit : RegressionFit
        Its formula, family, priors and other options are used, and none of its estimates.
    data : table
        The rows to split; for `regress_matrix`, the design. Options that were arrays must have
        a value for each of these rows.
    folds : int
        The number of fits.
    by : column name or array, optional
        Hold out whole groups.
    time : column name or array, optional
        Hold out the future. The times are cut into `folds` + 1 spans, and each span after the
        first is predicted from those before it.
    level : float
        The probability inside the predictive intervals.
    seed : int or Generator
        Chooses the folds. Fits that are given the same seed are scored on the same rows.

    Returns
    -------
    DataFrame
        A row for each fold: the scores of `fit.score`, and whether its fit `converged`.

    Examples
    --------
    >>> import countbayes as cb
    >>> policies = cb.simulate.claims(1000, seed=1)
    >>> formula = "claims ~ age + region"
    >>> fit = cb.regress(formula, policies, exposure="years", method="laplace")
    >>> cb.cross_validate(fit, policies, folds=2)["rows"].tolist()
    [500, 500]
    """
    if not isinstance(fit, RegressionFit):
        raise InputError(f"cross_validate needs a fit from cb.regress, not {described(fit)}.")
    call = fit._model.source.call
    if call is None:
        raise InputError(
            "This fit cannot be repeated, as it was loaded from a file or fitted on Dask. Fit "
            "the model again to a table in memory."
        )
    check_whole("folds", folds, 1 if time is not None else 2)
    tail_probabilities(level)
    if by is not None and time is not None:
        raise InputError("Give by to hold out groups, or time to hold out the future, not both.")
    is_frame = call.table_name == "data" or is_table(data)
    table = as_frame(data) if is_frame else as_matrix(data)
    labels = table.index if is_frame else row_labels(call.options["counts"])
    labels = pd.RangeIndex(table.shape[0]) if labels is None else labels
    key = None
    if by is not None or time is not None:
        source = Source(table if is_frame else None)
        key = source.key(by if time is None else time, labels, is_time=time is not None)
        refuse_rows(
            np.isnan(key.values), key.values, key.name, labels, "Fill it in or remove the row."
        )
    scores = []
    for number, (training, held_out) in enumerate(_splits(key, len(labels), folds, seed), 1):
        training_call, held_out_call = (call.on_rows(labels, rows) for rows in (training, held_out))
        try:
            refit = training_call.run(table[training])
            found = refit.score(table[held_out], **held_out_call.row_options, level=level)
        except InputError as error:
            raise InputError(f"In fold {number}: {error}") from None
        scores.append({**found, "rows": int(found["rows"]), "converged": refit.converged})
    return pd.DataFrame(scores, index=pd.RangeIndex(1, folds + 1, name="fold"))


def _splits(key: Key | None, rows: int, folds: int, seed: Seed) -> Iterator[tuple[Array, Array]]:
    """Masks of each fold's training rows, and of its held-out rows."""
    units = np.arange(rows) if key is None else np.unique(key.values, return_inverse=True)[1]
    count = units.max(initial=-1) + 1
    is_time = key is not None and key.is_time
    if count < folds + is_time:
        what = "rows" if key is None else f"different values of {key.name!r}"
        raise InputError(
            f"{folds} folds need {folds + is_time} {what}, and there are {count}. Use fewer folds."
        )
    if is_time:
        spans = units * (folds + 1) // count
        return ((spans < span, spans == span) for span in range(1, folds + 1))
    chosen = (generator(seed).permutation(count) % folds)[units]
    return ((chosen != fold, chosen == fold) for fold in range(folds))
