"""Runs statsmodels on a design that its own algorithms could not cope with."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from penreg.arrays import Array

#: statsmodels forms and inverts cross products of the raw columns, which is safe up to these condition numbers.
_MAX_CONDITION = 1e10
_MAX_SCALED_CONDITION = 1e4


class Preconditioned:
    """A design, and the columns with the same span that statsmodels is given to fit.

    Parameters
    ----------
    exog : DataFrame
        Of full rank.
    intercept : bool
        Whether its first column is the intercept.
    centred : bool
        Whether a constant added to a column leaves the model as it is.

    Attributes
    ----------
    columns : DataFrame
        `exog` itself, or orthonormal columns if that is badly conditioned.
    transform : ndarray or None
        Maps the coefficients of orthonormal columns to those of `exog`.
    """

    def __init__(self, exog: pd.DataFrame, intercept: bool, centred: bool) -> None:
        self.exog = exog
        self.columns = exog
        self.transform: Array | None = None
        lead = int(intercept)
        values = exog.to_numpy()[:, lead:]
        if not _is_badly_conditioned(values, centred):
            return
        means = values.mean(axis=0) * centred
        basis, triangle = np.linalg.qr(values - means)
        length = np.sqrt(len(values))
        inverse = length * scipy.linalg.solve_triangular(triangle, np.eye(len(triangle)))
        self.transform = scipy.linalg.block_diag(np.eye(lead), inverse)
        self.transform[:lead, lead:] = -means @ inverse
        self.columns = exog.copy()
        self.columns.iloc[:, lead:] = length * basis

    def fit(self, build: Callable[[pd.DataFrame], Any], defaults: dict[str, Any], options: dict[str, Any]) -> Any:
        """Return the results of ``build(exog).fit``. `defaults` refer to `columns`, and `options` to `exog`."""
        if self.transform is None:
            return build(self.exog).fit(**defaults | options)
        if options.get("start_params") is not None:
            given = np.reshape(options["start_params"], (len(self.transform), -1), order="F")
            options = options | {"start_params": np.linalg.solve(self.transform, given).ravel(order="F")}
        results = build(self.columns).fit(**defaults | options)
        _move_results(getattr(results, "_results", results), build(self.exog), self.transform)
        return results


def _is_badly_conditioned(values: Array, centred: bool) -> bool:
    if centred:
        values = np.column_stack([np.ones(len(values)), values])
    triangle = np.linalg.qr(values, "r")
    scaled = triangle / np.linalg.norm(triangle, axis=0)
    return bool(np.linalg.cond(triangle) > _MAX_CONDITION or np.linalg.cond(scaled) > _MAX_SCALED_CONDITION)


def _move_results(results: Any, model: Any, transform: Array) -> None:
    """Turn the results of a fit to orthonormal columns into those of `model`, which has the user's."""
    fitted = results.model
    # A robust F test inverts the covariance, which is safe only before the move, and does not change with it.
    invariants = {name: getattr(results, name) for name in ("fvalue", "f_pvalue") if hasattr(type(results), name)}
    for name, value in vars(fitted).items():
        if vars(model).get(name) is None:  # what fitting leaves on a model
            setattr(model, name, value)
    # The model's own count of its rank is what rounding defeats.
    model.df_model = fitted.df_model
    model.df_resid = fitted.df_resid
    model.k_constant = fitted.k_constant
    if hasattr(fitted, "pinv_wexog"):
        model.pinv_wexog = transform @ fitted.pinv_wexog
        model.wexog_singular_values = np.linalg.svd(getattr(model, "wexog", model.exog), compute_uv=False)

    results.model = model
    results.params = transform @ results.params
    results._cache = invariants
    # A multinomial model's covariance runs over one class after another.
    jacobian = np.kron(np.eye(results.params.size // len(transform)), transform)
    for owner in (results, model):
        for name in ("normalized_cov_params", "cov_params_default"):
            if (covariance := getattr(owner, name, None)) is not None:
                setattr(owner, name, jacobian @ covariance @ jacobian.T)
