"""A fit's random effects: their variances and their modes, as tables."""

from __future__ import annotations

import numpy as np
import pandas as pd

from penreg.formula.mixed import MixedSpec
from penreg.results.record import FitRecord
from penreg.results.report import ReportTable

RESIDUAL = "Residual"


def _variances(fit: FitRecord) -> list[float]:
    """Return the variance of each random effect. Their components follow those of any smooths."""
    return [estimate.variance for estimate in fit.components[len(fit.fixed.components) :]]


def variance_components(fit: FitRecord) -> pd.Series:
    """Return the variance of each random effect and then, for least squares, that of the residuals."""
    labels = [component.label for component in fit.predictor.spec.components if component.random]
    variances = _variances(fit)
    if fit.family.quadratic:
        labels.append(RESIDUAL)
        variances.append(fit.statistics.scale)
    return pd.Series(variances, pd.Index(labels, name="component", dtype=object), dtype=float, name="variance")


def mode_tables(fit: FitRecord) -> dict[str, pd.DataFrame]:
    """Return, for each grouping, a table with a row for each group and a column for each of its effects."""
    spec = fit.predictor.spec
    if not isinstance(spec, MixedSpec):
        return {}
    # Adding zero turns -0.0 into 0.0.
    slopes = fit.predictor.slopes()[0, 0] + 0.0
    tables = [pd.DataFrame(index=grouping.group_labels()) for grouping in spec.groupings]
    for position, effect in enumerate(spec.effects):
        tables[effect.grouping][effect.name] = slopes[spec.columns_of(position)]
    return {grouping.label: table for grouping, table in zip(spec.groupings, tables, strict=True)}


def variance_tables(fit: FitRecord) -> list[ReportTable]:
    """Return the summary's table of variances and numbers of groups, if the model has random effects."""
    spec = fit.predictor.spec
    if not isinstance(spec, MixedSpec):
        return []
    variances = variance_components(fit).to_numpy()
    groupings = [spec.groupings[effect.grouping] for effect in spec.effects]
    # The residuals' row has no effect and no groups.
    blanks = [None] * (len(variances) - len(groupings))
    columns = {
        "effect": np.array([*(effect.name for effect in spec.effects), *blanks], dtype=object),
        "groups": np.array([*(grouping.n_groups for grouping in groupings), *blanks], dtype=object),
        "variance": variances,
        "SD": np.sqrt(variances),
    }
    labels = [grouping.label for grouping in groupings] + [RESIDUAL] * len(blanks)
    return [ReportTable("Random effects", pd.DataFrame(columns, pd.Index(labels, name="grouping")), max_rows=None)]


def variance_facts(fit: FitRecord) -> dict[str, float]:
    """Return the variance of each random effect, under the name that a comparison of fits gives it."""
    n_random = len(_variances(fit))
    if not n_random:
        return {}
    return {f"Variance of {label}": variance for label, variance in variance_components(fit)[:n_random].items()}
