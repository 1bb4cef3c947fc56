"""What `glmnet` returns."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError, check_choice, check_number
from penreg.r import paths, plots
from penreg.r.arguments import lambdas, strict
from penreg.r.data import Data
from penreg.r.elastic import Elastic, Solution
from penreg.results.canvas import Axes, literal
from penreg.results.plots.curves import MAX_LABELS, count_axis, draw_paths
from penreg.selection.blending import blend
from penreg.solvers.coefs import Coefs


class Glmnet:
    """A path of elastic-net fits, with the fields of R's object. It keeps a reference to its data.

    Attributes
    ----------
    lambda_, dev_ratio, df : ndarray
    nobs : int
    offset : bool
    relaxed : Glmnet or None
        The refits without a penalty, if `relax` was asked for.
    """

    def __init__(self, data: Data, problem: Elastic, solution: Solution, relaxed: Glmnet | None = None) -> None:
        self.data, self.problem, self.coefs, self.relaxed = data, problem, solution.coefs, relaxed
        self.lambda_, self.dev_ratio, self.df = (solution.lams, solution.dev_ratio, paths.count_nonzero(self.coefs))
        self.nobs, self.dim, self.offset = data.n, (data.p, len(self.df)), data.whole.offset is not None

    @property
    def a0(self) -> Array | None:
        """The intercepts, with a row for each class or response if there are several; None for Cox."""
        intercepts = self.coefs.intercepts.T
        return None if not self.data.family.has_intercept else intercepts if len(intercepts) > 1 else intercepts[0]

    @cached_property
    def beta(self) -> Any:
        """The slopes, a column for each lambda; a dict of such tables for several classes or responses."""
        return paths.coefficient_table(self.data, self.coefs, self.lambda_, intercept=False)

    @property
    def dfmat(self) -> Array:
        """The number of nonzero slopes, with a row for each class or response."""
        return np.count_nonzero(self.coefs.slopes, axis=2).T

    @property
    def classnames(self) -> list[Any]:
        return list(self.data.outcome.labels)

    @property
    def nulldev(self) -> float:
        return self.problem.empty_deviance(self.problem.given)

    def deviance(self) -> Array:
        return (1 - self.dev_ratio) * self.nulldev

    def at(self, s: Any, exact: bool = False, gamma: float = 1.0) -> tuple[Array, Coefs]:
        """Return lambdas and their fits: interpolated within the grid, and solved for beyond it."""
        gamma, coefs = check_number("gamma", gamma, 0, 1), self.coefs
        if gamma < 1:
            if self.relaxed is None:
                raise ArgumentError("gamma needs a fit made with relax=True.")
            coefs = blend(coefs, self.relaxed.coefs, gamma)
        if s is None:
            return self.lambda_, coefs
        lams = lambdas("s", s)
        coefs = paths.interpolate(self.lambda_, coefs, lams)
        afresh = paths.beyond(self.lambda_, lams) | bool(exact)
        if afresh.any():
            solved = self.problem.exact(lams[afresh])
            if gamma < 1:
                solved = blend(solved, self.problem.relaxed(lams[afresh], solved).coefs, gamma)
            coefs = paths.replaced(coefs, afresh, solved)
        return lams, coefs

    @strict
    def coef(self, s: Any = None, *, exact: bool = False, gamma: float = 1.0) -> Any:
        """Return a row for each coefficient and a column for each `s`; for several outputs, a dict."""
        lams, coefs = self.at(s, exact, gamma)
        return paths.coefficient_table(self.data, coefs, lams, self.data.family.has_intercept)

    @strict
    def predict(
        self,
        newx: Any = None,
        s: Any = None,
        type: str = "link",
        *,
        exact: bool = False,
        newoffset: Any = None,
        gamma: float = 1.0,
    ) -> Any:
        """Predict at each `s`, by default the whole grid.

        Parameters
        ----------
        type : {"link", "response", "class", "coefficients", "nonzero"}
            The first three give an array of rows by lambdas, or rows by outputs by lambdas; a single
            lambda has no axis. "nonzero" gives a list with the positions, from zero, of each fit's columns.
        """
        check_choice("type", type, ("link", "response", "class", "coefficients", "nonzero"))
        if type == "coefficients":
            return self.coef(s, exact=exact, gamma=gamma)
        coefs = self.at(s, exact, gamma)[1]
        if type == "nonzero":
            return paths.nonzero_columns(self.data, coefs)
        frame, offset = self.data.new_rows(newx, newoffset)
        return paths.predictions(self.data, frame, coefs.linear(frame.design, offset), type)

    def table(self) -> pd.DataFrame:
        """Return what R prints, unrounded."""
        refits = {} if self.relaxed is None else {"%Dev R": 100 * self.relaxed.dev_ratio}
        return pd.DataFrame({"Df": self.df, "%Dev": 100 * self.dev_ratio, **refits, "Lambda": self.lambda_})

    def __repr__(self) -> str:
        table = self.table().round({"%Dev": 2, "%Dev R": 2}) + 0
        return table.to_string(formatters={"Lambda": "{:#.4g}".format, "%Dev": lambda v: f"{v + 0.0:.2f}"})

    @strict
    def plot(
        self,
        xvar: str = "lambda",
        label: bool = False,
        *,
        sign_lambda: int = -1,
        type_coef: str = "coef",
        gamma: float = 1.0,
        ax: Axes | None = None,
    ) -> Any:
        """Draw the coefficients against "lambda", their L1 "norm" or the share of "dev"iance explained.

        Several outputs get a list of axes, one each, unless ``type_coef="2norm"`` draws each column's norm.
        """
        coefs, explained = self.at(None, gamma=gamma)[1], self.dev_ratio
        if self.relaxed is not None:
            explained = gamma * explained + (1 - gamma) * self.relaxed.dev_ratio
        along = {
            "lambda": plots.log_axis(self.lambda_, sign_lambda),
            "norm": (np.abs(coefs.slopes).sum(axis=(1, 2)), "L1 Norm"),
            "dev": (explained, "Fraction Deviance Explained"),
        }
        x, x_label = along[check_choice("xvar", xvar, along)]
        curves = {"Coefficients": coefs.slopes[:, 0]}
        if check_choice("type_coef", type_coef, ("coef", "2norm")) == "2norm":
            curves = {"Coefficient 2Norms": np.linalg.norm(coefs.slopes, axis=1)}
        elif coefs.slopes.shape[1] > 1:
            curves = {f"Response {name}": coefs.slopes[:, k] for k, name in enumerate(self.classnames)}
        panels = plots.panels(ax, len(curves))
        for panel, (y_label, values) in zip(panels, curves.items(), strict=True):
            draw_paths(panel, x, values, coefs.columns, self.data.names, max_labels=MAX_LABELS * label)
            panel.set(xlabel=x_label, ylabel=literal(y_label))
            count_axis(panel, x, self.df, "Nonzero coefficients")
        return panels if len(panels) > 1 else panels[0]
