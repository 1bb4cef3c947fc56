"""Reading the arguments that the multivariate methods share: a table or a covariance matrix, and lists of numbers."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array, kernel_ready
from penreg.data.imputations import is_imputed
from penreg.data.missing import refuse_indicator
from penreg.errors import (
    ArgumentError,
    DataError,
    DataWarning,
    FormulaError,
    SizeError,
    check_count,
    check_flag,
    check_number,
    warn,
)
from penreg.formula import Formula, ModelFrame, build, build_arrays, caller_scope, formula_text
from penreg.multivariate.covariance import is_positive_definite, to_correlation
from penreg.multivariate.standardized import Observations, Rows, StandardizedData, check_square_size

#: Rows times variables. The data is held densely, and a copy of this size takes 8 GB.
MAX_CELLS = 1_000_000_000

_MAX_LISTED_NAMES = 5
# The two triangles of a matrix may differ by this much on the correlation scale, as after single precision.
_ASYMMETRY = 1e-6
# An eigenvalue of a correlation matrix may fall this far below zero, for each variable, by rounding.
_NEGATIVE_EIGENVALUE = 1e-10

_INDEFINITE = (
    "cov is not positive semidefinite, so it is the covariance of no data. Rounding or pairwise deletion "
    "can cause that: compute it from complete rows, or repair it (statsmodels' cov_nearest)."
)


def read_sample(
    data: Rows | None,
    *,
    formula: str | Formula | None,
    standardize: bool,
    missing: str,
    cov: ArrayLike | None = None,
    nobs: int | None = None,
) -> StandardizedData:
    """Check a table, or a covariance matrix in its place, and make it ready for a solver."""
    standardize = bool(check_flag("standardize", standardize))
    if (data is None) == (cov is None):
        raise ArgumentError("Pass either the data, or a covariance matrix as cov= (with nobs=), and not both.")
    if cov is not None:
        if formula is not None:
            raise ArgumentError("formula= needs the data. With cov=, select its rows and columns instead.")
        if nobs is not None:
            nobs = check_count("nobs", nobs, 2)
        return _from_covariance(cov, nobs, standardize)
    if nobs is not None:
        raise ArgumentError("nobs= goes with cov=. If the first argument is a covariance matrix, pass it as cov=.")
    frame = _model_frame(data, formula, missing)
    names = pd.Index(list(frame.spec.names))
    if isinstance(data, pd.DataFrame) and names.equals(data.columns.map(str)):
        names = data.columns  # labels that are not text stay as they are
    return _from_rows(frame, names, standardize)


def _model_frame(data: Rows | None, formula: str | Formula | None, missing: str) -> ModelFrame:
    if is_imputed(data):
        raise DataError("Only a regression takes a list of imputed tables. Pass one table.")
    refuse_indicator(missing, "outside a regression", "Fill the gaps, or pass missing='drop'.")
    if formula is None:
        return build_arrays(None, data, missing=missing)
    formula = formula_text(formula)
    if not isinstance(formula, str) or not formula.lstrip().startswith("~"):
        raise FormulaError(f"These methods have no response: write a formula like '~ . - id'; got {formula!r}.")
    return build(formula, data, scope=caller_scope(), missing=missing)


def _from_rows(frame: ModelFrame, names: pd.Index, standardize: bool) -> StandardizedData:
    n = len(frame.index)
    if n * len(names) > MAX_CELLS:
        raise SizeError(f"The data has {n:,} x {len(names):,} cells; the limit is {MAX_CELLS:,}. Use a sample.")
    if n < 2:
        raise DataError(f"At least two complete rows are needed; got {n}.")
    raw = frame.design.toarray()
    if _looks_like_covariance(raw):
        warn("The data is a symmetric matrix, read as rows. A covariance matrix goes in cov=.", DataWarning)

    # Subtracting a row first makes a constant column exactly zero, and spares a huge mean's rounding.
    x = np.subtract(raw, raw[0], order="C")
    mean_offset = x.mean(axis=0)
    x -= mean_offset
    with np.errstate(over="ignore"):
        sd = np.sqrt(np.einsum("ij,ij->j", x, x) / n)

    used = _find_varying(names, sd)
    if len(used) < len(names):
        x = kernel_ready(x[:, used])
    scale = sd[used] if standardize else np.ones(len(used))
    x /= scale
    source = Observations(x, raw[0] + mean_offset, source_index=frame.full_index, kept=frame.rows, spec=frame.spec)
    return StandardizedData(names, used, scale, standardized=standardize, nobs=n, source=source)


def _looks_like_covariance(values: Array) -> bool:
    """Tell whether a table is symmetric, and too large for that to be chance."""
    n_rows, n_columns = values.shape
    if n_rows != n_columns or n_rows <= 2:
        return False
    # The first row alone settles it for nearly all data.
    return np.allclose(values[0], values[:, 0], atol=0) and np.allclose(values, values.T, atol=0)


def _from_covariance(cov: ArrayLike, nobs: int | None, standardize: bool) -> StandardizedData:
    matrix, labels = read_square("cov", cov)
    names = pd.Index([f"x{j + 1}" for j in range(len(matrix))]) if labels is None else labels
    if np.isinf(matrix).any():
        raise DataError(f"cov is infinite in {_list_names(names[np.isinf(matrix).any(axis=0)])}. Drop those.")
    # A variable without a positive variance must have a row of zeros.
    if matrix[np.diag(matrix) <= 0].any():
        raise DataError(_INDEFINITE)

    used = _find_varying(names, np.sqrt(np.diag(matrix)))
    p = len(used)
    matrix = matrix[np.ix_(used, used)]
    correlation, sd = to_correlation(matrix)
    if not is_positive_definite(correlation + _NEGATIVE_EIGENVALUE * p * np.eye(p)):
        raise DataError(_INDEFINITE)
    if standardize:
        return StandardizedData(names, used, sd, standardized=True, nobs=nobs, source=correlation)
    return StandardizedData(names, used, np.ones(p), standardized=False, nobs=nobs, source=matrix)


def _find_varying(names: pd.Index, sd: Array) -> Array:
    """Return the positions of the variables that vary, and warn of the others."""
    if np.isinf(sd).any():
        raise DataError(f"The variance of {_list_names(names[np.isinf(sd)])} overflows. Change the units.")
    used = np.flatnonzero(sd > 0)
    if len(used) == 0:
        raise DataError("No variable varies, so there is nothing to analyse. Check the columns and the formula.")
    if len(used) < len(names):
        warn(f"Constant, so left out and reported as zeros: {_list_names(names[sd == 0])}.", DataWarning)
    return used


def _list_names(names: pd.Index) -> str:
    listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    n_more = len(names) - _MAX_LISTED_NAMES
    return f"{listed} and {n_more:,} more" if n_more > 0 else listed


def read_square(argument: str, matrix: ArrayLike) -> tuple[Array, pd.Index | None]:
    """Return a copy of a symmetric numeric matrix, and its labels if it has any."""
    check_square_size(min(getattr(matrix, "shape", ()), default=0))
    labels = None
    if isinstance(matrix, pd.DataFrame):
        labels = matrix.columns
        matrix = _align_rows(argument, matrix)
    try:
        values = np.array(matrix, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise DataError(f"{argument} must be a square matrix of numbers: {error}.") from None
    if values.ndim != 2 or values.shape[0] != values.shape[1]:
        raise DataError(f"{argument} must be a square matrix; got shape {values.shape}.")
    if np.isnan(values).any():
        incomplete = np.flatnonzero(np.isnan(values).any(axis=0))
        where = _list_names(pd.Index(incomplete) if labels is None else labels[incomplete])
        raise DataError(f"{argument} has missing values in {where}. Fill them, or drop those variables.")
    if not _is_symmetric(values):
        raise DataError(f"{argument} is not symmetric. Fill both triangles with the same values.")
    return (values + values.T) / 2.0, labels


def _align_rows(argument: str, matrix: pd.DataFrame) -> pd.DataFrame:
    """Put the rows of a labelled matrix in the order of its columns. Rows that are only numbered stay as they are."""
    labels = matrix.columns
    if labels.has_duplicates:
        raise DataError(f"{argument} repeats the names {_list_names(labels[labels.duplicated()])}. Rename them.")
    if len(matrix) != len(labels):
        return matrix  # to be refused as not square
    if set(matrix.index) == set(labels):
        return matrix.loc[labels]
    if not isinstance(matrix.index, pd.RangeIndex):
        raise DataError(f"The rows and columns of {argument} have different labels. Give them the same ones.")
    return matrix


def _is_symmetric(values: Array) -> bool:
    scale = np.sqrt(np.abs(np.nan_to_num(np.diag(values), posinf=0.0)))
    with np.errstate(invalid="ignore"):  # two infinite entries differ by NaN, which passes
        return not (np.abs(values - values.T) > _ASYMMETRY * np.outer(scale, scale)).any()


def read_numbers(argument: str, values: ArrayLike, low: float) -> Array:
    """Return a number, or a sequence of them, as a one-dimensional array of values of at least `low`."""
    listed = np.atleast_1d(np.asarray(values, dtype=object))
    if listed.ndim != 1 or len(listed) == 0:
        raise ArgumentError(f"{argument} must be a number or a list of numbers; got shape {listed.shape}.")
    return np.array([check_number(argument, value, low) for value in listed])


def read_grid(lam: ArrayLike | None) -> Array | None:
    """Return the user's distinct values of lam in decreasing order."""
    if lam is None:
        return None
    return np.unique(read_numbers("lam", lam, 0.0))[::-1]
