"""How one variable becomes columns: its levels, learnt in training, and the contrasts that formulaic gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from penreg.arrays import Array
from penreg.data.frame import on_training_levels
from penreg.data.values import Block, Factor, Level, Value, as_numbers, listing, shape_of
from penreg.errors import DataError, DataWarning, FormulaError, SizeError, warn
from penreg.formula.adapter import (
    Contrasts,
    CustomContrasts,
    DiffContrasts,
    HelmertContrasts,
    PolyContrasts,
    SASContrasts,
    SumContrasts,
    TreatmentContrasts,
    base_level,
    contrast_matrix,
    contrast_suffixes,
)
from penreg.formula.contrasts import ContrastSpec, LevelChoice

#: A matrix of contrasts is quadratic in the number of levels, and polynomials of high degree lose their accuracy.
MAX_CONTRAST_LEVELS = 2000
MAX_POLYNOMIAL_LEVELS = 30
#: What messages call the contrasts that these limits apply to.
LIMITED_CONTRASTS = {SumContrasts: "sum", HelmertContrasts: "helmert", DiffContrasts: "diff", PolyContrasts: "poly"}


class Coding(NamedTuple):
    """The columns of a variable.

    Attributes
    ----------
    suffixes : tuple of str
        What follows the variable's label in the name of each column.
    levels : tuple or None
        None unless the variable is a factor.
    reference : int
        The position of the reference level.
    matrix : ndarray of shape (levels, columns) or None
        The contrasts; None for indicators of all levels but the reference.
    ordered : bool
        Whether the levels have an order.
    shares : tuple of float or None
        Each level's share of the training weight. Files of version 1 lack it.
    all_levels : bool
        Whether every level gets an indicator in every term, as those of ``hashed`` do, and not only where R's
        rules ask for it.
    marks_missing : bool
        Whether gaps have a level of their own or, in numbers, the last column.
    """

    suffixes: tuple[str, ...] = ("",)
    levels: tuple[Level, ...] | None = None
    reference: int = 0
    matrix: Array | None = None
    ordered: bool = False
    shares: tuple[float, ...] | None = None
    all_levels: bool = False
    marks_missing: bool = False


NUMERIC = Coding()


def learn_coding(value: Value, label: str, levels: Sequence[Level] | None = None) -> Coding:
    """Return the coding of a variable from its training rows, or from `levels` if they are given."""
    if isinstance(value, Block):
        return Coding(tuple(f"[{name}]" for name in value.labels))
    if not isinstance(value, Factor):
        return NUMERIC
    contrast = value.contrast or ContrastSpec(PolyContrasts() if value.polynomial else TreatmentContrasts())
    used = value.used_levels() if levels is None else tuple(levels)
    # Gaps that remain among the training rows will be a second level.
    if len(used) == 1 and (value.codes >= 0).all():
        warn(f"{label!r} has the single level {used[0]!r}, so it cannot explain anything.", DataWarning)
    levels = value.levels if value.is_logical or contrast.keep_unused else used
    if contrast.n_levels not in (None, len(levels)):
        raise FormulaError(
            f"{label} has {len(levels)} levels, {listing(levels)}, but its contrasts are for {contrast.n_levels}: "
            "as in R, their first argument is the number of levels. To choose a reference, write Treatment(level)."
        )
    coding = _factor_coding(contrast, levels, label)
    if contrast.n_columns is not None:
        coding = _first_columns(coding, contrast.n_columns)
    return coding._replace(all_levels=contrast.all_levels)


def _factor_coding(contrast: ContrastSpec, levels: tuple[Level, ...], label: str) -> Coding:
    scheme = contrast.scheme
    is_treatment = type(scheme) in (TreatmentContrasts, SASContrasts)
    has_no_contrasts = len(levels) == 1 and not isinstance(scheme, CustomContrasts)
    if is_treatment or has_no_contrasts:
        # Indicators need no matrix, so a factor with many levels stays cheap.
        reference = _omitted_level(contrast, levels, label)
        suffixes = contrast_suffixes(TreatmentContrasts(levels[reference]), levels)
        return Coding(suffixes, levels, reference)
    _check_levels(scheme, len(levels), label)
    if contrast.reference is None:
        return _matrix_coding(scheme, levels, label)
    # formulaic's sum contrasts omit the last level, so the chosen one moves there and its row moves back.
    omitted = _omitted_level(contrast, levels, label)
    order = np.append(np.delete(np.arange(len(levels)), omitted), omitted)
    moved = tuple(levels[i] for i in order)
    matrix = contrast_matrix(scheme, moved)[np.argsort(order)]
    return Coding(contrast_suffixes(scheme, moved), levels, matrix=matrix)


def _omitted_level(contrast: ContrastSpec, levels: Sequence[Level], label: str) -> int:
    """Return the position of the level that has no column of its own."""
    choice = contrast.reference
    if choice is None and isinstance(contrast.scheme, TreatmentContrasts):
        base = base_level(contrast.scheme, levels)
        if base in levels:
            return levels.index(base)
        choice = LevelChoice(str(base), "either")
    try:
        return 0 if choice is None else choice.position(levels)
    except DataError as error:
        raise FormulaError(f"In {label}, {error}") from None


def _check_levels(scheme: Contrasts, n_levels: int, label: str) -> None:
    """Refuse more levels than a scheme allows, and polynomial scores that do not match them."""
    is_polynomial = isinstance(scheme, PolyContrasts)
    limit = MAX_POLYNOMIAL_LEVELS if is_polynomial else MAX_CONTRAST_LEVELS
    if n_levels > limit and type(scheme) in LIMITED_CONTRASTS:
        raise SizeError(
            f"{label!r} has {n_levels:,} levels, and {LIMITED_CONTRASTS[type(scheme)]} contrasts allow {limit:,}. "
            "Use treatment contrasts, as in C(a, Treatment), or a spline."
        )
    if is_polynomial and scheme.scores is not None and len(set(scheme.scores)) != n_levels:
        raise FormulaError(f"{label} needs a distinct score for each of its {n_levels} levels.")


def _matrix_coding(scheme: Contrasts, levels: tuple[Level, ...], label: str) -> Coding:
    """Return the coding by a scheme's matrix, which may be the caller's and so anything at all."""
    problem = f"The contrasts of {label} must be a coding such as Sum, or a matrix of {len(levels)} rows."
    try:
        matrix = contrast_matrix(scheme, levels)
    except (TypeError, ValueError, IndexError):
        raise FormulaError(problem) from None
    # pandas would repeat a single row for every level.
    is_short = isinstance(scheme, CustomContrasts) and len(scheme.contrasts) != len(levels)
    if is_short or not np.isfinite(matrix).all():
        raise FormulaError(problem)
    return Coding(contrast_suffixes(scheme, levels), levels, matrix=matrix)


def _first_columns(coding: Coding, count: int) -> Coding:
    """Keep only some contrasts, as the third argument of R's ``C()`` does."""
    if count >= len(coding.suffixes):
        return coding
    matrix = coding.matrix
    if matrix is None:
        matrix = np.insert(np.eye(len(coding.suffixes), count), coding.reference, 0.0, axis=0)
    return coding._replace(suffixes=coding.suffixes[:count], matrix=matrix[:, :count])


def conform(value: Value, coding: Coding, label: str) -> Value:
    """Return a variable in its training form: a factor on the training levels, or numbers in as many columns."""
    if coding.levels is not None:
        return on_training_levels(value, coding.levels, label)
    if isinstance(value, Factor):
        value = as_numbers(value, repr(label))
    shape = shape_of(value)
    width = shape[1] if len(shape) > 1 else 1
    if width != len(coding.suffixes):
        raise DataError(f"{label} had {len(coding.suffixes)} column(s) in training, and now has not.")
    return value
