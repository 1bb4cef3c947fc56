"""Odds, rate and hazard ratios, for the columns that have one."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.formula import DesignSpec
from penreg.formula.coding import Coding
from penreg.formula.spec import FormulaSpec


def has_ratio(spec: DesignSpec) -> Array:
    """Tell whether each column's exponentiated slope is a ratio worth reading, which a spline basis's is not."""
    if not isinstance(spec, FormulaSpec):
        return np.ones(len(spec.names), bool)
    # `members` pads a short term's variables with -1, which finds the last entry.
    is_plain = np.array([*map(_is_plain, spec.codings), True])
    by_term = is_plain[spec.members].all(axis=1)
    return np.take(by_term, spec.terms.of_column)


def _is_plain(coding: Coding) -> bool:
    """Tell whether a variable is coded by indicators of its levels, or is a single column of numbers."""
    if coding.levels:
        return coding.matrix is None
    return coding.suffixes[:1] == ("",)  # a smooth of two values has no curves, and so no column


def columns_with_ratio(spec: DesignSpec, columns: ArrayLike) -> Array:
    """Tell whether each of some columns has a ratio. The column -1 is the intercept, which has none."""
    return np.append(has_ratio(spec), False)[np.asarray(columns, dtype=np.int64)]


def ratios(slopes: Array, wanted: Array) -> Array:
    """Return the exponentials of slopes or their limits; NaN where they are not `wanted`."""
    with np.errstate(over="ignore"):
        return np.where(wanted, np.exp(slopes), np.nan)


def ratio_key(name: str) -> str:
    """Return what a tidy table calls a ratio, such as "odds_ratio"."""
    return name.replace(" ", "_")
