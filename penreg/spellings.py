"""Our spelling of the names that users bring from R, patsy, statsmodels and scikit-learn.

These tables serve error messages only. Names are compared without their case, dots, hyphens and underscores.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple


class Spelling(NamedTuple):
    """Other libraries' names for something, and what to write here.

    Attributes
    ----------
    theirs : str
        The names, separated by spaces.
    ours : str
        The option or value that does the job. The advice is given only where that is accepted. The name of a
        class stands for its constructor, and those of its subclasses.
    advice : str
        Needed only if there is more to say than `ours`.
    """

    theirs: str
    ours: str
    advice: str = ""


_STRENGTH = "The strength is lam=, and the mix is penalty=ElasticNet(l1_ratio=...)."
_NO_INTERCEPT = "To leave out the intercept, add - 1 to the formula."

#: Keywords of calls. Of the rows that list a name, the first whose option the call has is used.
OPTIONS = (
    # Only renamed
    Spelling("alpha L1_wt mix", "l1_ratio"),
    Spelling("l1_ratio L1_wt", "lambda_", "The mix of lasso and ridge is alpha=, as in R."),
    Spelling("nfolds n_splits foldid fold cv k", "folds"),
    Spelling("folds cv n_splits", "nfolds"),
    Spelling("newdata newx exog X data", "new"),
    Spelling("newdata new exog X", "newx"),
    Spelling("newdata new newx exog", "X"),
    Spelling("newoffset", "offset"),
    Spelling("newy y", "endog"),
    Spelling("nlambda n_alphas", "n_lam"),
    Spelling("lambda_min_ratio lambda_min eps", "lam_min_ratio"),
    Spelling("thresh eps", "tol"),
    Spelling("type_measure scoring", "metric"),
    Spelling("random_state rng", "seed"),
    Spelling("parallel ncores", "n_jobs"),
    Spelling("B R nboot n_repeats", "repeats"),
    Spelling("q quantile", "tau"),
    Spelling("alpha", "theta", "Use theta=, which is 1 / alpha."),
    Spelling("size init_theta", "theta"),
    Spelling("p power", "var_power"),
    Spelling("method", "ties"),
    Spelling("method distr", "link"),
    Spelling("failcode", "cause"),
    Spelling("t epsilon", "k"),
    Spelling("vcov cov", "cov_type"),
    Spelling("centers k K", "n_clusters"),
    Spelling("nstart n_init", "n_starts"),
    Spelling("weights", "sample_weight"),
    Spelling("sample_weight var_weights", "weights"),
    Spelling("normalize scale", "standardize"),
    Spelling("group", "groups"),
    Spelling("criterion", "select"),
    # Said in another way
    Spelling("alpha l1_ratio L1_wt", "penalty", _STRENGTH),
    Spelling("lambda lambdas alpha alphas s rho", "lam", "The strength is lam=."),
    Spelling("C", "lam", "The strength is lam=, which is 1 / (C * number of rows)."),
    Spelling("cv nfolds folds", "select", 'Use select="cv", or select=CV(folds=...).'),
    Spelling("foldid fold", "select", "Use select=CV(folds=...), with a label for each row."),
    Spelling("type_measure scoring", "select", "Use select=CV(metric=...)."),
    Spelling("seed random_state", "select", "Only folds are random: use select=CV(seed=...)."),
    Spelling("nlambda n_lam n_alphas lambda_min_ratio", "grid", "Use Model(...).path(n_lam=..., lam_min_ratio=...)."),
    Spelling("exposure", "family", "Add offset(log(exposure)) to the formula, or pass the logarithm as offset=."),
    Spelling("exposure", "offset", "An offset in the formula is read from the new rows; else pass its log as offset=."),
    Spelling("freq_weights", "weight_type", 'Use weights=..., weight_type="frequency".'),
    Spelling("subset", "data", 'Select the rows first, as in data.query("age > 50").'),
    Spelling("na_action", "missing", 'Use missing=, such as missing="drop".'),
    Spelling("tau q quantile", "family", "Use family=Quantile(tau=...), from penreg.families."),
    Spelling("theta init_theta", "family", "Use family=NegativeBinomial(theta=...), from penreg.families."),
    Spelling("ties", "family", "Use family=Cox(ties=...), from penreg.families."),
    Spelling("link", "family", "Pass a statsmodels family with that link as family=, or Ordinal(link=...)."),
    Spelling("lower_limits upper_limits positive", "bounds", "Use bounds=(lower, upper), in which None is no bound."),
    Spelling("group_multiplier pen_weight", "penalty_factor"),
    Spelling("exclude", "penalty_factor", "Subtract the term in the formula, as in y ~ . - x."),
    Spelling("intercept fit_intercept", "formula", _NO_INTERCEPT),
    Spelling("random re_formula vc_formula rnd", "formula", "Write random effects in the formula, as in (1 + x | g)."),
    Spelling("strata", "formula", "Add strata(g) to the formula."),
    Spelling("contrasts", "formula", "Write contrasts in the formula, as in C(g, Sum)."),
    Spelling("id clusters cov_kwds", "cluster", "Name the column of clusters by cluster=."),
    Spelling("cov_type robust", "select", "Standard errors come after the fit: res.inference(cov_type=...)."),
    Spelling("cluster groups cov_kwds", "cov_type", "Give cluster= to the fit, and its errors are clustered."),
    Spelling("type linear", "which", 'Use which=: "mean" is R\'s "response", and "linear" is its "link".'),
    Spelling("type", "kind"),
    Spelling("re_form", "random", "Use random=False to predict without the random effects."),
    Spelling("allow_new_levels handle_unknown", "unseen"),
    Spelling("interval", "unseen", "Prediction intervals come from predict_interval()."),
    Spelling("se_fit", "unseen", "For standard errors, use inference().effect() or inference().contrast()."),
    Spelling("s lambda lam", "unseen", "A fit has one lam. For another, use res.path.at(lam)."),
    Spelling("level conf_level", "alpha", "Use alpha=, which is 1 - level."),
    # Given to the wrong call
    Spelling("alpha lambda lam C", "Penalty", "A penalty holds no strength. Pass lam= to fit."),
    Spelling("link", "Family", "For another link, pass a statsmodels family, such as sm.families.Binomial(link=...)."),
    Spelling("lam lambda select cv nfolds foldid", "Model", "Pass lam= or select=CV(folds=...) to the model's fit()."),
    Spelling("exposure", "relax", "Add offset(log(exposure)) to the formula."),
)

#: Values of options such as ``family=``, ``penalty=``, ``select=`` and ``which=``.
VALUES = (
    Spelling("normal ols lm linear", "gaussian"),
    Spelling("logistic logit bernoulli binary lrm", "binomial"),
    Spelling("probit cloglog", "binomial", "Pass a statsmodels family: sm.families.Binomial(link=...)."),
    Spelling("nb nb2 negbin negbinom nbinom nbinom2 glm.nb negativebinomial", "negative_binomial"),
    Spelling("polr clm ocat orm cumulative ordered ologit", "ordinal"),
    Spelling("multinom mnlogit softmax", "multinomial"),
    Spelling("coxph cox.ph cph phreg survival", "cox"),
    Spelling("crr cmprsk", "fine_gray"),
    Spelling("rq quantreg median lad", "quantile", "Use 'quantile' for the median, or Quantile(tau=...)."),
    Spelling("rlm robust scat", "huber"),
    Spelling("tw", "tweedie"),
    Spelling("inverse.gaussian", "gamma", "Pass statsmodels' family: sm.families.InverseGaussian()."),
    Spelling("l1", "lasso"),
    Spelling("l2", "ridge"),
    Spelling("enet elasticnet glmnet", "elastic_net"),
    Spelling("grLasso gglasso", "group_lasso"),
    Spelling("grMCP", "group_mcp"),
    Spelling("grSCAD", "group_scad"),
    Spelling("cMCP", "composite_mcp"),
    Spelling("gel", "group_exponential"),
    Spelling("gBridge", "group_bridge"),
    Spelling("sgl", "sparse_group_lasso"),
    Spelling("glinternet hierNet", "strong_heredity"),
    Spelling("gflasso", "fused_levels"),
    Spelling("none", "lasso", "For a fit with no penalty, pass lam=0."),
    Spelling("lambda.min min", "cv"),
    Spelling("lambda.1se 1se", "cv1se"),
    Spelling("GCV.Cp", "gcv"),
    Spelling("REML ML", "auto", "The default, 'auto', estimates smoothness and variances by marginal likelihood."),
    Spelling("response risk prob probs proba", "mean"),
    Spelling("link lp", "linear"),
    Spelling("na.omit na.exclude", "drop"),
    Spelling("na.fail", "raise"),
    Spelling("boot", "bootstrap"),
    Spelling("crossvalidation", "cv"),
)

#: Functions of formulas, with what to write in their place.
FUNCTIONS = {
    "rcs": "For a restricted cubic spline with k knots write ns(x, df=k - 1), or s(x) to estimate its smoothness.",
    "nsk": "Write ns(x, df=3) for a natural spline.",
    "pspline ps pb lo loess qss fp smooth.spline": "Write s(x) for a smooth whose smoothness is estimated.",
    "t2": "Write te(x, z) for a smooth surface.",
    "lsp lspline": "For a linear spline write bs(x, knots=[...], degree=1).",
    "pol": "Write poly(x, 2), or poly(x, 2, raw=True) for plain powers.",
    "frailty frailty.gaussian frailty.gamma frailty.t re random": "Write (1 | g) for a Gaussian random intercept.",
    "strat": "Write strata(g).",
    "catg as.character": "Write C(x) for a factor.",
    "scored": "Write ordered(x) for an ordered factor.",
    "asis": "Write the variable by itself, or I(...) for arithmetic.",
    "interaction": "Write a:b for the combinations of two factors.",
    "ridge": 'Write the variables as terms, and pass penalty={"x": "ridge"}.',
    "tt": "For an effect that changes with time, split the rows into episodes and write Surv(start, stop, event).",
    "exposure": "Write offset(log(t)).",
    "cut2 qcut": "Write cut(x, quantile(x, c(0, 0.25, 0.5, 0.75, 1)), include.lowest=TRUE).",
    "Hist Crisk": "Write Surv(time, status), and pass family=FineGray(cause=...).",
}


def option_advice(name: str, known: Collection[str]) -> str:
    """Return a sentence on what replaces a keyword in a call with the `known` options, or an empty string."""
    spelling = _find(name, OPTIONS, known)
    if spelling is None:
        return ""
    return " " + (spelling.advice or f"Use {spelling.ours}=.")


def value_advice(value: object, choices: Collection[str]) -> str:
    """Return a sentence on which of the `choices` stands for a value, or an empty string."""
    spelling = _find(str(value), VALUES, choices)
    if spelling is None:
        return ""
    return " " + (spelling.advice or f"Here it is called {spelling.ours!r}.")


def function_advice(name: str) -> str:
    """Return a sentence on what replaces a function in a formula, or an empty string."""
    return next((f" {advice}" for theirs, advice in FUNCTIONS.items() if _is_among(name, theirs)), "")


def _find(name: str, spellings: Iterable[Spelling], accepted: Collection[str]) -> Spelling | None:
    matches = (spelling for spelling in spellings if spelling.ours in accepted and _is_among(name, spelling.theirs))
    return next(matches, None)


def _is_among(name: str, names: str) -> bool:
    return _plain(name) in _plain(names).split()


def _plain(text: str) -> str:
    return re.sub(r"[._-]", "", text).casefold()
