"""The one call that most analyses need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from penreg.calls import explains_mistakes
from penreg.model import Model, Results
from penreg.penalties import PenaltyLike
from penreg.results.source import read_labels
from penreg.selection import Rule, as_rule


@explains_mistakes
def fit(
    formula: Any,
    data: Any,
    *,
    family: Any = "auto",
    penalty: PenaltyLike = "auto",
    lam: ArrayLike | None = None,
    select: Rule | str = "auto",
    grid: Mapping[str, Any] | None = None,
    relax: bool | None = None,
    weights: str | ArrayLike | None = None,
    weight_type: str | None = None,
    offset: str | ArrayLike | None = None,
    cluster: str | ArrayLike | None = None,
    penalty_factor: Any = None,
    groups: Any = None,
    bounds: Any = None,
    standardize: bool = True,
    missing: str = "auto",
    labels: Mapping[str, Any] | None = None,
) -> Results:
    r"""Fit a penalized regression of a formula to a table.

    It minimizes the family's loss, averaged over the weights, plus a penalty of strength lam:

    .. math:: \frac{\sum_i w_i \, \ell(y_i, b_0 + x_i^\top b)}{\sum_i w_i} + P_\lambda(b).

    By default the penalty follows from the formula's terms and lam from the data, and the selected model is
    estimated again with only the shrinkage that the data ask for. This is `Model` and `Model.fit` in one call.

    Parameters
    ----------
    formula : str or formulaic.Formula
        As in R or statsmodels, such as ``"y ~ C(region) + x1*x2"``.
    data : DataFrame
        pandas, polars, Arrow, Dask, or a dict of columns. It is not modified, and editing it later does not
        change the model. A list of imputed tables gives one model for all of them, and pooled inference.
    family : str or family, default "auto"
        A name, such as "gaussian", "binomial", "poisson" or "cox", an object from `penreg.families`, or a
        statsmodels family with any link. "auto" is Gaussian for numbers and booleans, Cox for ``Surv()``, binomial
        for two labels, ordinal for an ordered category of more, and multinomial for other labels.
    penalty : str, Penalty or mapping, default "auto"
        An object from `penreg.penalties`, or its name, such as "lasso". "auto" is strong heredity if an interaction
        comes with a parent, else the group lasso if a term has several columns, else the lasso. A mapping, such as
        ``{"region": "fused_levels"}``, gives terms their own; its key "." sets the rest, which is otherwise "auto".
    lam : float or array_like, optional
        The strength of the penalty, or a grid to choose it from. By default it is chosen from the whole path.
    select : str or Rule, default "auto"
        How to choose; see `penreg.selection`. "auto" is EBIC of unpenalized refits, which aims at the
        true terms. "cv" aims at the least prediction error, and keeps more.
    grid : mapping, optional
        Values to try for the penalty's other parameters, such as ``{"l1_ratio": [0.2, 0.5, 1]}``.
    relax : bool, optional
        Whether to estimate the selected model again, with only the shrinkage that the data ask for. By default
        that is done if the rule scores refits, as "auto" does. Under cross-validation, True tunes glmnet's blend
        of each fit and its unpenalized refit together with lam.
    weights : str or array_like, optional
        A column's name, or a weight for each row.
    weight_type : {"sampling", "precision", "frequency"}, optional
        The first two, which are treated alike and are the default, say only how rows weigh against one another.
        Frequency weights count rows. The weights of a binomial proportion are its trials.
    offset : str or array_like, optional
        A column's name, or a value for each row, that is added to the linear predictor.
    cluster : str or array_like, optional
        A column's name, or a label for each row, if rows with one label may be correlated. It governs the choice of
        lam, folds, resamples and standard errors. ``cluster(state)`` in the formula says the same.
    penalty_factor : mapping, optional
        Multiplies a term's penalty: 0 keeps it in, and infinity keeps it out.
    groups : mapping, optional
        Joins terms, as in ``{"smoking": ["packs", "years"]}``.
    bounds : mapping or pair, optional
        ``(lower, upper)`` for a term's coefficients, or for all slopes; None is no bound.
    standardize : bool, default True
        Whether to penalize each coefficient times its column's SD.
    missing : {"auto", "drop", "raise", "indicator"}, default "auto"
        What to do with incomplete rows. "auto" drops them, but warns if the predictors cost over a tenth of the
        rows, and refuses if they cost over half. "indicator" keeps them, in prediction too: a factor gets a level
        for missing, and a number gets its training median and an indicator in the same term.
    labels : mapping, optional
        As for `Model`. The columns that `select` names need not be listed.

    Returns
    -------
    Results
        The coefficients in `params`, the terms in `selected`, and `summary`, `predict` and `inference`.

    See Also
    --------
    Model : The same model before it is fitted, for paths and for arrays.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import stackloss
    >>> data = stackloss.load_pandas().data
    >>> res = penreg.fit("STACKLOSS ~ AIRFLOW + WATERTEMP + ACIDCONC", data)
    >>> res.selected
    ['AIRFLOW', 'WATERTEMP']

    A logistic lasso at a given strength:

    >>> res = penreg.fit("I(STACKLOSS > 15) ~ .", data, family="binomial", penalty="lasso", lam=0.1)
    >>> res.params.round(2).to_dict()
    {'Intercept': -13.22, 'AIRFLOW': 0.0, 'WATERTEMP': 0.59, 'ACIDCONC': 0.0}
    """
    rule = as_rule(select)
    model = Model(
        formula,
        data,
        family=family,
        penalty=penalty,
        weights=weights,
        weight_type=weight_type,
        offset=offset,
        cluster=cluster,
        penalty_factor=penalty_factor,
        groups=groups,
        bounds=bounds,
        standardize=standardize,
        missing=missing,
        # The rule's columns must be known before '.' is expanded, which may refuse them as predictors.
        labels=read_labels(labels) | rule.extras(),
    )
    return model.fit(lam, select=rule, grid=grid, relax=relax)
