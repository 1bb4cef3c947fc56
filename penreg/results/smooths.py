"""A fit's smooths: whether each is out, linear or curved, and its effective degrees of freedom."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.formula.smooths import Smooth
from penreg.formula.spec import FormulaSpec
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


def smooth_table(fit: FitRecord) -> pd.DataFrame:
    """Return the shape and the effective degrees of freedom of each smooth."""
    smooths = smooths_of(fit)
    straight = np.array([np.count_nonzero(fit.nonzero[smooth.straight]) for smooth in smooths], dtype=float)
    curved = np.array([_curved_edf(fit, smooth) for smooth in smooths], dtype=float)
    # Each class or response has a line of its own.
    straight *= fit.predictor.n_outputs - int(fit.family.multiclass)
    shapes = np.select([curved >= MIN_CURVED_EDF, straight > 0], ["curved", "linear"], "out")
    index = pd.Index([smooth.label for smooth in smooths], name="smooth", dtype=object)
    return pd.DataFrame({"shape": shapes.astype(object), "edf": straight + curved}, index)


def _curved_edf(fit: FitRecord, smooth: Smooth) -> float:
    if fit.components:
        return sum(fit.components[component].edf for component in smooth.components)
    # No smoothness was estimated, so each coefficient counts in full.
    components = fit.predictor.spec.components
    columns = {column for component in smooth.components for column in components[component].columns.tolist()}
    return float(np.count_nonzero(fit.predictor.slopes()[0][:, sorted(columns)]))
