"""Losses and response distributions. Each works with every penalty.

A `Family` is a loss on the linear predictor. What else it can do, such as give a likelihood, predict classes or
give survival curves, it declares as a capability. To add a loss of your own, subclass `RowLoss`.
"""

from __future__ import annotations

from penreg.calls import explains_mistakes
from penreg.errors import ArgumentError, check_choice
from penreg.families.base import Family
from penreg.families.binomial import Binomial
from penreg.families.cox import Cox
from penreg.families.fine_gray import FineGray
from penreg.families.gaussian import Gaussian
from penreg.families.glm import GLM
from penreg.families.huber import Huber
from penreg.families.loglinear import Gamma, Poisson, Tweedie
from penreg.families.multinomial import Multinomial
from penreg.families.negative_binomial import NegativeBinomial
from penreg.families.ordinal import Ordinal
from penreg.families.outcome import Outcome
from penreg.families.quantile import Quantile
from penreg.families.quasi import QuasiBinomial, QuasiPoisson
from penreg.families.row_loss import RowLoss
from penreg.families.wrapped import Statsmodels, from_statsmodels

__all__ = [
    "GLM",
    "Binomial",
    "Cox",
    "Family",
    "FineGray",
    "Gamma",
    "Gaussian",
    "Huber",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Outcome",
    "Poisson",
    "Quantile",
    "QuasiBinomial",
    "QuasiPoisson",
    "RowLoss",
    "Statsmodels",
    "Tweedie",
    "as_family",
]

_NAMED: tuple[type[Family], ...] = (
    Gaussian,
    Binomial,
    Poisson,
    Gamma,
    NegativeBinomial,
    QuasiPoisson,
    QuasiBinomial,
    Huber,
    Tweedie,
    Multinomial,
    Ordinal,
    Cox,
    FineGray,
    Quantile,
)

#: The families that a string can name, in ``family=`` and in a saved file.
BY_NAME = {family.name: family for family in _NAMED}

for _kind in _NAMED:
    explains_mistakes(_kind)
explains_mistakes(Statsmodels)
explains_mistakes(Outcome)


@explains_mistakes
def as_family(family: object) -> Family:
    """Return the family that the argument ``family=`` of a model stands for.

    Parameters
    ----------
    family : str, Family or statsmodels.genmod.families.Family
        The names are "gaussian", "binomial", "poisson", "gamma", "negative_binomial", "tweedie",
        "quasipoisson", "quasibinomial", "huber", "quantile", "multinomial", "ordinal" and "cox". Each gives that
        family with its default parameters.

    Returns
    -------
    Family
        For a statsmodels family, penreg's own of the same distribution and link if there is one, and otherwise
        a `Statsmodels`.

    Examples
    --------
    >>> import statsmodels.api as sm
    >>> from penreg.families import as_family
    >>> as_family("tweedie")
    Tweedie(var_power=1.5)
    >>> as_family(sm.families.NegativeBinomial(alpha=0.5))
    NegativeBinomial(theta=2.0)
    """
    if isinstance(family, Family):
        return family
    if isinstance(family, type):
        raise ArgumentError(f"family is the class {family.__name__}; call it, as in {family.__name__}().")
    # Recognized by its attributes, so that statsmodels need not be imported.
    if hasattr(family, "link") and hasattr(family, "variance"):
        return from_statsmodels(family)
    name = check_choice("family", family, BY_NAME)
    return BY_NAME[name]()
