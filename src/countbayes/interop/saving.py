"""`save` and `load`, for every kind of fit."""

import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from countbayes.adjusted.fit import AdjustedFit
from countbayes.errors import InputError, described
from countbayes.inference.chains import Chains
from countbayes.inference.custom import LaplaceFit, MetropolisFit
from countbayes.inference.mix_sqp import Iteration, MixtureFit
from countbayes.interop import (
    archive,
    migrations,
    saved_adjusted,
    saved_columns,
    saved_regression,
    saved_shrinkage,
)
from countbayes.interop.archive import Saved, pick
from countbayes.numerics.threads import numerical
from countbayes.regression.results.fit import RegressionFit
from countbayes.shrinkage.matrix.columns import ColumnFits
from countbayes.shrinkage.model.mixture import GammaMixture
from countbayes.shrinkage.results.fit import ShrinkageFit
from countbayes.tables.files.paths import expanded

_PROPORTIONS = ("proportions", "log_likelihood", "optimality_gap", "converged")
# A subclass comes before its base.
_KINDS: dict[str, tuple[type, Callable[..., Saved], Callable[[Saved], Any]]] = {
    "regression": (RegressionFit, saved_regression.dump_fit, saved_regression.load_fit),
    "adjusted": (AdjustedFit, saved_adjusted.dump_adjusted, saved_adjusted.load_adjusted),
    "shrinkage": (ShrinkageFit, saved_shrinkage.dump_fit, saved_shrinkage.load_fit),
    "columns": (ColumnFits, saved_columns.dump_columns, saved_columns.load_columns),
    "gamma_mixture": (GammaMixture, saved_shrinkage.dump_mixture, saved_shrinkage.load_mixture),
    "laplace": (
        LaplaceFit,
        lambda fit: pick(fit, "mode", "covariance", "converged"),
        lambda saved: LaplaceFit(**saved),
    ),
    "metropolis": (
        MetropolisFit,
        lambda fit: pick(fit._chains, "draws", "acceptance_rate", "divergences", "fixed_length"),
        lambda saved: MetropolisFit(Chains(**saved)),
    ),
    "proportions": (
        MixtureFit,
        lambda fit: pick(fit, *_PROPORTIONS) | {"iterations": fit._log},
        lambda saved: MixtureFit(
            **{name: saved[name] for name in _PROPORTIONS},
            _log=tuple(Iteration(*entry) for entry in saved["iterations"]),
        ),
    ),
}


@numerical
def save(fit: Any, path: str | Path, *, rows: bool = False) -> None:
    """Write a fit to a file, whole or not at all.

    Parameters
    ----------
    fit : result
        Any fit that is in memory, or a `cb.GammaMixture`. A shrinkage fit keeps each unit's label,
        count and exposure, since its posteriors are made from them.
    path : str or Path
        The file, which is replaced if it exists.
    rows : bool
        Whether a regression keeps its training rows. `check()`, `loo()`, `residuals()` and
        predictions for those rows need them.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.shrink([0, 3, 9], prior="gamma")
    >>> cb.save(fit, "rates.cb")  # doctest: +SKIP
    """
    for kind, (cls, dump, _) in _KINDS.items():
        if isinstance(fit, cls):
            content = dump(fit, rows) if kind == "regression" else dump(fit)
            return archive.write({"kind": kind, "fit": content}, expanded(path))
    raise InputError(f"save takes a fit and then a path; it cannot save {described(fit)}.")


@numerical
def load(path: str | Path) -> Any:
    """Open a fit that `cb.save` wrote, in this or any earlier release.

    No code in the file runs.

    Parameters
    ----------
    path : str or Path
        The file.

    Returns
    -------
    result
        A fit of the kind that was saved.

    Raises
    ------
    InputError
        If the file is missing or damaged, or comes from a newer release.

    Examples
    --------
    >>> import countbayes as cb
    >>> fit = cb.load("rates.cb")  # doctest: +SKIP
    """
    try:
        document = archive.read(expanded(path))
        return _KINDS[document["kind"]][2](migrations.upgraded(document))
    except InputError:
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"Cannot read {str(path)!r}: {error.strerror}.") from None
    except (
        zipfile.BadZipFile,
        zlib.error,
        OSError,
        EOFError,
        MemoryError,
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{str(path)!r} is damaged or is no countbayes model ({error}). Save the fit again."
        ) from None
