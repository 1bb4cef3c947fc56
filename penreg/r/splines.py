"""grpreg's ``expand_spline``: a group of spline columns for each predictor, for a sparse additive model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.data.columns import clean_column
from penreg.data.values import as_numbers
from penreg.errors import ArgumentError, DataError, check_count
from penreg.formula import bases
from penreg.formula.matrices import as_matrix
from penreg.formula.training_column import LEARNT, TRAINING_COLUMN, InMemoryColumn, State
from penreg.r.arguments import match_choice
from penreg.r.signatures import strict


@explains_mistakes
@dataclass(frozen=True, eq=False, repr=False)
class ExpandedMatrix:
    """Spline columns with their groups and knots, as `expand_spline` returns them. Pass it as X to `grpreg`.

    Attributes
    ----------
    X : DataFrame of shape (n, df * p)
        The spline columns. Those of the predictor ``age`` are ``age_1``, ``age_2`` and so on.
    group : list of str
        The predictor of each spline column.
    knots, boundary : list of ndarray
        The inner knots and the two boundary knots of each predictor.
    degree : int
        The degree of the polynomial pieces.
    originalx : DataFrame of shape (n, p)
        The predictors.
    type : str
        "ns" or "bs".

    Examples
    --------
    >>> from statsmodels.datasets import stackloss
    >>> from penreg import r
    >>> r.expand_spline(stackloss.load_pandas().exog)
    ns splines of 3 predictors: 21 rows, 9 columns
    """

    X: pd.DataFrame
    group: list[str]
    knots: list[Array]
    boundary: list[Array]
    degree: int
    originalx: pd.DataFrame
    type: str

    def __repr__(self) -> str:
        n_rows, n_columns = self.X.shape
        return f"{self.type} splines of {len(self.knots):,} predictors: {n_rows:,} rows, {n_columns:,} columns"

    def _basis(self, position: int, values: Array) -> Array:
        """Return the spline columns of one predictor at any values, on the training knots."""
        low, high = self.boundary[position]
        state = {LEARNT: [low, *self.knots[position], high]}
        return _spline_columns(values, self.type, self.degree, None, state)

    def _expand(self, new: Any) -> pd.DataFrame:
        """Return the spline columns of new values of the predictors, on the training knots."""
        if isinstance(new, ExpandedMatrix):
            new = new.originalx  # its own knots may differ
        names = list(self.originalx.columns)
        if isinstance(new, pd.Series) and len(names) > 1:
            new = new.to_frame().T
        index = new.index if isinstance(new, pd.DataFrame) else None
        if isinstance(new, pd.DataFrame) and set(names) <= set(map(str, new.columns)):
            new = new.rename(columns=str)[names]
        values = _dense(new, vector_is_row=len(names) > 1)
        if values.shape[1] != len(names):
            raise DataError(
                f"The model has splines of {len(names):,} predictors, and the new data has {values.shape[1]:,} "
                "columns. Pass the predictors themselves, which are then expanded on the fit's knots."
            )
        columns = np.hstack([self._basis(position, column) for position, column in enumerate(values.T)])
        return pd.DataFrame(columns, index, self.X.columns)


@explains_mistakes
@strict
def expand_spline(x: Any, df: int = 3, degree: int = 3, type: str = "ns") -> ExpandedMatrix:
    """Replace each predictor by a group of spline columns, like grpreg's ``expand_spline``.

    `grpreg` then keeps or drops each predictor's curve as a whole, which is a sparse additive model. Its fit predicts
    from new values of the predictors themselves, and `plot_spline` draws a curve.

    Parameters
    ----------
    x : array_like or DataFrame of shape (n, p)
        Numeric predictors.
    df : int, default 3
        The number of columns for each predictor. The inner knots are at its quantiles.
    degree : int, default 3
        For "bs", the degree of the polynomial pieces. Natural splines are cubic.
    type : {"ns", "bs"}, default "ns"
        Natural splines, which are straight beyond the data, or B-splines.

    Returns
    -------
    ExpandedMatrix
        What to pass as X to `grpreg`, `grpsurv`, `gBridge` or their cross-validations, with no `group`.

    References
    ----------
    Ravikumar, P., Lafferty, J., Liu, H. and Wasserman, L. (2009). Sparse additive models. *Journal of the Royal
    Statistical Society B* 71(5).

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-2, 2, size=(200, 4))
    >>> y = x[:, 1] ** 2 + rng.normal(size=200)
    >>> fit = r.grpreg(r.expand_spline(x), y)
    >>> fit.predict(type="groups", lambda_=0.2)
    ['V2']
    """
    type = match_choice("type", type, ("ns", "bs"))
    degree = check_count("degree", degree, 1, bases.MAX_DEGREE)
    if type == "ns" and degree != bases.CUBIC:
        raise ArgumentError('Natural splines are cubic. For another degree, pass type="bs".')
    df = check_count("df", df, degree if type == "bs" else 1, bases.MAX_BASIS)
    predictors = _named_predictors(x)

    blocks = []
    all_knots = []
    for name, column in predictors.items():
        state: State = {}
        try:
            blocks.append(_spline_columns(column.to_numpy(), type, degree, df, state))
        except DataError as error:
            raise DataError(f"The column {name!r} cannot be expanded: {error}") from None
        all_knots.append(np.array(state[LEARNT]))
    names = [f"{name}_{number}" for name in predictors for number in range(1, df + 1)]
    return ExpandedMatrix(
        X=pd.DataFrame(np.hstack(blocks), predictors.index, names),
        group=[name for name in predictors.columns for _ in range(df)],
        knots=[knots[1:-1] for knots in all_knots],
        boundary=[knots[[0, -1]] for knots in all_knots],
        degree=degree,
        originalx=predictors,
        type=type,
    )


def _dense(x: Any, *, vector_is_row: bool) -> Array:
    matrix = as_matrix(x, vector_is_row)
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _named_predictors(x: Any) -> pd.DataFrame:
    """Return finite numbers under the table's own names, or else R's: V1, V2, and so on."""
    if isinstance(x, pd.DataFrame):
        # Column by column, so that a refusal has the table's own name for it.
        for name, column in x.items():
            as_numbers(clean_column(column, str(name), check_text=False), repr(name))
    values = _dense(x, vector_is_row=False)
    if not values.size or not np.isfinite(values).all():
        raise DataError("x must have rows and columns, and no missing or infinite value.")
    if not isinstance(x, pd.DataFrame):
        return pd.DataFrame(values, columns=[f"V{j + 1}" for j in range(values.shape[1])], copy=True)
    names = x.columns.map(str)
    if not names.is_unique:
        raise DataError("Each column of x must have a name of its own.")
    return pd.DataFrame(values, x.index, names, copy=True)


def _spline_columns(values: Array, type: str, degree: int, df: int | None, state: State) -> Array:
    """Return a formula's ``ns`` or ``bs`` of some values. An empty `state` gets the knots; a full one gives them."""
    context = {"_state": state, "_metadata": {TRAINING_COLUMN: InMemoryColumn}}
    block = bases.ns(values, df, **context) if type == "ns" else bases.bs(values, df, degree=degree, **context)
    return block.values
