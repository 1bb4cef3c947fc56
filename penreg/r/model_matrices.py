"""R's ``model.matrix``, with which most glmnet scripts begin."""

from __future__ import annotations

from typing import Any

import pandas as pd

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, SizeError
from penreg.formula import build, caller_scope, formula_text
from penreg.r.signatures import strict
from penreg.results.tables import MAX_EXOG_CELLS


@explains_mistakes
@strict
def model_matrix(formula: str, data: Any) -> pd.DataFrame:
    """Code the right side of a formula as numbers, like R's ``model.matrix``.

    The columns are R's, in R's order, under penreg's names: R's ``armB`` is ``arm[T.B]``. Incomplete rows are
    dropped, and the others keep their index.

    Parameters
    ----------
    formula : str
        With or without a left side, which stays out of ``.``.
    data : DataFrame
        The table that the formula refers to.

    Returns
    -------
    DataFrame
        Any intercept comes first. glmnet adds its own, so write ``.iloc[:, 1:]`` for R's ``[, -1]``.

    Examples
    --------
    >>> import pandas as pd
    >>> from penreg import r
    >>> table = pd.DataFrame({"y": [3, 1, 2], "arm": ["A", "B", "A"], "dose": [1.0, 2.0, 4.0]})
    >>> r.model_matrix("y ~ .", table)
       (Intercept)  arm[T.B]  dose
    0          1.0       0.0   1.0
    1          1.0       1.0   2.0
    2          1.0       0.0   4.0
    """
    formula = formula_text(formula)
    if not isinstance(formula, str):
        raise ArgumentError(f"model_matrix takes a formula and then its data; got a {type(formula).__name__} first.")
    frame = build(formula, data, scope=caller_scope())
    n, p = frame.design.shape
    if n * p > MAX_EXOG_CELLS:
        raise SizeError(
            f"The matrix would be {n:,} x {p:,}; the limit is {MAX_EXOG_CELLS:,} cells. "
            "Pass the formula and its data straight to the fitting function."
        )
    matrix = pd.DataFrame(frame.design.toarray(), index=frame.full_index[frame.rows], columns=list(frame.spec.names))
    if frame.spec.intercept:
        matrix.insert(0, "(Intercept)", 1.0)
    return matrix
