"""From a model frame's response, weights, offset, strata and clusters to a family's `Outcome`."""

from __future__ import annotations

import dataclasses

import numpy as np
import pandas as pd

from penreg.data.frame import FIRST_GROUPING, ModelFrame
from penreg.data.units import units_of_groups
from penreg.data.values import Level
from penreg.errors import ArgumentError, DataError
from penreg.families import Family, Outcome
from penreg.families.outcome import require


def read_outcome(
    frame: ModelFrame, family: Family, labels: tuple[Level, ...] | None = None, frequency: bool = False
) -> Outcome:
    """Return the outcome of all of a frame's rows, including those of zero weight.

    Parameters
    ----------
    frame : ModelFrame
    family : Family
    labels : tuple, optional
        The classes of an earlier fit, by which new data must be coded. In training they come from the response.
    frequency : bool, default False
        Whether the weights count rows.
    """
    if frame.response is None:
        raise ArgumentError("The model needs a response: put one to the left of '~'.")
    if frame.strata is not None and not family.survival:
        raise ArgumentError('strata() gives each stratum a baseline hazard, and needs family="cox".')
    # A symmetric loss is unchanged when the same number is added to all of a row's linear predictors.
    if frame.offset is not None and family.symmetric:
        raise ArgumentError("An offset that all classes share cancels out of a multinomial model.")

    given_weights = frame.extras.get("weights")
    weights = np.ones(len(frame.rows)) if given_weights is None else given_weights
    outcome = family.read(frame.response, weights, labels)

    if frame.offset is not None or frame.strata is not None:
        # One row of offsets serves all the outputs.
        offset = None if frame.offset is None else frame.offset[None, :]
        outcome = dataclasses.replace(outcome, offset=offset, strata=frame.strata)
    if "cluster" in frame.extras:
        # Sorted, so that folds and resamples do not depend on the order of the rows.
        codes, _ = pd.factorize(frame.extras["cluster"], sort=True)
        outcome = dataclasses.replace(outcome, clusters=codes)
    if FIRST_GROUPING in frame.extras:
        groups = units_of_groups(frame.extras[FIRST_GROUPING], outcome.clusters, frame.n_imputations)
        outcome = dataclasses.replace(outcome, groups=groups)
    if frequency and given_weights is not None:
        require(weights == np.round(weights), weights, "A frequency weight", "counts rows, and must be a whole number")
        outcome = dataclasses.replace(outcome, counts=weights)
    n_tables = frame.n_imputations
    if n_tables > 1:
        # A subject's rows share its weight, so that every sum is the mean of the tables' sums.
        imputation = np.arange(n_tables).repeat(len(weights) // n_tables)
        outcome = dataclasses.replace(
            outcome, weights=outcome.weights / n_tables, imputation=imputation, n_imputations=n_tables
        )
    return outcome


def check_outcome(used: Outcome | None, family: Family, name: str, training: bool) -> None:
    """Raise unless the rows of positive weight can be scored or, in training, fitted.

    `used` is the outcome of those rows, or None if there are none, and `name` is that of the response.
    """
    if used is None or not len(used.weights):
        raise DataError("Every row has a weight, or a number of trials, of zero.")
    # New data may well have a constant response, or lack a class.
    if training:
        family.check_informative(used, name)
        if used.clusters is not None and used.n_clusters < 2:
            raise DataError("All rows are in one cluster, so nothing shows how clusters vary. Leave out the cluster.")
