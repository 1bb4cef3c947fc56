"""Rules for choosing lam: criteria to find the model, cross-validation to predict.

A rule works on anything `Tunable`: a regression in memory or on Dask, a signal, or a graph.
"""

from __future__ import annotations

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice
from penreg.selection.criteria import AIC, BIC, EBIC, GCV, GIC, HBIC, MBIC, AICc, Cp
from penreg.selection.cross_validation import CV
from penreg.selection.perturbation import AdaptiveSelection
from penreg.selection.plugin import Plugin
from penreg.selection.rule import Auto, Rule
from penreg.selection.validation import Validation

__all__ = [
    "AIC",
    "BIC",
    "CV",
    "EBIC",
    "GCV",
    "GIC",
    "HBIC",
    "MBIC",
    "AICc",
    "AdaptiveSelection",
    "Auto",
    "Cp",
    "Plugin",
    "Rule",
    "Validation",
]

BY_NAME: dict[str, Rule] = {
    "auto": Auto(),
    "aic": AIC(),
    "aicc": AICc(),
    "bic": BIC(),
    "ebic": EBIC(),
    "mbic": MBIC(),
    "hbic": HBIC(),
    "gic": GIC(),
    "cp": Cp(),
    "gcv": GCV(),
    "adaptive": AdaptiveSelection(),
    "plugin": Plugin(),
    "cv": CV(),
    "cv1se": CV(rule="1se"),
}

for _kind in (*map(type, BY_NAME.values()), Validation):
    explains_mistakes(_kind)


def as_rule(select: object) -> Rule:
    """Return a rule, or the one with default settings that a name stands for."""
    if isinstance(select, Rule):
        return select
    if isinstance(select, type):
        raise ArgumentError(f"select is the class {select.__name__}; call it, as in {select.__name__}().")
    return BY_NAME[check_choice("select", select, BY_NAME)]
