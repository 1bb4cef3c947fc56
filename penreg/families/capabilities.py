"""What a family may offer beyond its loss.

Each capability is a property of `Family` that is None where the family lacks it. So code that needs one asks for
it, as in ``if family.survival is not None``, and never for the family's class or name.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from penreg.arrays import Array
from penreg.families.links import BoundTerms
from penreg.families.outcome import Outcome
from penreg.families.risk_sets import RiskSets
from penreg.families.thresholds import RankedOutcome

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily


class Likelihood(Protocol):
    """The loss is minus a log-likelihood, up to a constant and a scale.

    Information criteria and model-based standard errors need this.
    """

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        """Return the log-likelihood of a perfect fit. That of any other fit is ``deviance / (2 scale)`` less."""


class WorkingLikelihood(Protocol):
    """The loss is minus the log of a density that nobody takes the errors to have.

    Information criteria can use it, and standard errors cannot.
    """

    def mean_loglike(self, mean_loss: float) -> float:
        """Return the mean log-likelihood of a fit with this mean loss, which for a quantile is the exact check loss."""


class ExponentialFamily(Protocol):
    """The model is a GLM: each row has a mean and a variance function, and statsmodels has the same family."""

    @property
    def normal(self) -> bool:
        """Whether the response is normal, under whichever link, and so may be any real number."""

    def variance(self, mean: Array) -> Array:
        """Return the response's variance at each mean, up to the dispersion."""

    def unit_deviance(self, y: Array, eta: Array) -> Array:
        """Return each row's deviance, before weighting."""

    def statsmodels(self) -> StatsmodelsFamily:
        """Return the same family and link as a statsmodels object."""


class Classifier(Protocol):
    """The response is a class, and the fitted means are probabilities."""

    @property
    def binary(self) -> bool:
        """Whether there are two classes, with one output for the second. Otherwise each class has a mean."""

    def predict(self, eta: Array) -> Array:
        """Return the position of the likeliest class, shape (batch, n), for `eta` of shape (batch, outputs, n)."""


class OrderedClasses(Protocol):
    """Thresholds cut one linear predictor into classes, and the loss is that at the best ones for its rows.

    So a fit's coefficients alone predict nothing. `Family.mean`, the classifier and the metrics take the linear
    predictor less each of the training rows' thresholds, with an output for each.
    """

    def ranked(self, outcome: Outcome) -> RankedOutcome:
        """Return the rows by class, which give the thresholds for any linear predictor."""

    def observed_terms(self, outcome: Outcome, eta: Array) -> BoundTerms:
        """Return each row's loss and derivatives, for `eta` of shape (..., thresholds, n)."""


class Survival(Protocol):
    """The response is a time that may be censored, and the linear predictor is a log relative hazard."""

    @property
    def ties(self) -> str:
        """The rule for tied events, "efron" or "breslow"."""

    @property
    def frequency_weights(self) -> bool:
        """Whether an event with a frequency weight counts as that many tied events."""

    @property
    def competing_risks(self) -> bool:
        """Whether other events can rule out the one that is modelled, whose hazard is then a subdistribution's."""

    def risk_sets(self, outcome: Outcome) -> RiskSets:
        """Return the rows at risk at each event time."""

    def baseline(self, outcome: Outcome, eta: Array) -> tuple[Array, Array, Array]:
        """Return the stratum, the time and the log of the baseline hazard's jump, at each event time."""

    def concordance(self, outcome: Outcome, eta: Array) -> Array:
        """Return Harrell's concordance of each row of `eta`, which has the shape (batch, n)."""


class CheckLoss(Protocol):
    """The loss is the check loss of a quantile, which may be smoothed by a normal kernel."""

    @property
    def tau(self) -> float:
        """The share of the responses that should lie below the fit."""

    @property
    def width(self) -> float:
        """The kernel's SD."""

    @property
    def is_exact(self) -> bool:
        """Whether that is zero, so that the loss has a kink."""


class FittedRows(Protocol):
    """The rows with one fit of them, from which a family estimates its extra parameters."""

    @property
    def df(self) -> float:
        """The fit's degrees of freedom, without the intercepts."""

    @property
    def leverage(self) -> float:
        """The share of a row's noise that the fit has absorbed, where that must be allowed for; as a rule, zero."""

    def in_memory(self) -> tuple[Outcome, Array]:
        """Return the rows and their linear predictor, or refuse if they are not all in memory."""

    def total(self, function: Callable[[Outcome, Array], Array]) -> Array:
        """Return ``function(outcome, eta)``, summed over the chunks in which the rows come."""


@dataclass(frozen=True)
class TwoClasses:
    """The classifier of a family whose `mean` is the probability of the second class."""

    mean: Callable[[Array], Array]

    binary = True

    def predict(self, eta: Array) -> Array:
        return (self.mean(eta[:, 0]) > 0.5).astype(int)


class ManyClasses:
    """The classifier of a family with an output for each class."""

    binary = False

    def predict(self, eta: Array) -> Array:
        return eta.argmax(axis=1)
