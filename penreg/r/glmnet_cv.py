"""``cv.glmnet``."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, DataWarning, check_choice, warn
from penreg.families import Cox
from penreg.r import measures, paths, plots
from penreg.r.arguments import numbers, strict
from penreg.r.elastic import Elastic
from penreg.r.glmnet_call import glmnet
from penreg.r.glmnet_fit import Glmnet
from penreg.results.canvas import Axes, axes, colour, legend
from penreg.results.plots.curves import count_axis, draw_scores
from penreg.selection.blending import GAMMAS, best_blends, blend
from penreg.selection.folds import splits_of
from penreg.selection.parallel import run_tasks
from penreg.solvers.coefs import Coefs


class _Plan(NamedTuple):
    measure: str
    grouped: bool
    by_lambda: bool
    keep: bool
    gammas: Array


class _Scores(NamedTuple):
    """Losses of shape (gammas, lambdas, units), where a unit is a fold or a row, and the units' weights."""

    losses: Array
    weights: Array
    links: Array | None


def cv_glmnet(
    x: Any,
    y: Any = None,
    *,
    type_measure: str = "default",
    nfolds: int = 10,
    foldid: Any = None,
    alignment: str = "lambda",
    grouped: bool = True,
    keep: bool = False,
    parallel: bool = False,
    gamma: Any = None,
    relax: bool = False,
    seed: int | None = None,
    **options: Any,
) -> CvGlmnet:
    """Cross-validate `glmnet`, which takes the other `options`, as R's ``cv.glmnet`` does.

    Parameters
    ----------
    foldid : array_like, optional
        Each row's fold. Pass R's to get R's curve: no seed here draws R's folds.
    parallel : bool
        Whether to use every core. Otherwise large problems get as many threads as BLAS has.
    gamma : array_like, optional
        With `relax`, the shares of the penalized fit to try: by default 0, 0.25, 0.5, 0.75 and 1.
    seed : int, optional
        Draws the folds; by default 0.
    """
    if gamma is not None and not relax:
        raise ArgumentError("gamma needs relax=True.")
    gammas = np.unique(numbers("gamma", GAMMAS if gamma is None else gamma, 0, 1))
    by_lambda = check_choice("alignment", alignment, ("lambda", "fraction")) == "lambda"
    fit = glmnet(x, y, relax=relax, **options)
    if fit.problem.settings.grid is not None and len(fit.problem.settings.grid) < 2:
        raise ArgumentError("Cross-validation needs more than one value of lambda_.")
    data = fit.data
    folds = data.folds("foldid", foldid, nfolds, seed, 3, None)
    tests = [split.test for split in splits_of(folds)]
    measure, grouped = _feasible(fit.problem.settings.kind, type_measure, grouped, data.n / len(tests))
    plan = _Plan(measure, grouped, by_lambda, keep, np.union1d(gammas if relax else [], [1.0]))
    heavy = data.n * data.p > 50_000
    scores = run_tasks(partial(_score_fold, fit, plan), tests, -1 if parallel else None, "folds", heavy)
    cvm, cvsd = _pool(scores)
    links = None
    if keep:
        links = np.concatenate([s.links for s in scores], axis=3)[..., np.argsort(np.concatenate(tests))]
    return CvGlmnet(fit, measure, plan.gammas, np.isin(plan.gammas, gammas), cvm, cvsd, folds, links)


def _feasible(kind: str, measure: str, grouped: bool, size: float) -> tuple[str, bool]:
    """Return the measure and the grouping that R uses for folds of this size."""
    allowed = measures.glmnet_measures()[kind]
    if measure == "default" or (measure == "deviance" and "gaussian" in kind):
        measure = allowed[0]
    check_choice(f"type_measure for the {kind} family", measure, allowed)
    if measure == "auc" and size < 10:
        warn("Folds of under 10 rows are too small for AUC, so the measure is the deviance.", DataWarning)
        measure = "deviance"
    if kind == "cox" and measure == "deviance" and not grouped and size < 10:
        warn("Folds of under 10 rows have no useful partial likelihood, so grouped is True.", DataWarning)
        grouped = True
    if kind != "cox" and grouped and size < 3:
        warn("Folds have under 3 rows, so grouped is False.", DataWarning)
        grouped = False
    return measure, grouped


