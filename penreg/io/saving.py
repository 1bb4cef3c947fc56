"""Saving and loading a model, and the results that loading gives."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, FileFormatError, NoRowsError
from penreg.io.codec import DAMAGE_ERRORS
from penreg.io.file import as_path, read_file, write_file
from penreg.io.model import read_model, store_model
from penreg.io.version1 import upgrade_model
from penreg.results.base import BaseResults
from penreg.results.record import FitRecord

#: What `Results` has beyond `BaseResults`, all of which needs the training rows.
_NEEDS_ROWS = (
    "model",
    "path",
    "design",
    "predict_interval",
    "validate",
    "check_proportional_hazards",
    "fittedvalues",
    "residuals",
    "plot_residuals",
    "resid",
    "resid_anscombe",
    "resid_deviance",
    "resid_martingale",
    "resid_pearson",
    "resid_response",
    "resid_working",
)


@explains_mistakes
class SavedResults(BaseResults):
    """A model that `penreg.load` read from a file. It does all that `Results` can without the training rows.

    So `resid`, `fittedvalues`, `path`, `model` and the like raise `NoRowsError`, and `refit`, `inference` and
    `stability` refuse too.

    Attributes
    ----------
    params : Series or DataFrame
        The coefficients on the original scale; with several classes or responses, a column for each.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ .", stackloss.load_pandas().data, lam=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(pathlib.Path(folder, "model.json"))
    ...     loaded = penreg.load(pathlib.Path(folder, "model.json"))
    >>> loaded
    <SavedResults: gaussian, lasso, lam = 1, 2 of 3 terms>
    """

    @cached_property
    def _unrelaxed(self) -> Self:
        return type(self)(self._record.penalized)

    def save(self, path: str | os.PathLike[str], *, allow_functions: bool = False) -> None:
        save(self._record, path, allow_functions)

    # Hidden from type checkers, which would otherwise accept any misspelt name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in _NEEDS_ROWS:
                raise NoRowsError(
                    f"{name} needs the training rows, which a saved model does not hold. "
                    "Fit the model again, or pickle the results to keep their data."
                )
            # Raise the original error again, which may be a property's own.
            return object.__getattribute__(self, name)


def save(fit: FitRecord, path: str | os.PathLike[str], allow_functions: bool = False) -> None:
    """Write the record of a fit to a file. `BaseResults.save` describes the arguments."""
    as_path(path)  # refuse a bad path before the passes over the rows that storing may take
    write_file(path, store_model(fit, allow_functions=allow_functions))


@explains_mistakes
def load(path: str | os.PathLike[str], functions: Mapping[str, Callable[..., Any]] | None = None) -> SavedResults:
    """Read a model that `Results.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path-like
        The file.
    functions : mapping, optional
        Your functions that the formula calls, by name, if it was saved with ``allow_functions=True``.

    Returns
    -------
    SavedResults
        It predicts, summarizes, plots and saves as the results did.

    Raises
    ------
    FileFormatError
        If the file is damaged, of another kind, or from a later version of penreg.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> res = penreg.fit("STACKLOSS ~ AIRFLOW", stackloss.load_pandas().data, lam=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(pathlib.Path(folder, "model.json"))
    ...     loaded = penreg.load(pathlib.Path(folder, "model.json"))
    >>> loaded.predict({"AIRFLOW": [50, 80]}).round(1).tolist()
    [6.9, 37.5]
    """
    _check_functions(functions)
    stored = read_file(as_path(path))
    try:
        if stored["version"] == 1:
            stored = upgrade_model(stored)
        return SavedResults(read_model(stored, functions))
    except FileFormatError:
        raise
    except (*DAMAGE_ERRORS, MemoryError) as error:  # a damaged count of columns can ask for any amount of memory
        raise FileFormatError(f"{path} is damaged ({type(error).__name__}: {error}). Save it again.") from error


def _check_functions(functions: object) -> None:
    if functions is None:
        return
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise ArgumentError("functions must map names to functions, as in functions={'dose': dose}.")
