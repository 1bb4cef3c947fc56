"""A fit's smooths: whether each is out, linear or curved, and its effective degrees of freedom."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from penreg.arrays import Array
from penreg.formula.smooths import Smooth
from penreg.formula.spec import FormulaSpec
from penreg.results.ratios import columns_with_ratio
from penreg.results.record import FitRecord

#: A curve with fewer degrees of freedom than this cannot be told from a line: it has been smoothed away.
MIN_CURVED_EDF = 0.01


def smooths_of(fit: FitRecord) -> list[Smooth]:
    spec = fit.predictor.spec
    return spec.smooth_index.smooths if isinstance(spec, FormulaSpec) and spec.smooth_index else []


def curved_terms(fit: FitRecord) -> list[int]:
    """Return the terms whose columns are the basis of a smooth, and so have no meaning one by one."""
    spec = fit.predictor.spec
    return spec.smooth_index.curved_terms if isinstance(spec, FormulaSpec) and spec.smooth_index else []


def is_basis_column(fit: FitRecord) -> Array:
    return np.isin(fit.terms.of_column, curved_terms(fit))


def has_interactions(fit: FitRecord) -> bool:
    """Tell whether any term descends from another, other than a smooth of one variable from its line."""
    n_ancestors = fit.terms.ancestors.sizes.copy()
    n_ancestors[curved_terms(fit)] -= 1
    return bool((n_ancestors > 0).any())


def fit_columns_with_ratio(fit: FitRecord, columns: ArrayLike) -> Array:
    """Do as `columns_with_ratio`. The line through a curve has no ratio either: the curve's own changes along it."""
    curved = [smooth for smooth in smooths_of(fit) if _curved_edf(fit, smooth) >= MIN_CURVED_EDF]
    lines = [column for smooth in curved for line in _lines(fit, smooth) for column in line.tolist()]
    return columns_with_ratio(fit.predictor.spec, columns) & ~np.isin(columns, lines)


def edf_facts(fit: FitRecord) -> dict[str, float]:
    """Return the edf of each smooth, under the name that a comparison of fits gives it."""
    return {f"edf of {label}": edf for label, edf in smooth_table(fit.fixed)["edf"].items()}


def smooth_table(fit: FitRecord) -> pd.DataFrame:
    """Return the shape and the effective degrees of freedom of each smooth."""
    smooths = smooths_of(fit)
    is_used = fit.predictor.slopes()[0].any(axis=0)
    straight = np.array([sum(is_used[line].any() for line in _lines(fit, smooth)) for smooth in smooths], dtype=float)
    curved = np.array([_curved_edf(fit, smooth) for smooth in smooths], dtype=float)
    shapes = np.select([curved >= MIN_CURVED_EDF, straight > 0], ["curved", "linear"], "out")
    index = pd.Index([smooth.label for smooth in smooths], name="smooth", dtype=object)
    return pd.DataFrame({"shape": shapes.astype(object), "edf": straight + curved}, index)


def _lines(fit: FitRecord, smooth: Smooth) -> list[Array]:
    spec = fit.predictor.spec
    assert isinstance(spec, FormulaSpec)
    assert spec.smooth_index is not None
    return spec.smooth_index.lines(smooth)


def _curved_edf(fit: FitRecord, smooth: Smooth) -> float:
    if fit.components:
        return sum(fit.components[component].edf for component in smooth.components)
    # No smoothness was estimated, so each coefficient counts in full.
    components = fit.predictor.spec.components
    columns = {column for component in smooth.components for column in components[component].columns.tolist()}
    return float(np.count_nonzero(fit.predictor.slopes()[0][:, sorted(columns)]))
