"""grpreg's ``plot_spline``: the fitted curve of one predictor."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice
from penreg.r.arguments import match_choice
from penreg.r.grpreg_cv_fit import CvFit
from penreg.r.grpreg_fit import Grpreg
from penreg.r.signatures import strict
from penreg.results.canvas import Axes, axes, colour, legend, literal

#: The number of points on a curve.
_N_POINTS = 200


@explains_mistakes
@strict
def plot_spline(
    fit: Grpreg | CvFit,
    variable: str,
    lambda_: ArrayLike | None = None,
    which: ArrayLike | None = None,
    partial: bool = False,
    type: str = "contrast",
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw one predictor's curve in a fit to `expand_spline`'s columns, like grpreg's ``plot_spline``.

    Parameters
    ----------
    fit : Grpreg or CvFit
        A path, or a cross-validated one.
    variable : str
        The name of the predictor.
    lambda_ : float or array_like, optional
        The lambdas, with a curve for each. A cross-validated fit has the default ``lambda_min``.
    which : int or array_like, optional
        Positions on the grid, from zero, in place of lambdas.
    partial : bool, default False
        Whether to add each row's partial residual, at the largest of the lambdas.
    type : {"contrast", "conditional"}, default "contrast"
        The change in the linear predictor as the variable leaves its mean, or the linear predictor itself with all
        other predictors at their means.
    ax : matplotlib.axes.Axes, optional
        Where to draw, which serves for R's ``add``; by default a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from penreg import r
    >>> rng = np.random.default_rng(0)
    >>> x = rng.uniform(-2, 2, size=(200, 4))
    >>> y = x[:, 1] ** 2 + rng.normal(size=200)
    >>> fit = r.grpreg(r.expand_spline(x), y)
    >>> r.plot_spline(fit, "V2", lambda_=0.2, partial=True).get_xlabel()
    'V2'
    """
    type = match_choice("type", type, ("contrast", "conditional"))
    if isinstance(fit, CvFit):
        which = fit._which_or_best(lambda_, which)
    path = fit.fit if isinstance(fit, CvFit) else fit
    if not isinstance(path, Grpreg) or path.meta is None:
        raise ArgumentError("plot_spline needs a fit whose X came from expand_spline.")
    if lambda_ is None and which is None:
        raise ArgumentError("Pass lambda_ or which, or a cross-validated fit.")
    splines = path.meta
    predictors = splines.originalx
    position = predictors.columns.get_loc(check_choice("variable", variable, predictors.columns))
    values = predictors[variable].to_numpy()

    lams, coefs = path._fits_at(lambda_, which)
    slopes = coefs.full(len(splines.group))[:, 0, np.array(splines.group) == variable].T
    shift = -splines._basis(position, values.mean(keepdims=True)) @ slopes
    if type == "conditional":
        shift = shift + path.predict(predictors.mean().to_numpy(), lambda_=lams)

    ax = axes(ax)
    if partial:
        largest = lams.argmax()
        on_curve = (splines._basis(position, values) @ slopes + shift)[:, largest]
        ax.scatter(values, on_curve + path.residuals(lams[largest]), s=8, color="grey", alpha=0.5)
    grid = np.linspace(values.min(), values.max(), _N_POINTS)
    curves = splines._basis(position, grid) @ slopes + shift
    lines = [ax.plot(grid, curve, color=colour(rank))[0] for rank, curve in enumerate(curves.T)]
    if len(lines) > 1:
        legend(ax, lines, [f"{lam:.3g}" for lam in lams], "lambda")
    ax.set(xlabel=literal(variable), ylabel="Linear predictor" if type == "conditional" else "Change from the mean")
    return ax
