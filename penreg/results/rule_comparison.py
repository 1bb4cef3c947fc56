"""What each of several rules would choose from one path."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import pandas as pd

from penreg.dask import DaskModelData
from penreg.errors import ArgumentError
from penreg.results.fitting import fit_at
from penreg.results.regression import Regression
from penreg.results.solved_fit import SolvedFit
from penreg.selection import BY_NAME, CV, Rule

#: One rule, several, or labels mapped to them.
Rules = Rule | str | Iterable[Rule | str] | Mapping[Any, Rule | str]

# The rules that need only a deviance.
_WITHOUT_LIKELIHOOD = ("auto", "cp", "gcv", "adaptive", "cv", "cv1se")


def compare_rules(
    regression: Regression, rules: Rules | None, select: Callable[[Rule | str], SolvedFit]
) -> pd.DataFrame:
    """Return the table of `Path.compare`. `select` applies one rule to the path."""
    default_cv = None
    labels = []
    rows = []
    for label, rule in _labelled_rules(_default_rules(regression) if rules is None else rules):
        if isinstance(rule, str) and rule in ("cv", "cv1se"):
            # These two share their folds' fits.
            if default_cv is None:
                n_folds = min(CV().folds, regression.dataset.sample.tally.nobs)
                default_cv = select(CV(n_folds))
            fit = default_cv if rule == "cv" else _at_one_se(default_cv)
        else:
            fit = select(rule)
        labels.append(fit.selection.description if label is None and fit.selection else label)
        rows.append(_describe(fit))
    return pd.DataFrame(rows, pd.Index(labels, name="rule", dtype=object))


def _describe(fit: SolvedFit) -> dict[str, object]:
    selected = fit.selected
    return {
        "lam": fit.lam,
        "df": fit.statistics.df_model,
        "rsquared": fit.statistics.rsquared,
        "terms": len(selected),
        "selected": selected,
    }


def _default_rules(regression: Regression) -> list[str]:
    """Return the names of all rules that apply to a regression."""
    has_criteria = regression.family.likelihood or regression.family.working_likelihood
    names = list(BY_NAME if has_criteria else _WITHOUT_LIKELIHOOD)
    # The plug-in rule does not choose from this path: its lam is on the scale of its own loadings.
    names = [name for name in names if name != "plugin"]
    can_perturb = regression.family.has_intercept and not (isinstance(regression.dataset, DaskModelData))
    return [name for name in names if can_perturb or name != "adaptive"]


def _labelled_rules(rules: Any) -> list[tuple[Hashable, Rule | str]]:
    """Return each rule with its label, or with None if it is to describe itself."""
    if isinstance(rules, str | Rule):
        rules = [rules]
    labelled = []
    if isinstance(rules, Mapping):
        labelled = list(rules.items())
    elif pd.api.types.is_list_like(rules):
        labelled = [(rule if isinstance(rule, str) else None, rule) for rule in rules]
    if not labelled:
        raise ArgumentError("rules must list rules or their names, as in ['bic', 'cv'], or map labels to them.")
    return labelled


def _at_one_se(fit: SolvedFit) -> SolvedFit:
    """Return the fit that the one-SE rule would have chosen from a cross-validation."""
    assert fit.path is not None and fit.selection is not None and fit.selection.lam_1se is not None
    return fit_at(fit.path, fit.selection.lam_1se, relax=False)
