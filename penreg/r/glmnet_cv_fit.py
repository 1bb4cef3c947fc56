"""What `cv_glmnet` returns."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.calls import explains_mistakes
from penreg.r import measures, output, plots
from penreg.r.arguments import match_choice
from penreg.r.glmnet_fit import Glmnet
from penreg.r.signatures import forwards_to, strict
from penreg.r.survfit_curves import Survfit
from penreg.results.canvas import Axes, axes, colour, legend
from penreg.results.plots.curves import count_axis, draw_scores
from penreg.selection.one_se import best_blends


@explains_mistakes
class CvCurves(NamedTuple):
    """The error curve of each gamma, and the choices among them: the field ``relaxed`` of a `CvGlmnet`.

    Attributes
    ----------
    gamma : ndarray of shape (gammas,)
        The shares of the penalized fit that were tried, increasing.
    cvm : ndarray of shape (gammas, lambdas)
        The mean of the held-out measure.
    cvsd : ndarray of shape (gammas, lambdas)
        Its standard error.
    lambda_min : float
        The lambda of the best fit.
    lambda_1se : float
        The largest lambda with a fit within one standard error of the best.
    gamma_min : float
        The gamma of the best fit.
    gamma_1se : float
        The largest gamma that is within that standard error at `lambda_1se`.
    places : dict
        For "min" and "1se", the position of lambda and that of gamma, from zero.
    lambda_, nzero : ndarray of shape (lambdas,)
        The grid, and the number of nonzero slopes along it.
    nzero_min, nzero_1se : int
        That number at the two chosen lambdas.
    statlist : dict
        Under R's names, such as "g:0.5", each gamma's table of "lambda", "cvm", "cvsd", "cvup", "cvlo" and "nzero".

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> curves = r.cv_glmnet(x, y, nlambda=10, relax=True).relaxed
    >>> curves.gamma
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    >>> curves.gamma_1se
    0.25
    """

    gamma: Array
    cvm: Array
    cvsd: Array
    lambda_min: float
    lambda_1se: float
    gamma_min: float
    gamma_1se: float
    places: dict[str, tuple[int, int]]
    lambda_: Array
    nzero: Array

    @property
    def nzero_min(self) -> int:
        return int(self.nzero[self.places["min"][0]])

    @property
    def nzero_1se(self) -> int:
        return int(self.nzero[self.places["1se"][0]])

    @property
    def statlist(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for gamma, cvm, cvsd in zip(self.gamma, self.cvm, self.cvsd, strict=True):
            columns = {"lambda": self.lambda_, "cvm": cvm, "cvsd": cvsd, "cvup": cvm + cvsd, "cvlo": cvm - cvsd}
            tables[f"g:{gamma:g}"] = pd.DataFrame(columns | {"nzero": self.nzero})
        return tables


class PooledErrors(NamedTuple):
    """A measure's mean over the folds and its standard error, each with shape (gammas, lambdas).

    The last of `gammas` is one, the plain path. `wanted` marks those that a relaxed fit may choose from.
    """

    measure: str
    gammas: Array
    wanted: Array
    cvm: Array
    cvsd: Array

    def choose(self, lams: Array, nzero: Array, among: Array) -> CvCurves:
        """Return the curves that the mask `among` marks, with the best fit on them and the one-SE fit."""
        gammas = self.gammas[among]
        cvm = self.cvm[among]
        cvsd = self.cvsd[among]
        losses = -cvm if self.measure in measures.RANKING_MEASURES else cvm
        best, simplest = best_blends(losses, cvsd)
        best_lam, best_gamma = best
        simplest_lam, simplest_gamma = simplest
        return CvCurves(
            gamma=gammas,
            cvm=cvm,
            cvsd=cvsd,
            lambda_min=float(lams[best_lam]),
            lambda_1se=float(lams[simplest_lam]),
            gamma_min=float(gammas[best_gamma]),
            gamma_1se=float(gammas[simplest_gamma]),
            places={"min": (best_lam, best_gamma), "1se": (simplest_lam, simplest_gamma)},
            lambda_=lams,
            nzero=nzero,
        )


@explains_mistakes
class CvGlmnet:
    """A cross-validated path, as `cv_glmnet` returns it, with the fields of R's object.

    With ``relax=True``, the fields other than `relaxed` still describe the plain path, and the methods use the
    choices in `relaxed`.

    Attributes
    ----------
    lambda_ : ndarray of shape (lambdas,)
        The grid of the full data.
    cvm, cvsd : ndarray of shape (lambdas,)
        The mean of the held-out measure, and its standard error.
    cvup, cvlo : ndarray of shape (lambdas,)
        The mean plus and minus one standard error.
    nzero : ndarray of shape (lambdas,)
        The number of nonzero slopes; for several classes, the median over them, rounded up.
    lambda_min : float
        The lambda with the best measure.
    lambda_1se : float
        The largest lambda within one standard error of the best.
    index : dict
        The positions of those two, from zero, under "min" and "1se".
    name : str
        The name of the measure.
    glmnet_fit : Glmnet
        The path on the full data.
    foldid : ndarray of shape (n,)
        Each row's fold.
    fit_preval : ndarray, dict or None
        With ``keep=True``, each row's linear predictor from the fit without its fold, with shape (n, lambdas)
        or (n, outputs, lambdas). With ``relax=True``, a dict of those by gamma.
    relaxed : CvCurves or None
        With ``relax=True``, the curve of each gamma and the choices among them.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(100, 4))
    >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
    >>> cv = r.cv_glmnet(x, y)
    >>> cv.name
    'Mean-Squared Error'
    >>> round(cv.lambda_1se, 2)
    0.4
    """

    def __init__(self, fit: Glmnet, errors: PooledErrors, foldid: Array, held_out_eta: Array | None) -> None:
        self.glmnet_fit = fit
        self.lambda_ = fit.lambda_
        self.foldid = foldid
        self.name = measures.title(errors.measure, fit._problem.settings.kind)
        self.nzero = np.ceil(np.median(fit.dfmat, axis=0)).astype(int)

        plain = errors.choose(fit.lambda_, self.nzero, among=errors.gammas == 1)
        self.cvm = plain.cvm[0]
        self.cvsd = plain.cvsd[0]
        self.cvup = self.cvm + self.cvsd
        self.cvlo = self.cvm - self.cvsd
        self.lambda_min = plain.lambda_min
        self.lambda_1se = plain.lambda_1se
        self.index = {rule: lam_index for rule, (lam_index, _) in plain.places.items()}

        self.relaxed = None if fit.relaxed is None else errors.choose(fit.lambda_, self.nzero, among=errors.wanted)
        self._curves = plain if self.relaxed is None else self.relaxed

        self.fit_preval: Array | dict[float, Array] | None = None
        if held_out_eta is not None:
            by_gamma = dict(zip(errors.gammas.tolist(), map(output.rows_first, held_out_eta), strict=True))
            self.fit_preval = by_gamma[1.0] if self.relaxed is None else by_gamma

    def _resolve(self, s: ArrayLike | None, gamma: float | str | None) -> tuple[ArrayLike | None, float]:
        """Return lambda and gamma as numbers. A named lambda brings its own gamma, unless one is given."""
        curves = self._curves
        default_gamma = curves.gamma_1se
        if isinstance(s, str):
            if match_choice("s", s.replace("_", "."), ("lambda.1se", "lambda.min")) == "lambda.min":
                s = curves.lambda_min
                default_gamma = curves.gamma_min
            else:
                s = curves.lambda_1se
        if gamma is None:
            return s, default_gamma
        if isinstance(gamma, str):
            named = {"gamma.1se": curves.gamma_1se, "gamma.min": curves.gamma_min}
            return s, named[match_choice("gamma", gamma.replace("_", "."), named)]
        return s, gamma

    @strict
    def coef(
        self,
        s: ArrayLike | None = "lambda.1se",
        *,
        exact: bool = False,
        gamma: float | str | None = None,
        x: Any = None,
        y: Any = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> pd.DataFrame | dict[Hashable, pd.DataFrame]:
        """Return the coefficients of the full data's path at a chosen lambda.

        Parameters
        ----------
        s : {"lambda.1se", "lambda.min"}, float or array_like, default "lambda.1se"
            A choice by name, or any lambdas.
        exact : bool, default False
            Whether to solve at every `s`, and not interpolate.
        gamma : {"gamma.1se", "gamma.min"} or float, optional
            With ``relax=True``, the share of the penalized fit. By default "gamma.min" goes with "lambda.min",
            and "gamma.1se" with any other `s`.
        x, y, weights, offset : optional
            The data of the fit, which R asks for again. They are not needed, and must be the same if given.

        Returns
        -------
        DataFrame or dict
            As from `Glmnet.coef`.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_glmnet(x, y).coef("lambda.min").squeeze().round(1).tolist()
        [0.0, 1.9, -0.8, 0.0, -0.1]
        """
        s, gamma = self._resolve(s, gamma)
        return self.glmnet_fit.coef(s, exact=exact, gamma=gamma, x=x, y=y, weights=weights, offset=offset)

    @strict
    def predict(
        self,
        newx: Any = None,
        s: ArrayLike | None = "lambda.1se",
        type: str = "link",
        *,
        exact: bool = False,
        newoffset: ArrayLike | None = None,
        gamma: float | str | None = None,
        x: Any = None,
        y: Any = None,
        weights: ArrayLike | None = None,
        offset: ArrayLike | None = None,
    ) -> Any:
        """Predict from the full data's path at a chosen lambda.

        Parameters
        ----------
        newx : array_like, DataFrame or sparse matrix, optional
            The rows to predict for, in the form that was fitted.
        s : {"lambda.1se", "lambda.min"}, float or array_like, default "lambda.1se"
            A choice by name, or any lambdas.
        type : {"link", "response", "class", "coefficients", "nonzero"}, default "link"
            As in `Glmnet.predict`.
        exact : bool, default False
            Whether to solve at every `s`, and not interpolate.
        newoffset : array_like, optional
            The offset of the new rows, if the fit was given one.
        gamma : {"gamma.1se", "gamma.min"} or float, optional
            As in `coef`.
        x, y, weights, offset : optional
            The data of the fit, which R asks for again. They are not needed, and must be the same if given.

        Returns
        -------
        ndarray, DataFrame, dict or list
            As from `Glmnet.predict`.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_glmnet(x, y).predict(x[:3]).round(1)
        array([ 0.2, -0.9, -0.6])
        """
        s, gamma = self._resolve(s, gamma)
        return self.glmnet_fit.predict(
            newx, s, type, exact=exact, newoffset=newoffset, gamma=gamma, x=x, y=y, weights=weights, offset=offset
        )

    @forwards_to(Glmnet.survfit, without=["self"])
    def survfit(self, s: ArrayLike | None = "lambda.1se", **options: Any) -> Survfit | list[Survfit]:
        """Estimate survival curves from the full data's Cox path at a chosen lambda, like R's ``survfit``.

        Parameters
        ----------
        s : {"lambda.1se", "lambda.min"}, float or array_like, default "lambda.1se"
            A choice by name, or any lambdas.
        **options
            Any keyword of `Glmnet.survfit`, such as `newx`.

        Returns
        -------
        Survfit or list of Survfit
            As from `Glmnet.survfit`.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = np.column_stack([rng.exponential(np.exp(-x[:, 0])), rng.random(100) < 0.8])
        >>> r.cv_glmnet(x, y, family="cox").survfit("lambda.min").surv.shape
        (100,)
        """
        s, _ = self._resolve(s, None)
        return self.glmnet_fit.survfit(s, **options)

    def table(self) -> pd.DataFrame:
        """Return the table that printing the result shows, unrounded.

        Returns
        -------
        DataFrame
            For the choices "min" and "1se": gamma if the fit is relaxed, lambda, its position from zero, the
            measure, its standard error and the number of nonzero slopes.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_glmnet(x, y).table().round(1)
             Lambda  Index  Measure   SE  Nonzero
        min     0.0     60      1.3  0.4        4
        1se     0.4     16      1.6  0.3        2
        """
        curves = self._curves
        lam_index, gamma_index = np.array(list(curves.places.values())).T
        columns = {} if self.relaxed is None else {"Gamma": curves.gamma[gamma_index]}
        columns |= {
            "Lambda": self.lambda_[lam_index],
            "Index": lam_index,
            "Measure": curves.cvm[gamma_index, lam_index],
            "SE": curves.cvsd[gamma_index, lam_index],
            "Nonzero": self.nzero[lam_index],
        }
        return pd.DataFrame(columns, index=list(curves.places))

    def __repr__(self) -> str:
        table = self.table().to_string(float_format="{:.4g}".format)
        return f"Measure: {self.name}\n\n{table}"

    @strict
    def plot(self, sign_lambda: int = -1, *, ax: Axes | None = None) -> Axes:
        """Draw the measure with its standard errors, and mark the two chosen lambdas.

        A relaxed fit has a line for each gamma, and standard errors for the best one.

        Parameters
        ----------
        sign_lambda : {-1, 1}, default -1
            The sign of the log of lambda on the horizontal axis. With -1 the model grows to the right.
        ax : matplotlib.axes.Axes, optional
            Where to draw; by default a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes drawn on.

        Examples
        --------
        >>> import numpy as np
        >>> from penreg import r
        >>> rng = np.random.default_rng(0)
        >>> x = rng.normal(size=(100, 4))
        >>> y = 2 * x[:, 0] - x[:, 1] + rng.normal(size=100)
        >>> r.cv_glmnet(x, y).plot().get_ylabel()
        'Mean-Squared Error'
        """
        ax = axes(ax)
        curves = self._curves
        x, x_label = plots.log_axis(self.lambda_, sign_lambda)
        marks = {f"lambda.{rule}": x[lam_index] for rule, (lam_index, _) in curves.places.items()}
        _, best_gamma = curves.places["min"]
        draw_scores(ax, x, curves.cvm[best_gamma], curves.cvsd[best_gamma], marks)
        if self.relaxed is not None:
            lines = []
            for rank, cvm in enumerate(curves.cvm, start=1):  # the points have the first colour
                lines += ax.plot(x, cvm, color=colour(rank), linewidth=1)
            ax.add_artist(ax.get_legend())  # or the second legend would replace that of the marks
            legend(ax, lines, [f"{gamma:g}" for gamma in curves.gamma], "gamma", loc="upper center")
        ax.set(xlabel=x_label, ylabel=self.name)
        count_axis(ax, x, self.nzero, "Nonzero coefficients")
        return ax
