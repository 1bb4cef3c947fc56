"""What a loss tells the solver. A family sees the linear predictor, never the design."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from penreg.arrays import Array
from penreg.families.capabilities import (
    CheckLoss,
    Classifier,
    ExponentialFamily,
    FittedRows,
    Likelihood,
    OrderedClasses,
    Survival,
    WorkingLikelihood,
)
from penreg.families.outcome import Outcome, ResponseLike

#: Stands in for a mean of zero, so that its link is finite and the solver has somewhere to start.
MIN_MEAN = 1e-10
#: Near the smallest double. It keeps a Pearson residual finite where the fitted variance underflows.
MIN_VARIANCE = 1e-300


class Curvature:
    """The Hessian of a loss in the linear predictor.

    This class is a diagonal Hessian, in which each row and output stands alone. A subclass may subtract entries
    that join the outputs of a row (`between`), or a term that joins rows (`across_rows`).

    Parameters
    ----------
    diagonal : ndarray of shape (outputs, n)
    """

    #: Whether the Hessian has the term that `across_rows` describes.
    joins_rows = False

    def __init__(self, diagonal: Array) -> None:
        self.diagonal = diagonal

    def between(self, first: int, second: int) -> Array | None:
        """Return minus the entries that join two outputs, with shape (n,); None if they are zero."""
        return None

    def across_rows(self, vectors: Array) -> Array:
        """Return ``vectors @ L.T``, where the Hessian is the diagonal less ``L.T @ L``. Only if `joins_rows`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Family(ABC):
    r"""A loss on the linear predictor, and the base class of all families.

    With the linear predictor :math:`\eta = \beta_0 + X \beta + \text{offset}` and weights :math:`w`, a model
    minimizes

    .. math:: \frac{L(\eta)}{\sum_i w_i} + \text{penalty}(\beta).

    The family supplies :math:`L`, which is half the deviance at a dispersion of one, and its first two derivatives.
    Everything beyond that is a capability, which is None where a family lacks it: `likelihood`, `glm`,
    `classifier` and `survival`.

    A family is a frozen dataclass whose fields are its parameters. A loss that is a sum over rows is easier to
    write as a `RowLoss`.

    Attributes
    ----------
    name : str
        How messages and saved files name the family.
    ratio_name : str or None
        What the exponential of a coefficient is called, if it has a meaning.
    default_metric : str
        What cross-validation scores, unless it is told otherwise.
    plotted_residuals : str
        The kind of residuals that a plot shows, unless it is told otherwise.
    multi_response : bool
        Whether the response may have several columns, each with an output of its own.
    has_intercept : bool
        False if adding one number to every row's linear predictor leaves the loss unchanged.
    symmetric : bool
        Whether adding one number to all outputs of a row leaves the loss unchanged.
    quadratic : bool
        Whether the loss is weighted least squares, which the solver can minimize from cross products.
    max_eta_range : float
        A default path ends once two linear predictors differ by this much, as the loss would soon overflow.
    allows_single : bool
        Whether `evaluate` stays accurate in single precision.

    Examples
    --------
    >>> from penreg.families import Binomial, Cox
    >>> Binomial().classifier.binary
    True
    >>> Binomial().survival is None, Cox().survival is None
    (True, False)
    """

    # How reports present the family.
    name: ClassVar[str]
    ratio_name: ClassVar[str | None] = None
    default_metric: ClassVar[str] = "deviance"
    plotted_residuals: ClassVar[str] = "pearson"

    # The form of the loss, which the solver relies on.
    multi_response: ClassVar[bool] = False
    has_intercept: ClassVar[bool] = True
    symmetric: ClassVar[bool] = False
    quadratic: ClassVar[bool] = False
    max_eta_range: ClassVar[float] = np.inf
    allows_single: ClassVar[bool] = False

    @property
    def title(self) -> str:
        """How a summary names the family."""
        return self.name

    @property
    def predicts(self) -> str:
        """How a label names what is predicted of a numeric response."""
        return "mean"

    @property
    def free_scale(self) -> bool:
        """Whether the dispersion is estimated, rather than fixed at one."""
        return False

    @property
    def robust_dispersion(self) -> float | None:
        """The dispersion, if the family has its own estimate, since outliers would inflate Pearson's."""
        return None

    @property
    def identity_link(self) -> bool:
        """Whether the linear predictor is itself the prediction of the response."""
        return False

    @property
    def of_residuals(self) -> bool:
        """Whether the loss depends on ``y - eta`` alone, and grows without bound on either side."""
        return self.quadratic

    @property
    def huber_threshold(self) -> float | None:
        """The size of a residual at which the loss turns from half its square into a straight line, if it does."""
        return None

    @property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value that a numeric response can approach."""
        return (0.0, 1.0) if self.classifier else (-np.inf, np.inf)

    @property
    def depends_on_weight_type(self) -> bool:
        """Whether the loss itself changes if a weight stands for several rows."""
        return False

    @property
    def likelihood(self) -> Likelihood | None:
        """The likelihood behind the loss, if there is one."""
        return None

    @property
    def working_likelihood(self) -> WorkingLikelihood | None:
        """What AIC and BIC use in place of a likelihood, if anything."""
        return None

    @property
    def glm(self) -> ExponentialFamily | None:
        """The variance function and the twin in statsmodels, if the model is a GLM."""
        return None

    @property
    def classifier(self) -> Classifier | None:
        """How to predict classes, if the response is one."""
        return None

    @property
    def survival(self) -> Survival | None:
        """The risk sets and the baseline hazard, if the response is a time to an event."""
        return None

    @property
    def quantile(self) -> CheckLoss | None:
        """The level and the smoothing, if the model predicts a quantile of the response."""
        return None

    @property
    def ordered(self) -> OrderedClasses | None:
        """How to find the thresholds, if the response is one of some ordered classes."""
        return None

    @property
    def multiclass(self) -> bool:
        """Whether the response is a class, and each class has an output of its own."""
        classifier = self.classifier
        return classifier is not None and not classifier.binary and self.ordered is None

    @property
    def extra_params(self) -> dict[str, float]:
        """The positive, unpenalized parameters that `reestimated` learns beside the coefficients, by name."""
        return {}

    @property
    def n_likelihood_params(self) -> int:
        """How many of the `extra_params` AIC and BIC count: those of a likelihood, and none that only tune a loss."""
        return 0 if self.likelihood is None else len(self.extra_params)

    def statsmodels_norm(self) -> Any:
        """Build the same loss for statsmodels' RLM, which a result's ``refit()`` then uses.

        Returns
        -------
        statsmodels.robust.norms.RobustNorm or None
            None, unless the family is an M-estimator whose scale is the MAD of its residuals.
        """
        return None

    def with_extra_params(self, values: dict[str, Any]) -> Self:
        """Set the `extra_params`, which are still to be estimated.

        Parameters
        ----------
        values : dict
            A value for each, by name.

        Returns
        -------
        Family
            By default, a copy whose fields of those names have the values.
        """
        return replace(self, **values)

    def reestimated_from(self, fitted: FittedRows) -> Self:
        """Estimate the `extra_params` at a fit, wherever its rows are kept.

        Override this in place of `reestimated` if sums over the rows will do, and the family then works on Dask.

        Parameters
        ----------
        fitted : FittedRows
            Gives the rows, or sums over them, and the fit's leverage.

        Returns
        -------
        Family
            By default that of `reestimated`, with any residuals on the response's scale widened for the leverage.
        """
        outcome, eta = fitted.in_memory()
        if fitted.leverage and self.identity_link:
            eta = outcome.y - (outcome.y - eta) / np.sqrt(1 - fitted.leverage)
        return self.reestimated(outcome, eta)

    def reestimated(self, outcome: Outcome, eta: Array) -> Self:
        """Estimate the `extra_params` at a fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (outputs, n)
            The linear predictor, with the offset.

        Returns
        -------
        Family
            A family of the same class, with the new estimates.
        """
        return self

    @abstractmethod
    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        """Check a response, and put it in the form that the loss works on.

        Parameters
        ----------
        response : ResponseLike
            The left side of the formula, with its `name`, `kind`, `values` and `labels`.
        weights : ndarray of shape (n,)
            The user's weights.
        labels : tuple, optional
            The classes of an earlier fit, by which new rows must be coded.

        Returns
        -------
        Outcome
            The rows, as the other methods take them.
        """

    def check_informative(self, outcome: Outcome, name: str) -> None:  # noqa: B027
        """Raise a `DataError` if even the model without predictors has no finite fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        name : str
            The response's name, for the message.
        """

    def count_outputs(self, labels: tuple[Any, ...]) -> int:
        """Count the linear predictors of a row.

        Parameters
        ----------
        labels : tuple
            The classes, or the names of several responses; empty for one numeric response.

        Returns
        -------
        int
            One, unless each label has an output of its own.
        """
        if labels and (self.multi_response or self.multiclass):
            return len(labels)
        return 1

    @abstractmethod
    def start(self, outcome: Outcome) -> Array:
        """Guess the intercepts of the model without predictors.

        Parameters
        ----------
        outcome : Outcome
            The rows.

        Returns
        -------
        ndarray of shape (outputs,)
            Where the solver starts.
        """

    @abstractmethod
    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        """Compute the loss and its gradient, for a batch of fits at once.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (batch, outputs, n)
            The linear predictors, with the offset. They may be overwritten.

        Returns
        -------
        losses : ndarray of shape (batch,)
            Half the weighted deviance of each fit.
        gradients : ndarray of shape (batch, outputs, n)
            Its derivative in each entry of `eta`.
        """

    @abstractmethod
    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        """Compute the Hessian of the loss in the linear predictor, at one fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (outputs, n)
            The linear predictor, with the offset.

        Returns
        -------
        Curvature
            The Hessian, made positive semidefinite where it is not.
        """

    def true_curvature(self, outcome: Outcome, eta: Array) -> Array:
        """Find the loss's second derivative by row, where `curvature` may have been raised for the solver's sake.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (outputs, n)
            One linear predictor.

        Returns
        -------
        ndarray of shape (outputs, n)
            By default the diagonal of `curvature`.
        """
        return self.curvature(outcome, eta).diagonal

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """Apply the inverse of the link.

        Parameters
        ----------
        eta : ndarray of shape (..., outputs, n)
            Linear predictors.

        Returns
        -------
        ndarray
            The fitted means, in the same shape: probabilities for classes, and relative hazards for survival.
        """

    @abstractmethod
    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        """Compute the residuals of one fit.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (outputs, n)
            The linear predictor, with the offset.
        kind : str
            Such as "pearson" or "deviance". Every family has "default", which is a result's ``resid``.

        Returns
        -------
        ndarray of shape (outputs, n)
            The residuals.
        """

    def counted_rows(self, outcome: Outcome) -> Array | float:
        """Tell which rows count toward the sample size of an information criterion.

        Parameters
        ----------
        outcome : Outcome
            The rows.

        Returns
        -------
        ndarray of shape (n,) or float
            One for a row that counts, and zero for another.
        """
        return 1.0

    def classes(self, outcome: Outcome) -> Array | None:
        """Find the class of each row, by which folds are stratified.

        Parameters
        ----------
        outcome : Outcome
            The rows.

        Returns
        -------
        ndarray of shape (n,) or None
            None unless the rows fall into classes that a model could separate.
        """
        return None
