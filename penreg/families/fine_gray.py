"""Fine and Gray's model of the incidence of one cause among competing risks."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from penreg.arrays import Array
from penreg.errors import ArgumentError, DataError, DataWarning, warn
from penreg.families.cox import ProportionalHazards
from penreg.families.outcome import Outcome, ResponseLike, listed, require
from penreg.families.ties import with_exact_ties


@dataclass(frozen=True)
class FineGray(ProportionalHazards):
    r"""Fine and Gray's model for competing risks: ``family="fine_gray"``.

    The response is ``Surv(time, state)``, where the state is 0, or a factor's first level, for a censored row. The
    chance of an event of one cause by the time :math:`t`, its cumulative incidence, is
    :math:`1 - \exp(-\Lambda_0(t) e^\eta)`. Without weights, the loss sums over the rows :math:`i` with that event:

    .. math::

        L(\eta) = \sum_i \left[ \log \left( \sum_{j : T_j \ge T_i} e^{\eta_j}
        + \sum_{j \in C : T_j < T_i} \frac{G(T_i-)}{G(T_j-)} e^{\eta_j} \right) - \eta_i \right].

    So the rows :math:`C` that had an event of another cause stay at risk, with the chance that they would still be
    uncensored. :math:`G` is Kaplan and Meier's estimate of that. The results are those of R's ``cmprsk::crr``.

    Parameters
    ----------
    cause : int or str, default 1
        The state whose incidence is modelled. If the states are text, a number counts the levels after censoring.

    References
    ----------
    Fine, J. P. and Gray, R. J. (1999). A proportional hazards model for the subdistribution of a competing risk.
    *Journal of the American Statistical Association* 94, 496-509.

    Examples
    --------
    >>> import penreg
    >>> from penreg.families import FineGray
    >>> patients = {"time": [1, 2, 3, 4, 5, 6], "state": [1, 2, 1, 0, 1, 2], "age": [70, 65, 50, 60, 55, 45]}
    >>> res = penreg.fit("Surv(time, state) ~ age", patients, family=FineGray(cause=1), lam=0)
    >>> res.predict_incidence({"age": [50, 70]}, times=3)[3].round(2).tolist()
    [0.22, 0.49]
    """

    cause: int | str = 1

    name = "fine_gray"
    ratio_name = "subhazard ratio"
    competing_risks = True

    def __post_init__(self) -> None:
        cause: object = self.cause
        if isinstance(cause, numbers.Real) and float(cause).is_integer():
            object.__setattr__(self, "cause", int(float(cause)))
        elif not isinstance(cause, str):
            raise ArgumentError(f"cause must be one state, as a whole number or a label; got {cause!r}.")

    @property
    def ties(self) -> str:
        """The rule for tied events, which is Breslow's."""
        return "breslow"

    @property
    def frequency_weights(self) -> bool:
        """Whether an event with a frequency weight counts as that many events, as it does."""
        return True

    @property
    def title(self) -> str:
        return f"Fine-Gray (cause {self.cause!r})"

    def read(self, response: ResponseLike, weights: Array, labels: tuple[Any, ...] | None = None) -> Outcome:
        name = response.name
        if response.kind not in ("surv", "cbind") or response.values.shape[1] != 2:
            raise DataError(
                f"The Fine-Gray family needs Surv(time, state), with one row for each subject, followed from time "
                f"zero; got {name}."
            )
        times = with_exact_ties(response.values[:, 0])
        require(times >= 0, times, f"The time of {name}", "must be zero or positive")
        states = response.values[:, 1] + response.states.origin
        is_code = (states >= 0) & (states == np.round(states))
        require(is_code, states, f"The state of {name}", "must be 0 for censoring, or the number of a cause")
        is_training = labels is None
        if is_training and not response.states.labels:
            _warn_unless_censored(np.unique(states), name)

        is_event = states == self._code(response)
        is_competing = (states != 0) & ~is_event
        return Outcome(is_event[None, :].astype(float), weights, stop=times, competing=is_competing)

    def _code(self, response: ResponseLike) -> int:
        """Return the number by which a response holds the cause."""
        labels = response.states.labels
        texts = [str(label) for label in labels]
        are_words = not all(text.isdigit() for text in texts)
        if str(self.cause) in texts:
            code = texts.index(str(self.cause))
        elif isinstance(self.cause, int) and (not labels or (are_words and 0 <= self.cause < len(labels))):
            code = self.cause
        else:
            causes = f"its causes are {listed(labels[1:])}" if labels else "its states are numbers"
            raise DataError(f"{response.name} has no cause {self.cause!r}: {causes}.")
        if code == 0:
            raise DataError(f"cause={self.cause!r} is the state of the censored rows of {response.name}, and no cause.")
        return code

    def check_informative(self, outcome: Outcome, name: str) -> None:
        if not outcome.y.any():
            raise DataError(f"{name} has no events of the cause {self.cause!r} among the rows used.")


def _warn_unless_censored(states: Array, name: str) -> None:
    """Question numbered states that lack a zero. If there are only two, both must be causes, or none would compete."""
    if len(states) > 2 and states.all():
        warn(
            f"The states of {name} are {listed(states.astype(int))}, with no 0, so all are taken as events and no row "
            "as censored. If one of them means censored or alive, recode it to 0. If none does, say so by making the "
            'states a category whose first level is an unused "censored".',
            DataWarning,
        )
