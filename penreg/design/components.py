"""Columns whose coefficients have a normal prior of unknown variance: random effects, and smooths."""

from __future__ import annotations

from dataclasses import dataclass

from penreg.arrays import Array


@dataclass(frozen=True, eq=False)
class VarianceComponent:
    """The penalty ``strength * sum(weights * b[columns]**2) / 2``, whose strength is estimated from the data.

    It is added to half the deviance, so it is a prior with the variance ``dispersion / (strength * weights)``. A smooth
    is coded in the eigenvectors of its roughness, which makes that penalty diagonal too. Components may share columns,
    as the margins of a tensor product do, and their penalties then add up.

    Attributes
    ----------
    label : str
    columns : ndarray
        Positions in the design, the intercept not counted. They belong to one term.
    weights : ndarray
        A positive number for each of `columns`.
    random : bool
        Whether it is a random effect. Its term is then never selected out, and no two of its columns share a row.
    level_line : ndarray or None
        If it is the curve of one level of a factor, the columns of that level's own straight line, if it has any.
    """

    label: str
    columns: Array
    weights: Array
    random: bool
    level_line: Array | None = None


@dataclass(frozen=True)
class ComponentEstimate:
    """What a fit found for one `VarianceComponent`.

    Attributes
    ----------
    label : str
    strength : float
        Infinite if the component is out of the model.
    variance : float
        The dispersion over the strength: the prior variance of a coefficient whose weight is one.
    edf : float
        Its effective degrees of freedom. Components that share columns share out those columns' df.
    """

    label: str
    strength: float
    variance: float
    edf: float
