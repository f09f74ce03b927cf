"""Bayesian inference on counts: regression, and empirical Bayes rates.

Names are imported on first use, so that the command line starts at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from countbayes.errors import FitWarning, InputError
from countbayes.version import __version__ as __version__

if TYPE_CHECKING:
    from countbayes import plot, simulate
    from countbayes.adjusted.fit import AdjustedFit
    from countbayes.adjusted.shrink_adjusted import shrink_adjusted
    from countbayes.inference.custom import laplace, sample_metropolis
    from countbayes.inference.metropolis import Metropolis
    from countbayes.inference.mix_sqp import mix_sqp
    from countbayes.interop.arviz import to_arviz
    from countbayes.interop.saving import load, save
    from countbayes.regression import priors
    from countbayes.regression.api import regress, regress_matrix
    from countbayes.regression.data.dependence import Clustered, Serial
    from countbayes.regression.results.comparison import compare
    from countbayes.regression.results.cross_validation import cross_validate
    from countbayes.regression.results.fit import RegressionFit
    from countbayes.reporting.page import report
    from countbayes.shrinkage import priors as rate_priors
    from countbayes.shrinkage.data.expected import expected_counts, pair_counts
    from countbayes.shrinkage.matrix.columns import shrink_columns
    from countbayes.shrinkage.model.mixture import GammaMixture
    from countbayes.shrinkage.results.fit import ShrinkageFit
    from countbayes.shrinkage.shrink import shrink
    from countbayes.tables.files.reading import read_table

__all__ = [
    "AdjustedFit",
    "Clustered",
    "FitWarning",
    "GammaMixture",
    "InputError",
    "Metropolis",
    "RegressionFit",
    "Serial",
    "ShrinkageFit",
    "compare",
    "cross_validate",
    "expected_counts",
    "laplace",
    "load",
    "mix_sqp",
    "pair_counts",
    "plot",
    "priors",
    "rate_priors",
    "read_table",
    "regress",
    "regress_matrix",
    "report",
    "sample_metropolis",
    "save",
    "shrink",
    "shrink_adjusted",
    "shrink_columns",
    "simulate",
    "to_arviz",
]  # fmt: skip

_MODULES = {
    "plot": "plot",
    "priors": "regression.priors",
    "rate_priors": "shrinkage.priors",
    "simulate": "simulate",
}
_HOMES = {
    "load": "interop.saving",
    "save": "interop.saving",
    "AdjustedFit": "adjusted.fit",
    "shrink_adjusted": "adjusted.shrink_adjusted",
    "Clustered": "regression.data.dependence",
    "Serial": "regression.data.dependence",
    "GammaMixture": "shrinkage.model.mixture",
    "Metropolis": "inference.metropolis",
    "RegressionFit": "regression.results.fit",
    "ShrinkageFit": "shrinkage.results.fit",
    "compare": "regression.results.comparison",
    "cross_validate": "regression.results.cross_validation",
    "expected_counts": "shrinkage.data.expected",
    "pair_counts": "shrinkage.data.expected",
    "laplace": "inference.custom",
    "mix_sqp": "inference.mix_sqp",
    "read_table": "tables.files.reading",
    "regress": "regression.api",
    "regress_matrix": "regression.api",
    "report": "reporting.page",
    "sample_metropolis": "inference.custom",
    "shrink": "shrinkage.shrink",
    "shrink_columns": "shrinkage.matrix.columns",
    "to_arviz": "interop.arviz",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            globals()[name] = import_module(f"countbayes.{_MODULES[name]}")
        elif name in _HOMES:
            globals()[name] = getattr(import_module(f"countbayes.{_HOMES[name]}"), name)
        else:
            raise AttributeError(f"module 'countbayes' has no attribute {name!r}")
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
