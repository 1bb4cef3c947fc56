"""A regression's fits along a grid of lams, and the tables that describe them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.data.options import read_lams
from penreg.errors import ConvergenceWarning, SeparationWarning, check_count, check_flag, check_number, warn
from penreg.results.regression import Regression
from penreg.selection import Rule
from penreg.selection.criteria import criteria_columns
from penreg.selection.early_stop import was_ended_early
from penreg.selection.perturbation import Draws, chosen_by, every_fit, generalized_df
from penreg.solvers.solution_path import SolutionPath
from penreg.solvers.solver import PATH_TOL

#: glmnet's default length of a grid.
DEFAULT_N_LAM = 100
#: A longer grid is taken for a mistake: it could fill the memory, and any lam between two others can be fitted exactly.
MAX_LAMS = 10_000


class SolvedPath:
    """A solver's path with the labels of its regression. Making one warns if some of its fits failed.

    Attributes
    ----------
    regression : Regression
    solution : SolutionPath
    lams : ndarray
        In decreasing order.
    predictor : Predictor
        With a fit for each lam.
    converged : bool
        Whether every fit reached its accuracy.
    for_clusters : bool
        Whether its penalty has the loadings of the default rule for clustered rows, so that it suits no other rule.
    """

    def __init__(self, regression: Regression, solution: SolutionPath, for_clusters: bool = False) -> None:
        fits = solution.fits
        self.regression = regression
        self.solution = solution
        self.for_clusters = for_clusters
        self.lams = fits.lams.copy()
        self.predictor = regression.predictor(solution.coefs, solution.lams)
        self.converged = bool(fits.converged.all())
        if not self.converged:
            failed = self.lams[~fits.converged]
            warn(f"The path did not converge at {len(failed)} lams, from {failed[0]:.4g} down.", ConvergenceWarning)

    @property
    def index(self) -> pd.Index:
        return pd.Index(self.lams, name="lam")

    @property
    def is_whole(self) -> bool:
        """Whether it is fit for any rule, and was not ended where the default rule had seen enough."""
        return not was_ended_early(self.solution)

    def check_separation(self) -> None:
        """Warn if the last fit has no finite optimum, because the terms that it leaves unpenalized separate."""
        solution = self.solution
        lam = float(self.lams[-1])
        may_diverge = lam == 0 and not solution.sample.family.quadratic
        if solution.solver.null.fits.separated or (may_diverge and solution.exact(lam).fits.separated):
            warn_of_separation(lam)

    def for_regression(self, regression: Regression) -> SolvedPath:
        """Return the path of the same model read with further labels, which can change its rows or its '.'."""
        if regression is self.regression:
            return self
        same_rows = regression.dataset.frame.n_dropped == self.regression.dataset.frame.n_dropped
        if same_rows and regression.exog_names == self.regression.exog_names:
            return SolvedPath(regression, self.solution, self.for_clusters)
        solution = regression.problem.path(self.lams)
        # A default grid may still be extended by a rule.
        solution.open_tol = self.solution.open_tol
        return SolvedPath(regression, solution)

    def count_terms(self) -> Array:
        """Return, for each fit, how many fixed terms have a nonzero coefficient."""
        predictor = self.predictor.fixed
        term_of_column = self.regression.structure.terms.of_column[predictor.coefs.columns]
        return np.array([len(np.unique(term_of_column[used])) for used in predictor.used()])

    def params(self) -> pd.DataFrame:
        """Return the coefficients, a row for each lam."""
        predictor = self.predictor.fixed
        columns = predictor.names
        if predictor.outputs is not None:
            columns = pd.MultiIndex.from_product([predictor.outputs, columns])
        values = predictor.params().reshape(len(self.lams), -1)
        return pd.DataFrame(values, self.index, columns, copy=False)

    def table(self) -> pd.DataFrame:
        """Return the size, the criteria and the accuracy of each fit."""
        solution = self.solution
        columns = {
            "terms": self.count_terms(),
            "nonzero": np.count_nonzero(self.predictor.fixed.coefs.slopes, axis=(1, 2)),
            **criteria_columns(solution.fit_statistics(solution.df())),
            "kkt": solution.fits.kkt,
        }
        # The criteria see a tiny deviance raised to the level of rounding; the table shows it as it is.
        columns["deviance"] = solution.fits.deviances
        return pd.DataFrame(columns, self.index)

    def predict(self, new: Any, which: str, unseen: str, offset: Any, random: bool) -> pd.DataFrame:
        """Return a column of predictions for each lam and output."""
        predictor = self.predictor if check_flag("random", random) else self.predictor.fixed
        columns = self.index
        outputs = predictor.outputs_of(which)
        if outputs is not None:
            columns = pd.MultiIndex.from_product([columns, outputs])
        every_row = new is not None
        frame = self.regression.rows(new, unseen, offset, predictor.needs())
        return frame.map(lambda rows: predictor.table(rows, which, every_row).set_axis(columns, axis=1))

    def generalized_df(self, rule: Rule | None, draws: Draws) -> Array:
        """Return Ye's df of each fit or, with a rule, the one value of the fit that it chooses."""
        candidates = self.regression.candidates(self.solution)
        procedures = every_fit if rule is None else partial(chosen_by, rule)
        df, converged = generalized_df(candidates, procedures, candidates.reference_scale(), draws)
        if not converged:
            warn("Some of the fits to perturbed responses did not converge.", ConvergenceWarning)
        return df


def warn_of_separation(lam: float) -> None:
    warn(
        f"At lam = {lam:.4g} the predictors separate the outcomes, so some coefficients have no finite "
        "optimum; the values returned are large but arbitrary. Penalize them, or add a ridge part.",
        SeparationWarning,
    )


def solve_path(
    regression: Regression,
    lam: ArrayLike | None = None,
    n_lam: int = DEFAULT_N_LAM,
    lam_min_ratio: float | None = None,
    tol: float | None = None,
) -> SolvedPath:
    """Check the options of `Model.path`, and solve with the family as it stands."""
    lams = None if lam is None else read_lams(lam)
    count = check_count("The number of lams", n_lam if lams is None else len(lams), 1, MAX_LAMS)
    ratio = None if lam_min_ratio is None else check_number("lam_min_ratio", lam_min_ratio, 0, 1, ends="()")
    accuracy = PATH_TOL if tol is None else check_number("tol", tol, 0, 1, ends="()")
    return SolvedPath(regression, regression.problem.path(lams, count, ratio, accuracy))
