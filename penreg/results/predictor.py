"""Labelled coefficients and predictions, which need no training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from penreg.arrays import Array
from penreg.data.frame import ModelFrame
from penreg.data.needs import Needs
from penreg.errors import ArgumentError, check_choice
from penreg.families import Family
from penreg.families.thresholds import threshold_names
from penreg.formula import DesignSpec
from penreg.solvers.coefs import Coefs


def has_offset(spec: DesignSpec) -> bool:
    """Tell whether a model has an offset, as an option or in its formula."""
    return "offset" in spec.extras or bool(getattr(spec, "offsets", ()))


@dataclass(frozen=True, eq=False)
class Predictor:
    """One or several fits, with what it takes to code new data for them.

    A model has one linear predictor, or *output*, unless it has several classes or responses.

    Attributes
    ----------
    spec : DesignSpec
        Turns new data into the design's columns.
    labels : tuple
        The classes, or the names of several responses.
    coefs : Coefs
        On the user's columns, with slopes of shape (fits, outputs, columns used).
    centres : ndarray of shape (fits,)
        The linear predictor at which a Cox model's relative hazard is one; otherwise zero.
    thresholds : ndarray of shape (fits, classes - 1) or None
        Those between ordered classes.
    """

    spec: DesignSpec
    family: Family
    labels: tuple[Any, ...]
    coefs: Coefs
    centres: Array
    thresholds: Array | None = None

    @property
    def fixed(self) -> Predictor:
        """The same fits without their random effects, which predict for the population."""
        spec = self.spec.fixed
        if spec is self.spec:
            return self
        return replace(self, spec=spec, coefs=self.coefs.on(self.coefs.columns < len(spec.names)))

    @property
    def intercept(self) -> bool:
        """Whether the coefficients include an intercept."""
        return self.spec.intercept and self.family.has_intercept

    @property
    def n_intercepts(self) -> int:
        """How many of `names` come before those of the design's columns."""
        return 1 if self.intercept else 0

    @property
    def has_offset(self) -> bool:
        """Whether the model has an offset, as an option or in its formula."""
        return has_offset(self.spec)

    @property
    def names(self) -> list[str]:
        """The names of the coefficients, any intercept first."""
        return ["Intercept", *self.spec.names] if self.intercept else list(self.spec.names)

    @property
    def n_outputs(self) -> int:
        return self.coefs.slopes.shape[1]

    @property
    def outputs(self) -> pd.Index | None:
        """The labels of the outputs, if there are several."""
        return pd.Index(self.labels, name=self.spec.response_name) if self.n_outputs > 1 else None

    def outputs_of(self, which: str) -> pd.Index | None:
        """Return the labels of a kind of predictions, if a row has several. Each ordered class has a mean."""
        if self.thresholds is not None and which == "mean":
            return pd.Index(self.labels, name=self.spec.response_name)
        return None if which == "class" else self.outputs

    @property
    def intercepts(self) -> Array:
        """What each fit adds to its slopes' part before `Family.mean`: for ordered classes, minus each threshold."""
        return self.coefs.intercepts if self.thresholds is None else -self.thresholds

    def threshold_table(self) -> pd.DataFrame:
        """Return a row of thresholds for each fit."""
        if self.thresholds is None:
            raise AttributeError(f"Only an ordinal model has thresholds, and this one is {self.family.title}.")
        return pd.DataFrame(self.thresholds, columns=threshold_names(self.labels), copy=True)

    def less_thresholds(self, eta: Array) -> Array:
        """Return linear predictors as `Family.mean` takes them; for ordered classes, with an output a threshold."""
        return eta if self.thresholds is None else eta - self.thresholds[:, :, None]

    def name_of(self, column: int) -> str:
        """Return the name of a design column; the column -1 is the intercept."""
        return "Intercept" if column < 0 else self.spec.names[column]

    def slopes(self) -> Array:
        """Return the slopes of all columns, with shape (fits, outputs, p)."""
        return self.coefs.full(len(self.spec.names))

    def params(self) -> Array:
        """Return the coefficients, any intercept first, with shape (fits, outputs, names)."""
        params = self.slopes()
        if self.intercept:
            params = np.concatenate([self.coefs.intercepts[:, :, None], params], axis=2)
        # Adding zero turns -0.0 into 0.0, which prints without a sign.
        return params + 0.0

    def used(self) -> Array:
        """Tell whether each fit has a nonzero slope on each of ``coefs.columns``, with shape (fits, columns)."""
        return np.count_nonzero(self.coefs.slopes, axis=1) > 0

    def needs(self, strata: bool = False) -> Needs:
        """Return the columns with a nonzero coefficient, whose inputs alone new data must have."""
        used = self.used()
        by_any_fit = used.any(axis=0)
        return Needs(self.coefs.columns[by_any_fit], used[:, by_any_fit], strata)

    def linear(self, frame: ModelFrame) -> Array:
        """Return the linear predictors, offset included, with shape (fits, outputs, rows)."""
        return self.coefs.linear(frame.design, frame.offset)

    def values(self, frame: ModelFrame, which: str) -> Array:
        """Return predictions of shape (fits, outputs, rows); for classes, (fits, 1, rows) positions in `labels`."""
        check_choice("which", which, ("mean", "linear", "class"))
        if which == "linear":
            return self.linear(frame)
        if which == "mean":
            return self.family.mean(self.less_thresholds(self.linear(frame) - self.centres[:, None, None]))
        classifier = self.family.classifier
        if classifier is None:
            raise ArgumentError(
                f'which="class" needs a binomial, multinomial or ordinal model, not {self.family.title}.'
            )
        return classifier.predict(self.less_thresholds(self.linear(frame)))[:, None]

    def _mean_values(self, tables: list[ModelFrame], which: str) -> Array:
        """Return the mean of the `values` of imputed tables; for classes, that of the greatest mean probability."""
        if which != "class" or self.family.classifier is None:
            return np.mean([self.values(table, which) for table in tables], axis=0)
        probabilities = self._mean_values(tables, "mean")
        if self.family.classifier.binary:
            probabilities = np.concatenate([1 - probabilities, probabilities], axis=1)
        return probabilities.argmax(axis=1)[:, None]

    def table(self, frame: ModelFrame, which: str, every_row: bool) -> pd.DataFrame:
        """Return a column for each fit and output, with gaps for incomplete rows if `every_row`."""
        if frame.n_imputations == 1:
            values = self.values(frame, which)
        else:
            tables = frame.tables()
            values = self._mean_values(tables, which)
            frame = tables[0]
        n_fits, per_fit, _ = values.shape
        by_row = values.reshape(n_fits * per_fit, len(frame.rows)).T
        if which == "class":
            by_row = np.array(self.labels)[by_row]
        table = pd.DataFrame(by_row, index=frame.rows)
        if frame.unknown is not None:
            # A row that lacks an input is blank only for the fits that use that input.
            table = table.mask(np.repeat(frame.unknown, per_fit, axis=0).T)
        if not every_row:
            return table.set_axis(frame.index)
        if frame.n_dropped:
            table = table.reindex(range(len(frame.full_index)))
        return table.set_axis(frame.full_index)

    def labelled(self, table: pd.DataFrame, which: str = "linear") -> pd.Series | pd.DataFrame:
        """Name the columns of one fit's table after the outputs, or return its only column as a Series."""
        if table.shape[1] == 1:
            return table.iloc[:, 0].rename(None)
        return table.set_axis(self.outputs_of(which), axis=1)
