"""Cox's proportional hazards model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import xlogy

from penreg.arrays import Array, kernel_ready
from penreg.errors import DataError, check_choice
from penreg.families.base import Curvature, Family
from penreg.families.capabilities import Likelihood, Survival
from penreg.families.outcome import Outcome, ResponseLike, listed, require
from penreg.families.risk_sets import AT_RISK, FAILING, RiskSets, concordance
from penreg.families.ties import with_exact_ties
from penreg.kernels import risk


class _RiskSetCurvature(Curvature):
    """The Hessian of the partial likelihood: the rows' expected events on the diagonal, less a sum of squares.

    Along a vector, let R and F be its sums over the rows at risk and the rows that fail at one time, weighted by
    their hazards. Each term of that time subtracts ``mass * ((R - fraction * F) / denominator)^2``. Together they
    subtract ``a R^2 - 2 b R F + c F^2``. Completing the square leaves two squares for a time, however many
    events are tied at it: ``a (R - F b / a)^2 + (c - b^2 / a) F^2``.
    """

    joins_rows = True

    def __init__(self, sets: RiskSets, hazards: Array) -> None:
        denominators = sets.denominators(hazards)
        super().__init__(sets.weights * np.maximum(sets.expected(hazards, denominators), 0))
        self._sets = sets
        self._weighted_hazards = sets.weights * hazards[0]

        # Each time's denominators are measured against their largest, so that their squares cannot underflow.
        largest = np.maximum.reduceat(denominators[0], sets.first_terms)
        terms = sets.mass * (largest[sets.time_of_term] / denominators[0]) ** 2
        a = sets.by_time(terms)
        b = sets.by_time(terms * sets.fraction)
        c = sets.by_time(terms * sets.fraction**2)

        self._failing_share = b / a
        self._first_root = np.sqrt(a) / largest
        # The second square is zero at a time with one term.
        self._tied_times = np.flatnonzero(c > 0)
        second_root = np.sqrt(np.maximum(c - b * self._failing_share, 0)) / largest
        self._second_root = second_root[self._tied_times]

    def across_rows(self, vectors: Array) -> Array:
        sums = risk.risk_sums(self._sets.index, kernel_ready(vectors, vectors.dtype.type), self._weighted_hazards)
        if self._sets.untied:
            return np.multiply(sums[:, AT_RISK], self._first_root, dtype=float).astype(vectors.dtype, copy=False)
        first = (sums[:, AT_RISK] - self._failing_share * sums[:, FAILING]) * self._first_root
        second = sums[:, FAILING, self._tied_times] * self._second_root
        return np.hstack([first, second], dtype=vectors.dtype, casting="same_kind")


@dataclass(frozen=True)
class ProportionalHazards(Family):
    """A partial likelihood over risk sets: what Cox's model shares with Fine and Gray's.

    A subclass reads the response, and has the `ties` and `frequency_weights` of a `Survival`.
    """

    #: Whether other events can rule out the one that is modelled.
    competing_risks: ClassVar[bool] = False

    plotted_residuals = "martingale"
    has_intercept = False
    allows_single = True
    # The Hessian squares ratios of hazards, and exp(2 * 200) is still well within the range of a double.
    max_eta_range = 200.0

    if TYPE_CHECKING:  # Cox has these as fields

        @property
        def ties(self) -> str: ...
        @property
        def frequency_weights(self) -> bool: ...

    @property
    def likelihood(self) -> Likelihood:
        return self

    @property
    def survival(self) -> Survival:
        return self

    def risk_sets(self, outcome: Outcome) -> RiskSets:
        """Find the rows at risk at each event time.

        Parameters
        ----------
        outcome : Outcome
            The rows.

        Returns
        -------
        RiskSets
            The risk sets, which are found only once for an outcome.
        """
        if self not in outcome.memo:
            outcome.memo[self] = RiskSets(outcome, efron=self.ties == "efron", frequency_weights=self.frequency_weights)
        return outcome.memo[self]

    def start(self, outcome: Outcome) -> Array:
        return np.zeros(1)

    def evaluate(self, outcome: Outcome, eta: Array) -> tuple[Array, Array]:
        sets = self.risk_sets(outcome)
        log_hazards = _less_maximum(eta[:, 0])
        hazards = np.exp(log_hazards)
        denominators = sets.denominators(hazards)
        losses = np.log(denominators) @ sets.mass - log_hazards @ sets.event_weights - sets.saturated_loss

        # The gradient is minus the weighted martingale residual: expected events less observed ones.
        gradients = sets.expected(hazards, denominators)
        gradients *= sets.weights
        gradients -= sets.event_weights
        # If all hazards of a risk set underflow, the loss would be minus infinity. The solver must reject that step.
        return np.where(np.isfinite(losses), losses, np.inf), gradients[:, None]

    def curvature(self, outcome: Outcome, eta: Array) -> Curvature:
        return _RiskSetCurvature(self.risk_sets(outcome), np.exp(_less_maximum(eta)))

    def mean(self, eta: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(eta)

    def saturated_loglike(self, outcome: Outcome, scale: float) -> float:
        """Compute the log partial likelihood if each failure is certain.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        scale : float
            Not used, as the family has no dispersion.

        Returns
        -------
        float
            The log-likelihood. That of any other fit is half its deviance less.
        """
        sets = self.risk_sets(outcome)
        # Dividing the weights among imputed tables has shifted every logarithm.
        return -sets.saturated_loss - float(sets.deaths.sum() * np.log(outcome.n_imputations))

    def residuals(self, outcome: Outcome, eta: Array, kind: str) -> Array:
        check_choice("kind", kind, ("default", "martingale", "deviance"))
        sets = self.risk_sets(outcome)
        hazards = np.exp(_less_maximum(eta))
        expected = sets.expected(hazards, sets.denominators(hazards))
        martingale = outcome.y - expected
        if kind == "deviance":
            deviances = -2 * (martingale + xlogy(outcome.y, expected))
            return np.sign(martingale) * np.sqrt(np.maximum(deviances, 0))
        return martingale

    def baseline(self, outcome: Outcome, eta: Array) -> tuple[Array, Array, Array]:
        """Estimate the baseline hazard, which is that of a linear predictor of zero.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (1, n)
            The linear predictor, with the offset.

        Returns
        -------
        strata, times, log_jumps : ndarray
            For each event time of each stratum, the log of the cumulative hazard's jump.
        """
        sets = self.risk_sets(outcome)
        denominators = sets.denominators(np.exp(_less_maximum(eta)))[0]
        jumps = sets.by_time(sets.mass / denominators)
        if outcome.imputation is None:
            return sets.strata, sets.times, np.log(jumps) - eta.max()
        # Imputed tables have a hazard each, and the model's is their mean.
        by_table = np.column_stack([sets.strata // outcome.n_imputations, sets.times])
        distinct, positions = np.unique(by_table, axis=0, return_inverse=True)
        mean_jumps = np.bincount(positions.ravel(), jumps) / outcome.n_imputations
        return distinct[:, 0].astype(np.int64), distinct[:, 1], np.log(mean_jumps) - eta.max()

    def concordance(self, outcome: Outcome, eta: Array) -> Array:
        """Compute Harrell's concordance, within strata; with competing risks, Wolbers's.

        Parameters
        ----------
        outcome : Outcome
            The rows.
        eta : ndarray of shape (batch, n)
            Linear predictors, or any other risk scores.

        Returns
        -------
        ndarray of shape (batch,)
            The weighted share of comparable pairs in which the row that fails first has the higher score.
        """
        return concordance(outcome, eta)

    def counted_rows(self, outcome: Outcome) -> Array:
        # Only events count: cutting follow-up into episodes adds rows, and no information.
        return outcome.y[0]

    def classes(self, outcome: Outcome) -> Array | None:
        return outcome.y[0].astype(np.intp)


@dataclass(frozen=True)
class Cox(ProportionalHazards):
    r"""Cox's proportional hazards model: ``family="cox"``.

    The response is ``Surv(time, event)`` or ``Surv(start, stop, event)``, and the loss is minus the log partial
    likelihood. Without weights, if the :math:`d_t` rows :math:`D_t` fail at time :math:`t` among the rows
    :math:`R_t` at risk, Efron's rule gives

    .. math::

        L(\eta) = \sum_t \left[ \sum_{k=0}^{d_t - 1} \log \left( \sum_{i \in R_t} e^{\eta_i}
        - \frac{k}{d_t} \sum_{i \in D_t} e^{\eta_i} \right) - \sum_{i \in D_t} \eta_i \right].

    Breslow's rule has zero in place of :math:`k / d_t`. Times that differ only by rounding are tied, as in R's
    ``coxph``. The model has no intercept, and ``strata()`` in the formula gives each stratum its own risk sets.

    Parameters
    ----------
    ties : {"efron", "breslow"}, default "efron"
        The rule for events at the same time.
    frequency_weights : bool, default True
        Whether, under Efron's rule, an event with a frequency weight counts as that many tied events. Otherwise,
        and under sampling weights, tied events share their mean weight, as in R's survival package.

    References
    ----------
    Cox, D. R. (1972). Regression models and life-tables. *Journal of the Royal Statistical Society B* 34, 187-220.

    Breslow, N. (1974). Covariance analysis of censored survival data. *Biometrics* 30, 89-99.

    Efron, B. (1977). The efficiency of Cox's likelihood function for censored data. *Journal of the American
    Statistical Association* 72, 557-565.

    Examples
    --------
    >>> import penreg
    >>> from penreg.families import Cox
    >>> from statsmodels.datasets import heart
    >>> patients = heart.load_pandas().data
    >>> res = penreg.fit("Surv(survival, censors) ~ age", patients, family=Cox(ties="breslow"), lam=0.01)
    >>> print(res.params.round(3).to_dict())
    {'age': 0.051}
    >>> print(round(res.concordance, 2))
    0.61
    """

    ties: str = "efron"
    frequency_weights: bool = True

    name = "cox"
    ratio_name = "hazard ratio"

    def __post_init__(self) -> None:
        check_choice("ties", self.ties, ("efron", "breslow"))

    @property
    def title(self) -> str:
        return f"Cox ({self.ties.capitalize()} ties)"

    @property
    def depends_on_weight_type(self) -> bool:
        return self.ties == "efron"  # the weights then decide how many events are tied

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        if response.kind not in ("surv", "cbind") or response.values.shape[1] not in (2, 3):
            raise DataError(f"The Cox family needs Surv(time, event) or Surv(start, stop, event), not {response.name}.")
        columns = np.ascontiguousarray(response.values.T)
        times = with_exact_ties(columns[:-1])
        start = times[0] if len(times) == 2 else None
        stop = times[-1]
        event = columns[-1]

        name = response.name
        _check_one_cause(response)
        if start is None:
            require(stop >= 0, stop, f"The time of {name}", "must be zero or positive")
        else:
            require(stop > start, stop, f"The stop time of {name}", "must be after the start, beyond rounding")
        return Outcome(event[None, :], weights, start=start, stop=stop)

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if not outcome.y.any():
            raise DataError(f"{name} has no events among the rows used: every time is censored.")


def _check_one_cause(response: ResponseLike) -> None:
    """Refuse states other than censoring and one event."""
    codes = response.values[:, -1]
    labels, origin = response.states
    if len(labels) <= 2 and np.isin(codes, (0, 1)).all():
        return
    states = labels or [int(state) if state.is_integer() else state for state in np.unique(codes + origin)]
    raise DataError(
        f"The event of {response.name} must be 0 or 1, False/True, or 1/2 in Surv(); got {listed(states)}. For the "
        f"hazard of one state, with the others as censoring, say which, as in Surv(time, status == {states[-1]!r}). "
        f"For its incidence among competing risks, use family=FineGray(cause={states[-1]!r})."
    )


def _less_maximum(eta: Array) -> Array:
    """Shift each predictor, which the likelihood ignores, so that its exponential cannot overflow."""
    return np.subtract(eta, eta.max(axis=-1, keepdims=True), dtype=float, order="C")
