"""Poisson's and the binomial's mean and variance, with the variance multiplied by an estimated dispersion."""

from __future__ import annotations

from dataclasses import dataclass

from penreg.families.binomial import Binomial
from penreg.families.glm import GLM
from penreg.families.loglinear import Poisson


@dataclass(frozen=True)
class _Quasi(GLM):
    """A GLM that keeps its loss, frees its dispersion, and so is no longer the model of any distribution."""

    @property
    def free_scale(self) -> bool:
        return True

    @property
    def likelihood(self) -> None:
        return None


@dataclass(frozen=True)
class QuasiPoisson(_Quasi, Poisson):
    r"""Counts or amounts whose variance is proportional to their mean, with a log link: ``family="quasipoisson"``.

    .. math:: \ell(y, \eta) = e^\eta - y \eta, \qquad \operatorname{Var}(y) = \phi \mu

    At any lam the coefficients are Poisson's. Pearson's estimate of :math:`\phi` is a result's ``scale``, and enters
    the standard errors as in R's ``glm``. There is no likelihood, and so no AIC or BIC.

    References
    ----------
    Wedderburn, R. W. M. (1974). Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method.
    *Biometrika* 61, 439-447.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import anes96
    >>> voters = anes96.load_pandas().data
    >>> res = penreg.fit("TVnews ~ age + educ + selfLR", voters, family="quasipoisson")
    >>> res.selected, round(res.scale, 1)
    (['age'], 1.7)
    """

    name = "quasipoisson"


@dataclass(frozen=True)
class QuasiBinomial(_Quasi, Binomial):
    r"""Any proportions, with a logit link and an estimated dispersion: ``family="quasibinomial"``.

    .. math:: \ell(y, \eta) = \log(1 + e^\eta) - y \eta, \qquad \operatorname{Var}(y) = \phi \mu (1 - \mu)

    The response is a number from 0 to 1, which need not come from trials, or anything else that `Binomial` takes.
    At any lam the coefficients are the binomial's. Pearson's estimate of :math:`\phi` is a result's ``scale``, and
    enters the standard errors as in R's ``glm``. There is no likelihood, and so no AIC or BIC.

    References
    ----------
    Wedderburn, R. W. M. (1974). Quasi-likelihood functions, generalized linear models, and the Gauss-Newton method.
    *Biometrika* 61, 439-447.

    Examples
    --------
    >>> import penreg
    >>> from statsmodels.datasets import star98
    >>> districts = star98.load_pandas().data
    >>> res = penreg.fit("cbind(NABOVE, NBELOW) ~ LOWINC + PERHISP", districts, family="quasibinomial", lam=0)
    >>> round(res.scale)
    24
    """

    name = "quasibinomial"

    @property
    def title(self) -> str:
        return "quasibinomial (logit link)"