def _score_fold(fit: Glmnet, plan: _Plan, rows: Array) -> _Scores:
    data, kind = fit.data, fit.problem.settings.kind
    problem = Elastic(data.without(rows), fit.problem.settings, data.n - len(rows), rows)
    lams, coefs, *_ = problem.path()
    refits = problem.relaxed(lams, coefs).coefs if len(plan.gammas) > 1 else coefs
    design, outcome = data.frame.design.take(rows), data.whole.take(rows)
    by_row = not (plan.grouped or plan.measure in measures.RANKING or kind == "cox")
    family = Cox("breslow") if kind == "cox" else data.family  # R scores by Breslow's rule in any case
    losses, links = [], []
    for gamma in plan.gammas:
        mixed = coefs if gamma == 1 else blend(coefs, refits, gamma)
        if plan.by_lambda:
            mixed = paths.interpolate(lams, mixed, fit.lambda_)
        else:
            mixed = mixed.take(np.minimum(np.arange(len(fit.lambda_)), len(lams) - 1))
        eta = mixed.linear(design, outcome.offset)
        links += [eta] * plan.keep
        if by_row:
            losses.append(measures.row_losses(plan.measure, kind, family, outcome.y, eta))
        elif kind == "cox" and plan.measure == "deviance" and plan.grouped:
            losses.append(_added_deviance(fit, mixed, rows)[:, None] / outcome.weights.sum())
        else:
            losses.append(measures.score(plan.measure, kind, family, outcome, eta)[:, None])
    weights = outcome.weights if by_row else outcome.weights.sum(keepdims=True)
    return _Scores(np.array(losses), weights, np.array(links) if plan.keep else None)


def _added_deviance(fit: Glmnet, coefs: Coefs, rows: Array) -> Array:
    """Return what some rows add to Cox's deviance of all the others."""
    whole, others = fit.data.whole, np.delete(np.arange(fit.nobs), rows)
    eta, cox = coefs.linear(fit.data.frame.design, whole.offset), Cox("breslow")
    return 2 * (cox.evaluate(whole, eta)[0] - cox.evaluate(whole.take(others), eta[..., others])[0])


def _pool(scores: list[_Scores]) -> tuple[Array, Array]:
    """Return the weighted mean and its standard error, over the units on which the measure has a value."""
    losses = np.concatenate([score.losses for score in scores], axis=2)
    known = ~np.isnan(losses)
    weights, counts = known * np.concatenate([score.weights for score in scores]), known.sum(axis=2)
    if counts.min() < 2:
        raise DataError("The measure has a value in fewer than two folds. Use fewer folds, or another one.")
    losses, weights = np.where(known, losses, 0.0), weights / weights.sum(axis=2, keepdims=True)
    with np.errstate(all="ignore"):
        mean = (losses * weights).sum(axis=2)
        return mean, np.sqrt(((losses - mean[..., None]) ** 2 * weights).sum(axis=2) / (counts - 1))


class Choice(NamedTuple):
    """The best fit and the simplest within one standard error of it, among curves for each gamma."""

    gamma: Array
    cvm: Array
    cvsd: Array
    lambda_min: float
    lambda_1se: float
    gamma_min: float
    gamma_1se: float
    #: For "min" and "1se", the positions of lambda and of gamma.
    places: dict[str, tuple[int, int]]

    @classmethod
    def of(cls, lams: Array, gammas: Array, cvm: Array, cvsd: Array, maximize: bool) -> Choice:
        (i, g), (j, h) = best_blends(-cvm if maximize else cvm, cvsd)
        chosen = map(float, (lams[i], lams[j], gammas[g], gammas[h]))
        return cls(gammas, cvm, cvsd, *chosen, {"min": (i, g), "1se": (j, h)})  # type: ignore[call-arg,arg-type]


