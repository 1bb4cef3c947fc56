"""Penalized regression from R formulas and pandas."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from penreg.garbage import collection_paused

# Importing Numba, SciPy and formulaic makes some hundred thousand objects, which all last.
with collection_paused():
    from penreg import families, penalties, selection
    from penreg.api import fit
    from penreg.errors import (
        ArgumentError,
        ArgumentTypeError,
        ConvergenceWarning,
        DataError,
        DataWarning,
        FileFormatError,
        FormulaError,
        NoRowsError,
        PenregError,
        PenregWarning,
        SeparationWarning,
        SizeError,
    )
    from penreg.model import Model, Path, Results
    from penreg.version import __version__

# These are imported on first use, which keeps a small script quick. Type checkers see them at once.
if TYPE_CHECKING:
    from penreg import r as r
    from penreg import sklearn as sklearn
    from penreg.io.saving import load
    from penreg.multivariate import (
        graphical_lasso,
        group_variables,
        neighborhood_selection,
        partial_correlation,
        sparse_factor_analysis,
        sparse_kmeans,
        sparse_pca,
    )
    from penreg.results.comparison import compare
    from penreg.trend import fused_signal, trend_filter

_LAZY_MODULES = ("r", "sklearn")
#: The module that each function comes from.
_LAZY_FUNCTIONS = {
    "fused_signal": "trend",
    "trend_filter": "trend",
    "graphical_lasso": "multivariate",
    "group_variables": "multivariate",
    "neighborhood_selection": "multivariate",
    "partial_correlation": "multivariate",
    "sparse_factor_analysis": "multivariate",
    "sparse_kmeans": "multivariate",
    "sparse_pca": "multivariate",
    "compare": "results.comparison",
    "load": "io.saving",
}

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FileFormatError",
    "FormulaError",
    "Model",
    "NoRowsError",
    "Path",
    "PenregError",
    "PenregWarning",
    "Results",
    "SeparationWarning",
    "SizeError",
    "__version__",
    "compare",
    "families",
    "fit",
    "fused_signal",
    "graphical_lasso",
    "group_variables",
    "load",
    "neighborhood_selection",
    "partial_correlation",
    "penalties",
    "selection",
    "sparse_factor_analysis",
    "sparse_kmeans",
    "sparse_pca",
    "trend_filter",
]


def _import_lazily(name: str) -> Any:
    if name in _LAZY_MODULES:
        return importlib.import_module(f"penreg.{name}")
    if name in _LAZY_FUNCTIONS:
        module = importlib.import_module(f"penreg.{_LAZY_FUNCTIONS[name]}")
        return getattr(module, name)
    raise AttributeError(f"module 'penreg' has no attribute {name!r}")


# Hidden from type checkers, which would otherwise accept any misspelt name.
if not TYPE_CHECKING:
    __getattr__ = _import_lazily


def __dir__() -> list[str]:
    return sorted([*__all__, *_LAZY_MODULES])