class CvGlmnet:
    """A cross-validated path, with the fields of R's object.

    Attributes
    ----------
    lambda_, cvm, cvsd, cvup, cvlo, nzero, foldid : ndarray
    lambda_min, lambda_1se : float
    index : dict
        The positions, from zero, of "min" and "1se".
    name : str
    glmnet_fit : Glmnet
    fit_preval : ndarray or None
        With `keep`, each row's linear predictor from the fit without it; with `relax`, a dict by gamma.
    relaxed : Choice or None
        With `relax`, the curves for each gamma and the choices among them.
    """

    def __init__(
        self,
        fit: Glmnet,
        measure: str,
        gammas: Array,
        tried: Array,
        cvm: Array,
        cvsd: Array,
        foldid: Array,
        links: Array | None,
    ) -> None:
        self.glmnet_fit, self.lambda_, self.foldid = fit, fit.lambda_, foldid
        self.name, maximize = measures.title(measure, fit.problem.settings.kind), measure in measures.RANKING
        self.cvm, self.cvsd, self.cvup, self.cvlo = cvm[-1], cvsd[-1], (cvm + cvsd)[-1], (cvm - cvsd)[-1]
        self.nzero = np.ceil(np.median(fit.dfmat, axis=0)).astype(int)
        self._choice = plain = Choice.of(fit.lambda_, gammas[-1:], cvm[-1:], cvsd[-1:], maximize)
        self.lambda_min, self.lambda_1se = plain.lambda_min, plain.lambda_1se
        self.index = {rule: place[0] for rule, place in plain.places.items()}
        self.relaxed, self.fit_preval = None, None
        if fit.relaxed is not None:
            self._choice = self.relaxed = Choice.of(fit.lambda_, gammas[tried], cvm[tried], cvsd[tried], maximize)
        if links is not None:
            kept = [paths.by_row(eta) for eta in links]
            self.fit_preval = dict(zip(gammas.tolist(), kept, strict=True)) if self.relaxed else kept[0]

    def _resolve(self, s: Any, gamma: Any) -> tuple[Any, Any]:
        """Return lambda and gamma as numbers. A named lambda brings its own gamma, unless one is given."""
        rule = "1se"
        if isinstance(s, str):
            rule = check_choice("s", s.replace("_", "."), ("lambda.1se", "lambda.min"))[-3:]
            s = getattr(self._choice, f"lambda_{rule}")
        if isinstance(gamma, str):
            rule = check_choice("gamma", gamma.replace("_", "."), ("gamma.1se", "gamma.min"))[-3:]
        return s, getattr(self._choice, f"gamma_{rule}") if gamma is None or isinstance(gamma, str) else gamma

    def coef(self, s: Any = "lambda.1se", *, gamma: Any = None, **options: Any) -> Any:
        """Return `Glmnet.coef` at "lambda.1se", "lambda.min" or any numbers."""
        s, gamma = self._resolve(s, gamma)
        return self.glmnet_fit.coef(s, gamma=gamma, **options)

    def predict(
        self, newx: Any = None, s: Any = "lambda.1se", type: str = "link", *, gamma: Any = None, **options: Any
    ) -> Any:
        """Return `Glmnet.predict` at "lambda.1se", "lambda.min" or any numbers."""
        s, gamma = self._resolve(s, gamma)
        return self.glmnet_fit.predict(newx, s, type, gamma=gamma, **options)

    def table(self) -> pd.DataFrame:
        """Return what R prints, unrounded."""
        choice = self._choice
        i, g = np.array(list(choice.places.values())).T
        table = {"Gamma": choice.gamma[g]} if self.relaxed else {}
        table |= {"Lambda": self.lambda_[i], "Index": i, "Measure": choice.cvm[g, i], "SE": choice.cvsd[g, i]}
        return pd.DataFrame(table | {"Nonzero": self.nzero[i]}, index=list(choice.places))

    def __repr__(self) -> str:
        return f"Measure: {self.name}\n\n{self.table().to_string(float_format='{:.4g}'.format)}"

    @strict
    def plot(self, sign_lambda: int = -1, *, ax: Axes | None = None) -> Axes:
        """Draw the error with its standard errors and the two choices; if relaxed, a line for each gamma."""
        ax, choice = axes(ax), self._choice
        x, x_label = plots.log_axis(self.lambda_, sign_lambda)
        marks = {f"lambda.{rule}": x[i] for rule, (i, _) in choice.places.items()}
        best = choice.places["min"][1]
        draw_scores(ax, x, choice.cvm[best], choice.cvsd[best], marks)
        if self.relaxed:
            keys = [ax.plot(x, cvm, color=colour(g + 1), linewidth=1)[0] for g, cvm in enumerate(choice.cvm)]
            ax.add_artist(ax.get_legend())
            legend(ax, keys, [f"{gamma:g}" for gamma in choice.gamma], "gamma", loc="upper center")
        ax.set(xlabel=x_label, ylabel=self.name)
        count_axis(ax, x, self.nzero, "Nonzero coefficients")
        return ax
